import { setImmediate as nextTurn } from 'node:timers/promises';
import type { Job, Queue } from 'bullmq';
import type { Message } from '../../base/message.js';
import { callable, checkOptions, checkValue, rule } from '../../base/options.js';
import { type Destination, RejectedError } from '../contract.js';
import { idsOf, prepareEach } from '../prepare.js';
import { clientOf, QueueClient } from './client.js';
import { checkJob, type JobSpec, toJob } from './job.js';
import { freeKey } from './keys.js';

export interface BullmqOptions<T = unknown> {
  /** The job's data, in place of the message's value. If it throws, that message becomes a dead letter. */
  encode?(message: Message<T>): unknown;
}

// biome-ignore lint/suspicious/noExplicitAny: a Queue's types are invariant, so only `any` admits them all.
export type AnyQueue = Queue<any, any, any, any, any, any>;

/** What `buffered` has returned. Forwarding to one of these would push each job back into the store. */
export const bufferedQueues = new WeakSet<object>();

const BATCH_SIZE = 2000;
const JOBS_PER_PART = 125;

const BULLMQ_QUEUE = rule('a BullMQ Queue on Redis that is not already buffered', (value) => {
  const queue = value as Queue | undefined;
  return typeof queue?.addBulk === 'function' && !!clientOf(queue) && !bufferedQueues.has(queue);
});

/** Adds each message to a BullMQ queue as a job with the message's id, at least once. The queue stays yours to close. */
export function bullmq<T = unknown>(queue: AnyQueue, options: BullmqOptions<T> = {}): Destination<T> {
  checkValue('bullmq', 'queue', queue, BULLMQ_QUEUE);
  checkOptions('bullmq', options, { encode: callable });
  // Bad default options would otherwise fail every message.
  checkJob('bullmq', queue, { name: queue.name, data: 0 });
  const client = new QueueClient(queue);
  const adder = new JobAdder(queue, options, client);
  return client.guard({
    sendEarly: true,
    batchSize: BATCH_SIZE,
    send: (messages, { signal }) => adder.send(messages, signal),
    depth: ({ signal }) => client.use(signal, () => queue.getJobCountByTypes('waiting', 'prioritized')),
  });
}

class JobAdder<T> {
  readonly #queue: Queue;
  readonly #options: BullmqOptions<T>;
  readonly #client: QueueClient;
  /** Ids added by a call that ended after the forwarder had stopped waiting for it. */
  readonly #addedLate = new Set<string>();
  /** The next jobs may have been sent before, by this process or by one that died. */
  #mayRepeat = true;

  constructor(queue: Queue, options: BullmqOptions<T>, client: QueueClient) {
    this.#queue = queue;
    this.#options = options;
    this.#client = client;
  }

  async send(messages: readonly Message<T>[], signal: AbortSignal): Promise<void> {
    await this.#client.use(signal, async () => {
      await this.#add(messages.filter(({ id }) => !this.#addedLate.has(id)));
      for (const { id } of messages) this.#addedLate.add(id);
    });
    // The forwarder has seen this call succeed, so it will not send these again.
    for (const { id } of messages) this.#addedLate.delete(id);
  }

  async #add(messages: readonly Message<T>[]): Promise<void> {
    const jobs = prepareEach(messages, (message) => toJob(this.#queue, message, this.#options.encode));
    const mayRepeatNext = this.#mayRepeat && (await this.#removeHalfAdded(jobs));
    this.#mayRepeat = true;
    const added = await this.#addInParts(jobs);
    await this.#addInParts(await this.#wronglyDiscarded(messages, jobs, added));
    this.#mayRepeat = mayRepeatNext;

    // A refusal comes as a negative number in place of the id.
    const refused = messages.filter((_, index) => typeof added[index].id === 'number');
    if (refused.length === 0) return;
    const delivered = messages.filter((message) => !refused.includes(message));
    const reason = "BullMQ refused the job: its parent is missing, or its id belongs to another parent's child.";
    throw new RejectedError(idsOf(refused), reason, { delivered: idsOf(delivered) });
  }

  /** Redis works on one part while BullMQ builds the next, and the event loop turns in between. */
  async #addInParts(jobs: Required<JobSpec>[]): Promise<Job[]> {
    const parts: Promise<Job[]>[] = [];
    let hasFailed = false;
    for (let start = 0; start < jobs.length && !hasFailed; start += JOBS_PER_PART) {
      const part = this.#queue.addBulk(jobs.slice(start, start + JOBS_PER_PART));
      parts.push(part);
      part.catch(() => {
        hasFailed = true;
      });
      await nextTurn();
    }
    await Promise.allSettled(parts);
    const added = (await Promise.all(parts)).flat();
    // A skipped job leaves the list of ids short, and no id can then be matched to its job.
    if (added.some(({ id }) => id === undefined)) throw new Error('BullMQ added only part of the batch');
    return added;
  }

  /** For a job that it discards as a duplicate, BullMQ returns the id of the job that holds the key. */
  async #wronglyDiscarded(
    messages: readonly Message<T>[],
    jobs: readonly Required<JobSpec>[],
    added: readonly Job[],
  ): Promise<Required<JobSpec>[]> {
    // Of the messages with one key, the first stands, unless a later one replaces it.
    const standing = new Map<string, number>();
    messages.forEach(({ dedupeKey }, index) => {
      if (dedupeKey !== undefined && (messages[index].replace || !standing.has(dedupeKey)))
        standing.set(dedupeKey, index);
    });
    const discarded = [...standing.values()].filter((index) => added[index].id !== jobs[index].opts.jobId);
    const isFreed = await Promise.all(
      discarded.map((index) => freeKey(this.#queue, messages[index], `${added[index].id}`)),
    );
    return discarded.filter((_, place) => isFreed[place]).map((index) => jobs[index]);
  }

  /**
   * BullMQ stores a job and then lists it. If Redis refused the second step, the job is in no list, yet adding it again
   * passes for a duplicate and succeeds. Returns whether any of the jobs was there already.
   */
  async #removeHalfAdded(jobs: readonly Required<JobSpec>[]): Promise<boolean> {
    const found = await Promise.all(
      jobs.map(async ({ opts }) => {
        const id = opts.jobId as string;
        const job = await this.#queue.getJob(id).catch(ignoreWrongType);
        if ((await job?.getState()) === 'unknown') await this.#queue.remove(id);
        return job !== undefined;
      }),
    );
    return found.includes(true);
  }
}

/** A user's jobId may name a key that is no job. That must not hold up the rest. */
function ignoreWrongType(error: Error): undefined {
  if (!error.message.startsWith('WRONGTYPE')) throw error;
}
