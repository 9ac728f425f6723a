/**
 * Room in the data file. LMDB needs free pages even to delete, so a file that had filled its disk could never drain.
 * The file is therefore allocated ahead of its contents, and new messages may not use the last of it. Space inside the
 * file, unlike a file beside it, cannot be taken by another program, and holds under a quota or a file-size limit.
 */
import { close, closeSync, fstatSync, ftruncateSync, openSync, type Stats } from 'node:fs';
import { allocate } from '../platform/system.js';
import { meansFull } from './faults.js';
import type { Rows } from './rows.js';

const MiB = 2 ** 20;
export const RESERVE_BYTES = 2 * MiB;
const STEP_MIN_BYTES = MiB;
const STEP_MAX_BYTES = 16 * MiB;

/** False if the disk has no room for it. */
export function tryAllocate(fd: number, sizeBytes: number, offset = 0): boolean {
  try {
    allocate(fd, sizeBytes, offset);
    return true;
  } catch (error) {
    if (meansFull(error)) return false;
    throw error;
  }
}

export class Space {
  /** The file could not grow when it last had to. */
  isShort = false;
  readonly #rows: Rows;
  readonly #fd: number;
  /** Known to be free beyond the reserve, which saves measuring at every commit. */
  #creditBytes = 0;

  constructor(path: string, rows: Rows) {
    this.#rows = rows;
    this.#fd = openSync(path, 'r+');
    const { size, blocks } = this.stat();
    // A copy may have holes where the original had its reserve.
    if (blocks * 512 < size) tryAllocate(this.#fd, size);
  }

  stat(): Stats {
    return fstatSync(this.#fd);
  }

  /** Sets `sizeBytes` aside for the coming commit, growing the file if need be. False if that would use the reserve. */
  claim(sizeBytes: number): boolean {
    if (sizeBytes > this.#creditBytes) {
      const { size } = this.stat();
      const freeBytes = size - this.#rows.measure().liveBytes - RESERVE_BYTES;
      const stepBytes = Math.min(STEP_MAX_BYTES, Math.max(STEP_MIN_BYTES, size / 8));
      const lackBytes = sizeBytes - freeBytes;
      this.#creditBytes = freeBytes + (lackBytes > 0 ? this.#grow(lackBytes + stepBytes) || this.#grow(lackBytes) : 0);
    }
    const fits = sizeBytes <= this.#creditBytes;
    this.#creditBytes = fits ? this.#creditBytes - sizeBytes : 0;
    return fits;
  }

  /** Only tries, since it is asked after every failed commit. */
  canGrow(sizeBytes: number): boolean {
    const { size } = this.stat();
    try {
      return this.#grow(sizeBytes) > 0;
    } finally {
      ftruncateSync(this.#fd, size);
    }
  }

  /** Returns how much longer the file has become: at least `sizeBytes`, or 0. */
  #grow(sizeBytes: number): number {
    const growthBytes = Math.ceil(sizeBytes / 65_536) * 65_536;
    this.isShort = !tryAllocate(this.#fd, growthBytes, this.stat().size);
    return this.isShort ? 0 : growthBytes;
  }

  /** The last close of a large deleted file frees its blocks, which takes long. */
  closeInBackground(): void {
    close(this.#fd, () => {});
  }

  close(): void {
    closeSync(this.#fd);
  }
}
