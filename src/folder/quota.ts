/**
 * How much a queue may add. Threads ask before they push, and the engine before it drops.
 *
 * Any queue may fill `maxBytes`. So that it then harms no other, there is headroom beyond it, in which each queue has a
 * reserve. A reserve is a part of the headroom that is left, so no number of queues can use it all up.
 */

const MiB = 2 ** 20;

export interface StoreUse {
  readonly maxBytes: number;
  readonly usedBytes: number;
}

export interface QueueUse {
  /** Its own limit, or Infinity. */
  readonly maxBytes: number;
  readonly usedBytes: number;
  /** How much it has grown since the store became full. */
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

export function roomInStore({ maxBytes, usedBytes }: StoreUse, queue: QueueUse): number {
  const headroomBytes = headroomOf(maxBytes);
  const leftBytes = Math.max(0, headroomBytes - Math.max(0, usedBytes - maxBytes));
  // Half of the headroom is kept for queues that are being drained, since they give it back.
  const reserveLeftBytes = queue.isDraining
    ? leftBytes ** 2 / (2 * headroomBytes) - queue.borrowedBytes
    : (leftBytes - headroomBytes / 2) / 4 - queue.usedBytes;
  return Math.max(maxBytes - usedBytes, reserveLeftBytes);
}
