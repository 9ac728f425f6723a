/**
 * Finds a message that was taken in from another store by its id. It has a new ticket here, and its id holds the old one.
 * New tickets are given out in spans, each with a row that lists the old tickets in order. An entry is struck out when
 * nothing is left to find, and the row goes with its last.
 */
import { Region } from '../base/region.js';
import { countUpTo } from '../base/search.js';
import type { WalContext } from './context.js';
import { after, type Key } from './keys.js';
import { messageCountOf, type QueueRow } from './schema.js';
import { Table } from './tables.js';

/** Spans start at multiples of this. With its header, a row fills one page of LMDB. */
export const SPAN_TICKETS = 480;
export const ORIGIN_BYTES = 8;
const STRUCK_OUT = -1;

export class Origins {
  readonly #context: WalContext;
  readonly #prefix: Key;
  readonly #queue: QueueRow;
  /** What this turn has to strike out, by the first ticket of its span. */
  readonly #forgotten = new Map<number, number[]>();

  constructor(context: WalContext, queueKey: number, queue: QueueRow) {
    this.#context = context;
    this.#prefix = [Table.ORIGIN, queueKey];
    this.#queue = queue;
  }

  /** The messages with these old tickets have the tickets from `firstTicket` on, which starts a span. */
  add(firstTicket: number, origins: readonly number[]): void {
    for (let start = 0; start < origins.length; start += SPAN_TICKETS) {
      const span = origins.slice(start, start + SPAN_TICKETS);
      const key = [...this.#prefix, firstTicket + start, Math.min(...span), Math.max(...span), span.length];
      this.#context.rows.put(key, new Uint8Array(Float64Array.from(span).buffer));
      this.#count(key, 1);
    }
  }

  forget(ticket: number): void {
    const index = ticket % SPAN_TICKETS;
    const indexes = this.#forgotten.get(ticket - index);
    if (indexes) indexes.push(index);
    else this.#forgotten.set(ticket - index, [index]);
  }

  /** The tickets here of whatever had one of the sorted `origins`, each with that. Different stores use the same tickets. */
  *find(origins: readonly number[]): Generator<readonly [ticket: number, origin: number]> {
    const wanted = new Set(origins);
    for (const key of this.#context.rows.allKeys(this.#prefix)) {
      const [, , firstTicket, lowest, highest] = key;
      if (!(origins[countUpTo(origins, highest) - 1] >= lowest)) continue;
      const entries = this.#read(key)?.floats ?? [];
      for (let index = 0; index < entries.length; index++)
        if (wanted.has(entries[index])) yield [firstTicket + index, entries[index]];
    }
  }

  flush(): void {
    const { rows } = this.#context;
    for (const [firstTicket, indexes] of this.#forgotten) {
      const [key] = rows.keys([...this.#prefix, firstTicket], after([...this.#prefix, firstTicket]), 1);
      if (!key) continue;
      const span = this.#read(key);
      for (const index of span ? indexes : []) (span as Region).floats[index] = STRUCK_OUT;
      if (span?.floats.some((origin) => origin !== STRUCK_OUT)) rows.put(key, span.bytes);
      else if (rows.remove(key)) this.#count(key, -1);
    }
    this.#forgotten.clear();
    if (!this.#queue.originBytes || messageCountOf(this.#queue) > 0 || this.#queue.results) return;
    // Only damage leaves any.
    rows.removeAll(this.#prefix);
    this.#queue.originBytes = undefined;
  }

  /** Rebuilds the tally from the keys, after damage. */
  recount(): void {
    this.#queue.originBytes = undefined;
    for (const key of this.#context.rows.allKeys(this.#prefix)) this.#count(key, 1);
  }

  #read(key: Key): Region | undefined {
    const row = this.#context.rows.get(key);
    return row?.intact ? Region.of(row.bytes) : undefined;
  }

  #count(key: Key, sign: 1 | -1): void {
    this.#queue.originBytes = (this.#queue.originBytes ?? 0) + sign * key[5] * ORIGIN_BYTES || undefined;
  }
}
