/**
 * The engines of worker threads that have ended would stay zombies for the life of the process, as no other thread's
 * event loop knows them. They must be told from the children that Node waits for. On Linux their name does that, and
 * on macOS each leaves its pid in a temporary folder. Windows has no zombies.
 */
import { lstatSync, mkdirSync, readdirSync, readFileSync, readlinkSync, rmdirSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { ignoringErrors } from '../base/errors.js';
import { prepareToReap, reap } from './child-process.js';
import { isLinux, isWindows } from './system.js';

/** All that a zombie keeps of its name, at most 15 characters. */
const SHORT_NAME = 'spillway-thread';

/** In an engine that a worker thread has started, after `process.title` is set. */
export function registerAsWorkersEngine(): void {
  const parentPid = process.ppid;
  if (isLinux) ignoringErrors(() => writeFileSync('/proc/self/comm', SHORT_NAME));
  else if (!isWindows) {
    process.on('exit', () => {
      if (process.connected || process.ppid !== parentPid) return;
      ignoringErrors(() =>
        mkdirSync(join(orphansPath(parentPid), String(process.pid)), { recursive: true, mode: 0o700 }),
      );
    });
  }
}

export function reapOrphanedEngines(): void {
  if (isWindows) return;
  prepareToReap();
  // If this fails, another thread got there first, or a zombie stays.
  ignoringErrors(isLinux ? reapByName : reapListed);
}

function orphansPath(parentPid: number): string {
  return join(tmpdir(), `spillway-orphans-${parentPid}`);
}

function reapByName(): void {
  const children = readFileSync(`/proc/self/task/${readlinkSync('/proc/self')}/children`, 'utf8');
  for (const pid of children.match(/\d+/g) ?? []) {
    if (readFileSync(`/proc/${pid}/stat`, 'utf8').startsWith(`${pid} (${SHORT_NAME}) Z`)) reap(Number(pid));
  }
}

function reapListed(): void {
  const list = orphansPath(process.pid);
  if (lstatSync(list, { throwIfNoEntry: false })?.uid !== process.geteuid?.()) return;
  for (const pid of readdirSync(list)) if (Number(pid) > 0 && reap(Number(pid))) rmdirSync(join(list, pid));
  rmdirSync(list);
}
