/** V8 gives a growable SharedArrayBuffer whole pages of its own, and a file can be mapped over them. */
import { constants } from 'node:os';
import { addressOf, lastErrno, libc, systemError } from './libc.js';

const PROT_READ_WRITE = 3;
const MAP_SHARED_FIXED = 0x01 | 0x10;
const MAP_PRIVATE_FIXED_ANONYMOUS = 0x02 | 0x10 | 0x20;
const MADV_POPULATE_WRITE = 23;

const calls = libc({
  mmap: 'intptr_t mmap(uintptr_t, size_t, int, int, int, int64_t)',
  madvise: 'int madvise(uintptr_t, size_t, int)',
});

/** The garbage collector, or the end of the thread, frees it together with whatever is mapped there. */
export function mappableMemory(sizeBytes: number): Uint8Array<SharedArrayBuffer> {
  return new Uint8Array(new SharedArrayBuffer(sizeBytes, { maxByteLength: sizeBytes }), 0, sizeBytes);
}

function replacePages(memory: Uint8Array, flags: number, fd: number, offset: number): boolean {
  return calls().mmap(addressOf(memory), memory.length, PROT_READ_WRITE, flags, fd, offset) !== -1;
}

/** Puts the file behind `memory`. False if this runtime or filesystem cannot do that. */
export function mapFile(memory: Uint8Array, fd: number, offset = 0): boolean {
  if (replacePages(memory, MAP_SHARED_FIXED, fd, offset)) return true;
  if (lastErrno() === constants.errno.EINVAL || lastErrno() === constants.errno.ENODEV) return false;
  throw systemError('mmap');
}

/** Leaves zeroed pages, so that views stay safe to touch. */
export function unmapFile(memory: Uint8Array): void {
  if (!replacePages(memory, MAP_PRIVATE_FIXED_ANONYMOUS, -1, 0)) throw systemError('mmap');
}

/** Takes the page faults now, not one every few pushes. Kernels before 5.14 refuse, and fault later. */
export function prefault(memory: Uint8Array): void {
  calls().madvise(addressOf(memory), memory.length, MADV_POPULATE_WRITE);
}
