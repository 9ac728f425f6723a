/**
 * One queue's results, each until its time is up, and the claims of duplicates on results that are yet to come.
 *
 *   result | untilAt: f64 | finishedAt: f64 | 0: f64 | size of the record: f64 | record | value |
 *   claim  | untilAt: f64 | 0: f64 | keepMs: f64 | awaited ticket: f64 | the start of the duplicate's record |
 *
 * A claim under a duplicate's ticket leads to the job that absorbed it. One under that job's own ticket says that its
 * result is wanted. Format 2 had rows with neither field at 0, which lasted 5 s and were not counted. They are never read.
 */
import { Region } from '../base/region.js';
import { PLAIN_HEADER_BYTES } from '../ring/envelope.js';
import { sizeAt } from '../ring/record.js';
import { type Budget, ROWS_PER_TURN, type WalContext } from './context.js';
import { after, type Key, NO_VALUE } from './keys.js';
import type { QueueRow } from './schema.js';
import { Table } from './tables.js';

const HEADER_BYTES = 32;
/** About what a result's two rows take beyond its contents. */
const ROWS_BYTES = 256;
/** The last field of a key in the index by time. */
const EntryKind = { RESULT: 0, UNCOUNTED: 1, CLAIM: 2 } as const;

type Common = Readonly<{ ticket: number; untilAt: number; region: Region; offset: number }>;
export type Result = Common & Readonly<{ finishedAt: number; value: Uint8Array | undefined }>;
export type Claim = Common & Readonly<{ keepMs: number; awaitedTicket: number }>;
export type Kept = Result | Claim;

export function isClaim(kept: Kept): kept is Claim {
  return 'awaitedTicket' in kept;
}

export function keptBytesOf(kept: Kept): number {
  const contentBytes = isClaim(kept)
    ? PLAIN_HEADER_BYTES
    : sizeAt(kept.region, kept.offset) + (kept.value?.length ?? 0);
  return HEADER_BYTES + contentBytes + ROWS_BYTES;
}

export function parseKept(ticket: number, bytes: Buffer): Kept | undefined {
  const region = Region.of(bytes);
  const [untilAt, finishedAt, keepMs, last] = region.floats;
  const common = { ticket, untilAt, region, offset: HEADER_BYTES };
  if (finishedAt === 0) return { ...common, keepMs, awaitedTicket: last };
  const value = bytes.subarray(HEADER_BYTES + last);
  return keepMs === 0 ? { ...common, finishedAt, value: value.length > 0 ? value : undefined } : undefined;
}

function formatKept(kept: Kept): Buffer {
  const { untilAt, region, offset } = kept;
  const record = region.view(offset, offset + (isClaim(kept) ? PLAIN_HEADER_BYTES : sizeAt(region, offset)));
  const fields = isClaim(kept) ? [0, kept.keepMs, kept.awaitedTicket] : [kept.finishedAt, 0, record.length];
  const header = new Uint8Array(Float64Array.of(untilAt, ...fields).buffer);
  return Buffer.concat([header, record, (!isClaim(kept) && kept.value) || NO_VALUE]);
}

export class Results {
  readonly #context: WalContext;
  readonly #queueKey: number;
  readonly #queue: QueueRow;
  readonly #byTime: Key;
  readonly #onResultGone: ((ticket: number) => void) | undefined;

  constructor(context: WalContext, queueKey: number, queue: QueueRow, onResultGone?: (ticket: number) => void) {
    this.#onResultGone = onResultGone;
    this.#context = context;
    this.#queueKey = queueKey;
    this.#queue = queue;
    this.#byTime = [Table.RESULT_EXPIRY, queueKey];
  }

  get(ticket: number): Kept | undefined {
    const row = this.#queue.results && this.#context.rows.get([Table.RESULT, this.#queueKey, ticket]);
    return row?.intact ? parseKept(ticket, row.bytes) : undefined;
  }

  /** Its ticket must have none. */
  add(kept: Kept): void {
    const { rows } = this.#context;
    rows.put([Table.RESULT, this.#queueKey, kept.ticket], formatKept(kept));
    rows.put(this.#entryOf(kept), NO_VALUE);
    this.#count(kept.untilAt, keptBytesOf(kept));
  }

  delete(ticket: number): void {
    const kept = this.get(ticket);
    if (kept) this.#remove(this.#entryOf(kept));
  }

  /** Deletes those whose time is up by `byMs`, as far as the budget goes. `renew` may give a claim a later time. */
  expire(byMs: number, budget: Budget, renew?: (claim: Claim) => number | undefined): void {
    const { rows } = this.#context;
    for (const entry of rows.keys(this.#byTime, [...this.#byTime, byMs, Infinity], ROWS_PER_TURN)) {
      const claim = entry[5] === EntryKind.CLAIM ? (this.get(entry[3]) as Claim | undefined) : undefined;
      const untilAt = claim && renew?.(claim);
      budget.spend(this.#remove(entry));
      if (claim && untilAt) this.add({ ...claim, untilAt });
      if (budget.isSpent) break;
    }
    const [first] = rows.keys(this.#byTime, after(this.#byTime), 1);
    if (!first) this.#queue.results = undefined;
    else if (this.#queue.results) this.#queue.results.nextAt = first[2];
  }

  /** Deletes those with the least time left until `sizeBytes` are free. False if there were too few. */
  evict(sizeBytes: number): boolean {
    if ((this.#queue.results?.bytes ?? 0) < sizeBytes) return false;
    for (let freedBytes = 0; freedBytes < sizeBytes; ) {
      const [entry] = this.#context.rows.keys(this.#byTime, after(this.#byTime), 1);
      if (!entry) return false;
      freedBytes += this.#remove(entry);
    }
    return true;
  }

  /** Rebuilds the tally from the keys, after damage. */
  recount(): void {
    for (const [, , untilAt, , sizeBytes, kind] of this.#context.rows.allKeys(this.#byTime))
      this.#count(untilAt, kind === EntryKind.UNCOUNTED ? 0 : sizeBytes);
  }

  #entryOf(kept: Kept): Key {
    const kind = isClaim(kept) ? EntryKind.CLAIM : EntryKind.RESULT;
    return [...this.#byTime, kept.untilAt, kept.ticket, keptBytesOf(kept), kind];
  }

  #count(untilAt: number, sizeBytes: number): void {
    const { bytes = 0, nextAt = untilAt } = this.#queue.results ?? {};
    this.#queue.results = { bytes: bytes + sizeBytes, nextAt: Math.min(nextAt, untilAt) };
  }

  #remove(entry: Key): number {
    const [, , , ticket, sizeBytes, kind] = entry;
    this.#context.rows.remove(entry);
    this.#context.rows.remove([Table.RESULT, this.#queueKey, ticket], sizeBytes);
    if (this.#queue.results && kind !== EntryKind.UNCOUNTED) this.#queue.results.bytes -= sizeBytes;
    if (kind === EntryKind.RESULT) this.#onResultGone?.(ticket);
    return sizeBytes;
  }
}
