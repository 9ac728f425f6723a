/**
 * LMDB opens its data file without close-on-exec, so every child of the application would hold it open for writing.
 *
 * Setting the flag afterwards is not enough, since another thread may spawn in between. Node spawns with `fork`, and
 * glibc's `fork` waits for the lock on the list of C streams, so holding that lock keeps spawns out of the gap. musl
 * exports no such lock.
 */
import { fstatSync, readdirSync, statSync } from 'node:fs';
import { addressOfFunction, libc } from './libc.js';

const F_GETFD = 1;
const F_SETFD = 2;
const FD_CLOEXEC = 1;

const calls = libc({ fcntl: 'int fcntl(int, int, long)' });
const forks = libc({ hold: 'void _IO_list_lock()', release: 'void _IO_list_unlock()' });

/** Runs `open`, in which a library opens `path`, so that no child process inherits that descriptor. */
export function openUninherited<Opened extends { close(): unknown }>(path: string, open: () => Opened): Opened {
  const lock = addressOfFunction('_IO_list_lock') === undefined ? undefined : forks();
  let opened: Opened | undefined;
  lock?.hold();
  try {
    opened = open();
    closeOnExec(path);
    return opened;
  } catch (error) {
    opened?.close();
    throw error;
  } finally {
    lock?.release();
  }
}

function closeOnExec(path: string): void {
  const { fcntl } = calls();
  const { dev, ino } = statSync(path, { bigint: true });
  for (const fd of readdirSync('/proc/self/fd').map(Number)) {
    if (fcntl(fd, F_GETFD, 0) !== 0) continue;
    try {
      const file = fstatSync(fd, { bigint: true });
      if (file.dev === dev && file.ino === ino) fcntl(fd, F_SETFD, FD_CLOEXEC);
    } catch {
      // It was another thread's, and has been closed.
    }
  }
}
