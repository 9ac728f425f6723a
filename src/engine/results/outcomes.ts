/** Keeps the results that were asked for of one queue's jobs, within their share of the store. */
import type { Region } from '../../base/region.js';
import { enqueuedAt, hasKeys, keepsResultAt, parseLabelsAt } from '../../ring/envelope.js';
import { ticketAt } from '../../ring/record.js';
import type { Budget } from '../../wal/context.js';
import { isClaim, type Kept, keptBytesOf, Results } from '../../wal/results.js';
import { type QueueRow, type StoreRow, usedBytesOf } from '../../wal/schema.js';
import type { Context } from '../context.js';

/** A queue's results leave at least the rest of its limit to its jobs. */
const LIMIT_SHARE = 1 / 2;
/** All results together stay within `STORE_SHARE`. One queue may take `LEFT_SHARE` of what the others leave of that. */
const STORE_SHARE = 3 / 4;
const LEFT_SHARE = LIMIT_SHARE / STORE_SHARE;
/** So much is kept even in a full store, so that a request does not lose its answer to another queue's flood. */
const FULL_STORE_SHARE = 1 / 32;

/** What the store holds, and how much of that is other queues' results. */
export type StoreUse = Readonly<{ storeBytes: number; otherResultBytes: number }>;

export class Outcomes {
  readonly results: Results;
  readonly #context: Context;
  readonly #store: StoreRow;
  readonly #queue: QueueRow;
  readonly #measure: () => StoreUse;

  constructor(
    context: Context,
    store: StoreRow,
    queueKey: number,
    queue: QueueRow,
    measure: () => StoreUse,
    onResultGone: (ticket: number) => void,
  ) {
    this.results = new Results(context, queueKey, queue, onResultGone);
    this.#context = context;
    this.#store = store;
    this.#queue = queue;
    this.#measure = measure;
  }

  /** A claim lasts until `expire` finds its job gone, so its time does not count here. */
  kept(ticket: number): Kept | undefined {
    const kept = this.results.get(ticket);
    return kept && (isClaim(kept) || kept.untilAt > this.#context.nowMs) ? kept : undefined;
  }

  /** How long a job's push has asked for its result to be kept. */
  static askedMs(region: Region, offset: number): number {
    return keepsResultAt(region, offset) ? (parseLabelsAt(region, offset).keepResultsMs ?? 0) : 0;
  }

  /** The same for the duplicates that it has absorbed. */
  claimedMs(ticket: number): number {
    const kept = this.results.get(ticket);
    return kept && isClaim(kept) ? kept.keepMs : 0;
  }

  /** Notes under a duplicate's ticket which job absorbed it, and under that job's ticket that its result is wanted. */
  claim(region: Region, offset: number, awaitedTicket: number, isLive: boolean): void {
    const keepMs = Outcomes.askedMs(region, offset);
    const untilAt = this.#context.nowMs + Math.max(keepMs, this.#queue.keepResultsMs ?? 0);
    const claim = { ticket: ticketAt(region, offset), untilAt, region, offset, keepMs, awaitedTicket };
    this.#keep(claim);
    if (!isLive || keepMs <= this.claimedMs(awaitedTicket)) return;
    this.results.delete(awaitedTicket);
    this.#keep({ ...claim, ticket: awaitedTicket });
  }

  /** `shown` is kept in place of the record. */
  complete(region: Region, offset: number, keepMs: number, value: Uint8Array | undefined, shown?: Region): void {
    const { nowMs } = this.#context;
    const ticket = ticketAt(region, offset);
    if (hasKeys(region, offset)) this.results.delete(ticket);
    const record = shown ? { region: shown, offset: 0 } : { region, offset };
    this.#keep({ ticket, untilAt: nowMs + keepMs, finishedAt: nowMs, ...record, value });
  }

  /** One step of deleting what is past its time. A claim whose job is still stored has its lifetime doubled. */
  expire(budget: Budget, isStored: (ticket: number) => boolean): void {
    const { nowMs } = this.#context;
    this.results.expire(nowMs, budget, (claim) => {
      const awaited = this.kept(claim.awaitedTicket);
      if (awaited && !isClaim(awaited)) return awaited.untilAt;
      if (!isStored(claim.awaitedTicket)) return undefined;
      return nowMs + Math.max(1, claim.keepMs, nowMs - enqueuedAt(claim.region, claim.offset));
    });
  }

  /** Stores a result or a claim if it fits, evicting the queue's older results if need be, but never a message. */
  #keep(kept: Kept): void {
    if (!this.#context.mayWrite) return;
    const { storeBytes, otherResultBytes } = this.#measure();
    const { maxBytes } = this.#store;
    const ownMaxBytes = Math.min(maxBytes, this.#queue.maxBytes ?? Infinity);
    const sizeBytes = keptBytesOf(kept);
    const ownBytes = (this.#queue.results?.bytes ?? 0) + sizeBytes;
    const shareBytes = Math.min(ownMaxBytes * LIMIT_SHARE, (maxBytes * STORE_SHARE - otherResultBytes) * LEFT_SHARE);
    const roomBytes = Math.min(maxBytes - storeBytes, ownMaxBytes - usedBytesOf(this.#queue));
    const floorBytes = Math.min(ownMaxBytes * FULL_STORE_SHARE, maxBytes * FULL_STORE_SHARE - otherResultBytes);
    // On a nearly full disk it always takes the place of older ones, or results would keep accepted messages out.
    const overBytes = this.#context.room.mayTidy ? Math.min(sizeBytes - roomBytes, ownBytes - floorBytes) : Infinity;
    const lackBytes = Math.max(ownBytes - shareBytes, Math.min(sizeBytes, overBytes));
    if (lackBytes <= 0 || this.results.evict(lackBytes)) this.results.add(kept);
  }
}
