/**
 * A sorted map on disk, for entries too small to deserve a row each. An entry is a fixed number of doubles, of which
 * the first is its key. A row holds a page of entries, under the lowest key that may stand in it. Entries with equal
 * keys share a page. Between commits, no page stays in memory.
 */
import { countUpTo } from '../base/search.js';
import type { Budget, WalContext } from './context.js';
import { after, type Count, type Key, NO_VALUE } from './keys.js';
import { Page } from './page.js';

const OPEN_PAGES_MAX = 4096;
/** Once a turn has read one page for every so many entries of the map, listing all pages is cheaper than seeking each. */
const ENTRIES_PER_SEEK = 2000;
const SEEKS_MIN = 4;
const LOWS_AHEAD = 8;
const SEEKS_KEPT = 4;

export type Entry = readonly number[];

export class PagedMap {
  readonly #context: WalContext;
  readonly #prefix: Key;
  readonly #width: number;
  readonly #tally: Count;
  readonly #onDamage: () => void;
  /** The open pages in order, and where each starts. */
  #pages: Page[] = [];
  #lows: number[] = [];
  #storedLows: number[] | undefined;
  /** Where the pages after the last few that were sought start, since keys tend to rise. */
  #lowsAhead: number[][] = [];
  /** The last two pages used, since work on a linked list alternates between two entries. */
  #last: Page | undefined;
  #lastButOne: Page | undefined;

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
    const page = this.#pageOf(key);
    const at = page.seek(key);
    return page.hasAt(at, key) ? page.entryAt(at) : undefined;
  }

  getField(key: number, field: number): number | undefined {
    const page = this.#pageOf(key);
    const at = page.seek(key);
    return page.hasAt(at, key) ? page.fields[at + field] : undefined;
  }

  /** If there is such an entry. */
  setField(key: number, field: number, value: number): void {
    const page = this.#pageOf(key);
    const at = page.seek(key);
    if (!page.hasAt(at, key)) return;
    page.fields[at + field] = value;
    page.isChanged = true;
  }

  getAll(key: number): Entry[] {
    const page = this.#pageOf(key);
    const entries: Entry[] = [];
    for (let at = page.seek(key); page.hasAt(at, key); at += this.#width) entries.push(page.entryAt(at));
    return entries;
  }

  /** In order, from `low` to just below `high`. */
  keysBetween(low: number, high: number): number[] {
    const keys: number[] = [];
    for (let key = low; key < high; ) {
      const page = this.#pageOf(key);
      for (let at = page.seek(key), end = page.seek(high); at < end; at += this.#width) keys.push(page.fields[at]);
      key = page.high;
    }
    return keys;
  }

  /** For a map whose keys are unique. */
  set(entry: Entry): void {
    const page = this.#pageOf(entry[0]);
    const at = page.seek(entry[0]);
    if (page.hasAt(at, entry[0])) page.write(at, entry);
    else this.#insert(page, at, entry);
  }

  /** Beside any others with its key. */
  add(entry: Entry): void {
    const page = this.#pageOf(entry[0]);
    this.#insert(page, page.seek(entry[0]), entry);
  }

  /** Deletes the entries with this key, or those whose second field is also the given one. */
  delete(key: number, second?: number): void {
    const page = this.#pageOf(key);
    for (let at = page.seek(key); page.hasAt(at, key); ) {
      if (second !== undefined && page.fields[at + 1] !== second) {
        at += this.#width;
        continue;
      }
      page.remove(at);
      this.#tally.count--;
    }
  }

  /**
   * Offers entries in order from the page of `from` on, and deletes those that it is not told to keep. Returns where
   * to go on, if the budget ran out. `keeps` must not use this map.
   */
  sweep(from: number, budget: Budget, keeps: (fields: Float64Array, at: number) => boolean): number | undefined {
    for (let key = from; key < Infinity; ) {
      if (budget.isSpent) return key;
      const page = this.#pageOf(key);
      const { length, fields } = page;
      page.length = 0;
      for (let at = 0; at < length; at += this.#width) {
        if (keeps(fields, at)) {
          for (let field = 0; field < this.#width; field++) fields[page.length++] = fields[at + field];
        } else {
          this.#tally.count--;
        }
      }
      page.isChanged ||= page.length < length;
      budget.spend(length * 8);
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
    for (const page of this.#pages) {
      if (!page.isChanged) continue;
      const key = [...this.#prefix, page.low];
      if (page.length > 0) rows.replace(key, page.bytes, page.storedBytes);
      else if (page.storedBytes > 0) rows.remove(key, page.storedBytes);
    }
    this.#pages = [];
    this.#lows = [];
    this.#storedLows = undefined;
    this.#lowsAhead = [];
    this.#last = undefined;
    this.#lastButOne = undefined;
  }

  #insert(page: Page, at: number, entry: Entry): void {
    const upper = page.insert(at, entry);
    this.#tally.count++;
    if (upper) this.#open(upper);
  }

  #open(page: Page): Page {
    const place = countUpTo(this.#lows, page.low);
    this.#pages.splice(place, 0, page);
    this.#lows.splice(place, 0, page.low);
    return page;
  }

  #pageOf(key: number): Page {
    const last = this.#last;
    if (last && last.low <= key && key < last.high) return last;
    const other = this.#lastButOne;
    if (other && other.low <= key && key < other.high) return other;
    this.#lastButOne = last;
    if (this.#pages.length >= OPEN_PAGES_MAX) this.flush();
    const place = countUpTo(this.#lows, key);
    this.#last = place > 0 && key < this.#pages[place - 1].high ? this.#pages[place - 1] : this.#open(this.#load(key));
    return this.#last;
  }

  /** Where the stored page of a key starts, if there is one, and where the next does. */
  #boundsOf(key: number): readonly [low: number | undefined, high: number | undefined] {
    const { rows } = this.#context;
    const prefix = this.#prefix;
    for (const lows of this.#lowsAhead) {
      const ahead = countUpTo(lows, key);
      if (ahead > 0 && ahead < lows.length) return [lows[ahead - 1], lows[ahead]];
    }
    if (this.#pages.length >= SEEKS_MIN + this.#tally.count / ENTRIES_PER_SEEK) {
      this.#storedLows ??= Array.from(rows.allKeys(prefix), (rowKey) => rowKey[prefix.length]);
      const place = countUpTo(this.#storedLows, key);
      return [this.#storedLows[place - 1], this.#storedLows[place]];
    }
    const bound = after([...prefix, key]);
    const lows = rows.keys(bound, after(prefix), LOWS_AHEAD).map((rowKey) => rowKey[prefix.length]);
    if (lows.length < LOWS_AHEAD) lows.push(Infinity);
    if (this.#lowsAhead.push(lows) > SEEKS_KEPT) this.#lowsAhead.shift();
    return [rows.lastKey(prefix, bound)?.at(-1), lows[0]];
  }

  #load(key: number): Page {
    const [low, high = Infinity] = this.#boundsOf(key);
    if (low === undefined) return new Page(0, high, this.#width, NO_VALUE);
    const rowKey = [...this.#prefix, low];
    const { bytes, intact } = this.#context.rows.getListed(rowKey);
    const page = new Page(low, high, this.#width, intact ? bytes : NO_VALUE);
    page.storedBytes = Math.max(1, bytes.length);
    // A salvage can pair a page with a later neighbour.
    page.length = page.seek(high);
    page.isChanged = !intact || page.length * 8 < bytes.length;
    if (!intact) {
      this.#context.damaged(rowKey, bytes, 0);
      this.#onDamage();
    }
    return page;
  }
}
