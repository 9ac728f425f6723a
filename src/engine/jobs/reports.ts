/** The outcomes that do not fit on the board, and so come as calls. */
import type { Request } from '../../ipc/calls.js';
import { attemptsAt } from '../../ring/envelope.js';
import type { Lease } from './consumer-state.js';

/** It ended in the ordinary way, so the crashes it was near were not its doing. */
const CLEARED = { crashes: 0, uncounted: 0 };

function attemptOf({ block, index }: Lease): number {
  return attemptsAt(block.region, block.offsets[index]) + 1;
}

export function failJob(lease: Lease, { failure, retryInMs }: Request<'failJob'>, nowMs: number): void {
  const {
    consumer: { queue },
    block,
    index,
  } = lease;
  const attempts = attemptOf(lease);
  queue.history.record(block, index, retryInMs === undefined ? 'failed' : 'retried', attempts, failure);
  if (retryInMs === undefined) queue.bury(block, index, failure, attempts);
  else queue.retry(block, index, { attempts, ...CLEARED, dueAt: nowMs + retryInMs }, failure);
}

export function postponeJob(
  { consumer, block, index }: Lease,
  { delayMs }: Request<'postponeJob'>,
  nowMs: number,
): void {
  consumer.queue.postpone(block, index, { ...CLEARED, dueAt: nowMs + delayMs });
}

export function finishJob(lease: Lease, { value }: Request<'finishJob'>): void {
  const {
    consumer: { queue, keepResultsMs },
    block,
    index,
  } = lease;
  queue.history.record(block, index, 'completed', attemptOf(lease));
  queue.deliver(block, index, { keepMs: keepResultsMs, isReported: true, value });
}
