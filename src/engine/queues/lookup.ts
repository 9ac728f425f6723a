/** Finding a queue's messages by their tickets, without a walk. */
import type { Region } from '../../base/region.js';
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

/** Those of the messages that are in a block. */
export function findInBlock(block: Block, wanted: ReadonlySet<number>): InBacklog[] {
  const { region, offsets, states } = block;
  const found: InBacklog[] = [];
  for (let index = 0; index < offsets.length; index++) {
    const offset = offsets[index];
    if (states[index] === RecordState.DONE || offset === LOST || !wanted.has(ticketAt(region, offset))) continue;
    found.push({ state: 'waiting', region, offset, block, index });
  }
  return found;
}

export function findMessage(queue: StoredQueue, ticket: number): Found | undefined {
  const wanted = new Set([ticket]);
  for (const key of queue.rowsHolding([ticket])) {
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
