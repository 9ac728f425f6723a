/**
 * Which of a queue's rows may hold a ticket. It costs an entry for each row, and one for each message only where
 * messages lie out of order and stay. A row is listed with its lowest and highest ticket, in one of four places:
 *
 * recent   The last few, in the queue's own row, so that rows which soon go write nothing more.
 * ordered  Rows that overlap no other of their table and rank. One seek finds the row of a ticket.
 * loose    The others, such as those of scattered due times. A search goes through all of their keys.
 * mapped   Loose rows that have lasted: each of their tickets leads to the row's sequence, and that to its key.
 */

import type { Region } from '../base/region.js';
import { countUpTo } from '../base/search.js';
import { sizeAt, ticketAt } from '../ring/record.js';
import type { Budget, WalContext } from './context.js';
import { after, compareKeys, type Key, NO_VALUE, sequenceOf, tallyOf } from './keys.js';
import { PagedMap } from './paged-map.js';
import { LOST, parseRecordRow, type RecordRow } from './record-row.js';
import type { IndexTally, Listing, QueueRow } from './schema.js';
import { Table } from './tables.js';

const RECENT_MAX = 16;
const LOOSE_KEPT = 8;
const LOOSE_MAX = 4096;
/** Loose rows are mapped once no more have come for this long, or for a while after a search. */
const QUIET_MS = 250;
const SEARCHED_MS = 10_000;

/** The lowest and the highest ticket in a row. */
export type TicketRange = readonly [lowest: number, highest: number];

export function rangeOf({ region, offsets }: Pick<RecordRow, 'region' | 'offsets'>): TicketRange {
  let lowest = Number.MAX_SAFE_INTEGER;
  let highest = 0;
  for (const offset of offsets) {
    if (offset === LOST) continue;
    const ticket = ticketAt(region, offset);
    if (ticket < lowest) lowest = ticket;
    if (ticket > highest) highest = ticket;
  }
  return [lowest, highest];
}

/** The same, for records that lie end to end. */
export function rangeIn(region: Region, start: number, end: number): TicketRange {
  const offsets: number[] = [];
  for (let offset = start; offset < end; offset += sizeAt(region, offset)) offsets.push(offset);
  return rangeOf({ region, offsets });
}

function listingOf(key: Key, [lowest, highest]: TicketRange): Listing {
  return [lowest, highest, key[0], ...key.slice(2)];
}

/** The highest of the sorted `tickets` that is not above `limit`, or -1. */
function highestUpTo(tickets: readonly number[], limit: number): number {
  return tickets[countUpTo(tickets, limit) - 1] ?? -1;
}

export class TicketIndex {
  readonly #context: WalContext;
  readonly #queueKey: number;
  readonly #queue: QueueRow;
  #map: PagedMap | undefined;
  #hasNewLoose = false;
  #mapAt = 0;
  #searchedAt = -Infinity;

  constructor(context: WalContext, queueKey: number, queue: QueueRow) {
    this.#context = context;
    this.#queueKey = queueKey;
    this.#queue = queue;
  }

  /** When `tidy` has work. */
  get wakeAt(): number {
    const { index, isUnlisted } = this.#queue;
    if (!index || isUnlisted) return Infinity;
    if (index.sweepFrom !== undefined || index.count > 2 * index.mappedCount) return 0;
    if (this.#context.room?.mayTidy === false) return Infinity;
    if (index.looseCount > LOOSE_MAX) return 0;
    return index.looseCount > LOOSE_KEPT ? this.#mapAt : Infinity;
  }

  /** After damage: has the index, and the links of the queue's groups, rebuilt from its messages. */
  readonly distrust = (): void => {
    this.#queue.isUnlisted = true;
    if (this.#queue.keys) this.#queue.isUnlinked = true;
  };

  add(key: Key, range: TicketRange): void {
    if (this.#queue.isUnlisted) return;
    const recent = this.#queue.recent ?? [];
    this.#queue.recent = recent;
    if (recent.push(listingOf(key, range)) > RECENT_MAX) this.#store(recent.shift() as Listing);
  }

  remove(key: Key, range: TicketRange): void {
    const { recent = [], index, isUnlisted } = this.#queue;
    if (isUnlisted) return;
    const { rows } = this.#context;
    const listing = listingOf(key, range);
    const place = recent.findIndex((other) => compareKeys(other, listing) === 0);
    if (place >= 0) recent.splice(place, 1);
    else if (index && rows.remove(this.#orderedKey(listing))) index.orderedCount--;
    else if (index && rows.remove(this.#looseKey(listing))) index.looseCount--;
    else if (index && rows.remove(this.#mappedKey(sequenceOf(key)))) index.mappedCount -= tallyOf(key).count;
    // Damage has changed the row since it was listed.
    else this.#queue.isUnlisted = true;
  }

  /** The keys of the rows that may hold any of the sorted tickets. Whatever writes rows must have been flushed. */
  rowsHolding(tickets: readonly number[], nowMs: number): Key[] {
    if (this.#queue.isUnlisted) this.#listAll();
    const { recent = [], index } = this.#queue;
    const { rows } = this.#context;
    const found: Key[] = [];
    const consider = (listing: Key): void => {
      if (highestUpTo(tickets, listing[1]) >= listing[0]) found.push(this.#rowKey(listing));
    };
    for (const listing of recent) consider(listing);
    if (!index) return found;
    this.#searchedAt = nowMs;
    this.#mapAt = 0;
    if (index.orderedCount > 0) this.#eachOrdered(tickets, consider);
    if (index.looseCount > 0) for (const key of rows.allKeys([Table.LOOSE, this.#queueKey])) consider(key.slice(3));
    for (const sequence of index.mappedCount > 0
      ? new Set(tickets.map((ticket) => this.#tickets.getField(ticket, 1)))
      : []) {
      const key = sequence === undefined ? undefined : rows.getJson<Key>(this.#mappedKey(sequence));
      if (key) found.push(key);
      else if (key === null) this.distrust();
    }
    return this.#queue.isUnlisted ? this.rowsHolding(tickets, nowMs) : found;
  }

  /** One step of mapping loose rows, or of forgetting the tickets of rows that have gone. */
  tidy(nowMs: number, budget: Budget): void {
    const { index } = this.#queue;
    if (!index || this.wakeAt > nowMs) return;
    const { rows } = this.#context;
    if (index.sweepFrom !== undefined || index.count > 2 * index.mappedCount) {
      const exists = new Map<number, boolean>();
      index.sweepFrom = this.#tickets.sweep(index.sweepFrom ?? 0, budget, (fields, at) => {
        const sequence = fields[at + 1];
        if (index.mappedCount > 0 && !exists.has(sequence)) exists.set(sequence, !!rows.get(this.#mappedKey(sequence)));
        return exists.get(sequence) === true;
      });
      return;
    }
    const prefix = [Table.LOOSE, this.#queueKey];
    // The oldest first, so that a ticket ends up leading to its latest row.
    for (const key of rows.keysFrom(prefix, after(prefix))) {
      if (budget.isSpent || index.looseCount <= LOOSE_KEPT / 2) return;
      rows.remove(key);
      index.looseCount--;
      this.#mapRow(index, this.#rowKey(key.slice(3)), budget);
    }
  }

  flush(nowMs: number): void {
    const queue = this.#queue;
    this.#map?.flush();
    if (this.#hasNewLoose && nowMs - this.#searchedAt > SEARCHED_MS) this.#mapAt = nowMs + QUIET_MS;
    this.#hasNewLoose = false;
    if (queue.recent?.length === 0) queue.recent = undefined;
    const { index } = queue;
    if (queue.isUnlisted && queue.backlog.count + queue.delayed.count + queue.dead.count === 0) this.#clear();
    else if (index && index.orderedCount + index.looseCount + index.mappedCount + index.count === 0) this.#forget();
  }

  get #tickets(): PagedMap {
    this.#map ??= new PagedMap(this.#context, [Table.TICKET, this.#queueKey], 2, this.#tally, this.distrust);
    return this.#map;
  }

  get #tally(): IndexTally {
    this.#queue.index ??= { orderedCount: 0, looseCount: 0, mappedCount: 0, count: 0, highestTicket: -1 };
    return this.#queue.index;
  }

  #rowKey(listing: Key): Key {
    return [listing[2], this.#queueKey, ...listing.slice(3)];
  }

  #orderedKey(listing: Key): Key {
    return [Table.ORDERED, this.#queueKey, listing[2], listing[2] === Table.BLOCK ? listing[3] : 0, ...listing];
  }

  #looseKey(listing: Key): Key {
    return [Table.LOOSE, this.#queueKey, sequenceOf(this.#rowKey(listing)), ...listing];
  }

  #mappedKey(sequence: number): Key {
    return [Table.MAPPED, this.#queueKey, sequence];
  }

  #store(listing: Listing): void {
    const { rows } = this.#context;
    const tally = this.#tally;
    const [lowest, highest] = listing;
    const key = this.#orderedKey(listing);
    const stream = key.slice(0, 4);
    if (lowest > tally.highestTicket || (rows.lastKey(stream, after([...stream, highest]))?.[5] ?? -1) < lowest) {
      rows.put(key, NO_VALUE);
      tally.orderedCount++;
      tally.highestTicket = Math.max(tally.highestTicket, highest);
    } else {
      rows.put(this.#looseKey(listing), NO_VALUE);
      tally.looseCount++;
      this.#hasNewLoose = true;
    }
  }

  /** Walks backwards, skipping from each row to the next ticket below it, and then to the next table or rank. */
  #eachOrdered(tickets: readonly number[], visit: (listing: Key) => void): void {
    const prefix = [Table.ORDERED, this.#queueKey];
    for (let end = after(prefix); ; ) {
      const key = this.#context.rows.lastKey(prefix, end);
      if (!key) return;
      visit(key.slice(4));
      end = after([...key.slice(0, 4), highestUpTo(tickets, key[4] - 1)]);
    }
  }

  #mapRow(tally: IndexTally, key: Key, budget: Budget): void {
    const { rows } = this.#context;
    const map = this.#tickets;
    const { openCount } = map;
    const { region, offsets } = parseRecordRow(key, rows.get(key), rows.salt);
    for (const offset of offsets) if (offset !== LOST) map.set([ticketAt(region, offset), sequenceOf(key)]);
    rows.putJson(this.#mappedKey(sequenceOf(key)), key);
    tally.mappedCount += tallyOf(key).count;
    budget.spend(tallyOf(key).bytes + Math.abs(map.openCount - openCount) * 4096);
  }

  /** Reads every row once: after a migration, a salvage or damage, and only if anyone searches. */
  #listAll(): void {
    const { rows } = this.#context;
    this.#clear();
    for (const table of [Table.BLOCK, Table.DELAYED, Table.DEAD]) {
      for (const key of rows.allKeys([table, this.#queueKey]))
        this.add(key, rangeOf(parseRecordRow(key, rows.get(key), rows.salt)));
    }
  }

  #clear(): void {
    for (const table of [Table.ORDERED, Table.LOOSE, Table.MAPPED, Table.TICKET]) {
      this.#context.rows.removeAll([table, this.#queueKey]);
    }
    Object.assign(this.#queue, { recent: undefined, isUnlisted: undefined });
    this.#forget();
  }

  #forget(): void {
    this.#queue.index = undefined;
    this.#map = undefined;
  }
}
