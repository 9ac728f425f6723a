import { PAGE_FIELDS } from './page.js';
import type { Entry, PagedMap } from './paged-map.js';

const MOVED = 2 ** 52;
const BUCKET_SPAN = MOVED / 512;
/** Counting a bucket's entries costs more than adding one, so only one hash in so many does it. */
const COUNT_EVERY = 16;
const FILTER_BYTES_PER_KEY = 2;
const FILTER_MAX_BYTES = 4096;

/** The hash of an entry that `sweep` offers. */
export function hashAt(fields: Float64Array, at: number): number {
  return fields[at] % MOVED;
}

function bucketOf(hash: number): number {
  return Math.floor(hash / BUCKET_SPAN);
}

/** A Bloom filter: it may say yes to a hash that it was not given, but never no to one that it was. */
class Filter {
  readonly #bytes: Uint8Array;

  constructor(hashes: readonly number[]) {
    this.#bytes = new Uint8Array(Math.min(FILTER_MAX_BYTES, FILTER_BYTES_PER_KEY * hashes.length));
    for (const hash of hashes) this.#bytes[this.#placeOf(hash)] |= Filter.#bitsOf(hash);
  }

  mayHave(hash: number): boolean {
    return (Filter.#bitsOf(hash) & ~this.#bytes[this.#placeOf(hash)]) === 0;
  }

  #placeOf(hash: number): number {
    return (hash >>> 10) % this.#bytes.length;
  }

  static #bitsOf(hash: number): number {
    return (1 << ((hash >>> 4) & 7)) | (1 << ((hash >>> 7) & 7));
  }
}

export class HashedMap {
  /** Entries only move up, so a sweep that takes several turns misses none, though it may be offered one twice. */
  readonly pages: Pick<PagedMap, 'openCount' | 'sweep' | 'flush'>;
  readonly #map: PagedMap;
  /** Of the moved entries, by bucket, and 2 MiB at most. Each move makes one afresh. Without one, the pages are read. */
  readonly #filters = new Map<number, Filter>();

  constructor(map: PagedMap) {
    this.pages = map;
    this.#map = map;
  }

  /** For a map whose keys are unique, as is `set`. */
  getField(hash: number, field: number): number | undefined {
    return this.#map.getField(hash, field) ?? this.#getMoved(hash, field);
  }

  set([hash, value]: readonly [hash: number, value: number]): void {
    if (this.#map.getField(hash, 1) !== undefined) this.#map.setField(hash, 1, value);
    else if (this.#getMoved(hash, 1) !== undefined) this.#map.setField(hash + MOVED, 1, value);
    else this.add([hash, value]);
  }

  getAll(hash: number): Entry[] {
    const entries = this.#map.getAll(hash);
    if (this.#mayBeMoved(hash)) for (const entry of this.#map.getAll(hash + MOVED)) entries.push(entry.with(0, hash));
    return entries;
  }

  add(entry: Entry): void {
    this.#map.add(entry);
    if ((entry[0] >>> 0) % COUNT_EVERY === 0) this.#moveIfFull(bucketOf(entry[0]), PAGE_FIELDS / entry.length);
  }

  delete(hash: number, second?: number): void {
    this.#map.delete(hash, second);
    if (this.#mayBeMoved(hash)) this.#map.delete(hash + MOVED, second);
  }

  clear(): void {
    this.#map.clear();
    this.#filters.clear();
  }

  #mayBeMoved(hash: number): boolean {
    return this.#filters.get(bucketOf(hash))?.mayHave(hash) ?? true;
  }

  #getMoved(hash: number, field: number): number | undefined {
    return this.#mayBeMoved(hash) ? this.#map.getField(hash + MOVED, field) : undefined;
  }

  #moveIfFull(bucket: number, fullCount: number): void {
    const map = this.#map;
    const low = bucket * BUCKET_SPAN;
    const hashes = map.keysBetween(low, low + BUCKET_SPAN);
    if (hashes.length + COUNT_EVERY < fullCount) return;
    for (const hash of hashes) {
      for (const entry of map.getAll(hash)) map.add(entry.with(0, hash + MOVED));
      map.delete(hash);
    }
    this.#filters.set(bucket, new Filter(map.keysBetween(MOVED + low, MOVED + low + BUCKET_SPAN)));
  }
}
