import { enqueuedAt, type QueueSettings } from '../../ring/envelope.js';
import { ticketAt } from '../../ring/record.js';
import { Backlog } from '../../wal/backlog.js';
import { RecordState } from '../../wal/block.js';
import type { Budget } from '../../wal/context.js';
import { failureBytesIn } from '../../wal/failures.js';
import type { Key } from '../../wal/keys.js';
import { Origins } from '../../wal/origins.js';
import { needsRepack, type OnRepacked, repack } from '../../wal/repack.js';
import { Schedules } from '../../wal/schedules.js';
import {
  newKeysTally,
  newSums,
  type QueueRow,
  type ReadonlyRow,
  type StoreRow,
  type Sums,
  tallyIn,
  usedBytesOf,
} from '../../wal/schema.js';
import { SortedRecords, wakeTimeOf } from '../../wal/sorted-records.js';
import { Table } from '../../wal/tables.js';
import { TicketIndex } from '../../wal/ticket-index.js';
import type { Context } from '../context.js';
import type { Families, Home } from '../families/families.js';
import type { Offer } from '../jobs/offer.js';
import { Keys, type Readers } from '../keys/keys.js';
import { Outcomes, type StoreUse } from '../results/outcomes.js';
import type { Waiters } from '../results/waiters.js';
import { DeadLetters } from './dead-letters.js';
import { History } from './history.js';
import { Usage } from './usage.js';

/** What a queue shares with the others of its store. */
export interface QueueHost {
  readonly row: StoreRow;
  readonly waiters: Waiters;
  readonly families: Families;
  /** The queues that this turn has to write. Each adds itself. */
  readonly changed: Set<StoredQueue>;
}

/**
 * A loaded queue: its row, the parts that hold its messages, and what keeps it in memory.
 *
 * `row` and the counts are read-only. `edit` and the getter of each part (`backlog`, `keys` and so on) note the queue as
 * changed, so that the turn writes it and wakes the calls that wait on it.
 */
export abstract class StoredQueue implements Readers, Home {
  readonly key: number;
  readonly history: History;
  readonly usage: Usage;
  isStored: boolean;
  /** Its part in the store's sums. */
  counted: Sums = newSums();
  /** Its entries in the indexes of queues that are not loaded, until its first change. */
  indexEntries: Key[] | undefined = [];
  /** The store's sequence number when it was first changed after loading. */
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
  protected readonly families: Families;
  readonly #changed: Set<StoredQueue>;
  readonly #row: QueueRow;
  readonly #backlog: Backlog;
  readonly #index: TicketIndex;
  /** The sample of the store's rates in which it was noted as changed, or -1 if it is unchanged. */
  #changedInSample = -1;
  #keys: Keys | undefined;
  #outcomes: Outcomes | undefined;
  #delayed: SortedRecords | undefined;
  #dead: DeadLetters | undefined;
  #unadmitted: SortedRecords | undefined;
  #origins: Origins | undefined;
  #savedRow: string;
  #storedBytes: number;

  constructor(context: Context, host: QueueHost, key: number, row: QueueRow, isStored: boolean) {
    this.waiters = host.waiters;
    this.families = host.families;
    this.#changed = host.changed;
    this.context = context;
    this.store = host.row;
    this.key = key;
    this.#row = row;
    this.isStored = isStored;
    this.#savedRow = JSON.stringify(row);
    this.#storedBytes = Buffer.byteLength(this.#savedRow);
    this.#index = new TicketIndex(context, key, row);
    this.#backlog = new Backlog(context, key, row.backlog, this.#index);
    this.history = new History(context, host.row, key);
    this.usage = new Usage(usedBytesOf(row));
  }

  /** When it next has timed work: a due message, an expiry, a tick or upkeep. */
  abstract get wakeAt(): number;

  get row(): ReadonlyRow {
    return this.#row;
  }

  /** The row, for changing it. */
  edit(): QueueRow {
    const { sampleNumber } = this.context;
    if (this.#changedInSample !== sampleNumber) {
      this.#changedInSample = sampleNumber;
      this.#changed.add(this);
      this.usage.noteTotals(sampleNumber, this.#row);
    }
    this.onChange?.();
    return this.#row;
  }

  /** Call this once the turn has written it. */
  endTurn(): void {
    this.#changedInSample = -1;
  }

  get inLineCount(): number {
    return this.#backlog.inLineCount;
  }

  get waitingCount(): number {
    return this.#backlog.waitingCount;
  }

  get heldCount(): number {
    return this.#backlog.heldCount;
  }

  /** No waiting message expires before this. */
  get nextExpiryAt(): number {
    return this.#row.backlog.count > 0 ? this.#backlog.nextExpiryAt : Infinity;
  }

  protected get hasUnblocked(): boolean {
    return this.#keys?.hasUnblocked === true;
  }

  get indexWakeAt(): number {
    return this.#index.wakeAt;
  }

  get name(): string {
    return this.row.name ?? `unnamed-${this.key}`;
  }

  get usedBytes(): number {
    return usedBytesOf(this.row);
  }

  /** What the store holds, with this queue's changes of this turn. */
  get storeBytes(): number {
    return this.store.sums.usedBytes + this.usedBytes - this.counted.usedBytes;
  }

  /** It has stored pushes that it has yet to admit: see floods.ts. */
  get hasUnadmitted(): boolean {
    return this.unadmittedBytes > 0;
  }

  get unadmittedBytes(): number {
    return this.#row.unadmitted?.bytes ?? 0;
  }

  get hasReader(): boolean {
    return this.consumerCount > 0 || this.row.forwarder !== null;
  }

  get backlog(): Backlog {
    this.edit();
    return this.#backlog;
  }

  get index(): TicketIndex {
    this.edit();
    return this.#index;
  }

  get delayed(): SortedRecords {
    const { delayed } = this.edit();
    this.#delayed ??= new SortedRecords(this.context, [Table.DELAYED, this.key], delayed, wakeTimeOf, this.#index);
    return this.#delayed;
  }

  get dead(): DeadLetters {
    const row = this.edit();
    this.#dead ??= new DeadLetters(this.context, this.store, this.key, row, this.#index);
    return this.#dead;
  }

  get unadmitted(): SortedRecords {
    const tally = tallyIn(this.edit(), Table.UNADMITTED);
    this.#unadmitted ??= new SortedRecords(this.context, [Table.UNADMITTED, this.key], tally, ticketAt);
    return this.#unadmitted;
  }

  sorted(state: 'delayed' | 'dead'): SortedRecords {
    return state === 'dead' ? this.dead.records : this.delayed;
  }

  /** Makes `row.keys` if there is none. */
  get keys(): Keys {
    const row = this.edit();
    row.keys ??= newKeysTally();
    this.#keys ??= new Keys(this.context, this.key, row.keys, this, this.#index.distrust);
    return this.#keys;
  }

  get outcomes(): Outcomes {
    const row = this.edit();
    const measure = (): StoreUse => ({
      storeBytes: this.storeBytes,
      otherResultBytes: this.store.sums.resultBytes - this.counted.resultBytes,
    });
    this.#outcomes ??= new Outcomes(this.context, this.store, this.key, row, measure, (ticket) => {
      if (row.originBytes) this.origins.forget(ticket);
    });
    return this.#outcomes;
  }

  get origins(): Origins {
    const row = this.edit();
    this.#origins ??= new Origins(this.context, this.key, row);
    return this.#origins;
  }

  get schedules(): Schedules {
    return new Schedules(this.context, this.key, this.edit());
  }

  doubtFamilies(): void {
    if (this.row.familyBytes) this.families.doubt();
  }

  wake(ticket: number): void {
    this.keys.wake(ticket);
  }

  hasStarted(ticket: number): boolean {
    return this.offers?.get(ticket)?.hasStarted ?? !!this.#backlog.heldWithKeys?.has(ticket);
  }

  withdraw(ticket: number): boolean {
    return this.offers?.get(ticket)?.withdraw() ?? true;
  }

  /** The keys of the rows that may hold any of the sorted tickets. */
  rowsHolding(tickets: readonly number[]): Key[] {
    for (const part of [this.backlog, this.#delayed, this.#dead?.records]) part?.write();
    return this.#index.rowsHolding(tickets, this.context.nowMs);
  }

  /** A queue that is only asked about gets its name in memory, and no row. */
  setName(name: string): void {
    this.#row.name = name;
  }

  /** A pusher says what the queue is called. */
  declare(name: string): void {
    this.edit().name = name;
    // Store the name even if no push follows, since each pusher sends it only once.
    if (!this.isStored) this.forceSave();
  }

  configure({ maxBytes = this.row.maxBytes, overflow = this.row.overflow }: QueueSettings): void {
    Object.assign(this.edit(), { maxBytes: maxBytes ?? undefined, overflow });
    this.usage.hasNewLimits = true;
  }

  /** Has the row written even if it is as it was. */
  forceSave(): void {
    this.edit();
    this.#savedRow = '';
  }

  /** Batches that a forwarder may have sent are held from the moment that the queue is loaded. */
  holdBatches(): void {
    for (const span of this.#row.batches.flatMap(({ spans }) => spans)) {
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
    this.#row.oldestAt = this.findOldestAt();
    this.#row.wakeAt = this.wakeAt < Infinity ? this.wakeAt : undefined;
  }

  /** Rebuilds the tallies from the keys, after damage to the row. */
  recount(): void {
    for (const part of [this.backlog, this.delayed, this.dead.records, this.unadmitted]) part.recount();
    this.#row.failureBytes = failureBytesIn(this.context.rows, this.key) || undefined;
    this.outcomes.results.recount();
    this.schedules.recount();
    this.origins.recount();
    Object.assign(this.#row, { isUnlisted: true, isUnlinked: true });
    this.usage.startTurn(this.usedBytes);
    this.forceSave();
  }

  /** One step of making its rows take less room, if they waste more than is tolerated. */
  repack(toleratedBytes: number, budget: Budget, onRepacked: OnRepacked): void {
    const row = this.#row;
    if (toleratedBytes < Infinity) this.#backlog.flush();
    if (needsRepack(row.backlog, toleratedBytes)) {
      if (budget.isSpent) row.backlog.repackFrom ??= [];
      else repack(this.context, this.backlog, budget, onRepacked);
    }
    if (row.delayed.repackFrom && !budget.isSpent) this.delayed.repack(budget);
    if (row.dead.repackFrom && !budget.isSpent) this.dead.records.repack(budget);
  }

  /** Writes what this turn changed. Returns whether the row was among it. */
  save(): boolean {
    this.#backlog.flush();
    this.#delayed?.flush();
    this.#dead?.flush();
    this.#unadmitted?.flush();
    this.#index.flush(this.context.nowMs);
    this.#flushKeys();
    this.#origins?.flush();
    if (this.row.hasEarly && this.row.backlog.count === 0) this.#row.hasEarly = undefined;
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
    this.#row.keys = undefined;
    this.#keys = undefined;
  }

  deleteRow(): void {
    this.context.rows.remove([Table.QUEUE, this.key], this.#storedBytes);
    this.isStored = false;
  }
}
