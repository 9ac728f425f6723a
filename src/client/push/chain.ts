/** Every push but the plainest: any number of messages to any number of queues, all or nothing. */
import { closedError } from '../../ipc/errors.js';
import { CREDIT_BYTES } from '../../ring/control.js';
import type { Refusal } from '../../ring/producer.js';
import type { Handle } from '../handle.js';
import type { DeclaredQueue } from './declared-queue.js';
import type { Limiter } from './limiter.js';
import { type Encoded, type Sizes, sizesOf, tooLarge, writeCopies } from './records.js';
import { refusalError } from './refusals.js';

const CHAIN_MAX_BYTES = 2 ** 29;

/** The ids, queue by queue. Without `insists`, a lack of room is `undefined` and not an error, and is not waited out. */
export function pushChain(
  handle: Handle,
  queues: readonly DeclaredQueue[],
  encoded: Encoded,
  insists: boolean,
): string[] | undefined {
  if (handle.isClosed) throw closedError();
  if (encoded.bodies.length === 0) return [];
  const { limiter, producer } = handle.session;
  const sizes = sizesOf(encoded, handle.maxMessageBytes);
  const maxWaitMs = insists ? handle.maxWaitMs : 0;
  const full = findFull(limiter, queues, sizes);
  let refusal: Refusal | 'store-full' | undefined = producer.refusal() ?? (full && 'store-full');
  for (const queue of queues) refusal ??= queue.declare(maxWaitMs);
  const result = refusal ?? writeCopies(handle, queues, encoded, sizes, maxWaitMs);
  handle.refusedBytes = result === 'store-full' && !limiter.isOwnLimit ? sizes.sizeBytes : 0;
  if (typeof result === 'string') {
    if (insists) throw refusalError(result, handle, full);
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
  const { lengths, sizeBytes, delayedBytes } = sizes;
  let earlierBytes = 0;
  for (const queue of queues) {
    const roomBytes = limiter.roomFor(queue, delayedBytes > 0, sizeBytes, earlierBytes);
    checkSize(lengths.length * queues.length, sizeBytes * queues.length, CHAIN_MAX_BYTES, 'one push takes');
    checkSize(
      lengths.length * queues.length,
      sizeBytes * queues.length,
      limiter.store.maxBytes,
      "the store's maxBytes is",
    );
    checkSize(lengths.length, sizeBytes, limiter.queue.maxBytes, "the queue's maxBytes is");
    if (sizeBytes > roomBytes) return queue;
    earlierBytes += queue.dropsOldest ? delayedBytes : sizeBytes;
  }
  return undefined;
}

function checkSize(count: number, sizeBytes: number, limitBytes: number, limit: string): void {
  if (sizeBytes <= limitBytes) return;
  const what = count === 1 ? 'The message takes' : `The ${count} messages together take`;
  throw tooLarge(`${what} ${sizeBytes} bytes, and ${limit} ${limitBytes}`);
}
