/**
 * How much a queue may add. Threads ask before they push, and the engine before it drops.
 *
 * Any queue may fill `maxBytes`. So that it then harms no other, there is headroom beyond it, which a queue may borrow
 * only while it holds little or is being drained. Each borrower gets a part of what is left, so none can use it up.
 */

const MiB = 2 ** 20;

export interface StoreUse {
  readonly maxBytes: number;
  readonly usedBytes: number;
  /** The size of the heaviest queue that drops its oldest, and the most that it would give up. */
  readonly rivalBytes: number;
  readonly evictableBytes: number;
}

export interface QueueUse {
  /** Its own limit, or Infinity. */
  readonly maxBytes: number;
  readonly usedBytes: number;
  readonly borrowedBytes: number;
  readonly isDraining: boolean;
}

export function headroomOf(maxBytes: number): number {
  return Math.max(maxBytes / 8, Math.min(maxBytes / 2, 4 * MiB));
}

/** By the queue's own limit, which is at most the store's. */
export function roomInQueue(store: StoreUse, queue: QueueUse): number {
  return Math.min(queue.maxBytes, store.maxBytes) - queue.usedBytes;
}

export function roomInStore(store: StoreUse, queue: QueueUse): number {
  const freeBytes = store.maxBytes - store.usedBytes;
  // A larger queue that drops its oldest gives way until the two are level.
  const levelBytes = (store.rivalBytes - queue.usedBytes - Math.max(0, freeBytes)) / 2;
  const yieldedBytes = Math.max(0, Math.min(levelBytes, store.evictableBytes));
  return Math.max(freeBytes + yieldedBytes, roomInHeadroom(store, queue));
}

function roomInHeadroom({ maxBytes, usedBytes }: StoreUse, queue: QueueUse): number {
  const headroomBytes = headroomOf(maxBytes);
  const overBytes = Math.max(0, usedBytes - maxBytes);
  // The second half is for queues that give it back.
  if (!queue.isDraining) return (headroomBytes / 2 - overBytes) / 4 - queue.usedBytes;
  const leftBytes = Math.max(0, headroomBytes - overBytes);
  return queue.borrowedBytes === 0 ? leftBytes / 2 : leftBytes ** 2 / (2 * headroomBytes) - queue.borrowedBytes;
}
