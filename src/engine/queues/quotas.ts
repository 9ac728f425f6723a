/** The engine's side of `folder/quota.ts`: what counts against the limits, and what it tells the threads that push. */
import { SpillwayError } from '../../base/errors.js';
import { Heap } from '../../base/heap.js';
import { headroomOf, type QueueUse, roomInQueue, roomInStore, type StoreUse } from '../../folder/quota.js';
import { CREDIT_BYTES, type LimitChanges } from '../../ring/control.js';
import { Awaited, type Fullest, QueueLimits, ReaderState, StoreLimits } from '../../ring/limit-table.js';
import { after } from '../../wal/keys.js';
import { Category, largestIn } from '../../wal/queue-index.js';
import { hasOwnLimits, type ReadonlyRow, usedBytesOf } from '../../wal/schema.js';
import { Table } from '../../wal/tables.js';
import type { Context } from '../context.js';
import type { Monitor } from '../monitor.js';
import type { Catalog } from './catalog.js';
import type { QueueState } from './queue-state.js';

/** After this many failures in a row, a queue does not count as being drained. */
const FAILURES_MAX = 16;
/** A queue that is not loaded and holds less than this share of the store may pass for empty. */
const NOTABLE_SHARE = 1 / 1024;
/** Long enough for readers to find a new engine. */
const ANNOUNCEMENT_MS = 2500;
const LIMITED_MAX = 16_384;
/** Below this, nobody will ask which queue fills the store. */
const FULLEST_FROM_RATIO = 0.25;
const WITH_CONTENTS = [Category.KEEPING, Category.FOLLOWING, Category.DROPPING];

/** A queue that may drop for the sake of others. */
export type Dropper = { readonly key: number; usedBytes: number };

export interface Largest {
  /** Largest first. */
  readonly droppers: Heap<Dropper>;
  /** The most that one queue holds and would not drop. Nothing smaller is to blame for a full store. */
  readonly keptBytes: number;
  /** No queue that is missing from `droppers` holds more. */
  readonly unlistedBytes: number;
  readonly fullestKey: number;
}

export class Quotas {
  readonly #context: Context;
  readonly #catalog: Catalog;
  readonly #monitor: Monitor;
  #told: StoreLimits | undefined;
  #wasFull = true;

  constructor(context: Context, catalog: Catalog, monitor: Monitor) {
    this.#context = context;
    this.#catalog = catalog;
    this.#monitor = monitor;
  }

  get droppableBytes(): number {
    const { sums, overflow } = this.#catalog.row;
    return sums.droppingBytes + (overflow === 'drop-oldest' ? sums.followingBytes : 0);
  }

  mayDrop({ row, heldCount }: QueueState): boolean {
    return (row.overflow ?? this.#catalog.row.overflow) === 'drop-oldest' && row.backlog.count > heldCount;
  }

  /** Whether it may drop for the sake of others. A burst in a queue that is being drained never does. */
  givesWay(queue: QueueState): boolean {
    const isBurst = queue.row.backlog.bytes <= headroomOf(this.#catalog.row.maxBytes) / 2;
    return this.mayDrop(queue) && !(isBurst && this.#readerOf(queue) === ReaderState.DRAINING);
  }

  keptBytesOf(queue: QueueState): number {
    return queue.usedBytes - (this.mayDrop(queue) ? queue.row.backlog.bytes : 0);
  }

  /** Of all loaded queues, and of the `count` largest in each category of the others. */
  largest(count: number): Largest {
    const catalog = this.#catalog;
    const droppers = new Heap<Dropper>((left, right) => left.usedBytes > right.usedBytes);
    const largest = { droppers, keptBytes: 0, unlistedBytes: 0, fullestKey: 0 };
    let fullestBytes = 0;
    const note = (key: number, usedBytes: number, keptBytes: number, givesWay: boolean): void => {
      if (givesWay) droppers.push({ key, usedBytes });
      largest.keptBytes = Math.max(largest.keptBytes, keptBytes);
      if (usedBytes > fullestBytes) [largest.fullestKey, fullestBytes] = [key, usedBytes];
    };
    for (const queue of catalog.loaded.values())
      note(queue.key, queue.usedBytes, this.keptBytesOf(queue), this.givesWay(queue));
    const follows = catalog.row.overflow === 'drop-oldest';
    for (const category of WITH_CONTENTS) {
      const drops = category === Category.DROPPING || (category === Category.FOLLOWING && follows);
      for (const [place, entry] of largestIn(this.#context.rows, category, drops ? count : 1).entries()) {
        const [key, usedBytes] = [entry[3], -entry[2]];
        if (!catalog.loaded.has(key)) note(key, usedBytes, drops ? 0 : usedBytes, drops);
        if (drops && place === count - 1) largest.unlistedBytes = Math.max(largest.unlistedBytes, usedBytes);
      }
    }
    return largest;
  }

  /** As of the last update of the sums. */
  storeUse(): StoreUse {
    const { maxBytes, sums } = this.#catalog.row;
    const usedBytes = sums.usedBytes + this.#context.overheadBytes;
    return { maxBytes, usedBytes: usedBytes - clamp(sums.grownBytes, 0, usedBytes - maxBytes) };
  }

  /** How much has to be dropped for the store to fit. Overhead goes with the messages that cause it. */
  excessBytes(): number {
    const { maxBytes, usedBytes } = this.storeUse();
    const messageBytes = this.#catalog.row.sums.usedBytes;
    let grownBytes = 0;
    for (const queue of this.#catalog.changed) grownBytes += queue.usage.grownBytes;
    return (
      ((usedBytes - grownBytes - maxBytes) * messageBytes) / Math.max(1, messageBytes + this.#context.overheadBytes)
    );
  }

  useOf(queue: QueueState): QueueUse {
    const { usedBytes, row } = queue;
    const isDraining = this.#readerOf(queue) === ReaderState.DRAINING;
    return { maxBytes: row.maxBytes ?? Infinity, usedBytes, borrowedBytes: row.borrowedBytes ?? 0, isDraining };
  }

  /**
   * As for a push. What `isKept` cannot be dropped later, so it cannot count on making way for itself. `storeBytes` is what
   * the store gains, if other queues change in the same step.
   */
  hasRoom(queue: QueueState, sizeBytes: number, isKept: boolean, storeBytes: number = sizeBytes): boolean {
    if (!this.#context.room.mayGrow) return false;
    this.#catalog.count(queue);
    const store = this.storeUse();
    const use = this.useOf(queue);
    const fits = storeBytes <= roomInStore(store, use) && sizeBytes <= roomInQueue(store, use);
    return fits || (!isKept && this.mayDrop(queue));
  }

  /** For when `hasRoom` says no. */
  noRoomError(what: string): SpillwayError {
    const remedy = this.#context.room.mayGrow ? 'Raise maxBytes.' : 'The disk is full.';
    return new SpillwayError('ERR_STORE_FULL', `There is no room for ${what}. ${remedy}`);
  }

  /** What its retries and dead letters have added, less whatever has left it since, other than by overflowing. */
  grownBytesOf({ row, usage, usedBytes }: QueueState): number {
    const addedBytes = usedBytes - usage.startBytes - usage.pushedBytes + usage.overflowedBytes;
    return Math.max(0, (row.grownBytes ?? 0) + Math.min(addedBytes, usage.grownBytes));
  }

  /** Closes the turn's accounts, before its queues are written. */
  settle(): void {
    const catalog = this.#catalog;
    const store = catalog.row;
    catalog.updateSums();
    const overBytes = store.sums.usedBytes + this.#context.overheadBytes - store.maxBytes;
    // Nothing is borrowed once the store has room again.
    if (this.#wasFull && overBytes <= 0)
      for (const queue of catalog.loaded.values()) if (queue.row.borrowedBytes) queue.edit();
    this.#wasFull = overBytes > 0;
    for (const queue of catalog.changed) {
      const { row, usage, usedBytes } = queue;
      const pastLimitBytes = Math.max(overBytes, usedBytes - (row.maxBytes ?? Infinity));
      const grownBytes = clamp(this.grownBytesOf(queue), 0, Math.min(pastLimitBytes, usedBytes));
      // What leaves makes up for growth first, and only then gives headroom back.
      const addedBytes = usedBytes - grownBytes - (usage.startBytes - (row.grownBytes ?? 0));
      const borrowedBytes = clamp((row.borrowedBytes ?? 0) + addedBytes, 0, overBytes) || undefined;
      // Only if they differ, since an edit wakes the calls that wait on the queue.
      if (borrowedBytes !== row.borrowedBytes || grownBytes !== (row.grownBytes ?? 0))
        Object.assign(queue.edit(), { borrowedBytes, grownBytes: grownBytes || undefined });
      usage.startTurn(usedBytes);
    }
  }

  /** What to publish if the turn commits. */
  changes(): LimitChanges {
    const catalog = this.#catalog;
    const told = this.#told;
    const store = Object.assign(new StoreLimits(), this.storeUse());
    store.droppableBytes = this.droppableBytes;
    store.dropsOldest = catalog.row.overflow === 'drop-oldest';
    this.#told = store;
    const queues = told ? new Map<number, QueueLimits | undefined>() : this.#unloadedLimits();
    for (const { key, row, isStored } of catalog.departed)
      queues.set(key, isStored ? this.#limitsOfUnloaded(row) : undefined);

    const nearBytes = store.maxBytes - CREDIT_BYTES;
    let isUrgent = store.maxBytes !== told?.maxBytes || store.dropsOldest !== told.dropsOldest;
    for (const queue of told ? catalog.changed : catalog.loaded.values()) {
      const { row, usedBytes, usage } = queue;
      const limits = Object.assign(limitsOf(row), {
        reader: this.#readerOf(queue),
        isLoaded: true,
        awaited: this.#awaitedOf(row, queue),
      });
      queues.set(queue.key, limits);
      isUrgent ||= store.usedBytes - (this.mayDrop(queue) ? store.droppableBytes : 0) > nearBytes;
      isUrgent ||= usage.hasNewLimits || (usedBytes > limits.maxBytes - CREDIT_BYTES && !this.mayDrop(queue));
      usage.hasNewLimits = false;
    }
    const hasChanged = queues.size > 0 || isUrgent;
    const fullest =
      hasChanged && store.usedBytes > store.maxBytes * FULLEST_FROM_RATIO ? this.#survey(store) : undefined;
    if (told && !hasChanged) store.yieldedBytes = told.yieldedBytes;
    const forgetsNames = [...catalog.departed].some(({ key }) => catalog.formerNames.has(key));
    return { store, queues, fullest, isFirst: !told, isUrgent, forgetsNames };
  }

  #awaitedOf(row: ReadonlyRow, queue?: QueueState): Awaited {
    // Near a queue's own limit, one thread's pushes must soon count for the others.
    const isNearLimit = (row.maxBytes ?? Infinity) - usedBytesOf(row) < this.#context.laneBytes / 2;
    if (isNearLimit && (row.overflow ?? this.#catalog.row.overflow) === 'reject') return Awaited.ALL;
    if (!queue?.hasReader || row.paused || this.#monitor.isStuck(queue)) return Awaited.NONE;
    return row.forwarder?.sendsEarly ? Awaited.ALL : Awaited.DUE;
  }

  #readerOf(queue: QueueState): ReaderState {
    if (queue.row.paused) return ReaderState.STUCK;
    const isAnnounced = this.#context.steadyMs - queue.usage.readerAnnouncedAtMs < ANNOUNCEMENT_MS;
    if (!queue.hasReader && !isAnnounced) return ReaderState.NONE;
    return queue.usage.failureStreak >= FAILURES_MAX || this.#monitor.isStuck(queue)
      ? ReaderState.STUCK
      : ReaderState.DRAINING;
  }

  /** Finds the fullest queue, and what the largest that drops would give up before it is level with one that does not. */
  #survey(store: StoreLimits): Fullest | undefined {
    const catalog = this.#catalog;
    const { droppers, keptBytes, fullestKey } = this.largest(1);
    const dropper = droppers.first && catalog.rowOf(droppers.first.key);
    const freeBytes = Math.max(0, store.maxBytes - store.usedBytes);
    if (dropper)
      store.yieldedBytes = clamp((usedBytesOf(dropper) - keptBytes - freeBytes) / 2, 0, dropper.backlog.bytes);
    const row = catalog.rowOf(fullestKey);
    return row && { name: row.name ?? `unnamed-${fullestKey}`, state: fullestState(row), usedBytes: usedBytesOf(row) };
  }

  #unloadedLimits(): Map<number, QueueLimits | undefined> {
    const { rows } = this.#context;
    const notableBytes = this.#catalog.row.maxBytes * NOTABLE_SHARE;
    const keys = rows.keys([Table.LIMITED], after([Table.LIMITED]), LIMITED_MAX).map((entry) => entry[1]);
    for (const category of WITH_CONTENTS) {
      const prefix = [Table.BY_SIZE, category];
      for (const entry of rows.keys(prefix, after([...prefix, -notableBytes]), 2 / NOTABLE_SHARE)) keys.push(entry[3]);
    }
    return new Map(keys.map((key) => [key, this.#limitsOfUnloaded(this.#catalog.rowOf(key))]));
  }

  #limitsOfUnloaded(row: ReadonlyRow | undefined): QueueLimits | undefined {
    const isNotable =
      row && (hasOwnLimits(row) || row.borrowedBytes || usedBytesOf(row) >= this.#catalog.row.maxBytes * NOTABLE_SHARE);
    return isNotable ? Object.assign(limitsOf(row), { awaited: this.#awaitedOf(row) }) : undefined;
  }
}

function limitsOf(row: ReadonlyRow): QueueLimits {
  const limits = new QueueLimits();
  limits.usedBytes = usedBytesOf(row);
  limits.backlogBytes = row.backlog.bytes;
  limits.maxBytes = row.maxBytes ?? Infinity;
  limits.overflow = row.overflow;
  limits.borrowedBytes = row.borrowedBytes ?? 0;
  return limits;
}

function fullestState({ backlog, delayed, dead, failureBytes = 0 }: ReadonlyRow): Fullest['state'] {
  if (dead.bytes + failureBytes > Math.max(backlog.bytes, delayed.bytes)) return 'dead';
  return delayed.bytes > backlog.bytes ? 'delayed' : 'waiting';
}

/** `low` if `high` is below it. */
function clamp(value: number, low: number, high: number): number {
  return Math.max(low, Math.min(value, high));
}
