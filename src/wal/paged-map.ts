/**
 * A sorted map on disk, for entries too small to deserve a row each. An entry is a fixed number of doubles, of which
 * the first is its key. A row holds a page of entries, under the lowest key that may stand in it. Entries with equal
 * keys share a page. Between commits, no page stays in memory.
 */
import { Region } from '../base/region.js';
import type { Budget, WalContext } from './context.js';
import { after, type Key } from './keys.js';

/** With its header, a full page fills one of LMDB's. */
const PAGE_FIELDS = 496;
const OPEN_PAGES_MAX = 4096;

export type Entry = readonly number[];
export type Count = { count: number };

type Page = { readonly low: number; high: number; fields: number[]; storedBytes: number; isChanged: boolean };

export class PagedMap {
  readonly #context: WalContext;
  readonly #prefix: Key;
  readonly #width: number;
  readonly #tally: Count;
  readonly #onDamage: () => void;
  /** In order. */
  #pages: Page[] = [];
  #last: Page | undefined;

  /** Keys must not be negative. After `onDamage`, entries are missing and `tally` is wrong. */
  constructor(context: WalContext, prefix: Key, width: number, tally: Count, onDamage: () => void) {
    this.#context = context;
    this.#prefix = prefix;
    this.#width = width;
    this.#tally = tally;
    this.#onDamage = onDamage;
  }

  /** How many pages this turn has read. */
  get openCount(): number {
    return this.#pages.length;
  }

  get(key: number): number[] | undefined {
    const { fields } = this.#pageOf(key);
    const at = this.#seek(fields, key);
    return fields[at] === key ? fields.slice(at, at + this.#width) : undefined;
  }

  getAll(key: number): Entry[] {
    const { fields } = this.#pageOf(key);
    const entries: Entry[] = [];
    for (let at = this.#seek(fields, key); fields[at] === key; at += this.#width) {
      entries.push(fields.slice(at, at + this.#width));
    }
    return entries;
  }

  /** For a map whose keys are unique. */
  set(entry: Entry): void {
    const page = this.#pageOf(entry[0]);
    const { fields } = page;
    const at = this.#seek(fields, entry[0]);
    if (fields[at] !== entry[0]) this.#insert(page, at, entry);
    else for (let field = 1; field < entry.length; field++) fields[at + field] = entry[field];
    page.isChanged = true;
  }

  /** Beside any others with its key. */
  add(entry: Entry): void {
    const page = this.#pageOf(entry[0]);
    this.#insert(page, this.#seek(page.fields, entry[0]), entry);
  }

  /** Deletes the entries with this key, or those whose second field is also the given one. */
  delete(key: number, second?: number): void {
    const page = this.#pageOf(key);
    const { fields } = page;
    for (let at = this.#seek(fields, key); fields[at] === key; ) {
      if (second !== undefined && fields[at + 1] !== second) {
        at += this.#width;
        continue;
      }
      fields.splice(at, this.#width);
      this.#tally.count--;
      page.isChanged = true;
    }
  }

  /**
   * Offers entries in order from the page of `from` on, and deletes those that it is not told to keep. Returns where
   * to go on, if the budget ran out. `keeps` must not use this map.
   */
  sweep(from: number, budget: Budget, keeps: (entry: Entry) => boolean): number | undefined {
    for (let key = from; key < Infinity; ) {
      if (budget.isSpent) return key;
      const page = this.#pageOf(key);
      const { fields } = page;
      page.fields = [];
      for (let at = 0; at < fields.length; at += this.#width) {
        const entry = fields.slice(at, at + this.#width);
        if (keeps(entry)) page.fields.push(...entry);
        else this.#tally.count--;
      }
      page.isChanged ||= page.fields.length < fields.length;
      budget.spend(fields.length * 8);
      key = page.high;
    }
    return undefined;
  }

  /** Deletes every page unread. */
  clear(): void {
    this.flush();
    this.#context.rows.removeAll(this.#prefix);
    this.#tally.count = 0;
  }

  flush(): void {
    const { rows } = this.#context;
    for (const { low, fields, storedBytes, isChanged } of this.#pages) {
      if (!isChanged) continue;
      const key = [...this.#prefix, low];
      if (fields.length > 0) rows.replace(key, new Uint8Array(new Float64Array(fields).buffer), storedBytes);
      else if (storedBytes > 0) rows.remove(key, storedBytes);
    }
    this.#pages = [];
    this.#last = undefined;
  }

  /** Where the first entry that is not below `key` starts. */
  #seek(fields: readonly number[], key: number): number {
    const width = this.#width;
    let low = 0;
    for (let high = fields.length / width; low < high; ) {
      const middle = (low + high) >> 1;
      if (fields[middle * width] < key) low = middle + 1;
      else high = middle;
    }
    return low * width;
  }

  #insert(page: Page, at: number, entry: Entry): void {
    const { fields } = page;
    const isLast = at === fields.length;
    if (isLast) fields.push(...entry);
    else fields.splice(at, 0, ...entry);
    this.#tally.count++;
    page.isChanged = true;
    if (fields.length <= PAGE_FIELDS) return;
    // Rising keys leave full pages behind them.
    const low = isLast ? entry[0] : fields[((fields.length / this.#width) >> 1) * this.#width];
    if (low === fields[0]) return;
    const upper = {
      low,
      high: page.high,
      fields: fields.splice(this.#seek(fields, low)),
      storedBytes: 0,
      isChanged: true,
    };
    page.high = low;
    this.#pages.splice(this.#placeAbove(low), 0, upper);
  }

  /** The place of the first open page that starts above `key`. */
  #placeAbove(key: number): number {
    let low = 0;
    for (let high = this.#pages.length; low < high; ) {
      const middle = (low + high) >> 1;
      if (this.#pages[middle].low <= key) low = middle + 1;
      else high = middle;
    }
    return low;
  }

  #pageOf(key: number): Page {
    let page = this.#last;
    if (page && page.low <= key && key < page.high) return page;
    if (this.#pages.length >= OPEN_PAGES_MAX) this.flush();
    const place = this.#placeAbove(key);
    page = place > 0 ? this.#pages[place - 1] : undefined;
    if (!page || key >= page.high) {
      page = this.#load(key);
      this.#pages.splice(place, 0, page);
    }
    this.#last = page;
    return page;
  }

  #load(key: number): Page {
    const { rows } = this.#context;
    const bound = after([...this.#prefix, key]);
    const rowKey = rows.lastKey(this.#prefix, bound);
    const high = rows.keys(bound, after(this.#prefix), 1)[0]?.at(-1) ?? Infinity;
    const page: Page = { low: rowKey?.at(-1) ?? 0, high, fields: [], storedBytes: 0, isChanged: false };
    if (!rowKey) return page;
    const { bytes, intact } = rows.getListed(rowKey);
    page.storedBytes = Math.max(1, bytes.length);
    if (intact) {
      const { floats } = Region.of(bytes);
      for (let at = 0; at < floats.length; at++) page.fields.push(floats[at]);
      // A salvage can pair a page with a later neighbour.
      page.fields.length = this.#seek(page.fields, high);
    } else {
      page.isChanged = true;
      this.#context.damaged(rowKey, bytes, 0);
      this.#onDamage();
    }
    return page;
  }
}
