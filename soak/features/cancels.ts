/** `get` and `cancel`, by id and by key. What `cancel` answers is not checked: it is `false` if the engine died first. */
import assert from 'node:assert/strict';
import { once } from 'node:events';
import type { Job, JobReference, Queue } from 'spillway';
import { nowMicros } from '../journal.js';
import { DAY_MS, type Feature, PATIENT, type Thread, uniqueName } from './feature.js';

/** Nobody reads it, so its jobs stay as they were pushed. */
const UNREAD = 'unread';
/** Each job cancels itself, so that none is left hanging by a kill of the thread that pushed it. */
const SELF_CANCELLING = 'self-cancelling';
export const CANCELLING_QUEUES = [UNREAD, SELF_CANCELLING];

async function cancel({ note }: Thread, queue: Queue, id: string, reference: JobReference = id): Promise<void> {
  await queue.cancel(reference);
  note({ is: 'cancelled', id, at: nowMicros() });
  assert.equal(await queue.get(reference), undefined);
}

async function cancelById(thread: Thread, state: 'waiting' | 'delayed'): Promise<void> {
  const queue = thread.store.queue(UNREAD);
  const id = queue.push(0, state === 'delayed' ? { runAt: Date.now() + DAY_MS } : {});
  const findAndCancel = async (): Promise<void> => {
    assert.equal((await queue.get(id))?.state, state);
    await cancel(thread, queue, id);
  };
  // An engine that dies just after the cancel leaves the next no trace of why the job is gone.
  await Promise.all([assert.rejects(queue.result(id), { code: /^ERR_JOB_(CANCELLED|GONE)$/ }), findAndCancel()]);
}

async function cancelByKey(thread: Thread): Promise<void> {
  const queue = thread.store.queue(UNREAD);
  const [dedupeKey, replace] = [uniqueName(thread), thread.random(2) === 0];
  const ids = [queue.push(0, { dedupeKey }), queue.push(0, { dedupeKey, replace })];
  const [standing, discarded] = replace ? ids.reverse() : ids;
  assert.equal((await queue.get({ dedupeKey }))?.id, standing);
  assert.equal(await queue.get(discarded), undefined);
  await cancel(thread, queue, standing, { dedupeKey });
}

async function cancelItself(thread: Thread, { id, signal }: Job): Promise<void> {
  const queue = thread.store.queue(SELF_CANCELLING);
  const { state, pid } = (await queue.get(id)) ?? {};
  await cancel(thread, queue, id);
  assert.deepEqual({ state, pid }, { state: 'active', pid: process.pid });
  if (!signal.aborted) await once(signal, 'abort');
  assert.equal(signal.reason.code, 'ERR_JOB_CANCELLED');
}

export const cancels: Feature = {
  start(thread) {
    const run = (job: Job): Promise<unknown> => {
      thread.note({ is: 'metJob', id: job.id, at: nowMicros() });
      thread.watch('cancels of running jobs', () => cancelItself(thread, job));
      return once(job.signal, 'abort');
    };
    thread.store.queue(SELF_CANCELLING).consume(run, PATIENT);
  },
  exercises: {
    'cancels of waiting jobs': { weight: 1, run: (thread) => cancelById(thread, 'waiting') },
    'cancels of delayed jobs': { weight: 1, run: (thread) => cancelById(thread, 'delayed') },
    'cancels by key': { weight: 1, run: cancelByKey },
    'jobs to cancel as they run': { weight: 1, run: ({ store }) => store.queue(SELF_CANCELLING).push(0) },
  },
  async drain({ store, note }, signal) {
    for (const state of ['waiting', 'delayed'] as const) {
      const left = await store.queue(UNREAD).peek({ state, limit: Infinity });
      for (const { id } of left) note({ is: 'metJob', id, at: nowMicros() });
    }
    await store.queue(SELF_CANCELLING).onEmpty({ signal });
  },
  audit(journal) {
    const cancelledAt = new Map(journal('cancelled').map(({ id, at }) => [id, at]));
    return { 'cancels undone': journal('metJob').filter(({ id, at }) => at > (cancelledAt.get(id) ?? at)).length };
  },
};
