import type { QueueStats, StoreStats } from '../base/stats.js';
import type { Reply, Request } from '../ipc/calls.js';
import type { Handle } from './handle.js';

/** How many queues with no message and no reader are listed unasked. `stats` lists them all in a store with few. */
export const IDLE_LISTED = 100;
export const FEW_QUEUES = 1000;

/** Puts the engine's pages together. */
export async function readStats(handle: Handle, request: Omit<Request<'stats'>, 'from'>): Promise<StoreStats> {
  const queues = new Map<string, QueueStats>();
  let page: Reply<'stats'> | undefined;
  do {
    // Counted here, since a queue can be on two pages.
    const queueLimit = request.queueLimit - queues.size;
    page = await handle.call('stats', { ...request, queueLimit, from: page?.next });
    for (const [name, stats] of page.queues)
      if (queues.has(name) || queues.size < request.queueLimit) queues.set(name, stats);
  } while (page.next && queues.size < request.queueLimit);
  const { next: _, ...store } = page;
  return { ...store, queues: Object.fromEntries([...queues].sort(([left], [right]) => (left < right ? -1 : 1))) };
}
