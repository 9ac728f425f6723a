import { createRequire } from 'node:module';
import { fileURLToPath } from 'node:url';
import type { Piscina } from 'piscina';
import { installError } from '../../base/errors.js';

const IDLE_MS = 30_000;

/** Piscina is loaded only here, so that a process without such a consumer does not pay for it. */
export function newPool(moduleUrl: string, maxThreads: number): Piscina {
  const { Pool, filename } = findFiles();
  return new Pool({
    filename,
    workerData: { spillwayModule: moduleUrl },
    minThreads: 1,
    maxThreads,
    idleTimeout: IDLE_MS,
    // Otherwise an idle thread's event loop stands still, with the module's timers and connections.
    atomics: 'disabled',
    recordTiming: false,
  });
}

function findFiles(): { Pool: typeof Piscina; filename: string } {
  try {
    // Throws if it is missing. Each of Next.js's two file tracers follows one of these forms.
    const require = createRequire(import.meta.url);
    require.resolve('./thread.js');
    return { Pool: require('piscina').Piscina, filename: fileURLToPath(new URL('./thread.js', import.meta.url)) };
  } catch (error) {
    throw installError('its pool of threads', error);
  }
}
