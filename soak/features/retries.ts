/** Jobs that always fail: a push's own `attempts`, the `result` of a dead letter, and the wait before a retry. */
import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Job } from 'spillway';
import { DAY_MS, type Feature, PATIENT, type Thread } from './feature.js';

const [DOOMED, BACKED_OFF] = ['doomed', 'backed-off'];
/** Each job is cancelled once it has been checked, so that they do not use up their share of the store. */
export const RETRYING_QUEUES = [DOOMED, BACKED_OFF];
const JITTER = 0.5;
/** Jitter leaves one wait in 10,000 this close to the whole, and no run has fewer than five. */
const NEARLY_A_DAY_MS = DAY_MS * (1 - JITTER / 10_000);
const POLL_MS = 20;
const FAILURE = Object.assign(new Error('Doomed by plan.'), { code: 'E_PLANNED' });

function fail(): never {
  throw FAILURE;
}

async function useOwnAttempts({ store, random }: Thread): Promise<void> {
  const queue = store.queue<number>(DOOMED);
  const attempts = 1 + random(3);
  const id = queue.push(attempts, { attempts });
  const error = await queue.result(id).then(
    () => assert.fail('A job that always fails had a result.'),
    (reason: typeof FAILURE) => reason,
  );
  const letter = await queue.get(id);
  await queue.cancel(id);
  assert.equal(letter?.state, 'dead');
  if (error.name === 'ConsumerDied') {
    // Deaths count all at once, and so can pass the limit.
    assert.ok(letter.attempts >= attempts, `Deaths ended a job after ${letter.attempts} of ${attempts} attempts.`);
  } else {
    assert.deepEqual([error.code, error.message, letter.attempts], [FAILURE.code, FAILURE.message, attempts]);
  }
}

async function backOff({ store, note }: Thread): Promise<void> {
  const queue = store.queue(BACKED_OFF);
  const id = queue.push(0);
  let job = await queue.get(id);
  for (; job && job.state !== 'delayed'; job = await queue.get(id)) await sleep(POLL_MS);
  await queue.cancel(id);
  assert.ok(job?.dueAt && job.failedAt, 'A pending retry was not found with its times.');
  note({ is: 'backedOff', waitMs: job.dueAt - job.failedAt });
}

export const retries: Feature = {
  start({ store, note }) {
    const failCounted = ({ data: attempts, attempt }: Job<number>): never => {
      if (attempt > attempts) note({ is: 'ranPastAttempts' });
      return fail();
    };
    store.queue<number>(DOOMED).consume(failCounted, PATIENT);
    store.queue(BACKED_OFF).consume(fail, { ...PATIENT, backoff: { type: 'fixed', delayMs: DAY_MS, jitter: JITTER } });
  },
  exercises: {
    'jobs with their own attempts': { weight: 1, run: useOwnAttempts },
    'retries with jitter': { weight: 1, run: backOff },
  },
  audit(journal) {
    const waits = journal('backedOff').map(({ waitMs }) => waitMs);
    const isAnyShortened = waits.some((waitMs) => waitMs < NEARLY_A_DAY_MS);
    const isWrong = (waitMs: number): boolean => waitMs < DAY_MS * (1 - JITTER) || waitMs > DAY_MS || !isAnyShortened;
    return { 'runs past attempts': journal('ranPastAttempts').length, 'wrong backoffs': waits.filter(isWrong).length };
  },
};
