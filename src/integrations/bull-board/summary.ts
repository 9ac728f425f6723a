import { count, duration, size } from '../../base/figures.js';
import type { QueueStats } from '../../base/stats.js';

/** Bull Board has no field for a forwarder, so this is the line under the queue's name. */
export function summaryOf({ forwarder, waiting, active, usedBytes, oldestAgeMs, totals }: QueueStats): string {
  const backlog = waiting + active;
  const reason =
    forwarder?.state !== 'live' && forwarder?.lastError ? `: ${forwarder.lastError.split(/\.?$/m, 1)[0]}` : '';
  return [
    forwarder && `Forwarder ${forwarder.state}${reason}`,
    backlog > 0 && `backlog ${count(backlog)}, oldest ${duration(oldestAgeMs)}`,
    `${size(usedBytes)} stored`,
    `${count(totals.delivered)} delivered`,
  ]
    .filter(Boolean)
    .join(' · ');
}
