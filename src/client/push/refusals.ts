/** Why a push is refused, in words. */
import { SpillwayError } from '../../base/errors.js';
import { quote } from '../../base/text.js';
import type { Fullest } from '../../ring/limit-table.js';
import type { Refusal } from '../../ring/producer.js';
import type { Handle } from '../handle.js';
import type { LimitedQueue } from './limiter.js';

const STATES: Record<Fullest['state'], readonly [what: string, remedy: string]> = {
  waiting: ['waiting messages', 'Let it drain, purge it'],
  delayed: ['delayed messages', 'Purge or promote them'],
  dead: ['dead letters', 'Purge or retry them'],
};

/** For `'store-full'`, just after the limiter has looked at `queue`. */
export function describeRefusal(refusal: Refusal | 'store-full', handle: Handle, queue?: LimitedQueue): string {
  const { folder, limiter, client } = handle.session;
  if (refusal === 'disk-full') return `The disk that holds ${folder} is full. Free some space.`;
  if (refusal === 'failing') return `The store in ${folder} cannot be written. See its 'error' event.`;
  if (refusal === 'lane-full') {
    return `This thread's lane has been full for ${handle.maxWaitMs} ms: the disk or the owning process${client.watchdog.describeOwner()} has stalled. Try again later.`;
  }
  if (queue && limiter.isOwnLimit) {
    const { maxBytes, usedBytes, backlogBytes } = limiter.queue;
    const isMostlyKept = queue.dropsOldest || backlogBytes * 2 < usedBytes;
    const remedy = isMostlyKept ? 'Purge its dead letters or delayed messages' : STATES.waiting[1];
    return `The queue ${quote(queue.name)} has reached its maxBytes of ${maxBytes}. ${remedy}, or raise the limit.`;
  }
  const fullest = limiter.fullest(queue);
  const reached = `The store has reached its maxBytes of ${limiter.store.maxBytes}.`;
  if (!fullest || fullest.usedBytes < limiter.store.maxBytes / 100) {
    return `${reached} Many small queues fill it, and each takes room of its own. Let them drain, or raise the limit.`;
  }
  const [what, remedy] = STATES[fullest.state];
  return `${reached} The fullest queue is ${quote(fullest.name)}, mostly with ${what}. ${remedy}, or raise the limit.`;
}

export function refusalError(refusal: Refusal | 'store-full', handle: Handle, queue?: LimitedQueue): SpillwayError {
  const code = refusal === 'lane-full' ? 'ERR_RING_FULL' : 'ERR_STORE_FULL';
  return new SpillwayError(code, describeRefusal(refusal, handle, queue));
}
