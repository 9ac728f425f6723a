/** Which of a queue's held messages are running. To users, a prefetched job is still waiting. */
import { isRunning } from '../../ipc/board.js';
import type { RunStart } from '../../ipc/calls.js';
import { RecordState } from '../../wal/block.js';
import type { QueueState } from '../queues/queue-state.js';
import { type Lease, ticketOfLease } from './consumer-state.js';
import type { JobLeases } from './leases.js';
import type { Place } from './suspects.js';

/** Last first. Read in the order in which a fast consumer starts them, each of its jobs could be seen as running. */
function leasesOf(jobs: JobLeases, queue: QueueState): Lease[] {
  return jobs.consumersOf(queue).flatMap(({ leases }) => leases.toReversed());
}

export function leaseAt(jobs: JobLeases, queue: QueueState, { block, index }: Place): Lease | undefined {
  if (block.states[index] !== RecordState.HELD) return undefined;
  for (const { leases } of jobs.consumersOf(queue))
    for (const lease of leases) if (lease.index === index && lease.block === block) return lease;
  return undefined;
}

export function runOf({ board }: JobLeases, { cell, consumer: { pid } }: Lease, nowMs: number): RunStart | undefined {
  return isRunning(board.state(cell)) ? { startedAt: board.startedAt(cell, nowMs), pid } : undefined;
}

/** Gives a held message's run by its ticket: `undefined` if it is only prefetched, and `{}` if a forwarder has it. */
export function runsOf(jobs: JobLeases, queue: QueueState, nowMs: number): (ticket: number) => RunStart | undefined {
  const runs = new Map(leasesOf(jobs, queue).map((lease) => [ticketOfLease(lease), runOf(jobs, lease, nowMs)]));
  return (ticket) => (runs.has(ticket) ? runs.get(ticket) : {});
}

export function activeCountOf(jobs: JobLeases, queue: QueueState): number {
  return queue.heldCount - leasesOf(jobs, queue).filter(({ cell }) => !isRunning(jobs.board.state(cell))).length;
}
