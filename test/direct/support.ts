import { expect } from 'vitest';
import { readSeal } from '../../dist/wal/seal.js';

/** So long that nothing is stored merely because a test is slow. */
export const NEVER = { syncIntervalMs: 60_000 };

export const commitOf = (path) => readSeal(path).commit;

/** A queue's first push declares it, which is stored. Afterwards its reader has a tap, and the lanes are empty. */
export async function warmUp(queue) {
  queue.push('first');
  await queue.onEmpty();
  await queue.stats();
}

/** The same in a peer, whose reader has been started. */
export const warmUpPeer = (peer) =>
  peer.run(async ({ queue }) => queue.push('first') && queue.onEmpty().then(() => queue.stats()));

export const lengthOf = (list, length) => expect.poll(() => list.length, { interval: 1 }).toBe(length);

/** A destination that applies each batch number once, and keeps what it has applied in `arrived`. */
export function onceOnly(arrived, applied = new Map()) {
  return {
    onceOnly: true,
    async send(messages, { batch: { epoch, number } }) {
      if (number <= (applied.get(epoch) ?? -1)) return;
      applied.set(epoch, number);
      arrived.push(...messages.map(({ data }) => data));
    },
  };
}
