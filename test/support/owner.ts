import { spawnSync } from 'node:child_process';
import { existsSync, readFileSync, statSync } from 'node:fs';
import { join } from 'node:path';

const notedParents = new Map<number, number>();

/** The process whose engine owns a store's folder now, as the kernel tells it, or off Linux the engine's own note. */
export function ownerPid(folder: string): number | undefined {
  if (process.platform !== 'linux') return notedOwnerPid(join(folder, 'owner.lock-holder'));
  const lock = statSync(join(folder, 'owner.lock'), { throwIfNoEntry: false });
  if (!lock) return undefined;
  const device = [(lock.dev >> 8) & 0xfff, (lock.dev & 0xff) | ((lock.dev >> 12) & 0xfff00)];
  const file = `${device.map((part) => part.toString(16).padStart(2, '0')).join(':')}:${lock.ino}`;
  const holder = new RegExp(`FLOCK +ADVISORY +WRITE +([1-9]\\d*) ${file} `).exec(readFileSync('/proc/locks', 'utf8'));
  return holder ? Number(holder[1]) : undefined;
}

function notedOwnerPid(note: string): number | undefined {
  const [pid, parent] = existsSync(note) ? readFileSync(note, 'utf8').split(' ').map(Number) : [];
  notedParents.set(pid, parent);
  return pid && isRunning(pid) ? pid : undefined;
}

/** Of a process that `ownerPid` has named. */
export function parentPid(pid: number): number {
  return notedParents.get(pid) ?? Number(/^PPid:\s*(\d+)/m.exec(readFileSync(`/proc/${pid}/status`, 'utf8'))?.[1]);
}

/** The letter that `ps` shows, such as T for stopped and Z for a zombie. Windows has only R. */
export function stateOf(pid: number): string | undefined {
  try {
    if (process.platform === 'linux') return /\) (\S) /.exec(readFileSync(`/proc/${pid}/stat`, 'utf8'))?.[1];
    if (process.platform === 'win32') return process.kill(pid, 0) && 'R';
    return spawnSync('ps', ['-o', 'stat=', '-p', String(pid)], { encoding: 'utf8' }).stdout.trim()[0];
  } catch {
    return undefined;
  }
}

/** False for a zombie too, which is its new parent's to collect. */
export function isRunning(pid: number): boolean {
  return (stateOf(pid) ?? 'Z') !== 'Z';
}
