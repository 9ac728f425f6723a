/** Holds what arrived, and what is left in the store, against the journals. */

import type { StoreStats } from 'spillway';
import { QUEUES_WITH_CANCELS } from './features/all.js';
import type { Entry, Message, Plan } from './journal.js';
import { FAILING, FLOOD } from './noise.js';

export interface Evidence {
  entries: Iterable<Entry>;
  /** The Redis list, in order. */
  arrived: Pick<Message, 'key' | 'beganAt'>[];
  /** The jobs still in the store, each with its state. */
  stored: { key: string; state: string }[];
}

export interface Findings {
  messages: { accepted: number; arrived: number; lost: number; repeated: number; reordered: number };
  jobs: { accepted: number; runs: number; lost: number; repeated: number; misplaced: number };
  /** How often a thread saw the store at its limit. */
  fullCount: number;
  troubles: string[];
}

type Trail = { plan?: Plan; starts: number[]; states: string[]; isFinished: boolean; lastRightStart: number };

export const END_STATES: Record<Plan, string> = {
  plain: 'finished',
  flaky: 'finished',
  doomed: 'dead',
  parked: 'delayed',
};

export function audit({ entries, arrived, stored }: Evidence): Findings {
  const returnedAt = new Map<string, number>();
  const trails = new Map<string, Trail>();
  const troubles: string[] = [];
  let fullCount = 0;
  const trailOf = (key: string): Trail => {
    const trail = trails.get(key) ?? { starts: [], states: [], isFinished: false, lastRightStart: Infinity };
    trails.set(key, trail);
    return trail;
  };
  for (const entry of entries) {
    if (entry.is === 'pushed') for (const key of entry.keys) returnedAt.set(key, entry.returnedAt);
    else if (entry.is === 'trouble') troubles.push(entry.text);
    else if (entry.is === 'hung') troubles.push(`A call hung in ${entry.title}.`);
    else if (entry.is === 'full') fullCount++;
    else if (entry.is === 'added' || entry.is === 'started' || entry.is === 'finished' || entry.is === 'outlived') {
      const trail = trailOf(entry.key);
      if (entry.is === 'added') trail.plan = entry.plan;
      else if (entry.is === 'started') trail.starts.push(entry.at);
      else if (entry.is === 'finished') trail.isFinished = true;
      else trail.lastRightStart = Math.min(trail.lastRightStart, entry.startedAt);
    }
  }
  for (const { key, state } of stored) trailOf(key).states.push(state);
  return { messages: auditMessages(returnedAt, arrived), jobs: auditJobs(trails.values()), fullCount, troubles };
}

export function isClean({ messages, jobs, troubles }: Findings): boolean {
  const faults = [messages.lost, messages.repeated, messages.reordered, jobs.lost, jobs.repeated, jobs.misplaced];
  return messages.accepted > 0 && jobs.runs > 0 && troubles.length === 0 && faults.every((count) => count === 0);
}

/** Takes the stats at the end of the run, and the largest size of the folder without its lanes. Returns troubles. */
export function auditBounds({ maxBytes, queues }: StoreStats, peakBytes: number, fullCount: number): string[] {
  const troubles: string[] = [];
  const boundBytes = 2 * maxBytes + 20 * 2 ** 20;
  if (peakBytes > boundBytes) troubles.push(`The folder took ${peakBytes} bytes, and may take ${boundBytes}.`);
  for (const [name, { dropped }] of Object.entries(queues)) {
    if (dropped > 0 && ![FLOOD, FAILING, ...QUEUES_WITH_CANCELS].includes(name))
      troubles.push(`The queue ${name} had ${dropped} dropped.`);
  }
  if (fullCount === 0) troubles.push('The store was never full, so the run shows nothing about its limit.');
  return troubles;
}

/** A push whose thread was killed before it could write its journal may arrive or not, but only once. */
export function auditMessages(returnedAt: Map<string, number>, arrived: Evidence['arrived']): Findings['messages'] {
  const seen = new Set<string>();
  const highestNumbers = new Map<string, number>();
  let latestBeganAt = 0;
  let reordered = 0;
  for (const { key, beganAt } of arrived) {
    if (seen.has(key)) continue;
    seen.add(key);
    const [thread, number] = key.split(':');
    const highest = highestNumbers.get(thread) ?? -1;
    // Overtaken by a later message of its own thread, or by any whose push began after its own had returned.
    if (Number(number) < highest || (returnedAt.get(key) ?? Infinity) < latestBeganAt) reordered++;
    highestNumbers.set(thread, Math.max(highest, Number(number)));
    latestBeganAt = Math.max(latestBeganAt, beganAt);
  }
  const lost = [...returnedAt.keys()].filter((key) => !seen.has(key)).length;
  return { accepted: returnedAt.size, arrived: arrived.length, lost, repeated: arrived.length - seen.size, reordered };
}

function auditJobs(trails: Iterable<Trail>): Findings['jobs'] {
  const jobs = { accepted: 0, runs: 0, lost: 0, repeated: 0, misplaced: 0 };
  for (const { plan, starts, states: storedStates, isFinished, lastRightStart } of trails) {
    const states = isFinished ? [...storedStates, 'finished'] : storedStates;
    if (plan) jobs.accepted++;
    jobs.runs += starts.length;
    jobs.repeated += starts.filter((at) => at > lastRightStart).length;
    if (states.length === 0) jobs.lost++;
    else if (states.length > 1 || (plan && states[0] !== END_STATES[plan])) jobs.misplaced++;
  }
  return jobs;
}
