/** Finding a queue's messages by their tickets, without a walk. */
import type { Region } from '../../base/region.js';
import { countUpTo } from '../../base/search.js';
import { idAt, ticketOf } from '../../ring/id.js';
import { ticketAt } from '../../ring/record.js';
import { type Block, RecordState } from '../../wal/block.js';
import type { Budget } from '../../wal/context.js';
import { compareKeys, type Key, tallyOf } from '../../wal/keys.js';
import { LOST } from '../../wal/record-row.js';
import { Table } from '../../wal/tables.js';
import type { StoredQueue } from './stored-queue.js';

type Record = Readonly<{ region: Region; offset: number }>;
export type InBacklog = Record & Readonly<{ state: 'waiting'; block: Block; index: number }>;
/** Valid until the queue's delayed messages or dead letters next change. */
export type InSorted = Record & Readonly<{ state: 'delayed' | 'dead'; key: Key }>;
export type Found = InBacklog | InSorted;

/** Changing a few records of a row costs about this share of writing a whole row. */
const ROW_SHARE = 1 / 4;

/** The tickets that the messages with these ids may have here, sorted, each with the ticket in its id. */
export function ticketsOf(queue: StoredQueue, ids: readonly string[]): (readonly [ticket: number, inId: number])[] {
  const inIds = ids.flatMap((id) => ticketOf(id) ?? []).sort((left, right) => left - right);
  const own = inIds.map((ticket) => [ticket, ticket] as const);
  return queue.row.originBytes ? [...own, ...queue.origins.find(inIds)].sort(([left], [right]) => left - right) : own;
}

/** Asks `read` for the ticket in the id, and only then for those of the messages that were taken in. */
export function findById<Item extends Record>(
  queue: StoredQueue,
  id: string,
  read: (ticket: number) => Item | undefined,
): Item | undefined {
  const inId = ticketOf(id);
  if (inId === undefined) return undefined;
  const own = read(inId);
  if (own && idAt(own.region, own.offset) === id) return own;
  for (const [ticket] of queue.row.originBytes ? queue.origins.find([inId]) : []) {
    const item = read(ticket);
    if (item && idAt(item.region, item.offset) === id) return item;
  }
  return undefined;
}

export function findMessage(queue: StoredQueue, ticket: number): Found | undefined {
  for (const key of queue.rowsHolding([ticket])) {
    const [found] = findInRow(queue, key, [ticket]);
    if (found) return found;
  }
  return undefined;
}

/**
 * The messages with the sorted tickets, in that order, from the rows that `selects` picks. If the budget runs out, `rest`
 * holds the tickets that are yet to be looked for.
 */
export function findMessages(
  queue: StoredQueue,
  tickets: readonly number[],
  selects: (key: Key) => boolean,
  budget?: Budget,
): { found: Found[]; rest: number[] } {
  const found: Found[] = [];
  let rest: number[] = [];
  for (const key of queue.rowsHolding(tickets).filter(selects).sort(compareKeys)) {
    if (budget?.isSpent) {
      const reached = new Set(found.map(ticketOfFound));
      rest = tickets.filter((ticket) => !reached.has(ticket));
      break;
    }
    const inRow = findInRow(queue, key, tickets);
    if (inRow.length > 0) budget?.spend(tallyOf(key).bytes, ROW_SHARE);
    for (const each of inRow) found.push(each);
  }
  return { found: found.sort((left, right) => ticketOfFound(left) - ticketOfFound(right)), rest };
}

export function ticketOfFound({ region, offset }: Found): number {
  return ticketAt(region, offset);
}

export function findInRow(queue: StoredQueue, key: Key, tickets: readonly number[]): Found[] {
  const state = key[0] === Table.DEAD ? 'dead' : 'delayed';
  const block = key[0] === Table.BLOCK ? queue.backlog.blockAt(key) : undefined;
  const { region, offsets } = block ?? queue.sorted(state).readRow(key);
  const found: Found[] = [];
  // Where in `tickets` the next record is likely to be, which saves a search: a row's tickets mostly rise.
  let place = 0;
  for (let index = 0; index < offsets.length; index++) {
    const offset = offsets[index];
    if (offset === LOST || block?.states[index] === RecordState.DONE) continue;
    const ticket = ticketAt(region, offset);
    place = place < tickets.length && tickets[place] === ticket ? place + 1 : countUpTo(tickets, ticket);
    if (place === 0 || tickets[place - 1] !== ticket) continue;
    found.push(block ? { state: 'waiting', region, offset, block, index } : { state, region, offset, key });
  }
  return found;
}
