/** Each group's steps run in order and none is lost, under a `maxConcurrency` that holds over all threads. */
import { setTimeout as sleep } from 'node:timers/promises';
import type { Job } from 'spillway';
import { nowMicros } from '../journal.js';
import { type Feature, type Journal, PATIENT, type Thread } from './feature.js';

const ORDERED = 'ordered';
/** Well under the number of groups, so that it binds after each takeover. */
export const MAX_CONCURRENCY = 4;

type Step = Readonly<{ number: number; plan: 'plain' | 'flaky' | 'postponed' }>;

function pushStep({ store, name, note, random, nextNumber }: Thread): void {
  const [group, number] = [`${name} ${random(2)}`, nextNumber()];
  const plan = (['flaky', 'postponed'] as const)[random(10)] ?? 'plain';
  store.queue<Step>(ORDERED).push({ number, plan }, { group });
  note({ is: 'addedStep', group, number });
}

async function runStep({ note, random }: Thread, { data, group = '', attempt, postpone }: Job<Step>): Promise<void> {
  const { number, plan } = data;
  const startedAt = nowMicros();
  note({ is: 'startedStep', group, number, at: startedAt });
  await sleep(random(3));
  const fails = plan === 'flaky' && attempt === 1;
  const postpones = plan === 'postponed' && random(2) === 0;
  note({ is: 'endedStep', group, number, at: nowMicros(), startedAt, isDone: !fails && !postpones });
  if (fails) throw new Error('Flaky by plan.');
  if (postpones) postpone(5);
}

/** A run that overlaps the next of its group, or comes again after it, shows as a number that goes back. */
function countOutOfOrder(journal: Journal): number {
  const sightings = [...journal('startedStep'), ...journal('endedStep')].sort((left, right) => left.at - right.at);
  const latest = new Map<string, number>();
  let count = 0;
  for (const { group, number } of sightings) {
    if (number < (latest.get(group) ?? 0)) count++;
    latest.set(group, number);
  }
  return count;
}

/** A run that a kill cut short has no known end, and is left out. */
function countOverLimit(journal: Journal): number {
  const changes = journal('endedStep').flatMap(({ startedAt, at }) => [
    { at: startedAt, by: 1 },
    { at, by: -1 },
  ]);
  let runningCount = 0;
  let count = 0;
  for (const { by } of changes.sort((left, right) => left.at - right.at || left.by - right.by)) {
    runningCount += by;
    if (by > 0 && runningCount > MAX_CONCURRENCY) count++;
  }
  return count;
}

export const groups: Feature = {
  start(thread) {
    const options = { ...PATIENT, maxConcurrency: MAX_CONCURRENCY };
    thread.store.queue<Step>(ORDERED).consume((job) => runStep(thread, job), options);
  },
  exercises: { steps: { weight: 10, run: pushStep } },
  drain: ({ store }, signal) => store.queue(ORDERED).onEmpty({ signal }),
  audit(journal) {
    const done = new Set(journal('endedStep').map(({ group, number, isDone }) => isDone && `${group} ${number}`));
    return {
      'out of order': countOutOfOrder(journal),
      'steps lost': journal('addedStep').filter(({ group, number }) => !done.has(`${group} ${number}`)).length,
      'over maxConcurrency': countOverLimit(journal),
    };
  },
};
