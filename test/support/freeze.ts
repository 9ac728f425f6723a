import { readFileSync } from 'node:fs';
import { onTestFinished } from 'vitest';
import { ownerPid, parentPid } from './owner.js';

/** Stops a folder's engine and the process that started it, as pausing their container would. */
export function freezeOwner(folder) {
  const engine = ownerPid(folder);
  const pids = [parentPid(engine), engine].filter((pid) => pid !== process.pid);
  let isFrozen = true;
  const end = (signal) => {
    for (const pid of pids) process.kill(pid, signal);
    isFrozen = false;
  };
  for (const pid of pids) process.kill(pid, 'SIGSTOP');
  while (!/\) T /.test(readFileSync(`/proc/${engine}/stat`, 'utf8')));
  onTestFinished(() => void (isFrozen && end('SIGCONT')));
  return { engine, thaw: () => end('SIGCONT'), kill: () => end('SIGKILL') };
}
