/** Walks through a queue's stored messages, a bounded step per call: to list, purge or revive them. */
import type { Answer, Reply, Request, StoredState } from '../../ipc/calls.js';
import { idAt, ticketOf } from '../../ring/id.js';
import { sizeAt, ticketAt } from '../../ring/record.js';
import { RecordState } from '../../wal/block.js';
import { tallyOf } from '../../wal/keys.js';
import { LOST, type RecordRow } from '../../wal/record-row.js';
import type { StoreRow } from '../../wal/schema.js';
import { type Lease, ticketOfLease } from '../jobs/leases.js';
import { RecordRuns } from '../record-runs.js';
import { BYTES_PER_TURN, type QueueState, ROWS_PER_TURN } from './queue-state.js';

const PAGE_BYTES = 2 ** 20;

/** A cursor here is a row's two sort fields, then an index into the row. */
export function list(
  queue: QueueState,
  { state, limit, from = [0, 0, 0] }: Request<'list'>,
  prefetched: readonly Lease[],
): Answer<'list'> {
  const unstarted = new Set(prefetched.map(ticketOfLease));
  const records = new RecordRuns();
  const active: number[] = [];
  for (const { place, region, offsets, states } of rowsFrom(queue, state, from[0], from[1])) {
    const first = place[0] === from[0] && place[1] === from[1] ? from[2] : 0;
    for (let index = first; index < offsets.length; index++) {
      if (offsets[index] === LOST || states?.[index] === RecordState.DONE) continue;
      if (records.count >= limit || records.sizeBytes >= PAGE_BYTES) {
        return { records: records.finish(), active, next: [...place, index] };
      }
      if (states?.[index] === RecordState.HELD && !unstarted.has(ticketAt(region, offsets[index])))
        active.push(records.count);
      records.append(region, offsets[index], sizeAt(region, offsets[index]));
    }
  }
  return { records: records.finish(), active, next: undefined };
}

type ListedRow = { place: readonly number[]; states?: Uint8Array } & Pick<RecordRow, 'region' | 'offsets'>;

function* rowsFrom(queue: QueueState, state: StoredState, major: number, sequence: number): Generator<ListedRow> {
  if (state === 'waiting') {
    const { backlog } = queue;
    for (
      let block = backlog.blockFrom(major, sequence);
      block;
      block = backlog.blockFrom(block.rank, block.sequence + 1)
    ) {
      yield { place: [block.rank, block.sequence], region: block.region, offsets: block.offsets, states: block.states };
    }
    return;
  }
  for (let from = [major, sequence]; ; ) {
    const keys = queue[state].keys(from, Infinity, 100);
    if (keys.length === 0) return;
    for (const key of keys) {
      yield { place: key.slice(2, 4), ...queue[state].read(key) };
      from = [key[2], key[3] + 1];
    }
  }
}

/** A cursor here is a row's two sort fields, then the store's sequence and ticket when the sweep began. */
export function sweep(queue: QueueState, request: Request<'sweep'>, store: StoreRow): Reply<'sweep'> {
  const { action, state, from } = request;
  if (!from) queue.flush(); // Gives every row that is still being written its sequence.
  const [major, sequence, lastSequence, belowTicket] = from ?? [0, 0, store.sequence, store.ticket];
  let count = 0;
  let sizeBytes = 0;
  let next: readonly number[] | undefined;
  if (state === 'waiting') {
    let block = queue.backlog.blockFrom(major, sequence);
    for (let rows = 0; block && rows < ROWS_PER_TURN && sizeBytes < BYTES_PER_TURN; rows++) {
      sizeBytes += tallyOf(block.key).bytes;
      for (let index = 0; index < block.states.length; index++) {
        if (block.states[index] !== RecordState.WAITING || ticketAt(block.region, block.offsets[index]) >= belowTicket)
          continue;
        queue.backlog.finish(block, index);
        count++;
      }
      const rankIsOver = block.sequence >= lastSequence;
      const { rank, sequence: done } = block;
      block = rankIsOver ? queue.backlog.blockFrom(rank + 1, 0) : queue.backlog.blockFrom(rank, done + 1);
    }
    next = block && [block.rank, block.sequence];
  } else {
    const shelf = queue[state];
    for (const key of shelf.keys([major, sequence], Infinity, ROWS_PER_TURN)) {
      next = [key[2], key[3] + 1];
      if (key[3] > lastSequence) continue;
      if (action === 'revive') count += queue.revive(shelf, key);
      else shelf.take(key, () => count++);
      sizeBytes += tallyOf(key).bytes;
      if (sizeBytes >= BYTES_PER_TURN) break;
    }
  }
  if (action === 'purge') queue.countDrops('purged', count);
  return { count, next: next && [...next, lastSequence, belowTicket] };
}

export function retryDead(queue: QueueState, ids: readonly string[]): number {
  let count = 0;
  for (const id of ids) {
    const ticket = ticketOf(id);
    const [key] = ticket === undefined ? [] : queue.dead.keys([ticket], ticket, 1);
    if (!key) continue;
    const { region, offsets } = queue.dead.read(key);
    if (offsets[0] !== LOST && idAt(region, offsets[0]) === id) count += queue.revive(queue.dead, key);
  }
  return count;
}
