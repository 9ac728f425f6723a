/** The slow path of pushing: any number of messages to any number of queues, all or nothing. */
import { closedError } from '../../ipc/errors.js';
import { CREDIT_BYTES } from '../../ring/control.js';
import type { Chain, Refusal } from '../../ring/producer.js';
import type { Handle } from '../handle.js';
import type { DeclaredQueue } from './declared-queue.js';
import type { Limiter } from './limiter.js';
import { copiesOf, type Encoded, type Sizes, sizesOf, tooLarge, writeChain } from './records.js';
import { refusalError } from './refusals.js';
import type { TargetQueue } from './target.js';

const CHAIN_MAX_BYTES = 2 ** 29;

/** What one push adds to one of its queues. */
export type Load = Readonly<{ queue: TargetQueue; count: number; sizeBytes: number; delayedBytes: number }>;
type Total = Pick<Load, 'count' | 'sizeBytes'>;

function loadsOf(queues: readonly DeclaredQueue[], { lengths, sizeBytes, delayedBytes }: Sizes): Load[] {
  return queues.map((queue) => ({ queue, count: lengths.length, sizeBytes, delayedBytes }));
}

function totalOf(loads: readonly Load[]): Total {
  const total = { count: 0, sizeBytes: 0 };
  for (const { count, sizeBytes } of loads) {
    total.count += count;
    total.sizeBytes += sizeBytes;
  }
  return total;
}

/** The same messages to each queue. Returns the ids, queue by queue. */
export function pushChain(
  handle: Handle,
  queues: readonly DeclaredQueue[],
  encoded: Encoded,
  throwIfFull: boolean,
): string[] | undefined {
  if (handle.isClosed) throw closedError();
  if (encoded.bodies.length === 0) return [];
  const sizes = sizesOf(encoded, handle.maxMessageBytes);
  return pushLoads(handle, loadsOf(queues, sizes), copiesOf(queues, encoded, sizes), throwIfFull);
}

/** Without `throwIfFull`, it never waits for room, and returns `undefined` if there is none. */
export function pushLoads(
  handle: Handle,
  loads: readonly Load[],
  chain: Chain,
  throwIfFull: boolean,
): string[] | undefined {
  const { limiter, producer } = handle.session;
  const total = totalOf(loads);
  const maxWaitMs = throwIfFull ? handle.maxWaitMs : 0;
  const full = findFull(limiter, loads, total);
  let refusal: Refusal | 'store-full' | undefined = producer.refusal() ?? (full && 'store-full');
  for (const { queue } of loads) refusal ??= queue.declare(maxWaitMs);
  const result = refusal ?? writeChain(handle, chain, total.sizeBytes, maxWaitMs);
  handle.refusedBytes = result === 'store-full' && !limiter.isOwnLimit ? (full as Load).sizeBytes : 0;
  if (typeof result === 'string') {
    for (const { queue, count } of loads) producer.control.refusals.add(queue.key, count);
    if (throwIfFull) throw refusalError(result, handle, full?.queue);
    return undefined;
  }
  const isAside = !producer.fitsLane(total.sizeBytes);
  for (const { queue, sizeBytes, delayedBytes } of loads) {
    limiter.unread.keptBytes += queue.dropsOldest ? delayedBytes : sizeBytes;
    if (isAside) limiter.unread.noteSideFile(queue.key, sizeBytes, delayedBytes);
  }
  if (total.sizeBytes > CREDIT_BYTES) limiter.tell();
  return result;
}

/** The first load that has no room. Throws for those that could never have any. */
function findFull(limiter: Limiter, loads: readonly Load[], total: Total): Load | undefined {
  let earlierBytes = 0;
  for (const load of loads) {
    const { queue, sizeBytes, delayedBytes } = load;
    const roomBytes = limiter.roomFor(queue, delayedBytes > 0, sizeBytes, earlierBytes);
    checkLimits(limiter, load, total);
    if (sizeBytes > roomBytes) return load;
    earlierBytes += queue.dropsOldest ? delayedBytes : sizeBytes;
  }
  return undefined;
}

/** Throws if the messages could never fit. Otherwise returns the most bytes that one push could give each queue. */
export function checkFits(handle: Handle, queues: readonly DeclaredQueue[], encoded: Encoded): number {
  const loads = loadsOf(queues, sizesOf(encoded, handle.maxMessageBytes));
  const total = totalOf(loads);
  const { limiter } = handle.session;
  const limits = loads.map((load) => {
    const totalMaxBytes = checkLoad(limiter, load, total);
    return Math.min(totalMaxBytes / queues.length, limiter.queue.maxBytes);
  });
  return Math.min(...limits);
}

/** Throws if one of a push's loads could never fit. Otherwise returns the most bytes that the whole push could have. */
export function checkLoad(limiter: Limiter, load: Load, total: Total): number {
  limiter.roomFor(load.queue, false, 0);
  checkLimits(limiter, load, total);
  return Math.min(CHAIN_MAX_BYTES, limiter.store.maxBytes);
}

/** The same for the queue that the limiter has just looked at. */
function checkLimits({ store, queue }: Limiter, load: Load, total: Total): void {
  checkSize(total, CHAIN_MAX_BYTES, 'one push takes');
  checkSize(total, store.maxBytes, "the store's maxBytes is");
  checkSize(load, queue.maxBytes, "the queue's maxBytes is");
}

function checkSize({ count, sizeBytes }: Total, limitBytes: number, limit: string): void {
  if (sizeBytes <= limitBytes) return;
  const what = count === 1 ? 'The message takes' : `${count} of the messages together take`;
  throw tooLarge(`${what} ${sizeBytes} bytes, and ${limit} ${limitBytes}`);
}
