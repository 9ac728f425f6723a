import type { Failure } from '../../base/failure.js';
import type { Region } from '../../base/region.js';
import { failureAt, hasExtras, withExtras } from '../../ring/envelope.js';
import { sizeAt, ticketAt } from '../../ring/record.js';
import type { Budget } from '../../wal/context.js';
import { growthLimitOf } from '../../wal/disk-bound.js';
import { Failures } from '../../wal/failures.js';
import type { QueueRow, StoreRow } from '../../wal/schema.js';
import type { Place } from '../../wal/sorted-reader.js';
import { type Selection, SortedRecords } from '../../wal/sorted-records.js';
import { Table } from '../../wal/tables.js';
import type { Context } from '../context.js';

/** New errors are kept while the store is emptier than this, and in any case up to so much for each queue. */
const TEXT_UNTIL_RATIO = 0.75;
const TEXT_MIN_BYTES = 32_768;

/** One queue's dead letters, and the errors that they share. */
export class DeadLetters {
  readonly records: SortedRecords;
  readonly #context: Context;
  readonly #store: StoreRow;
  readonly #queue: QueueRow;
  readonly #failures: Failures;

  constructor(context: Context, store: StoreRow, queueKey: number, queue: QueueRow) {
    this.records = new SortedRecords(context, [Table.DEAD, queueKey], queue.dead, ticketAt);
    this.#context = context;
    this.#store = store;
    this.#queue = queue;
    this.#failures = new Failures(context, queueKey, queue);
  }

  /** `usedBytes` is what the store holds now. */
  add(region: Region, offset: number, failure: Failure, attempts: number, usedBytes: number): void {
    const { maxBytes } = this.#store;
    const mayGrow = usedBytes < growthLimitOf(maxBytes);
    if (!mayGrow && !hasExtras(region, offset)) {
      this.records.add(region, offset, sizeAt(region, offset));
      return;
    }
    const roomBytes = Math.max(
      maxBytes * TEXT_UNTIL_RATIO - usedBytes,
      TEXT_MIN_BYTES - (this.#queue.failureBytes ?? 0),
    );
    const stored = mayGrow ? this.#failures.add(failure, this.#context.nowMs, roomBytes) : '';
    const letter = withExtras(region, offset, { attempts, failure: stored }, this.#context.rows.salt);
    this.records.add(letter, 0, letter.bytes.length);
  }

  /** As clients get it: with its error in full. */
  expand(region: Region, offset: number): Region {
    const failure = this.#failures.expand(failureAt(region, offset));
    return withExtras(region, offset, { failure }, this.#context.rows.salt);
  }

  take(selection: Selection, budget: Budget, takes: (region: Region, offset: number) => boolean): Place | undefined {
    return this.records.take(selection, budget, (region, offset) => {
      const isTaken = takes(region, offset);
      if (isTaken) this.#failures.release(failureAt(region, offset));
      return isTaken;
    });
  }

  flush(): void {
    this.records.flush();
    this.#failures.flush();
  }
}
