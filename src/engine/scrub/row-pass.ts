/** Goes through every queue, a step each turn, and takes out of the live rows what belongs to messages that have left. */
import type { Budget } from '../../wal/context.js';
import { after, type Key } from '../../wal/keys.js';
import { shedFinished } from '../../wal/repack.js';
import type { ReadonlyRow } from '../../wal/schema.js';
import { Table } from '../../wal/tables.js';
import type { Context } from '../context.js';
import { History } from '../queues/history.js';
import type { QueueState } from '../queues/queue-state.js';
import type { Service } from '../service.js';

/** Where a pass stands. `blocks` is set once nothing more of the queue has to expire. */
export type Place = Readonly<{ queueKey: number; hasBegun?: true; blocks?: Key }>;
export const FIRST_PLACE: Place = { queueKey: 0 };

/** What was due to expire by `startedAt` counts as having left. Returns where to go on, if there is more. */
export function passRows(context: Context, service: Service, from: Place, startedAt: number): Place | undefined {
  const { catalog } = service;
  const byMs = Math.min(startedAt, context.nowMs);
  const budget = context.newBudget();
  let leftCount = context.queuesPerTurn;
  for (const [, queueKey] of context.rows.keysFrom([Table.QUEUE, from.queueKey], after([Table.QUEUE]))) {
    const place = queueKey === from.queueKey ? from : { queueKey };
    if (budget.isSpent || leftCount-- <= 0) return place;
    const row = catalog.rowOf(queueKey);
    const needsQueue = !row || catalog.loaded.has(queueKey) || mayHoldRemains(context, queueKey, row, byMs);
    const queue = needsQueue ? catalog.byKey(queueKey) : undefined;
    const next = queue && passQueue(context, service, queue, place, byMs, budget);
    if (next) return next;
    budget.spend((queue?.history ?? new History(context, catalog.row, queueKey)).forgetErrors());
  }
  return catalog.families.isDue ? { queueKey: Number.MAX_VALUE } : undefined;
}

/** For a queue that is not loaded, as most of a great many are not. */
function mayHoldRemains({ rows }: Context, queueKey: number, row: ReadonlyRow, byMs: number): boolean {
  const progress = [Table.PROGRESS, queueKey];
  return (row.wakeAt ?? Infinity) <= byMs || !!row.keys || rows.keys(progress, after(progress), 1).length > 0;
}

function passQueue(
  context: Context,
  { jobs }: Service,
  queue: QueueState,
  place: Place,
  byMs: number,
  budget: Budget,
): Place | undefined {
  const queueKey = queue.key;
  if (!place.blocks) {
    // From the start, since a pass that is under way has kept keys that are spent by now.
    if (!place.hasBegun && queue.row.keys?.dedupe.count) queue.keys.dedupe.restartPass(context.nowMs, budget);
    if (isBehind(queue, byMs)) queue.advance(budget, budget);
    if (isBehind(queue, byMs)) return { queueKey, hasBegun: true };
  }
  if (queue.row.backlog.count === 0) return undefined;
  const blocks = shedFinished(context, queue.backlog, place.blocks ?? [], budget, (from, to) =>
    jobs.relocate(queue, from, to),
  );
  return blocks && { queueKey, blocks };
}

/** Whether it may still have an expired message or result, or a spent key. A delayed message expires by way of the line. */
function isBehind(queue: QueueState, byMs: number): boolean {
  const { delayed, results, keys } = queue.row;
  if (keys?.dedupe.count && keys.passFrom !== undefined) return true;
  const dueAt = delayed.count > 0 ? queue.delayed.firstOrder() : Infinity;
  return Math.min(dueAt, queue.nextExpiryAt, results?.nextAt ?? Infinity) <= byMs;
}
