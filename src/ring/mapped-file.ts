/**
 * A SharedArrayBuffer whose pages are a file's, so that what is written to it outlives the process.
 *
 * V8 gives a growable SharedArrayBuffer whole pages of its own, and we map the file over them. Node does not promise
 * that this works, so every mapping is checked, and there is no fallback.
 *
 *   file | magic: i32 | format version: i32 | probe: i32 | the owner's layout from byte 16 |
 */
import { closeSync, constants, openSync, readSync } from 'node:fs';
import { codeOf, SpillwayError } from '../base/errors.js';
import { FORMAT_VERSION, refuseNewerFormat } from '../base/format.js';
import { handOver } from '../platform/file-owner.js';
import { allocate, prefault, replacePages, tryLock } from '../platform/system.js';

/** File sizes are multiples of this, the largest page size in use. */
export const PAGE_BYTES = 65_536;
export const FIRST_FREE_INDEX = 4;
const MAGIC_INDEX = 0;
const VERSION_INDEX = 1;
const PROBE_INDEX = 2;
const HEADER_WORDS = 64;

export function openFile(path: string): number {
  const fd = openSync(path, constants.O_RDWR | constants.O_CREAT, 0o600);
  handOver(path);
  return fd;
}

/** Takes the file's lock and returns the descriptor that holds it. Never map that one: a mapping would keep the lock. */
export function tryHold(path: string, mode: 'shared' | 'exclusive' = 'exclusive'): number | undefined {
  const fd = openFile(path);
  let held = false;
  try {
    held = tryLock(fd, mode);
    return held ? fd : undefined;
  } finally {
    if (!held) closeSync(fd);
  }
}

export function isHeld(path: string): boolean {
  const fd = tryHold(path, 'shared');
  if (fd !== undefined) closeSync(fd);
  return fd === undefined;
}

/** The first words of a file, read without mapping it; `undefined` unless it has been stamped with `magic`. */
export function readHeader(path: string, magic: number): Int32Array | undefined {
  const header = new Int32Array(HEADER_WORDS);
  let fd: number;
  try {
    fd = openSync(path, 'r');
  } catch (error) {
    if (codeOf(error) === 'ENOENT') return undefined;
    throw error;
  }
  try {
    readSync(fd, header, 0, header.byteLength, 0);
  } finally {
    closeSync(fd);
  }
  if (header[MAGIC_INDEX] !== magic) return undefined;
  refuseNewerFormat(header[VERSION_INDEX], path);
  return header;
}

export class MappedFile {
  readonly buffer: SharedArrayBuffer;
  readonly header: Int32Array;
  readonly #memory: Uint8Array;

  /** Creates or extends the file as needed. It must never be truncated while mapped. */
  constructor(path: string, sizeBytes: number) {
    this.buffer = new SharedArrayBuffer(sizeBytes, { maxByteLength: sizeBytes });
    this.header = new Int32Array(this.buffer, 0, HEADER_WORDS);
    this.#memory = new Uint8Array(this.buffer, 0, sizeBytes);
    const fd = openFile(path);
    try {
      allocate(fd, sizeBytes);
      if (!this.#map(fd)) {
        throw new SpillwayError(
          'ERR_UNSUPPORTED_PLATFORM',
          `This runtime or filesystem cannot back shared memory with ${path}, so messages would not survive a crash. ` +
            'Use Node 20.19 or later and a local filesystem.',
        );
      }
    } finally {
      closeSync(fd);
    }
  }

  /** Marks the header as complete. Pairs with `readHeader`. */
  stamp(magic: number): void {
    this.header[VERSION_INDEX] = FORMAT_VERSION;
    Atomics.store(this.header, MAGIC_INDEX, magic);
  }

  prefault(): void {
    prefault(this.#memory);
  }

  /** Lets go of the file now. Views stay safe to touch, and the garbage collector frees the address range. */
  close(): void {
    replacePages(this.#memory);
  }

  #map(fd: number): boolean {
    try {
      replacePages(this.#memory, fd);
    } catch (error) {
      if (codeOf(error) === 'EINVAL' || codeOf(error) === 'ENODEV') return false;
      throw error;
    }
    // Write through the buffer, read through the file. Others may be adding to the same word.
    const before = Atomics.add(this.header, PROBE_INDEX, 1);
    const seen = new Int32Array(1);
    readSync(fd, seen, 0, 4, PROBE_INDEX * 4);
    return ((seen[0] - before) | 0) > 0 && ((Atomics.load(this.header, PROBE_INDEX) - seen[0]) | 0) >= 0;
  }
}
