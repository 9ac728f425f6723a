/** How many jobs a consumer gets, as a pure function of what is true when it asks. */
import { LEASE_CELL_COUNT } from '../../ipc/board.js';

const QUEUE_CELLS = 16_384;
const SHARED_CELLS = LEASE_CELL_COUNT - QUEUE_CELLS;

export interface GrantFacts {
  /** What the consumer asks for, and how many more it could start now. */
  readonly wantedCount: number;
  readonly freeSlotCount: number;
  /** Of its queue: jobs that could be handed out, jobs that are out, and consumers. */
  readonly waitingCount: number;
  readonly heldCount: number;
  readonly consumerCount: number;
  /** What the queue's limits allow: starts at this moment, and jobs that are out at once. */
  readonly startsAllowed: number;
  readonly maxConcurrency: number;
  readonly freeCellCount: number;
  /** For a consumer that waits for its batches to fill. `isOver`: the first job has waited long enough. */
  readonly linger: Readonly<{ batchSize: number; isOver: boolean }> | undefined;
}

export function decideGrant(facts: GrantFacts): number {
  const { waitingCount, heldCount, linger } = facts;
  const cellCount = cellsFor(heldCount, facts.freeCellCount);
  // Prefetching takes no more than an even share of what waits, and never the queue's last cells.
  const prefetchCount = Math.min(Math.ceil(waitingCount / facts.consumerCount), Math.floor(cellCount / 2));
  const countMax = Math.min(facts.wantedCount, facts.startsAllowed, facts.maxConcurrency - heldCount, cellCount);
  const count = Math.max(0, Math.min(countMax, waitingCount, Math.max(facts.freeSlotCount, prefetchCount)));
  if (!linger) return count;
  // Full batches go at once. A short one goes when it has lingered, or when a limit would never let it fill.
  const wholeCount = count - (count % linger.batchSize);
  return wholeCount === 0 && (linger.isOver || count === countMax) ? count : wholeCount;
}

/**
 * How many more cells a queue may take. One may have two thirds of them. Of the last third each gets a share that falls
 * steeply with what is left, so that it takes thousands of queues that never end their jobs to use it up.
 */
function cellsFor(heldCount: number, freeCount: number): number {
  const mayHold = (count: number): boolean =>
    count <= QUEUE_CELLS * Math.min(1, Math.max(0, freeCount + heldCount - count) / SHARED_CELLS) ** 4;
  if (mayHold(QUEUE_CELLS)) return Math.max(0, QUEUE_CELLS - heldCount);
  let low = heldCount;
  for (let high = heldCount + freeCount; low < high; ) {
    const middle = (low + high + 1) >> 1;
    if (mayHold(middle)) low = middle;
    else high = middle - 1;
  }
  return Math.max(low - heldCount, heldCount === 0 ? Math.min(1, freeCount) : 0);
}
