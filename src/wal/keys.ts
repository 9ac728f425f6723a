/**
 * The keys of the store's one LMDB database: arrays of numbers, in the `ordered-binary` encoding.
 *
 *   STORE, 0                                           settings, counters and each lane's mark (JSON)
 *   QUEUE, queue                                       name, tallies, totals, forwarder (JSON)
 *   BLOCK, queue, rank, sequence, count, bytes         waiting and active records
 *   PROGRESS, queue, rank, sequence                    which records of a block are done
 *   DELAYED, queue, dueAt, sequence, count, bytes      records that are due together
 *   DEAD, queue, ticket, sequence, 1, bytes            one dead letter
 *   EXPIRY, queue, expiresAt, rank, sequence           a block's next expiry (no value)
 *   HISTORY, queue                                     recent outcomes (JSON)
 *   PART, ...key, index                                the rest of a value longer than one part
 *
 * Count and size are in the key so that tallies can be rebuilt, and a loss counted, without trusting a value.
 */
export type Key = readonly number[];

export const Table = {
  STORE: 0,
  QUEUE: 1,
  BLOCK: 2,
  PROGRESS: 3,
  DELAYED: 4,
  DEAD: 5,
  EXPIRY: 6,
  HISTORY: 7,
  PART: 8,
} as const;

export const STORE_KEY: Key = [Table.STORE, 0];

export type Tally = { count: number; bytes: number };

/** What a BLOCK, DELAYED or DEAD row holds. */
export function tallyOf(key: Key): Tally {
  return { count: key[4], bytes: key[5] };
}

export function holdsRecords([table]: Key): boolean {
  return table === Table.BLOCK || table === Table.DELAYED || table === Table.DEAD;
}

export function partKey(key: Key, index: number): Key {
  return [Table.PART, ...key, index];
}

export function compareKeys(left: Key, right: Key): number {
  const index = left.findIndex((field, at) => field !== right[at]);
  return index < 0 || index >= right.length ? left.length - right.length : left[index] - right[index];
}

/** The key of a damaged file may be anything. */
export function isKey(key: unknown): key is Key {
  return Array.isArray(key) && key.length >= 2 && key.every((field) => typeof field === 'number');
}

/** Below every key. */
export const FIRST_KEY: Key = [Table.STORE];

/** The lowest key above `key`. */
export function next(key: Key): Key {
  return [...key, -Infinity];
}

/** The lowest key above every key that starts with `prefix`. */
export function after(prefix: Key): Key {
  return [...prefix, Infinity];
}
