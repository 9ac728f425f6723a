/**
 * Real disk space for a file, since touching a mapped hole on a full disk is a SIGBUS.
 *
 * Others may be writing to the file meanwhile, so nothing here may store to a byte that exists. That rules out
 * `posix_fallocate`: where the filesystem has no `fallocate`, glibc reads a byte of each block and writes it back.
 */
import { fstatSync, ftruncateSync, statfsSync, writeSync } from 'node:fs';
import { constants } from 'node:os';
import { keepBlocksInPlace } from './btrfs.js';
import { addressOf, lastErrno, libc, systemError } from './libc.js';
import { mapOver, mappableMemory, unmapFile } from './mapping.js';
import { isLinux, isWindows } from './system.js';

const { EFAULT, EINTR, ENOSPC, EOPNOTSUPP } = constants.errno;
const APPEND_BYTES = 65_536;
const WINDOW_BYTES = 16 * 2 ** 20;
const SMALLEST_PAGE_BYTES = 4096;
const STAT_BLOCK_BYTES = 512;
const SYS_FUTEX = process.arch === 'x64' ? 202 : 98;
const FUTEX_WAKE_OP_PRIVATE = 5 | 128;
const FUTEX_OP_ADD_ZERO = 1 << 28;

const linux = libc({
  fallocate: 'int fallocate(int, int, int64_t, int64_t)',
  syscall: 'long syscall(long, uintptr_t, long, long, long, uintptr_t, long)',
});

/** Makes the file at least `end` bytes long, with space behind every byte from `start`. `fd` is open to `grow`. */
export function reserve(fd: number, end: number, start = 0): void {
  if (isLinux) allocate(fd, end, start);
  // macOS has `F_PREALLOCATE`, but its filesystem writes each change to a new block, so that would promise no more.
  else if (!isWindows) appendZeros(fd, end);
  // NTFS makes no holes unless it is asked to.
  else if (fstatSync(fd).size < end) ftruncateSync(fd, end);
}

/** Undoes a `reserve`. Windows may refuse while the file is mapped, and the space then stays in the file. */
export function unreserve(fd: number, end: number): void {
  try {
    ftruncateSync(fd, end);
  } catch (error) {
    if (!isWindows) throw error;
  }
}

function allocate(fd: number, end: number, start: number): void {
  keepBlocksInPlace(fd);
  while (linux().fallocate(fd, 0, start, end - start) !== 0) {
    if (lastErrno() === EINTR) continue;
    if (lastErrno() !== EOPNOTSUPP) throw systemError('fallocate');
    fillHoles(fd, start, Math.min(end, fstatSync(fd).size));
    appendZeros(fd, end);
    return;
  }
}

/** Whether parts of the file have no disk space behind them, as in a sparse copy. */
export function hasHoles(fd: number): boolean {
  const { size, blocks } = fstatSync(fd);
  return blocks * STAT_BLOCK_BYTES < size;
}

/** What this user may still write to the disk that holds `path`. */
export function freeDiskBytes(path: string): number {
  const { bavail, bsize } = statfsSync(path);
  return bavail * bsize;
}

/** The kernel picks the offset of an append, so two who race can only make the file a little longer than asked. */
function appendZeros(fd: number, end: number): void {
  const zeros = Buffer.alloc(APPEND_BYTES);
  for (let { size } = fstatSync(fd); size < end; { size } = fstatSync(fd)) {
    writeSync(fd, zeros, 0, Math.min(APPEND_BYTES, end - size));
  }
}

/**
 * Has the kernel add zero, atomically, to a word of each mapped page. The filesystem must then find a block for the
 * page, and if it has none the call fails, where a store of our own would raise the signal.
 */
function fillHoles(fd: number, start: number, end: number): void {
  if (start >= end) return;
  const { syscall } = linux();
  const memory = mappableMemory(WINDOW_BYTES);
  try {
    for (let offset = start - (start % WINDOW_BYTES); offset < end; offset += WINDOW_BYTES) {
      if (!mapOver(memory, fd, offset)) return; // What cannot be mapped cannot raise the signal either.
      for (let page = 0; page < Math.min(WINDOW_BYTES, end - offset); page += SMALLEST_PAGE_BYTES) {
        const word = addressOf(memory) + BigInt(page);
        if (syscall(SYS_FUTEX, word, FUTEX_WAKE_OP_PRIVATE, 0, 0, word, FUTEX_OP_ADD_ZERO) >= 0) continue;
        throw systemError('reserve', lastErrno() === EFAULT ? ENOSPC : lastErrno());
      }
    }
  } finally {
    unmapFile(memory);
  }
}
