/**
 * What the store knows of its queues without reading them: their sums, and the indexes by which those that are not
 * loaded are found. All of it is derived from the queues' rows.
 */
import { after, type Key, NO_VALUE } from './keys.js';
import type { Rows } from './rows.js';
import {
  hasContents,
  hasOwnLimits,
  messageCountOf,
  type QueueRow,
  type ReadonlyRow,
  type Sums,
  usedBytesOf,
} from './schema.js';
import { queueOf, Table } from './tables.js';

/** The categories of the BY_SIZE index. The first three have contents. */
export const Category = {
  /** None that is waiting, or its own `overflow` is `'reject'`. */
  KEEPING: 0,
  /** Some are waiting, and it follows the store's `overflow`. */
  FOLLOWING: 1,
  /** Some are waiting, and its own `overflow` is `'drop-oldest'`. */
  DROPPING: 2,
  PAUSED: 3,
  LIMITED: 4,
  /** Nothing would be lost with it but its totals and history. */
  IDLE: 5,
} as const;
export type Category = (typeof Category)[keyof typeof Category];

/** About what an idle queue's row and index entry take, beyond its name. */
export const IDLE_ROW_BYTES = 800;

export function categoryOf(row: ReadonlyRow): Category {
  if (!hasContents(row)) return row.paused ? Category.PAUSED : hasOwnLimits(row) ? Category.LIMITED : Category.IDLE;
  if (row.backlog.count === 0 || row.overflow === 'reject') return Category.KEEPING;
  return row.overflow === undefined ? Category.FOLLOWING : Category.DROPPING;
}

/** One queue's part in the store's sums. */
export function sumsOf(row: ReadonlyRow): Sums {
  return {
    queueCount: 1,
    configuredCount: Number(row.paused || hasOwnLimits(row)),
    backlogCount: row.backlog.count,
    delayedCount: row.delayed.count,
    deadCount: row.dead.count,
    usedBytes: usedBytesOf(row),
    followingBytes: row.overflow === undefined ? row.backlog.bytes : 0,
    droppingBytes: row.overflow === 'drop-oldest' ? row.backlog.bytes : 0,
    idleBytes: hasContents(row) ? 0 : IDLE_ROW_BYTES + 3 * (row.name?.length ?? 0),
    grownBytes: row.grownBytes ?? 0,
    resultBytes: row.results?.bytes ?? 0,
  };
}

export function addSums(to: Sums, part: Sums, sign: 1 | -1): void {
  for (const name in part) to[name as keyof Sums] += sign * part[name as keyof Sums];
}

/** The index entries of a queue that is not loaded. */
export function entriesOf(queueKey: number, row: ReadonlyRow): Key[] {
  // `0 -` keeps -0 out of the key.
  const entries = [[Table.BY_SIZE, categoryOf(row), 0 - usedBytesOf(row), queueKey]];
  if (row.wakeAt !== undefined) entries.push([Table.BY_WAKE, row.wakeAt, queueKey]);
  if (hasOwnLimits(row)) entries.push([Table.LIMITED, queueKey]);
  return entries;
}

/** The same without its row, by reading all of the indexes. */
export function findEntriesOf(rows: Rows, queueKey: number): Key[] {
  const entries: Key[] = [];
  for (const table of [Table.BY_SIZE, Table.BY_WAKE, Table.LIMITED]) {
    for (const entry of rows.allKeys([table])) if (queueOf(entry) === queueKey) entries.push(entry);
  }
  return entries;
}

export function loadedKey(queueKey: number): Key {
  return [Table.LOADED, queueKey];
}

/** The first `limit` entries of a category, the largest queue first. */
export function largestIn(rows: Rows, category: Category, limit: number): Key[] {
  return rows.keys([Table.BY_SIZE, category], after([Table.BY_SIZE, category]), limit);
}

/** Stores a queue that no engine has seen in this form. One that holds messages is looked at as soon as an engine runs. */
export function putUnloaded(rows: Rows, sums: Sums, queueKey: number, row: QueueRow): void {
  row.isUnlisted = messageCountOf(row) > 0 || undefined;
  row.totals.deduplicated ??= 0;
  row.wakeAt = hasContents(row) || row.forwarder ? 0 : undefined;
  rows.putJson([Table.QUEUE, queueKey], row);
  for (const entry of entriesOf(queueKey, row)) rows.put(entry, NO_VALUE);
  addSums(sums, sumsOf(row), 1);
}
