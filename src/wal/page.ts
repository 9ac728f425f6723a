import { Region } from '../base/region.js';

/** With its header, a full page of entries fills one page of LMDB. */
export const PAGE_FIELDS = 496;
const WIDTH_MAX = 8;

/** A page of a `PagedMap` while it is in memory: the entries whose keys are from `low` to just below `high`. */
export class Page {
  readonly low: number;
  high: number;
  /** How many of `fields` are in use. */
  length: number;
  storedBytes = 0;
  isChanged = false;
  #region: Region;
  fields: Float64Array;
  readonly #width: number;
  /** Where the last search ended. The next is mostly for the same key or the one after it. */
  #near = 0;

  constructor(low: number, high: number, width: number, bytes: Uint8Array) {
    this.low = low;
    this.high = high;
    this.#width = width;
    this.length = bytes.length / 8;
    this.#region = Region.allocate(8 * (Math.max(this.length, PAGE_FIELDS) + WIDTH_MAX));
    this.#region.bytes.set(bytes);
    this.fields = this.#region.floats;
  }

  get bytes(): Uint8Array {
    return this.#region.view(0, this.length * 8);
  }

  /** Where the first entry that is not below `key` starts. */
  seek(key: number): number {
    const { fields } = this;
    const width = this.#width;
    const { length } = this;
    let near = this.#near;
    if (near < length && fields[near] < key) near += width;
    if (near <= length && (near === length || fields[near] >= key) && (near === 0 || fields[near - width] < key)) {
      this.#near = near;
      return near;
    }
    let low = 0;
    for (let high = (length / width) | 0; low < high; ) {
      const middle = (low + high) >> 1;
      if (fields[middle * width] < key) low = middle + 1;
      else high = middle;
    }
    this.#near = low * width;
    return this.#near;
  }

  hasAt(at: number, key: number): boolean {
    return at < this.length && this.fields[at] === key;
  }

  entryAt(at: number): number[] {
    const entry = new Array<number>(this.#width);
    for (let field = 0; field < entry.length; field++) entry[field] = this.fields[at + field];
    return entry;
  }

  write(at: number, entry: readonly number[]): void {
    for (let field = 0; field < entry.length; field++) this.fields[at + field] = entry[field];
    this.isChanged = true;
  }

  remove(at: number): void {
    this.fields.copyWithin(at, at + this.#width, this.length);
    this.length -= this.#width;
    this.isChanged = true;
  }

  /** Returns the upper part if the page had to be split. Entries with equal keys stay together. */
  insert(at: number, entry: readonly number[]): Page | undefined {
    const width = this.#width;
    if (this.length + width > this.fields.length) {
      const { bytes } = this;
      this.#region = Region.allocate(2 * bytes.length);
      this.#region.bytes.set(bytes);
      this.fields = this.#region.floats;
    }
    const isLast = at === this.length;
    if (!isLast) this.fields.copyWithin(at + width, at, this.length);
    this.length += width;
    this.write(at, entry);
    if (this.length <= PAGE_FIELDS) return undefined;
    // When keys rise, split at the end, so that the lower page stays full.
    const low = this.fields[isLast ? at : ((this.length / width) >> 1) * width];
    const start = this.seek(low);
    if (start === 0) return undefined;
    const upper = new Page(low, this.high, width, this.#region.view(start * 8, this.length * 8));
    upper.isChanged = true;
    this.high = low;
    this.length = start;
    return upper;
  }
}
