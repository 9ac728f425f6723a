import { readFileSync, readlinkSync } from 'node:fs';
import { reap } from './system.js';

/** An engine's name as a thread or a process. Linux keeps 15 characters. */
export const ENGINE_TITLE = 'spillway-engine';

/**
 * Collects the engines of worker threads that have ended, which would stay zombies for the life of the process.
 * Linux hands such a thread's children to the main thread, where Node does not know them. No engine that Node still
 * waits for is there, since the main thread runs its own as a worker.
 */
export function reapOrphanedEngines(): void {
  try {
    const children = readFileSync(`/proc/self/task/${readlinkSync('/proc/self')}/children`, 'utf8');
    for (const pid of children.match(/\d+/g) ?? []) {
      if (readFileSync(`/proc/${pid}/stat`, 'utf8').startsWith(`${pid} (${ENGINE_TITLE}) Z`)) reap(Number(pid));
    }
  } catch {
    // Another thread got there first, or the kernel keeps no such list.
  }
}
