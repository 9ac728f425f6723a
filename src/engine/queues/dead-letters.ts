import type { Failure } from '../../base/failure.js';
import type { Region } from '../../base/region.js';
import { type Extras, failureAt, hasExtras, withExtras } from '../../ring/envelope.js';
import { sizeAt, ticketAt } from '../../ring/record.js';
import { growthLimitOf } from '../../wal/disk-bound.js';
import { Failures } from '../../wal/failures.js';
import type { QueueRow, StoreRow } from '../../wal/schema.js';
import { SortedRecords } from '../../wal/sorted-records.js';
import { Table } from '../../wal/tables.js';
import type { TicketIndex } from '../../wal/ticket-index.js';
import type { Context } from '../context.js';

/** New errors are kept while the store is emptier than this, and in any case up to so much for each queue. */
const TEXT_UNTIL_RATIO = 0.75;
/** Retries leave room for the errors of dead letters. */
const RETRY_TEXT_UNTIL_RATIO = 0.5;
const TEXT_MIN_BYTES = 32_768;

/** One queue's dead letters, and the errors that they and its retries share. */
export class DeadLetters {
  readonly records: SortedRecords;
  readonly #context: Context;
  readonly #store: StoreRow;
  readonly #queue: QueueRow;
  readonly #failures: Failures;

  constructor(context: Context, store: StoreRow, queueKey: number, queue: QueueRow, index: TicketIndex) {
    this.records = new SortedRecords(context, [Table.DEAD, queueKey], queue.dead, ticketAt, index);
    this.#context = context;
    this.#store = store;
    this.#queue = queue;
    this.#failures = new Failures(context, queueKey, queue);
  }

  /** `usedBytes` is what the store holds now. */
  add(region: Region, offset: number, failure: Failure, changes: Partial<Extras>, usedBytes: number): void {
    const stored = this.#keep(failure, usedBytes, TEXT_UNTIL_RATIO);
    if (stored === '' && !hasExtras(region, offset)) {
      this.records.add(region, offset, sizeAt(region, offset));
      return;
    }
    const letter = withExtras(region, offset, { ...changes, failure: stored }, this.#context.rows.salt);
    this.records.add(letter, 0, letter.bytes.length);
  }

  /** What a retry stores as its `failure`. */
  addError(failure: Failure, usedBytes: number): string {
    return this.#keep(failure, usedBytes, RETRY_TEXT_UNTIL_RATIO);
  }

  /** The same for the error of a message that comes from another store. */
  adoptError(failure: Failure, failedAt: number, usedBytes: number): string {
    return this.#keep(failure, usedBytes, TEXT_UNTIL_RATIO, failedAt);
  }

  /** The `Failure` with `failedAt`, as JSON. */
  errorOf(stored: string): string {
    return this.#failures.expand(stored);
  }

  releaseError(stored: string): void {
    this.#failures.release(stored);
  }

  /** With its error in full. A dead letter always has one. */
  expand(region: Region, offset: number): Region {
    const stored = failureAt(region, offset);
    return withExtras(region, offset, { failure: this.#failures.expand(stored) }, this.#context.rows.salt);
  }

  flush(): void {
    this.records.flush();
    this.#failures.flush();
  }

  #keep(failure: Failure, usedBytes: number, untilRatio: number, failedAt: number = this.#context.nowMs): string {
    const { maxBytes } = this.#store;
    if (usedBytes >= growthLimitOf(maxBytes)) return '';
    const roomBytes = Math.max(maxBytes * untilRatio - usedBytes, TEXT_MIN_BYTES - (this.#queue.failureBytes ?? 0));
    return this.#failures.add(failure, failedAt, roomBytes);
  }
}
