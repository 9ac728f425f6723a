import type { Region } from '../base/region.js';
import { dueAt, expiresAt } from '../ring/envelope.js';
import { sizeAt } from '../ring/record.js';
import type { RecordRun } from './block-writer.js';
import { type Budget, ROWS_PER_TURN, type WalContext } from './context.js';
import { after, compareKeys, type Key, tallyOf } from './keys.js';
import { LOST, parseRecordRow, type RecordRow } from './record-row.js';
import type { SortedTally } from './schema.js';
import { firstSortKeyOf, isFormat1, lastSortKeyOf, mergeRows, SortedRow, type SortKey } from './sorted-reader.js';
import { type OrderOf, SortedWriter } from './sorted-writer.js';
import { rangeOf, type TicketIndex } from './ticket-index.js';
import { noteSortedGone } from './tombstones.js';

const FIRST_PLACE: SortKey = [0, 0];

/** The order of delayed messages: when one comes due, or expires before that. */
export function wakeTimeOf(region: Region, offset: number): number {
  return Math.min(dueAt(region, offset), expiresAt(region, offset));
}

export interface Selection {
  readonly from?: SortKey;
  /** The highest order to look at. */
  readonly lastOrder?: number;
  /** Lets a row be passed over unread, by its first and last order. */
  mayHold?(first: number, last: number): boolean;
  /** Order does not matter, so every record of a row that is changed may be taken at once, which saves rewriting it. */
  readonly isUnordered?: boolean;
}

/** One queue's records that are out of line: delayed ones by due time, dead ones by ticket. None is kept in memory. */
export class SortedRecords {
  readonly tally: SortedTally;
  readonly #context: WalContext;
  readonly #prefix: Key;
  readonly #orderOf: OrderOf;
  readonly #writer: SortedWriter;
  readonly #index: TicketIndex | undefined;
  #hasRemoved = false;

  constructor(context: WalContext, prefix: Key, tally: SortedTally, orderOf: OrderOf, index?: TicketIndex) {
    this.#index = index;
    this.#context = context;
    this.#prefix = prefix;
    this.tally = tally;
    this.#orderOf = orderOf;
    this.#writer = new SortedWriter(context, prefix, tally, orderOf, (key) => this.#rewrite(key), index);
  }

  add(region: Region, offset: number, sizeBytes: number): void {
    this.tally.count++;
    this.tally.bytes += sizeBytes;
    this.#writer.add(region, offset, sizeBytes);
  }

  /** For records that lie in their order. */
  addAll(run: RecordRun): void {
    this.tally.count += run.count;
    this.tally.bytes += run.end - run.start;
    this.#writer.addAll(run);
  }

  /** Infinity if there is no record. */
  firstOrder(): number {
    this.#writer.flush();
    return this.#context.rows.keys(this.#prefix, after(this.#prefix), 1)[0]?.[2] ?? Infinity;
  }

  /** Shows records in order until `visit` returns false, and returns the place of that one. */
  read(from: SortKey, visit: (region: Region, offset: number) => boolean): SortKey | undefined {
    const keys = this.#keys({ from });
    return mergeRows(keys, from, this.#readRow, ({ region, offset }) => visit(region, offset));
  }

  /**
   * The start of a later row, with at most `count` records between `from` and it, and how many there are. It reads only
   * the rows that reach across either place.
   */
  jump(from: SortKey, count: number, keyLimit: number): { next: SortKey; passedCount: number } | undefined {
    const keys: Key[] = [];
    let next: SortKey | undefined;
    let atMostCount = 0;
    for (const key of this.#keys({ from })) {
      if (atMostCount > count || (next && keys.length >= keyLimit)) break;
      if (compareKeys(firstSortKeyOf(key), from) > 0) next = firstSortKeyOf(key);
      atMostCount += tallyOf(key).count;
      keys.push(key);
    }
    if (!next) return undefined;
    let passedCount = 0;
    for (const key of keys) {
      if (compareKeys(firstSortKeyOf(key), from) >= 0 && compareKeys(lastSortKeyOf(key), next) < 0) {
        passedCount += tallyOf(key).count;
        continue;
      }
      for (const row = this.#readRow(key); row.advance() && row.isBefore(next[0], next[1]); )
        if (!row.isBefore(from[0], from[1])) passedCount++;
    }
    return { next, passedCount };
  }

  /** Offers records in order, and removes those for which `takes` is true. Returns where to go on, if there is more. */
  take(
    selection: Selection,
    budget: Pick<Budget, 'isSpent' | 'spend'>,
    takes: (region: Region, offset: number) => boolean,
  ): SortKey | undefined {
    const { from = FIRST_PLACE, lastOrder = Infinity, isUnordered } = selection;
    const taken = new Map<SortedRow, Set<number>>();
    const changing = (row: SortedRow): Set<number> => {
      let indexes = taken.get(row);
      if (!indexes) {
        indexes = new Set();
        taken.set(row, indexes);
        budget.spend(tallyOf(row.key).bytes);
      }
      return indexes;
    };
    const read = (key: Key): SortedRow => {
      const row = this.#readRow(key);
      if (!row.contents.intact) changing(row);
      return row;
    };
    let isAtEnd = false;
    let hasOffered = false;
    const next = mergeRows(this.#keys(selection), from, read, (row) => {
      isAtEnd = row.order > lastOrder;
      if (isAtEnd || (hasOffered && budget.isSpent && !taken.has(row))) return false;
      hasOffered = true;
      if (takes(row.region, row.offset)) changing(row).add(row.index);
      else if (!taken.has(row)) budget.spend(sizeAt(row.region, row.offset), 0);
      return true;
    });
    for (const [row, indexes] of taken) {
      this.#remove(row, (index, offset) => indexes.has(index) || (!!isUnordered && takes(row.region, offset)));
    }
    return isAtEnd ? undefined : next;
  }

  /** Writes the records that are still only in memory. */
  write(): void {
    this.#writer.flush();
  }

  readRow(key: Key): RecordRow {
    return this.#readRow(key).contents;
  }

  /** Offers the records of one row, and removes those for which `takes` is true. Other rows stay as they are. */
  takeFrom(key: Key, takes: (region: Region, offset: number) => boolean): void {
    const row = this.#readRow(key);
    const taken = row.contents.offsets.map((offset) => offset !== LOST && takes(row.region, offset));
    if (taken.includes(true)) this.#remove(row, (index) => taken[index]);
  }

  /** One step of writing the rows of format 1 again, which may hold a single record each. */
  repack(budget: Budget): void {
    this.#writer.flush();
    const from = [...this.#prefix, ...(this.tally.repackFrom ?? [])];
    const keys = this.#context.rows.keys(from, after(this.#prefix), ROWS_PER_TURN);
    this.tally.repackFrom = undefined;
    for (const key of keys) {
      this.tally.repackFrom = [key[2], key[3] + 1];
      if (!isFormat1(key)) continue;
      this.#rewrite(key);
      budget.spend(tallyOf(key).bytes);
      if (budget.isSpent) break;
    }
  }

  flush(): void {
    const { tally } = this;
    this.#writer.flush();
    if (!this.#hasRemoved) return;
    this.#hasRemoved = false;
    noteSortedGone(this.#context, this.#prefix, tally);
    if (tally.count > 0) return;
    Object.assign(tally, { tail: undefined, highestOrder: undefined, widestSpan: undefined, repackFrom: undefined });
  }

  /** Rebuilds the tally from the keys, after damage. */
  recount(): void {
    Object.assign(this.tally, { count: 0, bytes: 0 });
    for (const key of this.#context.rows.allKeys(this.#prefix)) countRow(this.tally, key);
  }

  *#keys({ from = FIRST_PLACE, lastOrder = Infinity, mayHold }: Selection): Generator<Key> {
    if (this.tally.count === 0) return;
    this.#writer.flush();
    const start = [...this.#prefix, from[0] - (this.tally.widestSpan ?? 0)];
    for (const key of this.#context.rows.keysFrom(start, after([...this.#prefix, lastOrder]))) {
      const last = lastSortKeyOf(key);
      if (compareKeys(last, from) >= 0 && (mayHold?.(key[2], last[0]) ?? true)) yield key;
    }
  }

  readonly #readRow = (key: Key): SortedRow => {
    const { rows } = this.#context;
    return new SortedRow(key, parseRecordRow(key, rows.getListed(key), rows.salt), this.#orderOf);
  };

  #rewrite(key: Key): void {
    const { rows } = this.#context;
    const row = rows.get(key);
    if (row) this.#remove(new SortedRow(key, parseRecordRow(key, row, rows.salt), this.#orderOf), () => false);
  }

  /** Deletes a row, and adds again those of its records that have not left. */
  #remove({ key, contents }: SortedRow, hasLeft: (index: number, offset: number) => boolean): void {
    const { region, offsets, intact } = contents;
    const { count, bytes } = tallyOf(key);
    this.#context.rows.remove(key, bytes);
    this.#index?.remove(key, rangeOf(contents));
    if (!intact) this.#index?.distrust();
    this.#hasRemoved = true;
    this.tally.count -= count;
    this.tally.bytes -= bytes;
    if (!intact) this.#context.damaged(key, region.bytes, offsets.filter((offset) => offset === LOST).length);
    offsets.forEach((offset, index) => {
      if (offset !== LOST && !hasLeft(index, offset)) this.add(region, offset, sizeAt(region, offset));
    });
  }
}

function countRow(tally: SortedTally, key: Key): void {
  const [last] = lastSortKeyOf(key);
  tally.count += tallyOf(key).count;
  tally.bytes += tallyOf(key).bytes;
  tally.highestOrder = Math.max(tally.highestOrder ?? last, last);
  tally.widestSpan = Math.max(tally.widestSpan ?? 0, last - key[2]);
  if (isFormat1(key)) tally.repackFrom ??= [];
}
