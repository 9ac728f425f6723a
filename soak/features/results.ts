/** A `request` gets its own job's value, and a kept one is right for as long as it may be there. */
import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Job, SpillwayError } from 'spillway';
import { type Feature, PATIENT, type Thread, uniqueName } from './feature.js';

const [ASKED, KEPT] = ['asked', 'kept'];
const KEEP_MS = 300;
/** Timers and the system clock round differently. */
const CLOCK_SLACK_MS = 5;

const answerTo = (question: string): string => `answer to ${question}`;

async function ask(thread: Thread): Promise<void> {
  const queue = thread.store.queue(ASKED);
  const question = uniqueName(thread);
  assert.equal(await queue.request(question), answerTo(question));
}

/** A full store need not keep a result, so one that is missing is no fault. */
async function askForKept(thread: Thread): Promise<void> {
  const queue = thread.store.queue(KEPT);
  const question = uniqueName(thread);
  const id = queue.push(question);
  await queue.result(id).then(
    (answer) => assert.equal(answer, answerTo(question)),
    (error: SpillwayError) => {
      if (error.code !== 'ERR_JOB_GONE') throw error;
    },
  );
  const kept = await queue.get(id);
  if (!kept) return;
  assert.deepEqual([kept.state, kept.data, kept.result], ['completed', question, answerTo(question)]);
  await sleep(KEEP_MS + CLOCK_SLACK_MS);
  assert.equal(await queue.get(id), undefined);
  thread.note({ is: 'exercised', title: 'results found kept' });
}

export const results: Feature = {
  start({ store }) {
    const answer = ({ data }: Job<string>): string => answerTo(data);
    store.queue<string>(ASKED).consume(answer, PATIENT);
    store.queue<string>(KEPT).consume(answer, { ...PATIENT, keepResultsMs: KEEP_MS });
  },
  exercises: { results: { weight: 4, run: ask }, 'results with keepResultsMs': { weight: 1, run: askForKept } },
};
