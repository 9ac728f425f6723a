/** Walks through a queue's stored messages, a bounded step per call: to list, purge or revive them. */
import type { Region } from '../../base/region.js';
import type { Answer, Cursor, Reply, Request, RunStart } from '../../ipc/calls.js';
import { failureAt, hasKin } from '../../ring/envelope.js';
import { sizeAt, ticketAt } from '../../ring/record.js';
import { type Block, PARKED_RANK, RecordState } from '../../wal/block.js';
import type { Budget } from '../../wal/context.js';
import { failedAtOf } from '../../wal/failures.js';
import { END_ROW_SHARE } from '../../wal/family-rows.js';
import { tallyOf } from '../../wal/keys.js';
import { LOST } from '../../wal/record-row.js';
import type { StoreRow } from '../../wal/schema.js';
import type { Context } from '../context.js';
import { RecordRuns } from '../record-runs.js';
import { jump } from './jump.js';
import type { QueueState } from './queue-state.js';

const PAGE_BYTES = 2 ** 20;

/** A cursor here is a record's rank and address, or its place. `runOf` says which held records are active. */
export function list(
  queue: QueueState,
  request: Request<'list'>,
  runOf: (ticket: number) => RunStart | undefined,
): Answer<'list'> {
  const { state, limit, offset: skipCount = 0, withoutActive, from = [0, 0, 0] } = request;
  const runAt = ({ region, offsets, states }: Block, index: number): RunStart | undefined =>
    states[index] === RecordState.HELD ? runOf(ticketAt(region, offsets[index])) : undefined;
  const jumped = jump(queue, request, (block) =>
    withoutActive ? block.offsets.filter((_, index) => runAt(block, index)).length : 0,
  );
  if (jumped) return { records: [], active: [], runs: [], ...jumped };
  let passedCount = 0;
  const passes = (): boolean => passedCount < skipCount && ++passedCount > 0;
  const records = new RecordRuns();
  const active: number[] = [];
  const runs: RunStart[] = [];
  const page = (next: Cursor | undefined): Answer<'list'> => ({
    records: records.finish(),
    active,
    runs,
    next,
    passedCount,
  });
  const isFull = (): boolean => records.count >= limit || records.sizeBytes >= PAGE_BYTES;
  const append = (region: Region, offset: number): void => {
    const expanded = queue.expanded(region, offset, state === 'dead');
    if (expanded) records.append(expanded, 0, expanded.bytes.length);
    else records.append(region, offset, sizeAt(region, offset));
  };
  if (state === 'dead' || state === 'delayed') {
    return page(
      queue.sorted(state).read([from[0], from[1]], (region, offset) => {
        if (passes()) return true;
        if (isFull()) return false;
        append(region, offset);
        return true;
      }),
    );
  }
  for (const block of state === 'active' ? queue.backlog.heldBlocks() : blocksFrom(queue, from[0], from[1])) {
    if (block.rank < from[0]) continue;
    const { region, offsets, states } = block;
    for (let index = block.rank === from[0] ? block.seek(from[1], from[2]) : 0; index < offsets.length; index++) {
      if (offsets[index] === LOST || states[index] === RecordState.DONE) continue;
      const run = runAt(block, index);
      if ((run ? withoutActive : state === 'active') || passes()) continue;
      if (isFull()) return page([block.rank, block.sequenceAt(index), block.firstIndexAt(index)]);
      if (run) runs[active.push(records.count) - 1] = run;
      append(region, offsets[index]);
    }
  }
  return page(undefined);
}

/** From the block that now holds the records first written under `sequence`. */
function* blocksFrom({ backlog }: QueueState, rank: number, sequence: number): Generator<Block> {
  let block = backlog.locate(rank, sequence) ?? backlog.blockFrom(rank, sequence);
  for (; block; block = backlog.blockFrom(block.rank, block.sequence + 1)) yield block;
}

/** Its cursor is a position of two fields, then the store's sequence and ticket and the time when the sweep began. */
export function sweep(queue: QueueState, request: Request<'sweep'>, store: StoreRow, context: Context): Reply<'sweep'> {
  const { action, state, from } = request;
  if (!from) queue.backlog.flush(); // Gives every block that is still being written its sequence.
  // Parked messages first, since the removal of any other can move one of them into the line.
  const firstRank = state === 'waiting' && queue.row.backlog.parkedCount ? PARKED_RANK : 0;
  const [major, minor, ...start] = from ?? [firstRank, 0, store.sequence, store.ticket, context.nowMs];
  const [lastSequence, belowTicket, startedAt] = start;
  const budget = context.newBudget();
  let count = 0;
  const takes = (region: Region, offset: number): boolean => {
    if (ticketAt(region, offset) >= belowTicket) return false;
    // Only a later step can meet a letter that died after the sweep began.
    if (state === 'dead' && from && diedSince(failedAtOf(failureAt(region, offset)), startedAt, context.nowMs))
      return false;
    if (action === 'revive' && state !== 'waiting') queue.revive(state, region, offset);
    else queue.end(region, offset, 'purged');
    if (hasKin(region, offset)) budget.spend(0, END_ROW_SHARE);
    count++;
    return true;
  };
  let next =
    state === 'waiting'
      ? purgeWaiting(queue, [major, minor], lastSequence, budget, takes)
      : queue.sorted(state).take({ from: [major, minor], isUnordered: action === 'purge' }, budget, takes);
  if (state === 'waiting' && major === PARKED_RANK && !next) {
    queue.unblock();
    queue.backlog.flush();
    start[0] = store.sequence;
    next = [0, 0];
  }
  return { count, next: next && [...next, ...start] };
}

/** A `failedAt` in the future dates from before the clock was set back, and so is not recent. */
function diedSince(failedAt: number, startedAt: number, nowMs: number): boolean {
  return failedAt > startedAt && failedAt <= nowMs;
}

function purgeWaiting(
  queue: QueueState,
  from: readonly [rank: number, sequence: number],
  lastSequence: number,
  budget: Budget,
  takes: (region: Region, offset: number) => boolean,
): readonly number[] | undefined {
  const { backlog } = queue;
  let block: Block | undefined = blocksFrom(queue, ...from).next().value;
  const isInPass = ({ rank }: Block): boolean => (rank === PARKED_RANK) === (from[0] === PARKED_RANK);
  while (block && isInPass(block) && !budget.isSpent) {
    const { rank, sequence, region, offsets, states }: Block = block;
    for (let index = 0; index < states.length; index++) {
      if (states[index] === RecordState.WAITING && takes(region, offsets[index])) backlog.finish(block, index);
    }
    budget.spend(tallyOf(block.key).bytes);
    block = sequence >= lastSequence ? backlog.blockFrom(rank + 1, 0) : backlog.blockFrom(rank, sequence + 1);
  }
  return block && isInPass(block) ? [block.rank, block.sequence] : undefined;
}
