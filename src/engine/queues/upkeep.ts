/** What a queue does in the background for its index, keys and results. */
import type { Budget } from '../../wal/context.js';
import type { Context } from '../context.js';
import { DedupeKeys } from '../keys/dedupe-keys.js';
import { unpark } from '../keys/moves.js';
import { relink } from '../keys/relink.js';
import type { QueueState } from './queue-state.js';

export function upkeepAt({ row: { keys, results, isUnlinked }, index, backlog }: QueueState): number {
  if (isUnlinked || (keys && keys.unblocked.count > backlog.heldParkedCount)) return 0;
  return Math.min(index.wakeAt, results?.nextAt ?? Infinity, keys ? DedupeKeys.wakeAtOf(keys) : Infinity);
}

export function keepUp(queue: QueueState, context: Context, budget: Budget): void {
  const { nowMs } = context;
  const { row, backlog } = queue;
  if (row.isUnlinked) relink(queue);
  if (row.keys && row.keys.unblocked.count > backlog.heldParkedCount)
    unpark(queue, queue.keys.takeUnblocked(budget, backlog.heldWithKeys), context.newBudget());
  if (row.results && row.results.nextAt <= nowMs) queue.outcomes.results.expire(nowMs, budget);
  if (row.keys && DedupeKeys.wakeAtOf(row.keys) <= nowMs) queue.keys.dedupe.pass(nowMs, nowMs, budget);
  queue.index.tidy(nowMs, budget);
}

/** One step of deleting what a queue holds beside its messages. True if there is more. */
export function clear(queue: QueueState, nowMs: number, budget: Budget): boolean {
  const { row, schedules } = queue;
  for (const schedule of row.schedules ? schedules.due(Number.MAX_VALUE) : []) {
    if (budget.isSpent) return true;
    schedules.delete(schedule);
    budget.spend(schedule.template.length);
  }
  if (row.results) queue.outcomes.results.expire(Number.MAX_VALUE, budget);
  const hasKeys = !!row.keys && !queue.keys.dedupe.pass(nowMs, Infinity, budget);
  queue.index.tidy(nowMs, budget);
  return hasKeys || !!(row.schedules ?? row.results) || row.index?.sweepFrom !== undefined;
}
