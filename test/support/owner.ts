import { readFileSync, statSync } from 'node:fs';
import { join } from 'node:path';

/** The process whose engine owns a store's folder now, as the kernel tells it. */
export function ownerPid(folder: string): number | undefined {
  const lock = statSync(join(folder, 'owner.lock'), { throwIfNoEntry: false });
  if (!lock) return undefined;
  const device = [(lock.dev >> 8) & 0xfff, (lock.dev & 0xff) | ((lock.dev >> 12) & 0xfff00)];
  const file = `${device.map((part) => part.toString(16).padStart(2, '0')).join(':')}:${lock.ino}`;
  const holder = new RegExp(`FLOCK +ADVISORY +WRITE +([1-9]\\d*) ${file} `).exec(readFileSync('/proc/locks', 'utf8'));
  return holder ? Number(holder[1]) : undefined;
}

export function parentPid(pid: number): number {
  return Number(/^PPid:\s*(\d+)/m.exec(readFileSync(`/proc/${pid}/status`, 'utf8'))?.[1]);
}
