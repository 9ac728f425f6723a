import { readFileSync, statSync } from 'node:fs';

/** Who holds a file's exclusive lock, as far as this process may know: one in another container is hidden. */
export function findLockHolder(path: string): { pid: number; parentPid: number } | undefined {
  try {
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
  } catch {
    return undefined;
  }
}
