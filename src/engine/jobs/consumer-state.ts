import type { Assignment } from '../../ipc/board.js';
import { ticketAt } from '../../ring/record.js';
import type { Block } from '../../wal/block.js';
import type { QueueState } from '../queues/queue-state.js';

export interface Lease {
  readonly cell: number;
  readonly serial: number;
  readonly consumer: ConsumerState;
  block: Block;
  index: number;
  readonly solo: boolean;
  /** It was meant to run alone, but has taken so long that other jobs may now start beside it. */
  isAccompanied?: boolean;
  readonly offeredAtMs: number;
}

export function ticketOfLease({ block, index }: Lease): number {
  return ticketAt(block.region, block.offsets[index]);
}

export interface ConsumerState {
  readonly id: number;
  readonly holder: number;
  readonly pid: number;
  readonly queue: QueueState;
  /** In the order offered. */
  leases: Lease[];
  concurrency: number;
  attempts: number;
  isPull: boolean;
  maxPerSecond: number;
  maxConcurrency: number;
  keepResultsMs: number;
  /** None of its offers expires before this. */
  expiryAt: number;
  /** How often it was too slow to start its offers, since it last ended a job. */
  lostGrantCount: number;
  /** Since when it has been given fewer jobs because of a suspect (suspects.ts). Reset whenever it ends a job. */
  heldBackAtMs: number | undefined;
  /** It has closed after an uncaught exception. The jobs that it left running count as if it had died. */
  hasCrashed: boolean;
  /** It has paused or closed, and is forgotten once its last job has ended. */
  left: boolean;
}

export function newConsumer(queue: QueueState, caller: Pick<Assignment, 'consumer' | 'holder' | 'pid'>): ConsumerState {
  return {
    id: caller.consumer,
    holder: caller.holder,
    pid: caller.pid,
    queue,
    leases: [],
    concurrency: 1,
    attempts: Infinity,
    isPull: false,
    maxPerSecond: Infinity,
    maxConcurrency: Infinity,
    keepResultsMs: queue.row.keepResultsMs ?? 0,
    expiryAt: Infinity,
    lostGrantCount: 0,
    heldBackAtMs: undefined,
    hasCrashed: false,
    left: true,
  };
}

export function isAtWork({ left, leases }: ConsumerState): boolean {
  return !left || leases.length > 0;
}
