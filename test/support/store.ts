import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { open } from 'spillway';
import { onTestFinished, vi } from 'vitest';

/** A folder that is removed when the test ends. */
export function tempFolder() {
  const folder = mkdtempSync(join(tmpdir(), 'spillway-'));
  // The engine of a process that was killed goes on for a moment, and on Windows its files cannot be deleted meanwhile.
  onTestFinished(() => vi.waitFor(() => rmSync(folder, { recursive: true, force: true }), 20_000));
  return folder;
}

/** A store that is closed when the test ends, with every event it emits in `events`. */
export async function openStore(options = {}) {
  const path = options.path ?? tempFolder();
  const store = await open({ ...options, path });
  onTestFinished(() => store.close({ timeoutMs: 0 }).catch(() => {}));
  const events = { down: [], up: [], blocked: [], drop: [], dead: [], pressure: [], error: [] };
  for (const name of Object.keys(events)) store.on(name, (detail) => events[name].push(detail));
  return { store, path, events };
}

export async function statsOf(store, name) {
  return (await store.stats()).queues[name];
}

export function range(count, first = 0) {
  return Array.from({ length: count }, (_, index) => first + index);
}
