/**
 * Room in the data file. LMDB needs free pages even to delete, so a file that had filled its disk could never drain.
 * The file is therefore allocated ahead of its contents, and new messages may not use the last of it. Space inside the
 * file, unlike a file beside it, cannot be taken by another program, and holds under a quota or a file-size limit.
 */
import { isOutOfSpace } from '../platform/errno.js';
import { type FileStamp, fileStamp } from '../platform/file-identity.js';
import { OpenFile } from '../platform/open-file.js';
import { hasHoles, reserve, unreserve } from '../platform/reserve.js';
import { RESERVE_BYTES } from './disk-bound.js';
import type { Rows } from './rows.js';

const MiB = 2 ** 20;
const STEP_MIN_BYTES = MiB;
const STEP_MAX_BYTES = 16 * MiB;

/** False if the disk has no room for it. */
export function tryReserve(fd: number, end: number, start = 0): boolean {
  try {
    reserve(fd, end, start);
    return true;
  } catch (error) {
    if (isOutOfSpace(error)) return false;
    throw error;
  }
}

export class Space {
  /** The file could not grow when it last had to. */
  isShort = false;
  readonly #rows: Rows;
  readonly #file: OpenFile;
  /** Known to be free beyond the reserve, which saves measuring at every commit. */
  #creditBytes = 0;

  constructor(path: string, rows: Rows) {
    this.#rows = rows;
    this.#file = new OpenFile(path, 'grow');
    try {
      // A copy may have holes where the original had its reserve.
      if (hasHoles(this.#file.fd)) tryReserve(this.#file.fd, this.stamp().sizeBytes);
    } catch (error) {
      this.#file.close();
      throw error;
    }
  }

  stamp(): FileStamp {
    return fileStamp(this.#file.fd);
  }

  /** Sets `sizeBytes` aside for the coming commit, growing the file if need be. False if that would use the reserve. */
  claim(sizeBytes: number, limitBytes = Infinity): boolean {
    if (sizeBytes > this.#creditBytes) {
      const size = this.stamp().sizeBytes;
      const freeBytes = size - this.#rows.measure().liveBytes - RESERVE_BYTES;
      const lackBytes = sizeBytes - freeBytes;
      // Growing ahead of need must not be what takes the file past its limit.
      const stepBytes = Math.max(
        STEP_MIN_BYTES,
        Math.min(STEP_MAX_BYTES, size / 8, (limitBytes - size - lackBytes) / 4),
      );
      this.#creditBytes = freeBytes + (lackBytes > 0 ? this.#grow(lackBytes + stepBytes) || this.#grow(lackBytes) : 0);
    }
    const fits = sizeBytes <= this.#creditBytes;
    this.#creditBytes = fits ? this.#creditBytes - sizeBytes : 0;
    return fits;
  }

  /** Only tries, since it is asked after every failed commit. */
  canGrow(sizeBytes: number): boolean {
    const size = this.stamp().sizeBytes;
    try {
      return this.#grow(sizeBytes) > 0;
    } finally {
      unreserve(this.#file.fd, size);
    }
  }

  /** Returns how much longer the file has become: at least `sizeBytes`, or 0. */
  #grow(sizeBytes: number): number {
    const growthBytes = Math.ceil(sizeBytes / 65_536) * 65_536;
    const size = this.stamp().sizeBytes;
    this.isShort = !tryReserve(this.#file.fd, size + growthBytes, size);
    return this.isShort ? 0 : growthBytes;
  }

  /** The last close of a large deleted file frees its blocks, which takes long. */
  closeInBackground(): void {
    this.#file.closeInBackground();
  }

  close(): void {
    this.#file.close();
  }
}
