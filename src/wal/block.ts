/**
 * A block of waiting messages while it is in memory. The block's row never changes under its key once anyone has read
 * it; what is done is kept beside it:
 *
 *   progress row | bytes left: f64 | next expiry: f64 | one byte per record, 1 if it is done |
 */
import { Region } from '../base/region.js';
import { enqueuedAt, expiresAt, hasExtras } from '../ring/envelope.js';
import { ticketAt } from '../ring/record.js';
import { type Key, type Tally, tallyOf } from './keys.js';
import { wasteOf } from './packing.js';
import { type Addresses, isRepacked, LOST, type RecordRow } from './record-row.js';
import { Table } from './tables.js';
import { rangeOf, type TicketRange } from './ticket-index.js';

export const RecordState = { WAITING: 0, DONE: 1, HELD: 2 } as const;
/** A rank is a place in the backlog's order. The last is for jobs that wait for an earlier one of their group. */
export const PARKED_RANK = 512;
const PROGRESS_HEADER_BYTES = 16;

export function progressKey(blockKey: Key): Key {
  const key = [Table.PROGRESS, ...blockKey.slice(1, 4)];
  // The version is in the key, or a salvage could apply an earlier version's progress and finish the wrong records.
  return isRepacked(blockKey) ? [...key, blockKey[6]] : key;
}

export function expiryKey([, queueKey, rank, sequence]: Key, expiryAt: number): Key {
  return [Table.EXPIRY, queueKey, expiryAt, rank, sequence];
}

/** What is not yet done of a block. */
export function leftOf(blockKey: Key, progress: Buffer | undefined): Tally {
  if (!progress) return tallyOf(blockKey);
  const doneCount = progress.subarray(PROGRESS_HEADER_BYTES).reduce((sum, state) => sum + state, 0);
  return { count: tallyOf(blockKey).count - doneCount, bytes: progress.readDoubleLE(0) };
}

/** What repacking a block could save. */
export function wasteIn(blockKey: Key, left: Tally): number {
  const whole = tallyOf(blockKey);
  return left.count === 0 ? 0 : wasteOf(whole.bytes, left.count === whole.count ? whole.bytes : left.bytes);
}

/** Worked out when a block is read, so that delivering all of it need not read each record again. */
export type Summary = Readonly<{ firstTicket: number; hasTicketsInARow: boolean; enqueuedAtSum: number }>;

/** `undefined` if any record has extras. */
function summaryOf(region: Region, offsets: readonly number[]): Summary | undefined {
  const firstTicket = ticketAt(region, offsets[0]);
  let hasTicketsInARow = true;
  let enqueuedAtSum = 0;
  for (let index = 0; index < offsets.length; index++) {
    const offset = offsets[index];
    if (hasExtras(region, offset)) return undefined;
    if (ticketAt(region, offset) !== firstTicket + index) hasTicketsInARow = false;
    enqueuedAtSum += enqueuedAt(region, offset);
  }
  return { firstTicket, hasTicketsInARow, enqueuedAtSum };
}

export class Block {
  readonly key: Key;
  readonly rank: number;
  readonly sequence: number;
  readonly region: Region;
  readonly offsets: number[];
  readonly states: Uint8Array;
  readonly left: Tally;
  /** Present if the block is intact and no record has extras, so that all its records can be treated alike. */
  readonly summary: Summary | undefined;
  hasProgressRow: boolean;
  /** The time in this block's EXPIRY key, or Infinity if it has none. */
  expiryAt: number;
  /** No record before this index is waiting. */
  next = 0;
  heldCount = 0;
  changed = false;
  /** Its part in the backlog's `wasteBytes`. */
  countedWasteBytes: number;
  readonly #addresses: Addresses | undefined;

  constructor(key: Key, { region, offsets, addresses, intact }: RecordRow, progress: Buffer | undefined) {
    this.key = key;
    this.rank = key[2];
    this.sequence = key[3];
    this.region = region;
    this.offsets = offsets;
    this.states = new Uint8Array(offsets.length);
    this.left = leftOf(key, progress);
    this.summary = intact ? summaryOf(region, offsets) : undefined;
    this.hasProgressRow = progress !== undefined;
    if (progress) this.states.set(progress.subarray(PROGRESS_HEADER_BYTES).subarray(0, offsets.length));
    this.expiryAt = progress ? progress.readDoubleLE(8) : this.firstExpiry(-Infinity);
    this.#addresses = addresses;
    this.countedWasteBytes = this.wasteBytes;
  }

  get ticketRange(): TicketRange {
    const { summary, offsets } = this;
    return summary?.hasTicketsInARow ? [summary.firstTicket, summary.firstTicket + offsets.length - 1] : rangeOf(this);
  }

  get wasteBytes(): number {
    return wasteIn(this.key, this.left);
  }

  /** Whether it has a summary, was never repacked, and has every record in that state. */
  isWholly(state: typeof RecordState.WAITING | typeof RecordState.HELD): boolean {
    const { length } = this.offsets;
    const heldCount = state === RecordState.HELD ? length : 0;
    return !!this.summary && !this.#addresses && this.left.count === length && this.heldCount === heldCount;
  }

  /** With `firstIndexAt`, the address of the record at `index`: the block and the index where it was first written. */
  sequenceAt(index: number): number {
    return this.#addresses ? this.#addresses.sequences[index] : this.sequence;
  }

  firstIndexAt(index: number): number {
    return this.#addresses ? this.#addresses.indexes[index] : index;
  }

  /** The index of the first record whose address is not below the given one; the count of records if there is none. */
  seek(sequence: number, firstIndex: number): number {
    const { length } = this.offsets;
    if (sequence < this.sequence) return 0;
    if (!this.#addresses) return sequence === this.sequence ? Math.min(firstIndex, length) : length;
    const { sequences, indexes } = this.#addresses;
    let low = 0;
    for (let high = length; low < high; ) {
      const middle = (low + high) >> 1;
      if ((sequences[middle] - sequence || indexes[middle] - firstIndex) < 0) low = middle + 1;
      else high = middle;
    }
    return low;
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
    for (let index = 0; !this.summary && index < this.offsets.length; index++) {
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
