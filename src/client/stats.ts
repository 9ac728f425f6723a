import type { QueueStats, StoreStats } from '../base/stats.js';
import type { Reply, Request } from '../ipc/calls.js';
import { queueKeyOf } from '../ring/envelope.js';
import type { Handle } from './handle.js';
import { isReceiptQueue } from './receipt-queues.js';

/** How many queues with no message and no reader are listed unasked. `stats` lists them all in a store with few. */
export const IDLE_LISTED = 100;
export const FEW_QUEUES = 1000;

/** Puts the engine's pages together. With `pageTimeoutMs`, it rejects if one of them takes longer. */
export async function readStats(
  handle: Handle,
  request: Omit<Request<'stats'>, 'from'>,
  pageTimeoutMs?: number,
): Promise<StoreStats> {
  const queues = new Map<string, QueueStats>();
  const hidden = new Set<string>();
  let page: Reply<'stats'> | undefined;
  do {
    // Counted here, since a queue can be on two pages.
    const queueLimit = request.queueLimit - queues.size;
    const signal = pageTimeoutMs === undefined ? undefined : AbortSignal.timeout(pageTimeoutMs);
    page = await handle.call('stats', { ...request, queueLimit, from: page?.next }, signal);
    for (const [name, stats] of page.queues) {
      if (isReceiptQueue(name) && !request.names.includes(name)) hidden.add(name);
      else if (queues.has(name) || queues.size < request.queueLimit) queues.set(name, stats);
    }
  } while (page.next && queues.size < request.queueLimit);
  const { refusals } = handle.session.producer.control;
  const { next: _, ...store } = page;
  const { total } = refusals;
  store.totals.refused = total;
  store.queueCount -= hidden.size;
  for (const [name, { totals }] of queues) totals.refused = total === 0 ? 0 : refusals.of(queueKeyOf(name));
  return { ...store, queues: Object.fromEntries([...queues].sort(([left], [right]) => (left < right ? -1 : 1))) };
}
