/**
 * The engines of worker threads that have ended would stay zombies for the life of the process: Linux hands such a
 * thread's children to the main thread, where Node does not know them.
 */
import { readFileSync, readlinkSync, writeFileSync } from 'node:fs';
import { reap } from './child-process.js';

/** All that a zombie keeps of its name, at most 15 characters. It sets these apart from those that Node waits for. */
const SHORT_NAME = 'spillway-thread';

/** In an engine that a worker thread has started, after `process.title` is set. */
export function markAsWorkersEngine(): void {
  try {
    writeFileSync('/proc/self/comm', SHORT_NAME);
  } catch {
    // It then stays a zombie if its thread ends first.
  }
}

export function reapOrphanedEngines(): void {
  try {
    const children = readFileSync(`/proc/self/task/${readlinkSync('/proc/self')}/children`, 'utf8');
    for (const pid of children.match(/\d+/g) ?? []) {
      if (readFileSync(`/proc/${pid}/stat`, 'utf8').startsWith(`${pid} (${SHORT_NAME}) Z`)) reap(Number(pid));
    }
  } catch {
    // Another thread got there first, or the kernel keeps no such list.
  }
}
