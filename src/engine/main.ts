/** The engine's entry point, as a worker thread or as a child process. */
import { parentPort, workerData } from 'node:worker_threads';
import { toPlainError } from '../base/errors.js';
import { ExitGate } from '../ownership/exit-gate.js';
import type { LaunchReport } from '../ownership/launch-report.js';
import { ENGINE_TITLE } from '../platform/orphans.js';

const folder: string = workerData?.folder ?? process.argv[2];
const gate = new ExitGate(workerData?.gate);

async function report(error: unknown): Promise<void> {
  const news: LaunchReport = { failed: toPlainError(error, 'ERR_ENGINE') };
  if (parentPort) parentPort.postMessage(news);
  else await new Promise((sent) => process.send?.(news, sent));
}

// Also after an uncaught exception, or the application's exit would wait for a thread that is gone.
process.on('exit', () => gate.finish());

if (!parentPort) {
  process.title = ENGINE_TITLE;
  // These reach the whole process group. The application decides when to stop, and needs its engine until then.
  for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP'] as const) process.on(signal, () => {});
  // The channel closes when the thread that launched us closes the store or ends in any way.
  process.on('disconnect', () => gate.requestStop());
  if (!process.connected) gate.requestStop();
  process.once('uncaughtException', (error) => report(error).then(() => process.exit(1)));
}

// Native addons load inside the gate too: a thread that is stopped while loading one can hang the exit.
if (gate.enter()) {
  try {
    const { own } = await import('./owner.js');
    await own(folder, gate);
  } catch (error) {
    await report(error);
  } finally {
    gate.finish();
  }
}
if (!parentPort) process.exit();
