/**
 * Room in the data file. LMDB needs free pages even to delete, so a file that had filled its disk could never drain.
 * The file is therefore allocated ahead of its contents, and new messages may not use the last of it. Space inside the
 * file, unlike a file beside it, cannot be taken by another program, and holds under a quota or a file-size limit.
 *
 * As a file that cannot grow fills up, work stops in this order, so that what is left can always free room:
 *
 *   merging and indexing rows, and more results   `TIDYING_BYTES` before the reserve
 *   new messages                                  at the reserve
 *   errors, histories and ticks                   1 MiB into the reserve
 *   moving messages                               at `DELETING_BYTES`
 *   delivering and deleting                       never
 */
import { isOutOfSpace } from '../platform/errno.js';
import { type FileStamp, fileStamp } from '../platform/file-identity.js';
import { OpenFile } from '../platform/open-file.js';
import { hasHoles, reserve, unreserve } from '../platform/reserve.js';
import { dataLimitOf, RESERVE_BYTES } from './disk-bound.js';
import { PADDING_SHARE } from './packing.js';
import type { Rows } from './rows.js';
import { DEDUPE_FIELDS, GROUP_FIELDS, messageCountIn, type ReadonlyRow, type StoreRow } from './schema.js';

const MiB = 2 ** 20;
const STEP_MIN_BYTES = MiB;
const STEP_MAX_BYTES = 16 * MiB;
/** What a plain message grows by when it is first retried, with its share of a row. */
const RETRY_BYTES = 36;
/** A copy may have to be cut into single pages, each with a header and a key. */
const SMALL_PARTS_FACTOR = 1.1;
/** The reserve has room for a smaller step in any case. */
const LARGE_STEP_BYTES = MiB / 4;
const DELETING_BYTES = MiB / 4;
const TIDYING_BYTES = 4 * MiB;
/** A disk that was short of room counts as having some again once it has so much. */
export const RELIEF_BYTES = 2 * TIDYING_BYTES;

/** What a turn may do with the room that is left. */
export type Room = Readonly<{ freeBytes: number; mayTidy: boolean; mayGrow: boolean }>;
export const AMPLE_ROOM: Room = { freeBytes: Infinity, mayTidy: true, mayGrow: true };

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

/**
 * Two kinds of step cannot be made smaller: moving one large message, and ending some jobs, whose keys or errors are
 * stored by hash and so may touch every page of those. Such pages may be only half full.
 */
export function noteLargestStep(store: StoreRow, { keys, failureBytes = 0 }: ReadonlyRow, rowBytes: number): void {
  const keyBytes = keys ? 8 * (keys.dedupe.count * DEDUPE_FIELDS + keys.groups.count * GROUP_FIELDS) : 0;
  const sizeBytes = Math.max(store.largestStepBytes ?? 0, rowBytes, 2 * (keyBytes + failureBytes));
  store.largestStepBytes = messageCountIn(store.sums) > 0 && sizeBytes > LARGE_STEP_BYTES ? sizeBytes : undefined;
}

/** What the store's messages may grow by: a waiting one when it is retried, and any by being packed less well. */
function growthOf({ sums }: StoreRow): number {
  return RETRY_BYTES * sums.backlogCount + PADDING_SHARE * sums.usedBytes;
}

export class Space {
  readonly #rows: Rows;
  readonly #file: OpenFile;
  /** The file could not grow by a whole step when it last had to. */
  #isShort = false;
  /** At least this is free, which saves measuring at every commit. */
  #freeBytes = 0;
  #reserveBytes = RESERVE_BYTES;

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

  get isShort(): boolean {
    return this.#isShort;
  }

  stamp(): FileStamp {
    return fileStamp(this.#file.fd);
  }

  /** Between transactions. */
  room(): Room {
    if (!this.#isShort) return AMPLE_ROOM;
    const freeBytes = this.stamp().sizeBytes - this.#rows.measure().liveBytes;
    const spareBytes = freeBytes - this.#reserveBytes;
    return { freeBytes, mayTidy: spareBytes > TIDYING_BYTES, mayGrow: spareBytes > -RESERVE_BYTES / 2 };
  }

  /**
   * Sets `sizeBytes` aside for the coming commit, growing the file if need be, and says what that leaves room for. The
   * reserve holds what the messages of `store` may grow by, and its largest step.
   */
  claim(sizeBytes: number, store?: StoreRow): 'adding' | 'moving' | 'deleting' {
    const growthBytes = store ? growthOf(store) : 0;
    const largestBytes = SMALL_PARTS_FACTOR * (store?.largestStepBytes ?? 0);
    this.#reserveBytes = RESERVE_BYTES + growthBytes + largestBytes;
    if (sizeBytes + this.#reserveBytes > this.#freeBytes) {
      const size = this.stamp().sizeBytes;
      const { liveBytes } = this.#rows.measure();
      const limitBytes = dataLimitOf(store?.maxBytes ?? Infinity);
      // Neither the reserve nor growing ahead of need may be what takes the file past its limit.
      const extraMaxBytes = Math.max(0, limitBytes - liveBytes - sizeBytes - RESERVE_BYTES) / 2;
      // An empty store takes any message that fits once, or such a message would never leave its lane.
      this.#reserveBytes = RESERVE_BYTES + Math.min(extraMaxBytes, growthBytes + Math.min(largestBytes, liveBytes));
      this.#freeBytes = size - liveBytes;
      const lackBytes = sizeBytes + this.#reserveBytes - this.#freeBytes;
      if (lackBytes > 0) {
        const aheadBytes = Math.min(STEP_MAX_BYTES, size / 8, (limitBytes - size - lackBytes) / 4);
        const grownBytes = this.#grow(lackBytes + Math.max(STEP_MIN_BYTES, aheadBytes));
        this.#isShort = grownBytes === 0;
        this.#freeBytes += grownBytes || this.#grow(lackBytes);
      }
    }
    this.#freeBytes -= sizeBytes;
    if (this.#freeBytes >= this.#reserveBytes) return 'adding';
    return this.#freeBytes >= DELETING_BYTES ? 'moving' : 'deleting';
  }

  /** Gives the space back at once, since this is asked after every failed commit. */
  canGrow(sizeBytes: number): boolean {
    const size = this.stamp().sizeBytes;
    try {
      const hasGrown = this.#grow(sizeBytes) > 0;
      this.#isShort ||= !hasGrown;
      return hasGrown;
    } finally {
      unreserve(this.#file.fd, size);
    }
  }

  /** A file with little traffic never has to grow, and so would not find out that the disk has been cleared. */
  lookForRelief(): void {
    this.#isShort &&= !this.canGrow(RELIEF_BYTES);
  }

  /** Returns how much longer the file has become: at least `sizeBytes`, or 0. */
  #grow(sizeBytes: number): number {
    const growthBytes = Math.ceil(sizeBytes / 65_536) * 65_536;
    const size = this.stamp().sizeBytes;
    return tryReserve(this.#file.fd, size + growthBytes, size) ? growthBytes : 0;
  }

  /** The last close of a large deleted file frees its blocks, which takes long. */
  closeInBackground(): void {
    this.#file.closeInBackground();
  }

  close(): void {
    this.#file.close();
  }
}
