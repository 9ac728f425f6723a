/**
 * The store's row and its queues as they stand in the current turn. After a failed commit it is thrown away and read
 * again.
 *
 * C1  Only queues in use are loaded. Time and memory never depend on how many others there are.
 * C2  A stored queue is in the LOADED table from its first change until it is unloaded, and in the other indexes at all
 *     other times. So a start reads the first, and can trust the rest.
 */

import { SpillwayError } from '../../base/errors.js';
import { quote } from '../../base/text.js';
import { HAND_OUT_BYTES, HAND_OUTS_PER_STORE, UNCOUNTED_BYTES } from '../../ipc/calls.js';
import { queueKeyOf } from '../../ring/envelope.js';
import type { Checkpoint } from '../../ring/lane-cursor.js';
import { idleLimitOf } from '../../wal/disk-bound.js';
import { after, NO_VALUE, STORE_KEY } from '../../wal/keys.js';
import { addSums, entriesOf, findEntriesOf, IDLE_ROW_BYTES, loadedKey, sumsOf } from '../../wal/queue-index.js';
import type { Rows } from '../../wal/rows.js';
import {
  hasOwnLimits,
  messageCountIn,
  newBacklogTally,
  newQueueRow,
  newSums,
  type QueueRow,
  type ReadonlyRow,
  type StoreRow,
} from '../../wal/schema.js';
import { Table } from '../../wal/tables.js';
import type { Context } from '../context.js';
import { Families } from '../families/families.js';
import { needsRelink, relink } from '../keys/relink.js';
import type { Waiters } from '../results/waiters.js';
import { QueueState } from './queue-state.js';
import type { QueueHost } from './stored-queue.js';

export function readStoreRow(rows: Rows): StoreRow {
  const row = rows.getJson<StoreRow>(STORE_KEY);
  if (!row) throw new SpillwayError('ERR_DAMAGED', "The store's own row is damaged.");
  return row;
}

export class Catalog implements QueueHost {
  readonly row: StoreRow;
  readonly loaded = new Map<number, QueueState>();
  readonly changed = new Set<QueueState>();
  /** The loaded queues that have a forwarder, and those that have timed work ahead. */
  readonly forwarded = new Set<QueueState>();
  readonly timed = new Set<QueueState>();
  /** Those that have unadmitted records. They stay loaded. */
  readonly flooded = new Set<QueueState>();
  /** How much of those records the last turn stored. */
  justDeferredBytes = 0;
  /** Those that this turn has unloaded or deleted. */
  readonly departed = new Set<QueueState>();
  /** The names of queues that were just deleted, for pushes that were already on their way. */
  readonly formerNames = new Map<number, Readonly<{ name: string | null; atMs: number }>>();
  readonly waiters: Waiters;
  readonly families: Families;
  readonly #context: Context;
  readonly #byName = new Map<string, QueueState>();
  #savedRow: string;

  /** Inside a transaction. */
  constructor(context: Context, waiters: Waiters) {
    this.waiters = waiters;
    this.#context = context;
    this.row = readStoreRow(context.rows);
    this.#savedRow = JSON.stringify(this.row);
    this.families = new Families(context, this);
  }

  /** Loads what the last engine had loaded (C2). */
  resume(): void {
    const { rows } = this.#context;
    for (const [, key] of rows.allKeys([Table.LOADED])) {
      const queue = this.byKey(key);
      queue.indexEntries = undefined;
      queue.changedAt = Number(rows.get(loadedKey(key))?.bytes.toString()) || 0;
    }
  }

  get messageCount(): number {
    return messageCountIn(this.row.sums);
  }

  get unadmittedBytes(): number {
    let sizeBytes = 0;
    for (const queue of this.flooded) sizeBytes += queue.unadmittedBytes;
    return sizeBytes;
  }

  /** How much a reader gets at once. What is out cannot be dropped, so it must never fill a small store. */
  handOutBytes({ row }: QueueState, recordCount = 0, bodyBytes = HAND_OUT_BYTES): number {
    // On a full disk, all of it may have to be moved in one commit.
    const limitBytes = Math.min(bodyBytes + recordCount * UNCOUNTED_BYTES, this.#context.room.freeBytes / 8);
    return Math.min(limitBytes, Math.min(this.row.maxBytes, row.maxBytes ?? Infinity) / HAND_OUTS_PER_STORE);
  }

  byKey(key: number, name?: string): QueueState {
    const queue = this.loaded.get(key) ?? this.#load(key, name);
    queue.usedAtMs = this.#context.steadyMs;
    return queue;
  }

  byName(name: string): QueueState {
    const queue = this.byKey(this.#byName.get(name)?.key ?? queueKeyOf(name), name);
    queue.setName(name);
    this.#byName.set(name, queue);
    return queue;
  }

  /** A queue's row without loading it, if it has a sound one. */
  rowOf(key: number): ReadonlyRow | undefined {
    return this.loaded.get(key)?.row ?? this.#context.rows.getJson<QueueRow>([Table.QUEUE, key]) ?? undefined;
  }

  /** A pause or a limit keeps a queue's row for good, so there can be only so many. */
  refuseSettings(queue: QueueState): SpillwayError | undefined {
    if (!queue.isStored && !this.#context.room.mayGrow)
      return new SpillwayError('ERR_DISK_FULL', `The disk has no room for the new queue ${quote(queue.name)}.`);
    const countMax = Math.floor(idleLimitOf(this.row.maxBytes) / IDLE_ROW_BYTES);
    if (queue.row.paused || hasOwnLimits(queue.row) || this.row.sums.configuredCount < countMax) return undefined;
    return new SpillwayError(
      'ERR_STORE_FULL',
      `The queue ${quote(queue.name)} was not paused or given limits: ${countMax} others are, which is all that the ` +
        "store's maxBytes allows. Remove some, or raise that.",
    );
  }

  recordCheckpoints(checkpoints: ReadonlyMap<number, Checkpoint>, ticket: number): void {
    this.row.lanes = this.row.lanes.filter(([index]) => !checkpoints.has(index));
    for (const [index, checkpoint] of checkpoints) this.row.lanes.push([index, checkpoint.position, checkpoint.ticket]);
    this.row.ticket = Math.max(this.row.ticket, ticket);
  }

  /** Brings the store's sums up to date with this turn's changes. */
  updateSums(): void {
    for (const queue of this.changed) this.count(queue);
  }

  count(queue: QueueState): void {
    addSums(this.row.sums, queue.counted, -1);
    queue.counted = queue.isStored || queue.usedBytes > 0 ? sumsOf(queue.row) : newSums();
    addSums(this.row.sums, queue.counted, 1);
  }

  /** Writes the queues that this turn has changed. They stay in `changed` until `finishTurn`. */
  flushQueues(): void {
    for (const queue of this.changed) this.flush(queue);
  }

  finishTurn(): void {
    this.families.flush();
    for (const queue of this.changed) queue.endTurn();
    this.changed.clear();
    this.departed.clear();
    const row = JSON.stringify(this.row);
    if (row !== this.#savedRow) this.#context.rows.put(STORE_KEY, Buffer.from(row));
    this.#savedRow = row;
  }

  /** For a queue that has been flushed, and that nothing refers to. */
  unload(queue: QueueState): void {
    if (queue.isStored && !queue.indexEntries) {
      const { rows } = this.#context;
      queue.noteTimes();
      queue.save();
      this.count(queue);
      rows.remove(loadedKey(queue.key));
      for (const entry of entriesOf(queue.key, queue.row)) rows.put(entry, NO_VALUE);
    }
    this.#depart(queue);
  }

  /** For a queue that holds no message. */
  delete(queue: QueueState): void {
    const { rows } = this.#context;
    this.flush(queue);
    queue.edit(); // Wakes the calls that wait on it.
    queue.history.delete();
    for (const entry of queue.indexEntries ?? [loadedKey(queue.key)]) rows.remove(entry);
    queue.deleteRow();
    this.count(queue);
    this.formerNames.delete(queue.key);
    this.formerNames.set(queue.key, { name: queue.row.name, atMs: this.#context.steadyMs });
    this.#depart(queue);
  }

  #depart(queue: QueueState): void {
    for (const set of [this.changed, this.timed, this.forwarded]) set.delete(queue);
    this.loaded.delete(queue.key);
    this.#byName.delete(queue.name);
    this.departed.add(queue);
  }

  flush(queue: QueueState): void {
    if (queue.save()) {
      queue.usedAtMs = this.#context.steadyMs;
      if (queue.indexEntries) this.#listAsLoaded(queue, queue.indexEntries);
    }
    this.count(queue);
    if (queue.row.forwarder) this.forwarded.add(queue);
    else this.forwarded.delete(queue);
    if (queue.wakeAt < Infinity) this.timed.add(queue);
    else this.timed.delete(queue);
  }

  #listAsLoaded(queue: QueueState, entries: readonly (readonly number[])[]): void {
    const { rows } = this.#context;
    for (const entry of entries) rows.remove(entry);
    queue.indexEntries = undefined;
    queue.changedAt = this.#context.nextSequence();
    rows.putJson(loadedKey(queue.key), queue.changedAt);
  }

  #load(key: number, name: string | undefined): QueueState {
    const context = this.#context;
    const rowKey = [Table.QUEUE, key];
    const row = context.rows.getJson<QueueRow>(rowKey);
    const whole = Object.assign(newQueueRow(), row ?? { name: name ?? this.formerNames.get(key)?.name ?? null });
    whole.backlog = Object.assign(newBacklogTally(), whole.backlog);
    const queue = new QueueState(context, this, key, whole, row !== undefined);
    this.loaded.set(key, queue);
    if (row === undefined && this.#hasRecords(key)) throw new SpillwayError('ERR_DAMAGED', 'A queue is missing.');
    if (row === null) {
      context.damaged(rowKey, context.rows.get(rowKey)?.bytes ?? Buffer.alloc(0), 0);
      queue.recount();
      this.#reindex(queue);
    } else if (row) {
      queue.counted = sumsOf(row);
      queue.indexEntries = entriesOf(key, row);
    }
    queue.holdBatches();
    if (needsRelink(queue) && context.mayWrite) relink(queue);
    if (queue.row.forwarder) this.forwarded.add(queue);
    if (queue.hasUnadmitted) this.flooded.add(queue);
    queue.edit(); // So that this turn publishes its limits and checks its timers.
    return queue;
  }

  /** Without its row, neither a queue's index entries nor its part in the sums are known. */
  #reindex(damaged: QueueState): void {
    const { rows } = this.#context;
    damaged.indexEntries = findEntriesOf(rows, damaged.key);
    const sums = Object.assign(this.row.sums, newSums());
    for (const { counted } of this.loaded.values()) addSums(sums, counted, 1);
    for (const [, key] of rows.allKeys([Table.QUEUE])) {
      const row = this.loaded.has(key) ? undefined : this.rowOf(key);
      if (row) addSums(sums, sumsOf(row), 1);
    }
  }

  #hasRecords(key: number): boolean {
    const { rows } = this.#context;
    const { backlogCount, delayedCount, deadCount } = this.row.sums;
    const holds = (table: number): boolean => rows.keys([table, key], after([table, key]), 1).length > 0;
    return (
      (backlogCount > 0 && holds(Table.BLOCK)) ||
      (delayedCount > 0 && holds(Table.DELAYED)) ||
      (deadCount > 0 && holds(Table.DEAD))
    );
  }
}
