/** Adds a batch of jobs, and makes up for the ways in which `addBulk` can succeed without having added one. */
import { setImmediate as nextTurn } from 'node:timers/promises';
import type { Job, Queue } from 'bullmq';
import { RejectedError } from '../contract.js';
import { idsOf } from '../prepare.js';
import type { JobSpec } from './job.js';
import { freeKey, type HasExpired, type Keyed } from './keys.js';

const JOBS_PER_PART = 125;

export class JobAdder {
  readonly #queue: Queue;
  readonly #hasExpired: HasExpired | undefined;
  /** The next jobs may have been sent before, by this process or by one that died. */
  #mayRepeat = true;

  constructor(queue: Queue, hasExpired?: HasExpired) {
    this.#hasExpired = hasExpired;
    this.#queue = queue;
  }

  /** Returns for each message the id of the job that will run for it: its own, a duplicate's, or none if it was replaced. */
  async add(messages: readonly Keyed[], jobs: Required<JobSpec>[]): Promise<(string | undefined)[]> {
    const mayRepeatNext = this.#mayRepeat && (await this.#removeHalfAdded(jobs));
    this.#mayRepeat = true;
    const added = await this.#addInParts(jobs);
    const standing = standingOf(messages);
    const discarded = [...standing.values()].filter((index) => added[index].id !== jobs[index].opts.jobId);
    // For a job that it discards as a duplicate, BullMQ returns the id of the job that holds the key.
    const isFreed = await Promise.all(
      discarded.map((index) => freeKey(this.#queue, messages[index], `${added[index].id}`, this.#hasExpired)),
    );
    const freed = discarded.filter((_, place) => isFreed[place]);
    for (const [place, job] of (await this.#addInParts(freed.map((index) => jobs[index]))).entries())
      added[freed[place]] = job;
    this.#mayRepeat = mayRepeatNext;

    // A refusal comes as a negative number in place of the id.
    const refused = messages.filter((_, index) => typeof added[index].id === 'number');
    if (refused.length > 0) {
      const delivered = messages.filter((message) => !refused.includes(message));
      const reason = "BullMQ refused the job: its parent is missing, or its id belongs to another parent's child.";
      throw new RejectedError(idsOf(refused), reason, { delivered: idsOf(delivered) });
    }
    return messages.map(({ dedupeKey }, index) => {
      const stands = dedupeKey === undefined ? index : (standing.get(dedupeKey) as number);
      return stands > index ? undefined : added[stands].id;
    });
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

/** For each key, the place of the message that stands: the first, unless a later one replaces it. */
function standingOf(messages: readonly Keyed[]): Map<string, number> {
  const standing = new Map<string, number>();
  messages.forEach(({ dedupeKey, replace }, index) => {
    if (dedupeKey !== undefined && (replace || !standing.has(dedupeKey))) standing.set(dedupeKey, index);
  });
  return standing;
}
