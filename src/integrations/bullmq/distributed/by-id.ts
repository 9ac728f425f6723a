/** The calls about one job. Each looks in the folder first and in Redis second, the way that a job moves. */
import { setTimeout as sleep } from 'node:timers/promises';
import type { Job } from 'bullmq';
import { performance } from '../../../base/clock.js';
import { SpillwayError } from '../../../base/errors.js';
import { boolean, checkOptions, checkValue, text } from '../../../base/options.js';
import { type CancelOptions, type JobReference, jobNameOf } from '../../../client/jobs/by-id.js';
import type { StoredMessage } from '../../../client/messages.js';
import { script } from '../../../destinations/bullmq/script.js';
import { UnreachableError } from '../../../destinations/contract.js';
import { labelsOfJob } from './labels.js';
import { CALL_MS, type Link } from './link.js';
import { type Outcome, READ_OUTCOME } from './outcomes.js';
import type { Receipts } from './receipts.js';
import { childCountsOf, showCompleted, showJob, stateOf } from './show.js';
import { type Staging, showStaged } from './staging.js';

const POLL_MS = 5;
/** How long a look at a job waits for it to arrive in Redis, while there is a connection. */
const ARRIVAL_MS = 1000;
/** Long enough for those who wait for a job to learn why it is gone. */
const CANCELLED_KEEP_MS = 60_000;

/**
 * Decides a cancel in one step, which BullMQ's `remove` cannot: that refuses a running job, and succeeds for a finished
 * one. Without its lock a run cannot end the job, and with `defa` no worker starts it. It is then safe to remove.
 */
const CONDEMN = script<'yes' | 'no' | 'tick'>(`
local id, job, reason = ARGV[1], prefix .. ARGV[1], "The job was cancelled."
if call("EXISTS", job) == 0 or call("ZSCORE", prefix .. "completed", id) or call("HGET", job, "defa") == reason then
  return "no"
end
if ARGV[2] == "spare" and call("EXISTS", job .. ":lock") == 1 then return "no" end
local schedule = call("HGET", job, "rjk")
local nextAt = schedule and call("ZSCORE", prefix .. "repeat", schedule)
if nextAt and id == "repeat:" .. schedule .. ":" .. nextAt then return "tick" end
call("SET", own .. "outcome:" .. id, '{"kind":"cancelled"}', "PX", ${CANCELLED_KEEP_MS})
local parent = call("HGET", job, "parentKey")
if parent and call("EXISTS", parent) == 1 then call("HSET", parent, "spillway:cancelled:" .. job, 1) end
call("DEL", job .. ":lock")
call("HSET", job, "defa", reason)
return "yes"`);

/** A running job gives its key up to a later push, so it is looked for among the active ones. The latest comes first. */
const HOLDERS = script<string[]>(`
local holders = {}
local holder = call("GET", prefix .. "de:" .. ARGV[1])
if holder and call("EXISTS", prefix .. holder) == 1 and call("HEXISTS", prefix .. holder, "finishedOn") == 0 then
  table.insert(holders, holder)
end
for _, id in ipairs(call("LRANGE", prefix .. "active", 0, -1)) do
  if id ~= holder and call("HGET", prefix .. id, "deid") == ARGV[1] then table.insert(holders, id) end
end
return holders`);

export class JobsById<T> {
  readonly #link: Link;
  readonly #receipts: Receipts;
  readonly #staging: Staging<T> | undefined;

  constructor(link: Link, receipts: Receipts, staging: Staging<T> | undefined) {
    this.#link = link;
    this.#receipts = receipts;
    this.#staging = staging;
  }

  async get(job: JobReference): Promise<StoredMessage<T> | undefined> {
    const [id] = await this.#idsOf('get', job);
    if (id === undefined) return undefined;
    let staged = await this.#staged(id);
    // A job that is on its way may have arrived, and run, before the folder hears of that.
    if (staged && this.#link.isReady && (await this.#hasLeft(id, ARRIVAL_MS))) staged = undefined;
    if (staged) return showStaged(staged);
    const found = await this.#inRedis(id);
    if (found) return found;
    const outcome = await this.#outcomeOf(id);
    return outcome?.kind === 'completed' ? showCompleted(outcome) : undefined;
  }

  async cancel(job: JobReference, options: CancelOptions): Promise<boolean> {
    checkOptions('cancel', options, { running: boolean });
    let hasRemoved = false;
    for (const id of await this.#idsOf('cancel', job)) {
      const isRemoved = (await this.#cancelStaged(id)) || (await this.#cancelInRedis(id, options.running === false));
      hasRemoved ||= isRemoved;
    }
    return hasRemoved;
  }

  async promote(id: string): Promise<boolean> {
    checkValue('promote', 'id', id, text);
    if (!(await this.#hasLeft(id, CALL_MS))) {
      if ((await this.#staged(id))?.state === 'dead') return false;
      throw notArrived('promote');
    }
    return this.#link.call(async (queue) => {
      const job = isJobId(this.#link, id) ? await queue.getJob(id) : undefined;
      if (!(await job?.isDelayed())) return false;
      try {
        await job?.promote();
        return true;
      } catch (error) {
        // It has become due, or gone, meanwhile.
        if (await job?.isDelayed()) throw error;
        return false;
      }
    });
  }

  #inRedis(id: string): Promise<StoredMessage<T> | undefined> {
    return this.#link.call(async (queue, client) => {
      const state = isJobId(this.#link, id) ? await queue.getJobState(id) : 'unknown';
      const job = state === 'unknown' ? undefined : await queue.getJob(id);
      if (!job || state === 'unknown') return undefined;
      const children = await childCountsOf(job, labelsOfJob(job));
      // BullMQ reads no progress, and `null`, as 0.
      const json = job.progress === 0 && (await client.hget(queue.toKey(id), 'progress'));
      return {
        ...showJob<T>(job, stateOf(state)),
        ...(children && { children }),
        ...(json && { progress: JSON.parse(json) }),
      };
    });
  }

  async #outcomeOf(id: string): Promise<Outcome | undefined> {
    const json = await this.#link.run(READ_OUTCOME, id);
    return json === null ? undefined : JSON.parse(json);
  }

  /** A parent's children go on. */
  removeInRedis(id: string, isMeant = (_: Job) => true): Promise<'removed' | 'running' | 'absent'> {
    return this.#link.call(async (queue, client) => {
      const job = await queue.getJob(id);
      if (!job || !isMeant(job)) return 'absent';
      await this.#receipts.jobWillLeave(client, id, labelsOfJob(job));
      return (await queue.remove(id, { removeChildren: false })) === 1 ? 'removed' : 'running';
    });
  }

  /** Keys act in Redis, so the folder's pushes with this one must be there first. The latest job comes first. */
  async #idsOf(call: string, job: JobReference): Promise<string[]> {
    const name = jobNameOf(call, job);
    if ('id' in name) return [name.id];
    await this.#link.ready(CALL_MS);
    for (const id of (await this.#staging?.idsWithKey(name.dedupeKey)) ?? [])
      if (!(await this.#hasLeft(id, CALL_MS)) && (await this.#staged(id))?.state !== 'dead') throw notArrived(call);
    return this.#link.run(HOLDERS, name.dedupeKey);
  }

  async #staged(id: string): Promise<StoredMessage<T> | undefined> {
    this.#link.closed.throwIfAborted();
    const message = await this.#staging?.local.get(id);
    return message?.state === 'completed' ? undefined : message;
  }

  async #hasLeft(id: string, withinMs: number): Promise<boolean> {
    for (const deadlineMs = performance.now() + withinMs; ; await sleep(POLL_MS)) {
      const staged = await this.#staged(id);
      if (!staged) return true;
      if (staged.state === 'dead' || performance.now() >= deadlineMs) return false;
    }
  }

  /** A job that a forwarder holds may have arrived. That ends with its leaving the folder, or with its being put back. */
  async #cancelStaged(id: string): Promise<boolean> {
    for (const deadlineMs = performance.now() + CALL_MS; await this.#staged(id); await sleep(POLL_MS)) {
      if (await this.#staging?.local.cancel(id, { running: false })) return true;
      if (performance.now() >= deadlineMs) throw notArrived('cancel');
    }
    return false;
  }

  async #cancelInRedis(id: string, sparesRunning: boolean): Promise<boolean> {
    if (!isJobId(this.#link, id)) return false;
    const verdict = await this.#link.run(CONDEMN, id, sparesRunning ? 'spare' : '');
    if (verdict === 'tick') {
      const message = "cancel: a schedule's next tick cannot be cancelled on a distributed queue. Use unschedule.";
      throw new SpillwayError('ERR_QUEUE_MODE', message);
    }
    if (verdict === 'no') return false;
    // A worker that has just fetched it fails it at once.
    const deadlineMs = performance.now() + CALL_MS;
    while ((await this.removeInRedis(id)) === 'running' && performance.now() < deadlineMs) await sleep(POLL_MS);
    return true;
  }
}

/** A job is stored beside the queue's other keys, so some ids would name one of those. */
export function isJobId({ queue }: Link, id: string): boolean {
  if (!id.includes(':')) return !Object.hasOwn(queue.keys, id);
  // BullMQ allows exactly two colons, as in a tick's id.
  return id.split(':').length === 3 && !/^(spillway|de|metrics):/.test(id);
}

function notArrived(call: string): UnreachableError {
  return new UnreachableError(`${call}: Redis has not confirmed the job within ${CALL_MS} ms. Nothing was changed.`);
}
