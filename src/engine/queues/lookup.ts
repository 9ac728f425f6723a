/** Finding a queue's messages by their tickets, without a walk. */
import type { Region } from '../../base/region.js';
import { countUpTo } from '../../base/search.js';
import { ticketAt } from '../../ring/record.js';
import { type Block, RecordState } from '../../wal/block.js';
import type { Key } from '../../wal/keys.js';
import { LOST } from '../../wal/record-row.js';
import { Table } from '../../wal/tables.js';
import type { StoredQueue } from './stored-queue.js';

type Record = Readonly<{ region: Region; offset: number }>;
export type InBacklog = Record & Readonly<{ state: 'waiting'; block: Block; index: number }>;
/** Valid until the queue's delayed messages or dead letters next change. */
export type InSorted = Record & Readonly<{ state: 'delayed' | 'dead'; key: Key }>;
export type Found = InBacklog | InSorted;

/** Those of the sorted tickets that are in a block. */
export function findInBlock(block: Block, tickets: readonly number[]): InBacklog[] {
  const { region, offsets, states } = block;
  const found: InBacklog[] = [];
  // Where the next is likely to be, since a block's tickets mostly rise.
  let place = 0;
  for (let index = 0; index < offsets.length; index++) {
    const offset = offsets[index];
    if (states[index] === RecordState.DONE || offset === LOST) continue;
    const ticket = ticketAt(region, offset);
    place = place < tickets.length && tickets[place] === ticket ? place + 1 : countUpTo(tickets, ticket);
    if (place > 0 && tickets[place - 1] === ticket) found.push({ state: 'waiting', region, offset, block, index });
  }
  return found;
}

export function findMessage(queue: StoredQueue, ticket: number): Found | undefined {
  const wanted = [ticket];
  for (const key of queue.rowsHolding(wanted)) {
    if (key[0] === Table.BLOCK) {
      const [found] = findInBlock(queue.backlog.blockAt(key), wanted);
      if (found) return found;
      continue;
    }
    const state = key[0] === Table.DEAD ? 'dead' : 'delayed';
    const { region, offsets } = (state === 'dead' ? queue.dead.records : queue.delayed).readRow(key);
    const offset = offsets.find((each) => each !== LOST && ticketAt(region, each) === ticket);
    if (offset !== undefined) return { state, region, offset, key };
  }
  return undefined;
}
