/** What a queue does in the background for its index, keys and results. */
import type { Budget } from '../../wal/context.js';
import { DedupeKeys } from '../keys/dedupe-keys.js';
import { needsRelink, relink } from '../keys/relink.js';
import { findMessage } from './lookup.js';
import type { StoredQueue } from './stored-queue.js';

export function upkeepAt(queue: StoredQueue): number {
  const { keys, results } = queue.row;
  if (needsRelink(queue) || keys?.unblocked.count) return 0;
  return Math.min(queue.indexWakeAt, results?.nextAt ?? Infinity, keys ? DedupeKeys.wakeAtOf(keys) : Infinity);
}

export function keepUp(queue: StoredQueue, nowMs: number, budget: Budget): void {
  const { row } = queue;
  if (needsRelink(queue)) relink(queue);
  if (row.results && row.results.nextAt <= nowMs)
    queue.outcomes.expire(budget, (ticket) => !!findMessage(queue, ticket));
  if (row.keys && DedupeKeys.wakeAtOf(row.keys) <= nowMs) queue.keys.dedupe.pass(nowMs, nowMs, budget);
  queue.index.tidy(nowMs, budget);
}

/** One step of deleting what a queue holds beside its messages. True if there is more. */
export function clear(queue: StoredQueue, nowMs: number, budget: Budget): boolean {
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
