/** The slow path of pushing: any number of messages to any number of queues, all or nothing. */
import { closedError } from '../../ipc/errors.js';
import { CREDIT_BYTES } from '../../ring/control.js';
import type { Refusal } from '../../ring/producer.js';
import type { Handle } from '../handle.js';
import type { DeclaredQueue } from './declared-queue.js';
import type { Limiter } from './limiter.js';
import { type Encoded, type Sizes, sizesOf, tooLarge, writeCopies } from './records.js';
import { refusalError } from './refusals.js';

const CHAIN_MAX_BYTES = 2 ** 29;

/** Returns the ids, queue by queue. Without `throwIfFull`, it never waits for room, and returns `undefined` if there is none. */
export function pushChain(
  handle: Handle,
  queues: readonly DeclaredQueue[],
  encoded: Encoded,
  throwIfFull: boolean,
): string[] | undefined {
  if (handle.isClosed) throw closedError();
  if (encoded.bodies.length === 0) return [];
  const { limiter, producer } = handle.session;
  const sizes = sizesOf(encoded, handle.maxMessageBytes);
  const maxWaitMs = throwIfFull ? handle.maxWaitMs : 0;
  const full = findFull(limiter, queues, sizes);
  let refusal: Refusal | 'store-full' | undefined = producer.refusal() ?? (full && 'store-full');
  for (const queue of queues) refusal ??= queue.declare(maxWaitMs);
  const result = refusal ?? writeCopies(handle, queues, encoded, sizes, maxWaitMs);
  handle.refusedBytes = result === 'store-full' && !limiter.isOwnLimit ? sizes.sizeBytes : 0;
  if (typeof result === 'string') {
    for (const { key } of queues) producer.control.refusals.add(key, sizes.lengths.length);
    if (throwIfFull) throw refusalError(result, handle, full);
    return undefined;
  }
  const { sizeBytes, delayedBytes } = sizes;
  const isAside = !producer.fitsLane(sizeBytes * queues.length);
  for (const { key, dropsOldest } of queues) {
    limiter.unread.keptBytes += dropsOldest ? delayedBytes : sizeBytes;
    if (isAside) limiter.unread.noteSideFile(key, sizeBytes, delayedBytes);
  }
  if (sizeBytes * queues.length > CREDIT_BYTES) limiter.tell();
  return result;
}

/** The first queue that has no room for its copies. Throws for those that could never have any. */
function findFull(limiter: Limiter, queues: readonly DeclaredQueue[], sizes: Sizes): DeclaredQueue | undefined {
  const { sizeBytes, delayedBytes } = sizes;
  let earlierBytes = 0;
  for (const queue of queues) {
    const roomBytes = limiter.roomFor(queue, delayedBytes > 0, sizeBytes, earlierBytes);
    checkLimits(limiter, queues.length, sizes);
    if (sizeBytes > roomBytes) return queue;
    earlierBytes += queue.dropsOldest ? delayedBytes : sizeBytes;
  }
  return undefined;
}

/** Throws if the messages could never fit. Otherwise returns the most bytes that one push could give each queue. */
export function checkFits(
  { session, maxMessageBytes }: Handle,
  queues: readonly DeclaredQueue[],
  encoded: Encoded,
): number {
  const sizes = sizesOf(encoded, maxMessageBytes);
  const limits = queues.map((queue) => {
    session.limiter.roomFor(queue, false, 0);
    return checkLimits(session.limiter, queues.length, sizes);
  });
  return Math.min(...limits);
}

/** The same for the queue that the limiter has just looked at. */
function checkLimits({ store, queue }: Limiter, copies: number, { lengths, sizeBytes }: Sizes): number {
  checkSize(lengths.length * copies, sizeBytes * copies, CHAIN_MAX_BYTES, 'one push takes');
  checkSize(lengths.length * copies, sizeBytes * copies, store.maxBytes, "the store's maxBytes is");
  checkSize(lengths.length, sizeBytes, queue.maxBytes, "the queue's maxBytes is");
  return Math.min(CHAIN_MAX_BYTES / copies, store.maxBytes / copies, queue.maxBytes);
}

function checkSize(count: number, sizeBytes: number, limitBytes: number, limit: string): void {
  if (sizeBytes <= limitBytes) return;
  const what = count === 1 ? 'The message takes' : `${count} of the messages together take`;
  throw tooLarge(`${what} ${sizeBytes} bytes, and ${limit} ${limitBytes}`);
}
