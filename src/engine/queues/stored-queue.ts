import { enqueuedAt } from '../../ring/envelope.js';
import { Backlog } from '../../wal/backlog.js';
import { RecordState } from '../../wal/block.js';
import { failureBytesIn } from '../../wal/failures.js';
import type { Key } from '../../wal/keys.js';
import { newSums, type QueueRow, type StoreRow, type Sums, usedBytesOf } from '../../wal/schema.js';
import { SortedRecords, wakeTimeOf } from '../../wal/sorted-records.js';
import { Table } from '../../wal/tables.js';
import type { Context } from '../context.js';
import { DeadLetters } from './dead-letters.js';
import { History } from './history.js';
import { Usage } from './usage.js';

/** A loaded queue: its row, the parts that hold its messages, and what keeps it in memory. */
export abstract class StoredQueue {
  readonly key: number;
  readonly row: QueueRow;
  readonly backlog: Backlog;
  readonly history: History;
  readonly usage: Usage;
  isStored: boolean;
  /** Its part in the store's sums. */
  counted: Sums = newSums();
  /** Its entries in the indexes of queues that are not loaded, until its first change. */
  indexEntries: Key[] | undefined = [];
  /** The store's sequence at that change. */
  changedAt = 0;
  usedAtMs = 0;
  consumerCount = 0;
  /** Set while calls wait for this queue to change. */
  onChange: (() => void) | undefined;
  protected readonly context: Context;
  protected readonly store: StoreRow;
  #delayed: SortedRecords | undefined;
  #dead: DeadLetters | undefined;
  #savedRow: string;
  #storedBytes: number;

  constructor(context: Context, store: StoreRow, key: number, row: QueueRow, isStored: boolean) {
    this.context = context;
    this.store = store;
    this.key = key;
    this.row = row;
    this.isStored = isStored;
    this.#savedRow = JSON.stringify(row);
    this.#storedBytes = Buffer.byteLength(this.#savedRow);
    this.backlog = new Backlog(context, key, row.backlog);
    this.history = new History(context, store, key);
    this.usage = new Usage(usedBytesOf(row));
  }

  /** When time alone next gives it work. */
  abstract get wakeAt(): number;

  get name(): string {
    return this.row.name ?? `unnamed-${this.key}`;
  }

  get usedBytes(): number {
    return usedBytesOf(this.row);
  }

  get hasReader(): boolean {
    return this.consumerCount > 0 || this.row.forwarder !== null;
  }

  get delayed(): SortedRecords {
    this.#delayed ??= new SortedRecords(this.context, [Table.DELAYED, this.key], this.row.delayed, wakeTimeOf);
    return this.#delayed;
  }

  get dead(): DeadLetters {
    this.#dead ??= new DeadLetters(this.context, this.store, this.key, this.row);
    return this.#dead;
  }

  beforeChange(): void {
    this.usage.noteTotals(this.context.sampleNumber, this.row);
    this.onChange?.();
  }

  /** Has the row written even if it is as it was. */
  markChanged(): void {
    this.#savedRow = '';
  }

  /** Batches that a forwarder may have sent are held from the moment that the queue is loaded. */
  holdBatches(): void {
    for (const span of this.row.batches.flatMap(({ spans }) => spans)) {
      this.backlog.eachIn(span, RecordState.WAITING, (block, index) => this.backlog.hold(block, index));
    }
  }

  /** When the oldest message at the head of a priority was pushed. */
  findOldestAt(): number | undefined {
    if (this.row.backlog.count === 0) return undefined;
    let oldestAt = this.context.nowMs;
    for (const [block, index] of this.backlog.heads((state) => state !== RecordState.DONE)) {
      oldestAt = Math.min(oldestAt, enqueuedAt(block.region, block.offsets[index]));
    }
    return oldestAt;
  }

  /** Puts into the row what has to be known of it once it is unloaded. */
  noteTimes(): void {
    this.row.oldestAt = this.findOldestAt();
    this.row.wakeAt = this.wakeAt < Infinity ? this.wakeAt : undefined;
  }

  /** Rebuilds the tallies from the keys, after damage to the row. */
  recount(): void {
    for (const part of [this.backlog, this.delayed, this.dead.records]) part.recount();
    this.row.failureBytes = failureBytesIn(this.context.rows, this.key) || undefined;
    this.usage.startTurn(this.usedBytes);
    this.markChanged();
  }

  /** Writes what this turn changed. Returns whether the row was among it. */
  save(): boolean {
    this.backlog.flush();
    this.#delayed?.flush();
    this.#dead?.flush();
    if (this.row.hasEarly && this.row.backlog.count === 0) this.row.hasEarly = undefined;
    const row = JSON.stringify(this.row);
    if (row === this.#savedRow) return false;
    const bytes = Buffer.from(row);
    this.context.rows.replace([Table.QUEUE, this.key], bytes, this.#storedBytes);
    this.#savedRow = row;
    this.#storedBytes = bytes.length;
    this.isStored = true;
    return true;
  }

  deleteRow(): void {
    this.context.rows.remove([Table.QUEUE, this.key], this.#storedBytes);
    this.isStored = false;
  }
}
