/** Who holds a file's exclusive lock. Linux tells; elsewhere the holder leaves a note beside the file. */
import { readFileSync, statSync } from 'node:fs';
import { ignoringErrors } from '../base/errors.js';
import { isAlive } from './child-process.js';
import { isHeld } from './lock.js';
import { readWholeFile, writeWholeFile } from './open-file.js';
import { isLinux } from './system.js';

type LockHolder = { pid: number; parentPid: number };

export function noteLockHolder(path: string): void {
  // On a full disk this fails, and an error message may then lack a pid.
  if (!isLinux) ignoringErrors(() => writeWholeFile(`${path}-holder`, `${process.pid} ${process.ppid}`));
}

/** As far as this process may know: one in another container is hidden. */
export function findLockHolder(path: string): LockHolder | undefined {
  return ignoringErrors(() => (isLinux ? askKernel(path) : readNote(path)));
}

function readNote(path: string): LockHolder | undefined {
  const [pid, parentPid] = readWholeFile(`${path}-holder`).toString().split(' ').map(Number);
  return pid > 0 && isAlive(pid) && isHeld(path, 'read') ? { pid, parentPid } : undefined;
}

function askKernel(path: string): LockHolder | undefined {
  const { dev, ino } = statSync(path, { bigint: true });
  const device = [(dev >> 8n) & 0xfffn, (dev & 0xffn) | ((dev >> 12n) & 0xfff00n)];
  const deviceName = device.map((part) => part.toString(16).padStart(2, '0')).join(':');
  const pattern = new RegExp(`: FLOCK +ADVISORY +WRITE +([1-9]\\d*) (\\S+):${ino} `, 'g');
  const locks = [...readFileSync('/proc/locks', 'utf8').matchAll(pattern)];
  // Btrfs and overlays give `stat` another device number than they give this list.
  const lock = locks.length === 1 ? locks[0] : locks.find((each) => each[2] === deviceName);
  if (!lock) return undefined;
  const parent = /^PPid:\s*(\d+)/m.exec(readFileSync(`/proc/${lock[1]}/status`, 'utf8'));
  return { pid: Number(lock[1]), parentPid: Number(parent?.[1]) };
}
