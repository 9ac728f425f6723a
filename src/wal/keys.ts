/** The keys of rows: arrays of numbers, in LMDB's `ordered-binary` encoding. `tables.ts` says what they hold. */
import { roleOf, Table } from './tables.js';

export type Key = readonly number[];

/** As many as fit in a part's four pages. They are enough to tell any two rows apart. */
const PART_KEY_FIELDS = 7;

export const STORE_KEY: Key = [Table.STORE, 0];

export type Tally = { count: number; bytes: number };

/** What a BLOCK, DELAYED or DEAD row holds. */
export function tallyOf(key: Key): Tally {
  return { count: key[4], bytes: key[5] };
}

/** When a BLOCK, DELAYED or DEAD row was written. Unless the key has a field for that, its fourth says it. */
export function sequenceOf(key: Key): number {
  return key[6] ?? key[3];
}

export function holdsRecords(key: Key): boolean {
  return roleOf(key) === 'records';
}

export function partKey(key: Key, index: number): Key {
  return [Table.PART, ...key.slice(0, PART_KEY_FIELDS), index];
}

export function compareKeys(left: Key, right: Key): number {
  const index = left.findIndex((field, at) => field !== right[at]);
  return index < 0 || index >= right.length ? left.length - right.length : left[index] - right[index];
}

/** The key of a damaged file may be anything. */
export function isKey(key: unknown): key is Key {
  return Array.isArray(key) && key.length >= 2 && key.every((field) => typeof field === 'number');
}

/** The value of a row whose key says it all. */
export const NO_VALUE: Uint8Array = new Uint8Array();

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

export type Count = { count: number };
