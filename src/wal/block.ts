/**
 * A block of waiting messages while it is in memory. The block's row never changes once anyone has read it; what is
 * done is kept beside it:
 *
 *   progress row | bytes left: f64 | next expiry: f64 | one byte per record, 1 if it is done |
 */
import { Region } from '../base/region.js';
import { expiresAt } from '../ring/envelope.js';
import { type Key, Table, type Tally, tallyOf } from './keys.js';
import { LOST, type RecordRow } from './record-row.js';

export const RecordState = { WAITING: 0, DONE: 1, HELD: 2 } as const;
const PROGRESS_HEADER_BYTES = 16;

export function progressKey(blockKey: Key): Key {
  return [Table.PROGRESS, ...blockKey.slice(1, 4)];
}

/** What is not yet done of a block. */
export function leftOf(blockKey: Key, progress: Buffer | undefined): Tally {
  if (!progress) return tallyOf(blockKey);
  const doneCount = progress.subarray(PROGRESS_HEADER_BYTES).reduce((sum, state) => sum + state, 0);
  return { count: tallyOf(blockKey).count - doneCount, bytes: progress.readDoubleLE(0) };
}

export class Block {
  readonly key: Key;
  readonly rank: number;
  readonly sequence: number;
  readonly region: Region;
  readonly offsets: number[];
  readonly states: Uint8Array;
  readonly left: Tally;
  hasProgressRow: boolean;
  /** The time in this block's EXPIRY key, or Infinity if it has none. */
  expiryAt: number;
  /** No record before this index is waiting. */
  next = 0;
  heldCount = 0;
  changed = false;

  constructor(key: Key, { region, offsets }: RecordRow, progress: Buffer | undefined) {
    this.key = key;
    this.rank = key[2];
    this.sequence = key[3];
    this.region = region;
    this.offsets = offsets;
    this.states = new Uint8Array(offsets.length);
    this.left = leftOf(key, progress);
    this.hasProgressRow = progress !== undefined;
    if (progress) this.states.set(progress.subarray(PROGRESS_HEADER_BYTES).subarray(0, offsets.length));
    this.expiryAt = progress ? progress.readDoubleLE(8) : this.firstExpiry(-Infinity);
  }

  /** Moves `next` to the first waiting record. False if there is none. */
  seekWaiting(): boolean {
    const { states } = this;
    while (this.next < states.length && states[this.next] !== RecordState.WAITING) this.next++;
    return this.next < states.length;
  }

  /** The earliest expiry later than `afterMs` among the records that are not done. */
  firstExpiry(afterMs: number): number {
    let first = Infinity;
    for (let index = 0; index < this.offsets.length; index++) {
      if (this.offsets[index] === LOST || this.states[index] === RecordState.DONE) continue;
      const at = expiresAt(this.region, this.offsets[index]);
      if (at < first && at > afterMs) first = at;
    }
    return first;
  }

  progress(): Buffer {
    const { bytes, floats } = Region.allocate(PROGRESS_HEADER_BYTES + this.states.length);
    floats[0] = this.left.bytes;
    floats[1] = this.expiryAt;
    for (let index = 0; index < this.states.length; index++) {
      bytes[PROGRESS_HEADER_BYTES + index] = this.states[index] & RecordState.DONE;
    }
    return bytes;
  }
}
