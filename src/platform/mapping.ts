/**
 * Memory whose pages are a file's. The garbage collector, or the end of the thread, frees it.
 *
 * V8 gives a growable SharedArrayBuffer whole pages of its own, and a file can be mapped over them. Windows cannot do
 * that, so there the memory is a view that is made first, in a plain ArrayBuffer. `Atomics` work on both, except `wait`.
 */
import { constants } from 'node:os';
import { pagewiseBuffers } from '../base/region.js';
import { isOnBtrfs } from './btrfs.js';
import {
  addressOf,
  addressOfFunction,
  cleanupHooks,
  handleOf,
  KERNEL,
  lastErrno,
  libc,
  memoryAt,
  nodeEnvironment,
  systemError,
  windowsError,
} from './libc.js';
import { isLinux, isMacOS, isWindows } from './system.js';

const PROT_READ_WRITE = 3;
const MAP_FIXED = 0x10;
const MAP_SHARED = 0x01;
const MAP_PRIVATE_ANONYMOUS = 0x02 | (isMacOS ? 0x1000 : 0x20);
const MADV_POPULATE_WRITE = 23;

const THIS_PROCESS = -1;
const PAGING_FILE = -1;
const PAGE_NOACCESS = 1;
const PAGE_READWRITE = 4;
const MEM_RESERVE_PLACEHOLDER = 0x2000 | 0x40000;
const MEM_REPLACE_PLACEHOLDER = 0x4000;
const MEM_PRESERVE_PLACEHOLDER = 2;

const posix = libc({
  mmap: 'intptr_t mmap(uintptr_t, size_t, int, int, int, int64_t)',
  madvise: 'int madvise(uintptr_t, size_t, int)',
});
const windows = libc(
  {
    createSection: 'intptr_t CreateFileMappingW(intptr_t, uintptr_t, uint32_t, uint32_t, uint32_t, uintptr_t)',
    allocate: 'intptr_t VirtualAlloc2(intptr_t, uintptr_t, size_t, uint32_t, uint32_t, uintptr_t, uint32_t)',
    map: 'intptr_t MapViewOfFile3(intptr_t, intptr_t, intptr_t, uint64_t, size_t, uint32_t, uint32_t, uintptr_t, uint32_t)',
    unmap: 'int UnmapViewOfFile2(intptr_t, intptr_t, uint32_t)',
    close: 'int CloseHandle(intptr_t)',
  },
  KERNEL,
);

/** The start of a file that is at least so long. `undefined` if this runtime or filesystem cannot map it. */
export function mapFile(fd: number, sizeBytes: number): Uint8Array<SharedArrayBuffer> | undefined {
  if (isWindows) return mapOnWindows(fd, sizeBytes);
  const memory = mappableMemory(sizeBytes);
  if (isOnBtrfs(fd)) pagewiseBuffers.add(memory.buffer);
  return mapOver(memory, fd, 0) ? memory : undefined;
}

/** Leaves zeroed pages, so that views stay safe to touch. */
export function unmapFile(memory: Uint8Array): void {
  if (isWindows) unmapOnWindows(memory);
  else if (!replacePages(memory, MAP_PRIVATE_ANONYMOUS, -1, 0)) throw systemError('mmap');
}

/** Takes the page faults now, not one every few pushes. Other systems, and Linux before 5.14, fault later. */
export function prefault(memory: Uint8Array): void {
  if (isLinux) posix().madvise(addressOf(memory), memory.length, MADV_POPULATE_WRITE);
}

export function mappableMemory(sizeBytes: number): Uint8Array<SharedArrayBuffer> {
  if (!process.versions.bun)
    return new Uint8Array(new SharedArrayBuffer(sizeBytes, { maxByteLength: sizeBytes }), 0, sizeBytes);
  // Bun reuses a freed buffer's pages, with whatever is mapped there. These addresses are never given back.
  const address = posix().mmap(0, sizeBytes, PROT_READ_WRITE, MAP_PRIVATE_ANONYMOUS, -1, 0);
  if (address === -1) throw systemError('mmap');
  return new Uint8Array(memoryAt(address, sizeBytes) as unknown as SharedArrayBuffer);
}

/** Puts a part of the file behind `memory`, if that can be done. Not on Windows. */
export function mapOver(memory: Uint8Array, fd: number, offset: number): boolean {
  if (replacePages(memory, MAP_SHARED, fd, offset)) return true;
  if (lastErrno() === constants.errno.EINVAL || lastErrno() === constants.errno.ENODEV) return false;
  throw systemError('mmap');
}

function replacePages(memory: Uint8Array, flags: number, fd: number, offset: number): boolean {
  return posix().mmap(addressOf(memory), memory.length, PROT_READ_WRITE, flags | MAP_FIXED, fd, offset) !== -1;
}

const unreachableViews = new FinalizationRegistry<number>((address) => {
  cleanupHooks().removeHook(nodeEnvironment(), addressOfFunction('UnmapViewOfFile', KERNEL), address);
  windows().unmap(THIS_PROCESS, address, 0);
});

/** A placeholder keeps the addresses ours while one view is swapped for another. */
function mapOnWindows(fd: number, sizeBytes: number): Uint8Array<SharedArrayBuffer> {
  const address = mapSection(handleOf(fd), sizeBytes, () => {
    const placeholder = windows().allocate(THIS_PROCESS, 0, sizeBytes, MEM_RESERVE_PLACEHOLDER, PAGE_NOACCESS, 0, 0);
    if (!placeholder) throw windowsError('VirtualAlloc2');
    return placeholder;
  });
  // A view that outlived its thread would keep the folder from being deleted.
  cleanupHooks().addHook(nodeEnvironment(), addressOfFunction('UnmapViewOfFile', KERNEL), address);
  const buffer = memoryAt(address, sizeBytes);
  unreachableViews.register(buffer, address);
  return new Uint8Array(buffer as unknown as SharedArrayBuffer);
}

/** The zeroed pages are a view too, so that they are freed in the same way. */
function unmapOnWindows(memory: Uint8Array): void {
  const address = Number(addressOf(memory));
  mapSection(PAGING_FILE, memory.length, () => {
    if (!windows().unmap(THIS_PROCESS, address, MEM_PRESERVE_PLACEHOLDER)) throw windowsError('UnmapViewOfFile2');
    return address;
  });
}

function mapSection(file: number, sizeBytes: number, makePlaceholder: () => number): number {
  const { createSection, map, close } = windows();
  const section = createSection(file, 0, PAGE_READWRITE, 0, sizeBytes, 0);
  if (!section) throw windowsError('CreateFileMapping');
  try {
    const address = map(
      section,
      THIS_PROCESS,
      makePlaceholder(),
      0,
      sizeBytes,
      MEM_REPLACE_PLACEHOLDER,
      PAGE_READWRITE,
      0,
      0,
    );
    if (!address) throw windowsError('MapViewOfFile3');
    return address;
  } finally {
    close(section);
  }
}
