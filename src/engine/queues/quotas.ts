/** The engine's side of `folder/quota.ts`: what counts against the limits, and what it tells the threads that push. */
import { headroomOf, type QueueUse, type StoreUse } from '../../folder/quota.js';
import { CREDIT_BYTES, type LimitChanges } from '../../ring/control.js';
import { type Fullest, QueueLimits, Reader, StoreLimits } from '../../ring/limit-table.js';
import { after } from '../../wal/keys.js';
import { Group, largestIn } from '../../wal/queue-index.js';
import { hasOwnLimits, type QueueRow, usedBytesOf } from '../../wal/schema.js';
import { Table } from '../../wal/tables.js';
import type { Context } from '../context.js';
import type { Monitor } from '../monitor.js';
import type { Catalog } from './catalog.js';
import type { QueueState } from './queue-state.js';

/** After this many failures in a row, a queue does not count as being drained. */
const FAILURES_MAX = 16;
/** A queue that is not loaded and holds less than this share of the store may pass for empty. */
const NOTABLE_SHARE = 1 / 1024;
/** A burst in a queue that is being drained weighs next to nothing, and only against other bursts. */
const BURST_WEIGHT = 2 ** -20;
const ANNOUNCEMENT_MS = 1000;
const LIMITED_MAX = 16_384;
/** Below this, nobody will ask which queue fills the store. */
const FULLEST_FROM_RATIO = 0.25;

export class Quotas {
  readonly #context: Context;
  readonly #catalog: Catalog;
  readonly #monitor: Monitor;
  #epoch = 0;
  #isFull = false;
  #told: StoreLimits | undefined;

  constructor(context: Context, catalog: Catalog, monitor: Monitor) {
    this.#context = context;
    this.#catalog = catalog;
    this.#monitor = monitor;
  }

  get droppableBytes(): number {
    const { sums, overflow } = this.#catalog.row;
    return sums.droppingBytes + (overflow === 'drop-oldest' ? sums.followingBytes : 0);
  }

  mayDrop({ row, backlog }: QueueState): boolean {
    return (row.overflow ?? this.#catalog.row.overflow) === 'drop-oldest' && backlog.waitingCount > 0;
  }

  /** How much it is to blame for a full store. One that is being drained will give its room back by itself. */
  weightOf(queue: QueueState): number {
    const { usedBytes } = queue;
    if (this.#readerOf(queue) !== Reader.DRAINING) return usedBytes;
    if (usedBytes <= headroomOf(this.#catalog.row.maxBytes) / 2) return usedBytes * BURST_WEIGHT;
    const [pushed, delivered] = this.#monitor.ratesOf(queue);
    return delivered >= pushed / 2 ? usedBytes / 2 : usedBytes;
  }

  /** As of the last update of the sums. */
  storeUse(): StoreUse {
    const { maxBytes, sums } = this.#catalog.row;
    const usedBytes = sums.usedBytes + this.#context.overheadBytes;
    return { maxBytes, usedBytes: usedBytes - clamp(sums.grownBytes, 0, usedBytes - maxBytes), evictableBytes: 0 };
  }

  /** How much has to be dropped for the store to fit. Overhead goes with the messages that cause it. */
  excessBytes(): number {
    const { maxBytes, usedBytes } = this.storeUse();
    const messageBytes = this.#catalog.row.sums.usedBytes;
    let grownBytes = 0;
    for (const queue of this.#catalog.touched) grownBytes += queue.usage.grownBytes;
    return (
      ((usedBytes - grownBytes - maxBytes) * messageBytes) / Math.max(1, messageBytes + this.#context.overheadBytes)
    );
  }

  useOf(queue: QueueState): QueueUse {
    const { usage, usedBytes, row } = queue;
    const borrowedBytes = this.#isFull && usage.epoch === this.#epoch ? usage.borrowedBytes : 0;
    const isDraining = this.#readerOf(queue) === Reader.DRAINING;
    return { maxBytes: row.maxBytes ?? Infinity, usedBytes, borrowedBytes, isDraining };
  }

  /** What its retries and dead letters have added, less whatever has left it since, other than by overflowing. */
  grownBytesOf({ row, usage, usedBytes }: QueueState): number {
    const addedBytes = usedBytes - usage.startBytes - usage.pushedBytes + usage.overflowedBytes;
    return Math.max(0, (row.grownBytes ?? 0) + Math.min(addedBytes, usage.grownBytes));
  }

  /** Closes the turn's accounts, before its queues are written. */
  settle(): void {
    const catalog = this.#catalog;
    const { maxBytes, sums } = catalog.row;
    catalog.updateSums();
    const overBytes = sums.usedBytes + this.#context.overheadBytes - maxBytes;
    if (overBytes > 0 && !this.#isFull) this.#epoch++;
    this.#isFull = overBytes > 0;
    for (const queue of catalog.touched) {
      const { row, usage, usedBytes } = queue;
      const pastLimitBytes = Math.max(overBytes, usedBytes - (row.maxBytes ?? Infinity));
      row.grownBytes = clamp(this.grownBytesOf(queue), 0, Math.min(pastLimitBytes, usedBytes)) || undefined;
      const addedBytes = usedBytes - usage.startBytes - usage.grownBytes;
      usage.borrowedBytes = clamp(this.useOf(queue).borrowedBytes + addedBytes, 0, overBytes);
      usage.epoch = this.#epoch;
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
    store.epoch = this.#isFull ? this.#epoch : 0;
    this.#told = store;
    const queues = told ? new Map<number, QueueLimits | undefined>() : this.#unloadedLimits();
    for (const { key, row, isStored } of catalog.departed)
      queues.set(key, isStored ? this.#limitsOfUnloaded(row) : undefined);

    const nearBytes = store.maxBytes - CREDIT_BYTES;
    let isUrgent = store.maxBytes !== told?.maxBytes || store.dropsOldest !== told.dropsOldest;
    for (const queue of told ? catalog.touched : catalog.loaded.values()) {
      const { row, usedBytes, usage } = queue;
      const limits = Object.assign(limitsOf(row), {
        reader: this.#readerOf(queue),
        isLoaded: true,
        epoch: usage.epoch,
      });
      limits.borrowedBytes = usage.borrowedBytes;
      queues.set(queue.key, limits);
      isUrgent ||= store.usedBytes - (this.mayDrop(queue) ? store.droppableBytes : 0) > nearBytes;
      isUrgent ||= usage.hasNewLimits || (usedBytes > limits.maxBytes - CREDIT_BYTES && !this.mayDrop(queue));
      usage.hasNewLimits = false;
    }
    const hasChanged = queues.size > 0 || isUrgent;
    const fullest =
      hasChanged && store.usedBytes > store.maxBytes * FULLEST_FROM_RATIO ? this.#survey(store) : undefined;
    if (!hasChanged) store.evictableBytes = told?.evictableBytes ?? 0;
    const forgetsNames = [...catalog.departed].some(({ key }) => catalog.formerNames.has(key));
    return { store, queues, fullest, isFirst: !told, isUrgent, forgetsNames };
  }

  #readerOf(queue: QueueState): Reader {
    if (queue.row.paused) return Reader.STUCK;
    const isAnnounced = this.#context.steadyMs - queue.usage.readerAnnouncedAtMs < ANNOUNCEMENT_MS;
    if (!queue.hasReader && !isAnnounced) return Reader.NONE;
    return queue.usage.failureStreak >= FAILURES_MAX || this.#monitor.isStuck(queue) ? Reader.STUCK : Reader.DRAINING;
  }

  /** Finds the fullest queue, and sets `evictableBytes` from the heaviest that drops. */
  #survey(store: StoreLimits): Fullest | undefined {
    const catalog = this.#catalog;
    let fullest = { key: 0, usedBytes: 0 };
    for (const queue of catalog.loaded.values()) {
      const { key, usedBytes } = queue;
      if (usedBytes > fullest.usedBytes) fullest = { key, usedBytes };
      if (usedBytes <= store.evictableBytes || !this.mayDrop(queue)) continue;
      store.evictableBytes = Math.max(store.evictableBytes, Math.min(this.weightOf(queue), queue.row.backlog.bytes));
    }
    for (const group of [Group.KEEPING, Group.FOLLOWING, Group.DROPPING]) {
      const [entry] = largestIn(this.#context.rows, group, 1);
      if (!entry) continue;
      const [key, usedBytes] = [entry[3], -entry[2]];
      if (usedBytes > fullest.usedBytes) fullest = { key, usedBytes };
      if (group === Group.KEEPING || (group === Group.FOLLOWING && !store.dropsOldest)) continue;
      store.evictableBytes = Math.max(store.evictableBytes, catalog.rowOf(key)?.backlog.bytes ?? 0);
    }
    const row = catalog.rowOf(fullest.key);
    return (
      row && { name: row.name ?? `unnamed-${fullest.key}`, state: fullestState(row), usedBytes: fullest.usedBytes }
    );
  }

  #unloadedLimits(): Map<number, QueueLimits | undefined> {
    const { rows } = this.#context;
    const notableBytes = this.#catalog.row.maxBytes * NOTABLE_SHARE;
    const keys = rows.keys([Table.LIMITED], after([Table.LIMITED]), LIMITED_MAX).map((entry) => entry[1]);
    for (const group of [Group.KEEPING, Group.FOLLOWING, Group.DROPPING]) {
      const prefix = [Table.BY_SIZE, group];
      for (const entry of rows.keys(prefix, after([...prefix, -notableBytes]), 2 / NOTABLE_SHARE)) keys.push(entry[3]);
    }
    return new Map(keys.map((key) => [key, this.#limitsOfUnloaded(this.#catalog.rowOf(key))]));
  }

  #limitsOfUnloaded(row: QueueRow | undefined): QueueLimits | undefined {
    const isNotable = row && (hasOwnLimits(row) || usedBytesOf(row) >= this.#catalog.row.maxBytes * NOTABLE_SHARE);
    return isNotable ? limitsOf(row) : undefined;
  }
}

function limitsOf(row: QueueRow): QueueLimits {
  const limits = new QueueLimits();
  limits.usedBytes = usedBytesOf(row);
  limits.backlogBytes = row.backlog.bytes;
  limits.maxBytes = row.maxBytes ?? Infinity;
  limits.overflow = row.overflow;
  return limits;
}

function fullestState({ backlog, delayed, dead, failureBytes = 0 }: QueueRow): Fullest['state'] {
  if (dead.bytes + failureBytes > Math.max(backlog.bytes, delayed.bytes)) return 'dead';
  return delayed.bytes > backlog.bytes ? 'delayed' : 'waiting';
}

/** `low` if `high` is below it. */
function clamp(value: number, low: number, high: number): number {
  return Math.max(low, Math.min(value, high));
}
