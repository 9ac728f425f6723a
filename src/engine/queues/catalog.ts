import { SpillwayError } from '../../base/errors.js';
import type { Region } from '../../base/region.js';
import type { Limits } from '../../ring/control.js';
import { bodyAt, Kind, kindAt, queueKeyAt, queueKeyOf } from '../../ring/envelope.js';
import type { LaneMark } from '../../ring/lane-cursor.js';
import { STORE_KEY, Table } from '../../wal/keys.js';
import type { Rows } from '../../wal/rows.js';
import { messageCountOf, newQueueRow, type QueueRow, type StoreRow } from '../../wal/schema.js';
import type { Context } from '../context.js';
import { QueueState } from './queue-state.js';

const HAND_OUT_BYTES = 2 ** 20;
const HAND_OUTS_PER_STORE = 8;

export function readStoreRow(rows: Rows): StoreRow {
  const row = rows.getJson<StoreRow>(STORE_KEY);
  if (!row) throw new SpillwayError('ERR_DAMAGED', "The store's own row is damaged.");
  return row;
}

/** The store's rows as they stand in the current turn. After a failed commit it is thrown away and read again. */
export class Catalog {
  readonly row: StoreRow;
  readonly queues = new Map<number, QueueState>();
  readonly #context: Context;
  readonly #byName = new Map<string, QueueState>();
  /** The queues that this turn has used, and so must flush. */
  readonly #touched = new Set<QueueState>();
  #lastUsed: QueueState | undefined;
  #savedRow: string;

  /** Inside a transaction. */
  constructor(context: Context) {
    this.#context = context;
    this.row = readStoreRow(context.rows);
    this.#savedRow = JSON.stringify(this.row);
    for (const key of context.rows.allKeys([Table.QUEUE])) {
      const row = context.rows.getJson<QueueRow>(key);
      const queue = new QueueState(context, key[1], row ?? newQueueRow());
      this.queues.set(queue.key, queue);
      if (row) continue;
      context.damaged(key, context.rows.get(key)?.bytes ?? Buffer.alloc(0), 0);
      for (const part of [queue.backlog, queue.delayed, queue.dead]) part.recount();
      context.rows.putJson(key, queue.row);
    }
  }

  get messageCount(): number {
    let count = 0;
    for (const { row } of this.queues.values()) count += messageCountOf(row);
    return count;
  }

  get usedBytes(): number {
    let usedBytes = 0;
    for (const queue of this.queues.values()) usedBytes += queue.usedBytes;
    return usedBytes;
  }

  /** How much a reader gets at once. What is out cannot be dropped, so it must never fill a small store. */
  get handOutBytes(): number {
    return Math.min(HAND_OUT_BYTES, this.row.maxBytes / HAND_OUTS_PER_STORE);
  }

  /** With 'drop-oldest', waiting messages make way, so only the others take up room. */
  limits(): Limits {
    const { maxBytes, overflow } = this.row;
    const dropsOldest = overflow === 'drop-oldest';
    let roomBytes = maxBytes;
    for (const { usedBytes, row } of this.queues.values())
      roomBytes -= usedBytes - (dropsOldest ? row.backlog.bytes : 0);
    return { roomBytes, maxBytes, dropsOldest };
  }

  /** When time alone will next give some queue work. */
  wakeAt(): number {
    let wakeAt = Infinity;
    for (const queue of this.queues.values()) wakeAt = Math.min(wakeAt, queue.wakeAt);
    return wakeAt;
  }

  /** Every change to a queue goes through here first. */
  touch(queue: QueueState): QueueState {
    this.#touched.add(queue);
    return queue;
  }

  byKey(key: number): QueueState {
    let queue = this.queues.get(key);
    if (!queue) {
      queue = new QueueState(this.#context, key, newQueueRow());
      this.queues.set(key, queue);
    }
    return queue;
  }

  /** A queue that is only asked about gets its name in memory, and no row. */
  byName(name: string): QueueState {
    let queue = this.#byName.get(name);
    if (!queue) {
      const key = queueKeyOf(name);
      queue = this.queues.get(key) ?? new QueueState(this.#context, key, { ...newQueueRow(), name });
      queue.row.name = name;
      this.queues.set(key, queue);
      this.#byName.set(name, queue);
    }
    return queue;
  }

  /** Takes a record from the ring. */
  accept(region: Region, offset: number, sizeBytes: number): void {
    const key = queueKeyAt(region, offset);
    if (this.#lastUsed?.key !== key) this.#lastUsed = this.touch(this.byKey(key));
    const queue = this.#lastUsed;
    if (kindAt(region, offset) === Kind.declaration) {
      queue.row.name = bodyAt(region, offset).toString();
      // Stored now even if no push follows, since the pusher will not say it again.
      this.#context.rows.putJson([Table.QUEUE, key], queue.row);
      return;
    }
    queue.row.totals.pushed++;
    queue.admit(region, offset, sizeBytes);
  }

  recordMarks(marks: ReadonlyMap<number, LaneMark>, ticket: number): void {
    this.row.lanes = this.row.lanes.filter(([index]) => !marks.has(index));
    for (const [index, mark] of marks) this.row.lanes.push([index, mark.position, mark.ticket]);
    this.row.ticket = Math.max(this.row.ticket, ticket);
  }

  advance(): void {
    for (const queue of this.queues.values()) if (queue.wakeAt <= this.#context.nowMs) this.touch(queue).advance();
  }

  flush(): void {
    for (const queue of this.#touched) queue.flush();
    this.#touched.clear();
    this.#lastUsed = undefined;
    const row = JSON.stringify(this.row);
    if (row !== this.#savedRow) this.#context.rows.put(STORE_KEY, Buffer.from(row));
    this.#savedRow = row;
  }
}
