/** What `stats` and `top` both say of a store. */
import { wallMs } from '../base/clock.js';
import { isFailing } from '../base/stats.js';
import type { HandoffStats, QueueStats, StoreStats } from '../index.js';
import { count, counted, duration, size } from './text.js';

export interface Column {
  readonly title: string;
  readonly isText?: boolean;
  cell(queue: QueueStats): string;
}

const perSecond = (rate: number): string => (rate > 0 && rate < 10 ? rate.toFixed(1) : count(rate));

export const COLUMNS = {
  state: { title: 'STATE', isText: true, cell: (queue) => (queue.paused ? 'paused' : (queue.forwarder?.state ?? '-')) },
  waiting: { title: 'WAITING', cell: (queue) => count(queue.waiting) },
  delayed: { title: 'DELAYED', cell: (queue) => count(queue.delayed) },
  active: { title: 'ACTIVE', cell: (queue) => count(queue.active) },
  dead: { title: 'DEAD', cell: (queue) => count(queue.dead) },
  dropped: { title: 'DROPPED', cell: (queue) => count(queue.dropped) },
  oldest: { title: 'OLDEST', cell: (queue) => (depthOf(queue) > 0 ? duration(queue.oldestAgeMs) : '-') },
  in: { title: 'IN/S', cell: (queue) => perSecond(queue.pushedPerSecond) },
  out: { title: 'OUT/S', cell: (queue) => perSecond(queue.deliveredPerSecond) },
  consumers: { title: 'CONSUMERS', cell: (queue) => count(queue.consumers) },
} as const satisfies Record<string, Column>;

export function depthOf({ waiting, active }: QueueStats): number {
  return waiting + active;
}

/** In every state. */
export function heldBy(queue: QueueStats): number {
  return depthOf(queue) + queue.delayed + queue.dead;
}

export function usageOf({ usedBytes, maxBytes, usageRatio, fullInMs }: StoreStats): string {
  const full = fullInMs ? `, full in ${duration(fullInMs)}` : '';
  return `${size(usedBytes)} of ${size(maxBytes)} (${Math.floor(usageRatio * 100)}%)${full}`;
}

export function backlogsOf({
  backlogs,
  messages,
  bytes,
  oldestAt,
  unreadable,
}: Omit<HandoffStats, 'lastError'>): string {
  const held =
    oldestAt === null
      ? 'no backlogs'
      : `${counted(backlogs, 'backlog')} with ${counted(messages, 'message')} (${size(bytes)}), the oldest ${duration(wallMs() - oldestAt)} old`;
  return unreadable > 0 ? `${held}; ${counted(unreadable, 'unreadable object')}` : held;
}

/** No lines unless the folder is open with a `handoff`. */
export function handoffOf({ handoff }: StoreStats): string[] {
  return handoff ? [`Handoff: ${handoff.lastError ?? backlogsOf(handoff)}`] : [];
}

/** Why a queue's destination takes nothing, if it does not. */
export function troubleOf({ forwarder }: QueueStats): string | undefined {
  return forwarder && isFailing(forwarder.state) ? `${forwarder.state}: ${forwarder.lastError}` : undefined;
}

export function troublesOf({ queues }: StoreStats): string[] {
  return Object.entries(queues).flatMap(([name, queue]) => (troubleOf(queue) ? `${name} is ${troubleOf(queue)}` : []));
}
