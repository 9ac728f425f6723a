/**
 * Writes the rows of a `SortedRecords`. What a turn adds is sorted and cut into full rows, however far apart its
 * records lie, so that a row costs the same for scattered due times as for one.
 *
 * P1  At most one row is not well packed. It is the tally's `tail`, and joins whatever is written next.
 * P2  Rows of different turns may overlap. Those of small turns are merged once there are enough for a long run, which
 *     bounds how many a reader must hold at once.
 */

import type { Region } from '../base/region.js';
import { sizeAt, ticketAt } from '../ring/record.js';
import type { RecordRun } from './block-writer.js';
import type { WalContext } from './context.js';
import { after, type Key, NO_VALUE } from './keys.js';
import { endsBefore, isWellPacked, LARGE_ROW_BYTES } from './packing.js';
import { RecordBuffer } from './record-buffer.js';
import type { SortedTally } from './schema.js';
import { Table } from './tables.js';
import { rangeIn, type TicketIndex } from './ticket-index.js';

const RUN_ROWS = 64;

export type OrderOf = (region: Region, offset: number) => number;

export class SortedWriter {
  readonly #context: WalContext;
  readonly #prefix: Key;
  readonly #tally: SortedTally;
  readonly #orderOf: OrderOf;
  /** Deletes a row if it is there, and adds its records again. */
  readonly #rewrite: (key: Key) => void;
  readonly #index: TicketIndex | undefined;
  #added: RecordBuffer | undefined;

  constructor(
    context: WalContext,
    prefix: Key,
    tally: SortedTally,
    orderOf: OrderOf,
    rewrite: (key: Key) => void,
    index: TicketIndex | undefined,
  ) {
    this.#index = index;
    this.#context = context;
    this.#prefix = prefix;
    this.#tally = tally;
    this.#orderOf = orderOf;
    this.#rewrite = rewrite;
  }

  add(region: Region, offset: number, sizeBytes: number): void {
    if (sizeBytes > LARGE_ROW_BYTES) {
      this.#put(region, offset, offset, offset + sizeBytes, 1);
      return;
    }
    this.#added ??= new RecordBuffer();
    this.#added.append(region, offset, sizeBytes);
  }

  /** Full rows need no sorting, and are written from where they lie. */
  addAll({ region, start, end }: RecordRun): void {
    let rowStart = start;
    for (let offset = start, last = start, count = 0; offset < end; offset += sizeAt(region, offset), count++) {
      if (count > 0 && endsBefore(offset - rowStart, sizeAt(region, offset))) {
        this.#put(region, rowStart, last, offset, count);
        rowStart = offset;
        count = 0;
      }
      last = offset;
    }
    for (let offset = rowStart; offset < end; offset += sizeAt(region, offset))
      this.add(region, offset, sizeAt(region, offset));
  }

  flush(): void {
    const tally = this.#tally;
    const mayMerge = this.#context.room?.mayTidy ?? true;
    const { unmergedCount = 0 } = tally;
    if (tally.count === 0 ? unmergedCount > 0 : mayMerge && unmergedCount >= RUN_ROWS) this.#takeUnmerged();
    const added = this.#added;
    if (!added) return;
    if (tally.tail) this.#rewrite([...this.#prefix, ...tally.tail]); // P1
    this.#added = undefined;
    tally.tail = undefined;

    const highestOrder = tally.highestOrder ?? -Infinity;
    const keys = this.#writeRows(added);
    const last = keys[keys.length - 1];
    if (!isWellPacked(last[5])) tally.tail = (keys.pop() as Key).slice(2);
    if (keys.length >= RUN_ROWS / 2 || !mayMerge) return;
    for (const key of keys) {
      if (key[2] === key[7] || key[2] >= highestOrder) continue;
      this.#context.rows.put([Table.UNMERGED, this.#prefix[1], ...key], NO_VALUE); // P2
      tally.unmergedCount = (tally.unmergedCount ?? 0) + 1;
    }
  }

  #takeUnmerged(): void {
    const { rows } = this.#context;
    const prefix = [Table.UNMERGED, this.#prefix[1], this.#prefix[0]];
    for (const entry of rows.keys(prefix, after(prefix), 2 * RUN_ROWS)) {
      rows.remove(entry);
      this.#rewrite(entry.slice(2));
    }
    this.#tally.unmergedCount = undefined;
  }

  #writeRows({ region, count }: RecordBuffer): Key[] {
    const keys: Key[] = [];
    const row = new RecordBuffer();
    let lastOffset = 0;
    const endRow = (): void => {
      keys.push(this.#put(row.region, 0, lastOffset, row.sizeBytes, row.count));
      row.clear();
    };
    for (const offset of sortedOffsets(region, count, this.#orderOf)) {
      const sizeBytes = sizeAt(region, offset);
      if (endsBefore(row.sizeBytes, sizeBytes)) endRow();
      lastOffset = row.sizeBytes;
      row.append(region, offset, sizeBytes);
    }
    endRow();
    return keys;
  }

  #put(region: Region, start: number, lastOffset: number, end: number, count: number): Key {
    const tally = this.#tally;
    const first = this.#orderOf(region, start);
    const last = this.#orderOf(region, lastOffset);
    const sequence = this.#context.nextSequence();
    const [firstTicket, lastTicket] = [ticketAt(region, start), ticketAt(region, lastOffset)];
    const key = [...this.#prefix, first, firstTicket, count, end - start, sequence, last, lastTicket];
    this.#context.rows.put(key, region.view(start, end));
    this.#index?.add(key, rangeIn(region, start, end));
    tally.highestOrder = Math.max(tally.highestOrder ?? last, last);
    tally.widestSpan = Math.max(tally.widestSpan ?? 0, last - first);
    return key;
  }
}

/** Where each of the records starts, by their order and then by ticket. */
function sortedOffsets(region: Region, count: number, orderOf: OrderOf): number[] {
  const offsets: number[] = [];
  const orders = new Float64Array(count);
  for (let offset = 0; offsets.length < count; offset += sizeAt(region, offset)) {
    orders[offsets.length] = orderOf(region, offset);
    offsets.push(offset);
  }
  return offsets
    .map((_, index) => index)
    .sort(
      (left, right) =>
        orders[left] - orders[right] || ticketAt(region, offsets[left]) - ticketAt(region, offsets[right]),
    )
    .map((index) => offsets[index]);
}
