import type { BeforeHook, BullBoardRequest } from '@bull-board/api/typings/app';
import { count } from '../../base/figures.js';
import { callable, checkOptions, checkValue, integer } from '../../base/options.js';
import { isFailing } from '../../base/stats.js';
import type { Queue } from '../../client/queue.js';
import type { Store } from '../../client/store.js';
import { STORE } from '../rules.js';
import { ADAPTER_RULES, SpillwayAdapter, type SpillwayAdapterOptions } from './adapter.js';
import { fromBoardName, toBoardName } from './names.js';

export interface ListQueuesOptions extends SpillwayAdapterOptions {
  /** The most queues to list: those that are down or blocked first, then those in use, then the larger. Default 200. */
  maxQueues?: number;
  /** Called with each new adapter, to give it a formatter or a visibility guard. */
  onAdapter?(adapter: SpillwayAdapter, queue: Queue): void;
}

const RULES = { ...ADAPTER_RULES, maxQueues: integer(1), onAdapter: callable };
const PAUSE_ALL = '/api/queues/pause';
const RESUME_ALL = '/api/queues/resume';
const LISTING_ROUTES = new Set(['/api/queues', PAUSE_ALL, RESUME_ALL, '/api/job-schedulers']);
/** Bull Board pauses one queue after another, each with a commit of its own. */
const PAUSE_ALL_MAX_QUEUES = 5000;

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
    const whole = typeof name === 'string' ? fromBoardName(name) : undefined;
    return whole?.startsWith(prefix) ? whole.slice(prefix.length) : undefined;
  }

  async function exists(name: string): Promise<boolean> {
    const { totals, paused, schedules, waiting, delayed, dead } = await store.unlistedQueue(name).stats();
    return paused || totals.pushed + schedules + waiting + delayed + dead > 0;
  }

  function addAdapters(board: BullBoardRequest['queues'], names: Iterable<string>): void {
    for (const name of names) {
      // An adapter that the application has added itself is kept.
      if (board.has(toBoardName(prefix + name))) continue;
      const queue = store.unlistedQueue(name);
      const adapter = new SpillwayAdapter(queue, adapterOptions);
      adapter.knownCodec = () => store.codecOf(name);
      onAdapter?.(adapter, queue);
      own.set(adapter, name);
      board.set(adapter.getName(), adapter);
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
      if (name !== undefined && !names.has(name)) board.delete(key);
    }
    addAdapters(board, names);

    // This request gets a map of its own, with the queues that are down or blocked first.
    const failing = [...board].filter(([, adapter]) => {
      const name = own.get(adapter);
      return name !== undefined && isFailing(queues[name]?.forwarder?.state);
    });
    request.queues = new Map([...failing, ...board]);
    if (route === PAUSE_ALL && queueCount > PAUSE_ALL_MAX_QUEUES) {
      const message = `Nothing was paused: the store has ${count(queueCount)} queues, and "Pause all" takes ${count(PAUSE_ALL_MAX_QUEUES)}.`;
      return { allow: false, status: 400, message };
    }
    // "All" includes the queues that are not listed. Without `includeIdle`, `stats` still has every paused one.
    if (route === PAUSE_ALL || route === RESUME_ALL) {
      const all = Object.entries((await store.stats({ includeIdle: route === PAUSE_ALL })).queues);
      addAdapters(
        request.queues,
        all.flatMap(([name, { paused }]) => (paused === (route === RESUME_ALL) ? [name] : [])),
      );
    }
    return undefined;
  };
}
