/**
 * A group's next job may be leased where it is parked, which saves writing it again only to hand it out in that turn.
 *
 * H1  While it is out, its ticket is among those that wait to be lined up. So if a power cut takes the lease, the job
 *     joins the line as any other does.
 * H2  If it comes back unstarted, it joins the line then.
 */
import { crashesAt, expiresAt, priorityAt } from '../../ring/envelope.js';
import { sizeAt } from '../../ring/record.js';
import type { Block } from '../../wal/block.js';
import type { Context } from '../context.js';
import type { InBacklog } from '../queues/lookup.js';
import type { QueueState } from '../queues/queue-state.js';
import { findParked, lineUp } from './moves.js';

/** Their tickets must leave room for others in the smallest budget of a sweep. */
const HELD_MAX = 8192;
/** A lease keeps its whole block in memory, so they must be this much of their blocks. */
const SHARE_MIN = 1 / 4;

/**
 * The members that have become the first of their group in this turn, in order and of one priority. The caller leases
 * them or passes them to `lineUp`. If they need a closer look, or are more urgent than `priorityMin`, they are lined up
 * here.
 */
export function takeHeads(queue: QueueState, context: Context, priorityMin: number): InBacklog[] {
  if (!queue.row.keys) return [];
  const heads = findParked(queue, queue.keys.takeUnblocked(), context.mayWrite ? context.newBudget() : undefined);
  if (heads.length === 0 || mayStayParked(queue, heads, priorityMin, context.nowMs)) return heads;
  lineUp(queue, heads);
  return [];
}

function mayStayParked(
  { backlog, row }: QueueState,
  heads: readonly InBacklog[],
  priorityMin: number,
  nowMs: number,
): boolean {
  // Those that an earlier turn had no time for go first.
  if (row.keys?.unblocked.count !== backlog.heldParkedCount) return false;
  if (backlog.heldParkedCount + heads.length > HELD_MAX) return false;
  const priority = priorityAt(heads[0].region, heads[0].offset);
  if (priority < priorityMin) return false;
  let spareBytes = 0;
  let last: Block | undefined;
  for (const { block, region, offset } of heads) {
    if (priorityAt(region, offset) !== priority) return false;
    if (crashesAt(region, offset) > 0 || expiresAt(region, offset) <= nowMs) return false;
    spareBytes += sizeAt(region, offset) - (block === last ? 0 : region.bytes.length * SHARE_MIN);
    last = block;
  }
  return spareBytes >= 0;
}
