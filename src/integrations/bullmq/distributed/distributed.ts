import { checkOptions, checkValue, either, integer, rule, TIMER_MAX_MS, text } from '../../../base/options.js';
import { standardSchema } from '../../../client/push/schema.js';
import { type QueueOptions, Store } from '../../../client/store.js';
import { type AnyQueue, checkQueue } from '../../../destinations/bullmq/destination.js';
import { requirePeer } from '../../../destinations/peers.js';
import { STORE } from '../../rules.js';
import { claimName } from '../names.js';
import { DistributedQueue } from './queue.js';

export interface DistributedOptions<T = unknown> extends Omit<QueueOptions<T>, 'codec'> {
  /** The queue's name in the store. Default: its name in BullMQ, so that a local queue's backlog follows it there. */
  name?: string;
  /** How long a consumer may be silent before its running jobs go to others. Default 30,000. */
  stallMs?: number;
}

/** A distributed queue on a machine that has no folder. */
export type ConsumingQueue<T = unknown> = Omit<DistributedQueue<T>, 'push' | 'tryPush' | 'pushMany' | 'request'>;

/** Earlier ones have no rate limit for a whole queue, and count intervals differently. */
const OLDEST_BULLMQ = '5.62.0';

const STORE_OR_NONE = either(
  STORE,
  rule('null', (value) => value === null),
);
/** `store.queue` checks these. */
const FOR_THE_STORE = rule('anything', () => true);
const RULES = {
  name: text,
  stallMs: integer(100, TIMER_MAX_MS),
  schema: standardSchema,
  maxBytes: FOR_THE_STORE,
  overflow: FOR_THE_STORE,
};

/** A queue that several machines share, through BullMQ. It takes `queue` over, and closes it when it or the store closes. */
export function distributed<T = unknown>(
  store: Store,
  queue: AnyQueue,
  options?: DistributedOptions<T>,
): DistributedQueue<T>;
/** For a machine that pushes nothing. */
export function distributed<T = unknown>(
  store: null,
  queue: AnyQueue,
  options?: DistributedOptions<T>,
): ConsumingQueue<T>;
export function distributed<T>(
  store: Store | null,
  queue: AnyQueue,
  options: DistributedOptions<T> = {},
): DistributedQueue<T> {
  checkValue('distributed', 'store', store, STORE_OR_NONE);
  requirePeer('bullmq', OLDEST_BULLMQ);
  checkQueue('distributed', queue);
  checkOptions('distributed', options, RULES);
  const { name = queue.name, stallMs = 30_000, ...queueOptions } = options;
  const closed = store ? claimName('distributed', store, name, queue) : () => {};
  try {
    const local = store?.queue<T>(name, queueOptions);
    const schema = options.schema ?? (store ? Store.handleOf(store).schemas?.get(name) : undefined);
    return new DistributedQueue(queue, { local, schema, stallMs, closed });
  } catch (error) {
    closed();
    throw error;
  }
}
