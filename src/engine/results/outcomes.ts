/** Tells those who wait how one queue's jobs ended, and keeps what has to be kept. */
import { steadyMicroseconds } from '../../base/clock.js';
import type { Region } from '../../base/region.js';
import { MARK_MS } from '../../ipc/result-marks.js';
import { ticketAt } from '../../ring/record.js';
import { type Result, Results, resultBytesOf } from '../../wal/results.js';
import { type QueueRow, type StoreRow, usedBytesOf } from '../../wal/schema.js';
import type { Context } from '../context.js';
import type { Waiters } from './waiters.js';

/** A queue's results leave at least the rest of its limit to its jobs. */
const LIMIT_SHARE = 1 / 2;
/** All results stay within this share of the store, and each queue's within a share of what the others leave of that. */
const STORE_SHARE = 3 / 4;
const LEFT_SHARE = LIMIT_SHARE / STORE_SHARE;

/** What the store holds without the job, and how much of that is other queues' results. */
type Held = Readonly<{ storeBytes: number; otherResultBytes: number }>;

export interface Completion {
  readonly keepMs: number;
  /** False if the consumer saw nobody waiting, and so has not said what the handler returned. */
  readonly isReported: boolean;
  readonly value?: Uint8Array | undefined;
  /** Whom to ask for the value afterwards. */
  readonly holder?: number;
}

export class Outcomes {
  readonly results: Results;
  readonly #context: Context;
  readonly #store: StoreRow;
  readonly #queueKey: number;
  readonly #queue: QueueRow;
  readonly #waiters: Waiters;

  constructor(context: Context, store: StoreRow, queueKey: number, queue: QueueRow, waiters: Waiters) {
    this.results = new Results(context, queueKey, queue);
    this.#context = context;
    this.#store = store;
    this.#queueKey = queueKey;
    this.#queue = queue;
    this.#waiters = waiters;
  }

  complete(region: Region, offset: number, { keepMs, isReported, value }: Completion, held: Held): void {
    const { nowMs, mayWrite } = this.#context;
    const ticket = ticketAt(region, offset);
    this.#waiters.get(ticket)?.settle(isReported || keepMs > 0 ? { value } : undefined);
    if (!mayWrite || (keepMs === 0 && !(isReported && this.#waiters.isMarked(this.#queueKey, ticket)))) return;
    const times = {
      untilAt: nowMs + (keepMs || MARK_MS),
      finishedAt: nowMs,
      finishedMicroseconds: keepMs > 0 ? 0 : steadyMicroseconds(),
    };
    this.#keep({ ...times, region, offset, value }, held);
  }

  /** Older results make way for it, but no message does. */
  #keep(result: Result, { storeBytes, otherResultBytes }: Held): void {
    const { maxBytes } = this.#store;
    const ownMaxBytes = Math.min(maxBytes, this.#queue.maxBytes ?? Infinity);
    const { bytes = 0, briefBytes = 0 } = this.#queue.results ?? {};
    const roomBytes = Math.min(maxBytes - storeBytes, ownMaxBytes - usedBytesOf(this.#queue));
    const sizeBytes = resultBytesOf(result);
    const shareBytes = (maxBytes * STORE_SHARE - otherResultBytes) * LEFT_SHARE;
    const lackBytes = Math.max(
      bytes + briefBytes + sizeBytes - ownMaxBytes * LIMIT_SHARE,
      result.finishedMicroseconds > 0
        ? 0
        : Math.max(bytes + sizeBytes - shareBytes, Math.min(sizeBytes, sizeBytes - roomBytes)),
    );
    if (lackBytes <= 0 || this.results.evict(lackBytes)) this.results.add(result);
  }
}
