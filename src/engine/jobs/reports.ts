/** The outcomes that do not fit on the board, and so come as calls. */
import type { Request } from '../../ipc/calls.js';
import { attemptsAt } from '../../ring/envelope.js';
import type { Lease } from './consumer-state.js';

/** A job that ends a run normally is no longer suspected of the earlier deaths of its consumers. */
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
  if (retryInMs === undefined) queue.bury(block, index, failure, attempts);
  const changes = { attempts, ...CLEARED, dueAt: nowMs + (retryInMs ?? 0) };
  const isRetried = retryInMs !== undefined && queue.retry(block, index, changes, failure);
  queue.history.record(block, index, isRetried ? 'retried' : 'failed', attempts, failure);
}

export function postponeJob(
  { consumer, block, index }: Lease,
  { delayMs }: Request<'postponeJob'>,
  nowMs: number,
): void {
  consumer.queue.postpone(block, index, { ...CLEARED, dueAt: nowMs + delayMs });
}

export function finishJob(lease: Lease, { keepResultsMs, value }: Request<'finishJob'>): void {
  const { consumer, block, index } = lease;
  consumer.queue.history.record(block, index, 'completed', attemptOf(lease));
  consumer.queue.deliver(block, index, { keepMs: keepResultsMs, value });
}
