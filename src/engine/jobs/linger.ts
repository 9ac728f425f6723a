import type { Request } from '../../ipc/calls.js';
import { readyAt } from '../../ring/envelope.js';
import type { QueueState } from '../queues/queue-state.js';

/**
 * How many of `count` jobs a consumer that lingers gets now: whole batches, and the rest once the first has been ready
 * for long enough. So a backlog goes at once.
 */
export function countAfterLinger(
  queue: QueueState,
  { batchSize, lingerMs }: NonNullable<Request<'takeJobs'>['linger']>,
  count: number,
  nowMs: number,
): number {
  const block = queue.backlog.front();
  if (!block) return 0;
  const { region, offsets, next } = block;
  const waitedMs = nowMs - readyAt(region, offsets[next]);
  const readyCount = Math.min(count, queue.backlog.waitingCount);
  // A clock that was set back must not prolong the wait, and a limit that keeps batches short makes it pointless.
  const isOver = Math.abs(waitedMs) >= lingerMs || (count < batchSize && readyCount === count);
  const wholeCount = readyCount - (readyCount % batchSize);
  return wholeCount > 0 || !isOver ? wholeCount : readyCount;
}
