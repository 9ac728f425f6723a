/**
 * Checksummed rows of any size over LMDB. The only module that imports `lmdb`, for the one thread that holds the
 * folder's lock.
 *
 * W1  Only `transactionSync`, with overlapping sync off: when it returns, the commit is on disk. The asynchronous API
 *     reports failed commits as unhandled rejections.
 * W2  LMDB is given only private memory. It stores garbage, without an error, for a view of a SharedArrayBuffer.
 * W3  No cursor outlives a call: an open reader makes the file grow.
 */
import { open, type RootDatabase } from 'lmdb';
import { Region } from '../base/region.js';
import { after, type Key, Table } from './keys.js';
import { PART_BYTES, partOffset, readValue, VALUE_MAX_BYTES, writeValue } from './row-format.js';

/** If it is not intact, `bytes` is whatever stood where the row's contents should be. */
export type Row = Readonly<{ bytes: Buffer; intact: boolean }>;

const KEYS_PER_PAGE = 1000;

export class Rows {
  /** Seeds the checksum of every row but the store's own, which says what the salt is. */
  salt = 0;
  readonly #db: RootDatabase<Buffer, number[]>;
  readonly #scratch = Region.allocate(VALUE_MAX_BYTES); // W2

  constructor(path: string) {
    const options = {
      path,
      noSubdir: true,
      encoding: 'binary',
      overlappingSync: false, // W1
      // Address space only. Each time the map is outgrown, the old one stays mapped.
      mapSize: 2 ** 33,
      // With the default free-list cache, queues that stall and drain independently corrupt the file.
      maxFreeSpaceToLoad: 50_000,
      maxFreeSpaceToRetain: 0,
    } as const;
    this.#db = open(options);
  }

  /** Commits all of `work`'s writes durably, or none if it or the commit throws. Without writes it costs no sync. */
  transact(work: () => void): void {
    this.#db.transactionSync(() => {
      work();
    });
  }

  get(key: Key): Row | undefined {
    const first = this.#getPart(key);
    if (!first || (first.intact && first.rowBytes === first.bytes.length)) return first;
    const parts = [first];
    for (let index = 1; !first.intact || index * PART_BYTES < first.rowBytes; index++) {
      const part = this.#getPart(partKey(key, index));
      if (!part) break;
      parts.push(part);
    }
    const bytes = Buffer.concat(parts.map((part) => part.bytes));
    return { bytes, intact: bytes.length === first.rowBytes && parts.every((part) => part.intact) };
  }

  put(key: Key, bytes: Uint8Array): void {
    this.#putPart(key, bytes.length > PART_BYTES ? bytes.subarray(0, PART_BYTES) : bytes, bytes.length);
    for (let start = PART_BYTES; start < bytes.length; start += PART_BYTES) {
      this.#putPart(partKey(key, start / PART_BYTES), bytes.subarray(start, start + PART_BYTES), bytes.length);
    }
  }

  /** `undefined` if the row is missing, `null` if it is damaged. */
  getJson<Value>(key: Key): Value | null | undefined {
    const row = this.get(key);
    return row && (row.intact ? JSON.parse(row.bytes.toString()) : null);
  }

  putJson(key: Key, value: unknown): void {
    this.put(key, Buffer.from(JSON.stringify(value)));
  }

  /** `sizeBytes` is the row's size, or any size up to a part for a row that has only one. */
  remove(key: Key, sizeBytes = 0): void {
    this.#db.removeSync(key as number[]);
    for (let index = 1; index * PART_BYTES < sizeBytes; index++) this.#db.removeSync(partKey(key, index));
  }

  /** Up to `limit` keys from `start` to just before `end` (W3). */
  keys(start: Key, end: Key, limit: number): Key[] {
    return Array.from(this.#db.getKeys({ start: start as number[], end: end as number[], limit }));
  }

  /** Every key that starts with `prefix`, a page at a time. */
  *allKeys(prefix: Key): Generator<Key> {
    for (let start = prefix; ; ) {
      const keys = this.keys(start, after(prefix), KEYS_PER_PAGE);
      yield* keys;
      if (keys.length < KEYS_PER_PAGE) return;
      start = [...keys[KEYS_PER_PAGE - 1], -Infinity];
    }
  }

  close(): Promise<void> {
    return this.#db.close();
  }

  #saltFor(key: Key): number {
    return key[key[0] === Table.PART ? 1 : 0] === Table.STORE ? 0 : this.salt;
  }

  #getPart(key: Key): (Row & { rowBytes: number }) | undefined {
    // Valid only until the next read, and only its `length` can be believed.
    const borrowed = this.#db.getBinaryFast(key as number[]);
    if (!borrowed) return undefined;
    const value = Region.allocate(Math.min(borrowed.length, VALUE_MAX_BYTES));
    value.bytes.set(borrowed.subarray(0, value.bytes.length));
    const part = readValue(value, this.#saltFor(key));
    if (part?.key.length === key.length && part.key.every((field, index) => field === key[index])) {
      return { bytes: part.bytes, rowBytes: part.rowBytes, intact: true };
    }
    return { bytes: value.bytes.subarray(partOffset(key)), rowBytes: 0, intact: false };
  }

  #putPart(key: Key, part: Uint8Array, rowBytes: number): void {
    const sizeBytes = writeValue(this.#scratch, key, part, rowBytes, this.#saltFor(key));
    const stored: unknown = this.#db.putSync(key as number[], this.#scratch.bytes.subarray(0, sizeBytes));
    if (stored !== true) throw new Error(`LMDB did not store the row ${key}.`);
  }
}

function partKey(key: Key, index: number): number[] {
  return [Table.PART, ...key, index];
}
