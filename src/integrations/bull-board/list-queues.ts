import type { BeforeHook, BullBoardRequest } from '@bull-board/api/typings/app';
import { SpillwayError } from '../../base/errors.js';
import { callable, checkOptions, checkValue, integer } from '../../base/options.js';
import type { Queue } from '../../client/queue.js';
import type { Store } from '../../client/store.js';
import { STORE } from '../rules.js';
import { ADAPTER_RULES, SpillwayAdapter, type SpillwayAdapterOptions } from './adapter.js';
import { fromBoardName } from './names.js';

export interface ListQueuesOptions extends SpillwayAdapterOptions {
  /** The most queues to list: those in use first, then the larger. Default 200. */
  maxQueues?: number;
  /** Called with each new adapter, to give it a formatter or a visibility guard. */
  onAdapter?(adapter: SpillwayAdapter, queue: Queue): void;
}

const RULES = { ...ADAPTER_RULES, maxQueues: integer(1), onAdapter: callable };
const LISTING_ROUTES = new Set(['/api/queues', '/api/queues/pause', '/api/queues/resume', '/api/job-schedulers']);

/**
 * A `before` hook that keeps the board's queues those of the store. It looks when a request comes, so a board that
 * nobody has open costs nothing.
 */
export function listQueues(store: Store, options: ListQueuesOptions = {}): BeforeHook {
  checkValue('listQueues', 'store', store, STORE);
  checkOptions('listQueues', options, RULES);
  const { maxQueues = 200, onAdapter, ...adapterOptions } = options;
  const { prefix = '' } = options;
  const own = new WeakMap<object, string>();

  /** The queue that the request is about. It may be beyond `maxQueues`, or have been listed by another process. */
  function askedName({ params, query }: BullBoardRequest): string | undefined {
    const name = params?.queueName ?? query?.activeQueue ?? query?.queueName;
    return typeof name === 'string' && name.startsWith(prefix) ? fromBoardName(name.slice(prefix.length)) : undefined;
  }

  async function exists(name: string): Promise<boolean> {
    try {
      const { totals, paused, schedules, waiting, delayed, dead } = await store.queue(name).stats();
      return paused || totals.pushed + schedules + waiting + delayed + dead > 0;
    } catch (error) {
      if (error instanceof SpillwayError && error.code === 'ERR_INVALID_QUEUE_NAME') return false;
      throw error;
    }
  }

  return async ({ route, request }) => {
    const board = request.queues;
    const asked = askedName(request);
    const isKnown = [...board.values()].some((adapter) => asked !== undefined && own.get(adapter) === asked);
    if (!LISTING_ROUTES.has(route) && (asked === undefined || isKnown)) return;

    const { queues, queueCount } = await store.stats({ maxQueues });
    const names = new Set(Object.keys(queues));
    if (asked !== undefined && !names.has(asked) && queueCount > names.size && (await exists(asked))) names.add(asked);
    for (const [key, adapter] of board) {
      const name = own.get(adapter);
      if (name !== undefined && !names.delete(name)) board.delete(key);
    }
    for (const name of names) {
      const queue = store.queue(name);
      const adapter = new SpillwayAdapter(queue, adapterOptions);
      // One that the application has added itself stands.
      if (board.has(adapter.getName())) continue;
      onAdapter?.(adapter, queue);
      own.set(adapter, name);
      board.set(adapter.getName(), adapter);
    }
  };
}
