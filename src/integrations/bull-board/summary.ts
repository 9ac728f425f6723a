import { count, duration, size } from '../../base/figures.js';
import { isFailing, type QueueStats } from '../../base/stats.js';

/** Bull Board has no field for a forwarder, so this is the line under the queue's name. The page cuts off its end. */
export function summaryOf({ forwarder, waiting, active, usedBytes, oldestAgeMs, totals }: QueueStats): string {
  const backlog = waiting + active;
  const error = isFailing(forwarder?.state) && forwarder?.lastError;
  return [
    backlog > 0 && `Backlog ${count(backlog)}, oldest ${duration(oldestAgeMs)}`,
    forwarder && `Forwarder ${forwarder.state}${error ? `: ${error.split(/\.?$/m, 1)[0]}` : ''}`,
    `${size(usedBytes)} stored`,
    `${count(totals.delivered)} delivered`,
    totals.refused > 0 && `${count(totals.refused)} refused`,
  ]
    .filter(Boolean)
    .join(' · ');
}
