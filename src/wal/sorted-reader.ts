import { Heap } from '../base/heap.js';
import type { Region } from '../base/region.js';
import { ticketAt } from '../ring/record.js';
import type { Key } from './keys.js';
import { LOST, type RecordRow } from './record-row.js';
import type { OrderOf } from './sorted-writer.js';

/** A record's place among sorted ones. */
export type SortKey = readonly [order: number, ticket: number];

/** A row that is being read, and the record in view. */
export class SortedRow {
  readonly key: Key;
  readonly contents: RecordRow;
  readonly region: Region;
  index = -1;
  offset = 0;
  order = 0;
  ticket = 0;
  readonly #orderOf: OrderOf;

  constructor(key: Key, contents: RecordRow, orderOf: OrderOf) {
    this.key = key;
    this.contents = contents;
    this.region = contents.region;
    this.#orderOf = orderOf;
  }

  /** False at the end. */
  advance(): boolean {
    const { offsets } = this.contents;
    do this.index++;
    while (offsets[this.index] === LOST);
    if (this.index >= offsets.length) return false;
    this.offset = offsets[this.index];
    this.order = this.#orderOf(this.region, this.offset);
    this.ticket = ticketAt(this.region, this.offset);
    return true;
  }

  isBefore(order: number, ticket: number): boolean {
    return this.order < order || (this.order === order && this.ticket < ticket);
  }
}

/** A row of format 1 has a single order and no ticket in its key. Those of one order go as they were written. */
export function isFormat1(key: Key): boolean {
  return key.length === 6;
}

export function firstSortKeyOf(key: Key): SortKey {
  return [key[2], isFormat1(key) ? 0 : key[3]];
}

export function lastSortKeyOf(key: Key): SortKey {
  return isFormat1(key) ? [key[2], Infinity] : [key[7], key[8]];
}

/**
 * Merges overlapping rows into one order, from `from` on. A row is read only when its first record is next, or before
 * it. `visit` returns false to stop, and the result is then the place of the record that it refused.
 */
export function mergeRows(
  keys: Iterator<Key>,
  from: SortKey,
  read: (key: Key) => SortedRow,
  visit: (row: SortedRow) => boolean,
): SortKey | undefined {
  const rows = new Heap<SortedRow>((left, right) => left.isBefore(right.order, right.ticket));
  let next: Key | undefined = keys.next().value;
  const isAhead = (row: SortedRow): boolean => !next || row.isBefore(next[2], isFormat1(next) ? Infinity : next[3]);
  for (;;) {
    while (next && !(rows.first && isAhead(rows.first))) {
      const row = read(next);
      let hasMore = row.advance();
      while (hasMore && row.isBefore(from[0], from[1])) hasMore = row.advance();
      if (hasMore) rows.push(row);
      next = keys.next().value;
    }
    const row = rows.pop();
    if (!row) return undefined;
    const rival = rows.first;
    let hasMore: boolean;
    do {
      if (!visit(row)) return [row.order, row.ticket];
      hasMore = row.advance();
    } while (hasMore && isAhead(row) && (!rival || row.isBefore(rival.order, rival.ticket)));
    if (hasMore) rows.push(row);
  }
}
