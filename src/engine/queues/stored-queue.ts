import { enqueuedAt, type QueueSettings } from '../../ring/envelope.js';
import { Backlog } from '../../wal/backlog.js';
import { RecordState } from '../../wal/block.js';
import { failureBytesIn } from '../../wal/failures.js';
import type { Key } from '../../wal/keys.js';
import { Schedules } from '../../wal/schedules.js';
import { newKeysTally, newSums, type QueueRow, type StoreRow, type Sums, usedBytesOf } from '../../wal/schema.js';
import { SortedRecords, wakeTimeOf } from '../../wal/sorted-records.js';
import { Table } from '../../wal/tables.js';
import { TicketIndex } from '../../wal/ticket-index.js';
import type { Context } from '../context.js';
import type { Offer } from '../jobs/offer.js';
import { Keys, type Readers } from '../keys/keys.js';
import { Outcomes } from '../results/outcomes.js';
import type { Waiters } from '../results/waiters.js';
import { DeadLetters } from './dead-letters.js';
import { History } from './history.js';
import { Usage } from './usage.js';

/** A loaded queue: its row, the parts that hold its messages, and what keeps it in memory. */
export abstract class StoredQueue implements Readers {
  readonly key: number;
  readonly row: QueueRow;
  readonly backlog: Backlog;
  readonly index: TicketIndex;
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
  /** By ticket, its leased jobs that may have a dedupe key. */
  offers: Map<number, Offer> | undefined;
  /** Set while calls wait for this queue to change. */
  onChange: (() => void) | undefined;
  protected readonly context: Context;
  protected readonly store: StoreRow;
  protected readonly waiters: Waiters;
  #keys: Keys | undefined;
  #outcomes: Outcomes | undefined;
  #delayed: SortedRecords | undefined;
  #dead: DeadLetters | undefined;
  #savedRow: string;
  #storedBytes: number;

  constructor(context: Context, store: StoreRow, key: number, row: QueueRow, isStored: boolean, waiters: Waiters) {
    this.waiters = waiters;
    this.context = context;
    this.store = store;
    this.key = key;
    this.row = row;
    this.isStored = isStored;
    this.#savedRow = JSON.stringify(row);
    this.#storedBytes = Buffer.byteLength(this.#savedRow);
    this.index = new TicketIndex(context, key, row);
    this.backlog = new Backlog(context, key, row.backlog, this.index);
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

  /** What the store holds, with this queue's changes of this turn. */
  protected get storeBytes(): number {
    return this.store.sums.usedBytes + this.usedBytes - this.counted.usedBytes;
  }

  get hasReader(): boolean {
    return this.consumerCount > 0 || this.row.forwarder !== null;
  }

  get delayed(): SortedRecords {
    this.#delayed ??= new SortedRecords(
      this.context,
      [Table.DELAYED, this.key],
      this.row.delayed,
      wakeTimeOf,
      this.index,
    );
    return this.#delayed;
  }

  get dead(): DeadLetters {
    this.#dead ??= new DeadLetters(this.context, this.store, this.key, this.row, this.index);
    return this.#dead;
  }

  sorted(state: 'delayed' | 'dead'): SortedRecords {
    return state === 'dead' ? this.dead.records : this.delayed;
  }

  /** Makes `row.keys` if there is none. */
  get keys(): Keys {
    this.row.keys ??= newKeysTally();
    this.#keys ??= new Keys(this.context, this.key, this.row.keys, this, this.index.distrust);
    return this.#keys;
  }

  get outcomes(): Outcomes {
    this.#outcomes ??= new Outcomes(this.context, this.store, this.key, this.row, () => ({
      storeBytes: this.storeBytes,
      otherResultBytes: this.store.sums.resultBytes - this.counted.resultBytes,
    }));
    return this.#outcomes;
  }

  get schedules(): Schedules {
    return new Schedules(this.context, this.key, this.row);
  }

  hasStarted(ticket: number): boolean {
    return this.offers?.get(ticket)?.hasStarted ?? !!this.backlog.heldWithKeys?.has(ticket);
  }

  withdraw(ticket: number): boolean {
    return this.offers?.get(ticket)?.withdraw() ?? true;
  }

  /** The keys of the rows that may hold any of the sorted tickets. */
  rowsHolding(tickets: readonly number[]): Key[] {
    for (const part of [this.backlog, this.#delayed, this.#dead?.records]) part?.write();
    return this.index.rowsHolding(tickets, this.context.nowMs);
  }

  /** A pusher says what the queue is called. */
  declare(name: string): void {
    this.row.name = name;
    // Stored even if no push follows, since the pusher will not say it again.
    if (!this.isStored) this.markChanged();
  }

  configure({ maxBytes = this.row.maxBytes, overflow = this.row.overflow }: QueueSettings): void {
    Object.assign(this.row, { maxBytes: maxBytes ?? undefined, overflow });
    this.usage.hasNewLimits = true;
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
    this.outcomes.results.recount();
    this.schedules.recount();
    Object.assign(this.row, { isUnlisted: true, isUnlinked: true });
    this.usage.startTurn(this.usedBytes);
    this.markChanged();
  }

  /** Writes what this turn changed. Returns whether the row was among it. */
  save(): boolean {
    this.backlog.flush();
    this.#delayed?.flush();
    this.#dead?.flush();
    this.index.flush(this.context.nowMs);
    this.#flushKeys();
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

  #flushKeys(): void {
    const { keys, isUnlinked } = this.row;
    this.#keys?.flush();
    if (!keys || isUnlinked || keys.standIns || keys.members.count + keys.dedupe.count + keys.unblocked.count > 0)
      return;
    this.row.keys = undefined;
    this.#keys = undefined;
  }

  deleteRow(): void {
    this.context.rows.remove([Table.QUEUE, this.key], this.#storedBytes);
    this.isStored = false;
  }
}
