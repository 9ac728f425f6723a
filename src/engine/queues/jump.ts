/** Passes over whole rows by the counts in their keys, so that a far page of a list does not read all before it. */
import type { Cursor, Request } from '../../ipc/calls.js';
import type { Block } from '../../wal/block.js';
import type { QueueState } from './queue-state.js';

/** The most rows that one call passes over, so that other calls are not held up. */
const KEYS_PER_JUMP = 2048;

export type Jump = Readonly<{ next: Cursor; passedCount: number }>;

/** `undefined` once the record at `offset` is near. `hiddenIn` counts a held block's records that the list leaves out. */
export function jump(
  queue: QueueState,
  { state, offset = 0, from = [0, 0] }: Request<'list'>,
  hiddenIn: (block: Block) => number,
): Jump | undefined {
  if (offset === 0 || state === 'active') return undefined;
  if (state !== 'waiting') return queue.sorted(state).jump([from[0], from[1]], offset, KEYS_PER_JUMP);
  const { backlog } = queue;
  const hidden = new Map(backlog.heldBlocks().map((block) => [block.sequence, hiddenIn(block)]));
  let passedCount = 0;
  let last: Jump | undefined;
  for (const [index, key] of backlog.keysFrom(from[0], from[1], KEYS_PER_JUMP).entries()) {
    if (index > 0) last = { next: [key[2], key[3], 0], passedCount };
    passedCount += backlog.leftOf(key).count - (hidden.get(key[3]) ?? 0);
    if (passedCount > offset) break;
  }
  return last;
}
