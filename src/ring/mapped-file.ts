/**
 * Shared memory whose pages are a file's, so that what is written to it outlives the process.
 *
 * Node does not promise that a file can be mapped there, so every mapping is checked, and there is no fallback.
 *
 *   file | magic: i32 | format version: i32 | probe: i32 | the rest of the header, from byte 16 |
 */
import { readSync } from 'node:fs';
import { SpillwayError } from '../base/errors.js';
import { FORMAT_VERSION, refuseNewerFormat } from '../base/format.js';
import { isMissing } from '../platform/errno.js';
import { mapFile, prefault, unmapFile } from '../platform/mapping.js';
import { withFile } from '../platform/open-file.js';
import { reserve } from '../platform/reserve.js';

/** File sizes are multiples of this, the largest page size in use. */
export const PAGE_BYTES = 65_536;
export const FIRST_FREE_INDEX = 4;
const MAGIC_INDEX = 0;
export const VERSION_INDEX = 1;
const PROBE_INDEX = 2;
const HEADER_WORDS = 64;

/** The first words of a file, read without mapping it; `undefined` unless it starts with `magic`. */
export function readHeader(path: string, magic: number): Int32Array | undefined {
  const header = new Int32Array(HEADER_WORDS);
  try {
    withFile(path, 'read', (fd) => readSync(fd, header, 0, header.byteLength, 0));
  } catch (error) {
    if (isMissing(error)) return undefined;
    throw error;
  }
  if (header[MAGIC_INDEX] !== magic) return undefined;
  refuseNewerFormat(header[VERSION_INDEX], path);
  return header;
}

export class MappedFile {
  readonly buffer: SharedArrayBuffer;
  readonly header: Int32Array;
  readonly #memory: Uint8Array<SharedArrayBuffer>;

  /** Creates or extends the file as needed. It must never be truncated while mapped. */
  constructor(path: string, sizeBytes: number) {
    this.#memory = withFile(path, 'grow', (fd) => {
      reserve(fd, sizeBytes);
      const memory = mapFile(fd, sizeBytes);
      if (memory && isBackedBy(new Int32Array(memory.buffer, 0, HEADER_WORDS), fd)) return memory;
      throw new SpillwayError(
        'ERR_UNSUPPORTED_PLATFORM',
        `This runtime or filesystem cannot back shared memory with ${path}, so messages would not survive a crash. ` +
          'Use Node 20.19 or later and a local filesystem.',
      );
    });
    this.buffer = this.#memory.buffer;
    this.header = new Int32Array(this.buffer, 0, HEADER_WORDS);
  }

  /** Writes the magic number last, so that `readHeader` never accepts half a header. */
  writeMagic(magic: number): void {
    this.header[VERSION_INDEX] = FORMAT_VERSION;
    Atomics.store(this.header, MAGIC_INDEX, magic);
  }

  prefault(): void {
    prefault(this.#memory);
  }

  /** Lets go of the file now. Views stay safe to touch, and the garbage collector frees the address range. */
  close(): void {
    unmapFile(this.#memory);
  }
}

function isBackedBy(header: Int32Array, fd: number): boolean {
  // Write through the buffer, read through the file. Others may be adding to the same word.
  const before = Atomics.add(header, PROBE_INDEX, 1);
  const seen = new Int32Array(1);
  readSync(fd, seen, 0, 4, PROBE_INDEX * 4);
  return ((seen[0] - before) | 0) > 0 && ((Atomics.load(header, PROBE_INDEX) - seen[0]) | 0) >= 0;
}
