/** What the engine tells users about a store. The types are public. */
import type { ForwarderState } from './message.js';

export type Overflow = 'reject' | 'drop-oldest';
export type DropReason = 'expired' | 'overflow' | 'purged' | 'cancelled';

/** Counts since the queue was first used. They survive restarts. */
export interface QueueTotals {
  pushed: number;
  delivered: number;
  retried: number;
  dead: number;
  dropped: number;
  /** Pushes that were discarded for their `dedupeKey`, and messages that one replaced. */
  deduplicated: number;
  /** The time from push to delivery, summed over all delivered messages. */
  residenceMs: number;
}

export interface RefusalTotals {
  /** Messages whose push was refused for lack of room, in all threads and processes. */
  refused: number;
}

export interface QueueStats {
  waiting: number;
  delayed: number;
  /** Running in a consumer, or out with a forwarder. A job that is only prefetched counts as waiting. */
  active: number;
  dead: number;
  /** The same as `totals.dropped`. */
  dropped: number;
  /** The age of the oldest waiting or active message at the head of a priority; 0 if there is none. */
  oldestAgeMs: number;
  usedBytes: number;
  paused: boolean;
  /** In all processes. A paused one counts only while it has a job running. */
  consumers: number;
  schedules: number;
  /** Its own limits, where it has them. */
  maxBytes?: number;
  overflow?: Overflow;
  totals: QueueTotals & RefusalTotals;
  /** Over the last few seconds. */
  pushedPerSecond: number;
  deliveredPerSecond: number;
  forwarder?: { state: ForwarderState; lastError: string | null; perSecond: number };
}

/** Whether a forwarder's destination takes nothing now. */
export function isFailing(state: ForwarderState | undefined): boolean {
  return state === 'down' || state === 'blocked';
}

/** What waits in the `handoff` place, as of the last look. */
export interface HandoffStats {
  backlogs: number;
  messages: number;
  /** The size of those messages, as they were stored. */
  bytes: number;
  /** When the oldest backlog was handed over; `null` if there is none. */
  oldestAt: number | null;
  /** Objects that are damaged, foreign or of a newer release, and are left where they are. */
  unreadable: number;
  /** Why the place could not be reached the last time; `null` if it could. */
  lastError: string | null;
}

export interface StoreStats {
  usedBytes: number;
  maxBytes: number;
  usageRatio: number;
  /** When the store will be full if it keeps growing as in the last few seconds; `null` if it is not growing. */
  fullInMs: number | null;
  /** Of all queues, listed or not. Here `waiting` includes active messages. */
  queueCount: number;
  messages: { waiting: number; delayed: number; dead: number };
  /** Also of queues that have never stored a message. */
  totals: RefusalTotals;
  /** While the folder is open with a `handoff`, from the first look at that. */
  handoff?: HandoffStats;
  queues: Record<string, QueueStats>;
}

export interface Outcome {
  id: string;
  outcome: 'completed' | 'retried' | 'failed';
  attempt: number;
  enqueuedAt: number;
  finishedAt: number;
  error?: string;
}

/** Every thread that has the store open hears these. */
export interface EngineEvents {
  down: { queue: string; reason: string };
  blocked: { queue: string; reason: string };
  up: { queue: string };
  drop: { queue: string; count: number; reason: DropReason };
  dead: { queue: string; id: string; reason: string };
  pressure: { usedBytes: number; maxBytes: number; usageRatio: number };
}
