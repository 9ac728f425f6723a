/**
 * Checksummed rows of any size over LMDB. The only module that imports `lmdb`, for the one thread that holds the
 * folder's lock.
 *
 * W1  Only `transactionSync`, with overlapping sync off: when it returns, the commit is on disk. The asynchronous API
 *     reports failed commits as unhandled rejections.
 * W2  LMDB is given only private memory. It stores garbage, without an error, for a view of a SharedArrayBuffer.
 * W3  No cursor outlives a call: an open reader makes the file grow.
 * W4  LMDB believes the header of any page that it frees. A value that does not even begin like ours may have lost
 *     that header too, so it is never handed to a caller who would go on to delete it.
 */

import { ABORT, open, type RangeOptions, type RootDatabase } from 'lmdb';
import { codeOf, SpillwayError } from '../base/errors.js';
import { Region } from '../base/region.js';
import { Table } from './tables.js';
import '../platform/traced-binaries.js';
import { addressSpaceBytes } from '../platform/address-space.js';
import { withFile } from '../platform/open-file.js';
import { reserve } from '../platform/reserve.js';
import { after, compareKeys, holdsRecords, isKey, type Key, next, partKey } from './keys.js';
import { ReadBuffers } from './read-buffers.js';
import {
  joinParts,
  PAGE_BYTES,
  PART_BYTES,
  parseJson,
  partOffset,
  ROW_MAGIC,
  type Row,
  type RowPart,
  readValue,
  SMALL_PART_BYTES,
  VALUE_MAX_BYTES,
  writeValue,
} from './row-format.js';

/** `value` is as LMDB holds it. `foreign`: it is not ours at all. `misplaced`: it is intact, but another key's. */
type StoredPart = RowPart & Readonly<{ value: Buffer; fault?: 'foreign' | 'misplaced' | undefined }>;
type PageCounts = { treeBranchPageCount: number; treeLeafPageCount: number; overflowPages: number };
type Stats = { root: PageCounts & { pageSize: number; entryCount: number }; free: PageCounts; lastTxnId: number };

const KEYS_PER_PAGE = 1000;
const LOCK_FILE_BYTES = 16_384;
/** Generous, for a small value's key and its share of a half-empty page. */
const ENTRY_BYTES = 128;

export class Rows {
  /** Seeds the checksums. */
  salt = 0;
  /** The number of the last transaction that wrote, whether or not it then committed. */
  commit = 0;
  /** How many puts and removals the current or last transaction made. */
  writeCount = 0;
  /** About how much of the file its puts take up. */
  writtenBytes = 0;
  /** How much it has read or changed. Reads count, since most changes are written only at the end of the turn. */
  touchedBytes = 0;
  /** The most that one of its rows takes up. */
  largestRowBytes = 0;
  /** Rows of records are cut into single pages, for a file that may have no four free pages in a row. */
  usesSmallParts = false;
  /** A row other than the store's own has been put or removed since this was last cleared. */
  hasChangedContents = false;
  /** While set, it collects the key of every value that is put or removed. */
  changed: Map<string, Key> | undefined;
  readonly buffers = new ReadBuffers();
  readonly #path: string;
  readonly #reading: Int32Array;
  readonly #scratch = Region.allocate(VALUE_MAX_BYTES); // W2
  #db: RootDatabase<Buffer, number[]>;

  /** `reading[0]` is 1 while LMDB reads, which is where a damaged file kills a process. */
  constructor(path: string, reading: Int32Array = new Int32Array(1)) {
    this.#path = path;
    this.#reading = reading;
    this.#db = openDatabase(path);
  }

  /** Commits all of `work`'s writes durably, or none if it or the commit throws. Without writes it costs no sync. */
  transact(work: () => void): void {
    this.writeCount = 0;
    this.writtenBytes = 0;
    this.touchedBytes = 0;
    this.largestRowBytes = 0;
    this.#db.transactionSync(() => {
      work();
    });
  }

  /** Goes through `work`'s writes, and commits none. */
  rehearse(work: () => void): void {
    this.#db.transactionSync(() => {
      work();
      return ABORT;
    });
  }

  get(key: Key): Row | undefined {
    return joinParts(key, this.#getTrustedPart);
  }

  /** For a key that `keys` has given. A damaged tree can list a key that it cannot find. */
  getListed(key: Key): Row {
    const row = this.get(key);
    if (!row) throw new SpillwayError('ERR_DAMAGED', `The row ${key} is listed, but cannot be found.`);
    return row;
  }

  /** `undefined` if the row is missing, `null` if it is damaged. */
  getJson<Value>(key: Key): Value | null | undefined {
    return parseJson(this.get(key));
  }

  /** One value, even if damaged, so the caller must not delete it (W4). If `isBrief`, valid only until the next call. */
  readonly getPart = (key: Key, isBrief = false): StoredPart | undefined => {
    this.#reading[0] = 1;
    // Valid only until the next read, and only its `length` can be believed.
    const borrowed = this.#db.getBinaryFast(key as number[]);
    this.#reading[0] = 0;
    this.touchedBytes += Math.max(PAGE_BYTES, borrowed?.length ?? 0);
    if (!borrowed) return undefined;
    const sizeBytes = Math.min(borrowed.length, VALUE_MAX_BYTES);
    const region = isBrief ? this.#scratch : this.buffers.take(sizeBytes);
    const value = region.view(0, sizeBytes);
    value.set(borrowed.subarray(0, value.length));
    const part = readValue(region, this.salt);
    if (part && compareKeys(part.key, key) === 0)
      return { bytes: part.bytes, rowBytes: part.rowBytes, intact: true, value };
    const fault = part ? 'misplaced' : region.words[0] === ROW_MAGIC ? undefined : 'foreign';
    return { bytes: value.subarray(partOffset(key)), rowBytes: 0, intact: false, value, fault };
  };

  put(key: Key, bytes: Uint8Array): void {
    const beforeBytes = this.writtenBytes;
    const partBytes = this.usesSmallParts && holdsRecords(key) ? SMALL_PART_BYTES : PART_BYTES;
    this.#putPart(key, bytes.length > partBytes ? bytes.subarray(0, partBytes) : bytes, bytes.length);
    for (let start = partBytes; start < bytes.length; start += partBytes) {
      this.#putPart(partKey(key, start / partBytes), bytes.subarray(start, start + partBytes), bytes.length);
    }
    this.largestRowBytes = Math.max(this.largestRowBytes, this.writtenBytes - beforeBytes);
  }

  /** For a row whose size changes, and which would leave its last parts behind. */
  replace(key: Key, bytes: Uint8Array, oldBytes: number): void {
    if (oldBytes > PART_BYTES) this.remove(key, oldBytes);
    this.put(key, bytes);
  }

  putJson(key: Key, value: unknown): void {
    this.put(key, Buffer.from(JSON.stringify(value)));
  }

  /** `sizeBytes` is the row's size, or any size up to a part for a row that has only one. False if there was none. */
  remove(key: Key, sizeBytes = 0): boolean {
    this.#noteWrite(key);
    this.touchedBytes += PAGE_BYTES;
    const wasThere = this.#db.removeSync(key as number[]);
    for (let index = 1; index * SMALL_PART_BYTES < sizeBytes; index++) {
      if (!this.remove(partKey(key, index)) && index * PART_BYTES >= sizeBytes) break;
    }
    return wasThere;
  }

  /** Every row whose key starts with `prefix`, unread. */
  removeAll(prefix: Key): void {
    for (const start of [prefix, [Table.PART, ...prefix]]) for (const key of this.allKeys(start)) this.remove(key);
  }

  /** Makes one value here what it is in `source`: the same, still damaged, or absent. */
  copyPart(source: Rows, key: Key): void {
    const part = source.getPart(key, source !== this);
    if (!part) this.remove(key);
    else if (part.intact) this.#putPart(key, part.bytes, part.rowBytes);
    else this.#putValue(key, part.value);
  }

  /** Up to `limit` keys from `start` to just before `end` (W3). */
  keys(start: Key, end: Key, limit: number): Key[] {
    return this.#keysIn({ start: start as number[], end: end as number[], limit });
  }

  /** The last key between the two, neither of which is itself a key. */
  lastKey(start: Key, end: Key): Key | undefined {
    return this.#keysIn({ start: end as number[], end: start as number[], limit: 1, reverse: true })[0];
  }

  /** Every key that starts with `prefix`, a page at a time. */
  allKeys(prefix: Key): Generator<Key> {
    return this.keysFrom(prefix, after(prefix));
  }

  *keysFrom(first: Key, end: Key = after([])): Generator<Key> {
    for (let start = first; ; ) {
      const keys = this.keys(start, end, KEYS_PER_PAGE);
      yield* keys;
      if (keys.length < KEYS_PER_PAGE) return;
      start = next(keys[KEYS_PER_PAGE - 1]);
    }
  }

  /** As of the last commit. `liveBytes` is the part of the file that is in use. */
  measure(): { liveBytes: number; valueCount: number; commit: number } {
    const { root, free, lastTxnId } = this.#db.getStats() as Stats;
    const pageCount = (pages: PageCounts): number =>
      pages.treeBranchPageCount + pages.treeLeafPageCount + pages.overflowPages;
    const liveBytes = (2 + pageCount(root) + pageCount(free)) * root.pageSize;
    return { liveBytes, valueCount: root.entryCount, commit: lastTxnId };
  }

  /** Opens whichever file now has the name. */
  reopen(): void {
    this.close();
    this.#db = openDatabase(this.#path);
  }

  close(): void {
    // With no asynchronous writes (W1), it has closed by the time that it returns its promise.
    void this.#db.close();
  }

  readonly #getTrustedPart = (key: Key, isBrief?: boolean): StoredPart | undefined => {
    const part = this.getPart(key, isBrief);
    if (part?.fault) throw new SpillwayError('ERR_DAMAGED', `The page that held the row ${key} is damaged.`); // W4
    return part;
  };

  #keysIn(range: RangeOptions): Key[] {
    let keys: unknown[];
    this.#reading[0] = 1;
    try {
      keys = Array.from(this.#db.getKeys(range));
    } catch (error) {
      if (codeOf(error) !== undefined) throw error;
      keys = [error]; // The key decoder's own errors have no code.
    }
    this.#reading[0] = 0;
    if (!keys.every(isKey)) throw new SpillwayError('ERR_DAMAGED', 'A key is damaged.');
    return keys;
  }

  #noteWrite(key: Key): void {
    if (this.writeCount++ === 0) this.commit = this.#db.getWriteTxnId();
    this.hasChangedContents ||= key[0] !== Table.STORE;
    this.changed?.set(key.join(), key);
  }

  #putPart(key: Key, bytes: Uint8Array, rowBytes: number): void {
    this.#noteWrite(key);
    const part = { key, rowBytes, commit: this.commit, write: this.writeCount, bytes };
    this.#putValue(key, this.#scratch.bytes.subarray(0, writeValue(this.#scratch, part, this.salt)));
  }

  #putValue(key: Key, value: Buffer): void {
    const stored: unknown = this.#db.putSync(key as number[], value);
    if (stored !== true) throw new Error(`LMDB did not store the row ${key}.`);
    this.touchedBytes += value.length + ENTRY_BYTES;
    this.writtenBytes += Math.min(2 * value.length, Math.ceil(value.length / PAGE_BYTES) * PAGE_BYTES) + ENTRY_BYTES;
  }
}

function openDatabase(path: string): RootDatabase<Buffer, number[]> {
  // LMDB would make its lock file sparse, and touching that on a full disk is a SIGBUS.
  withFile(`${path}-lock`, 'grow', (fd) => reserve(fd, LOCK_FILE_BYTES));
  const options = {
    path,
    noSubdir: true,
    encoding: 'binary',
    overlappingSync: false, // W1
    pageSize: PAGE_BYTES,
    // Address space only. Each time the map is outgrown, the old one stays mapped.
    mapSize: 2 ** Math.min(33, Math.floor(Math.log2(addressSpaceBytes() / 16))),
    // With the default free-list cache, queues that stall and drain independently corrupt the file.
    maxFreeSpaceToLoad: 50_000,
    maxFreeSpaceToRetain: 0,
  } as const;
  // LMDB leaves the file inheritable, so this must never run in a process of the application's.
  return open(options);
}
