/**
 * What a push says about a job, as it travels with the job. In Redis it is one more of the job's options, so that `data`
 * stays what a plain BullMQ worker expects. Both forms are stored, so fields may be added but not changed.
 */
import type { Job, JobsOptions, Queue } from 'bullmq';
import { wallMs } from '../../../base/clock.js';
import { ignoringErrors } from '../../../base/errors.js';
import type { Headers, JobOptions, Message, Tick } from '../../../base/message.js';
import { type PushOptions, toExtras } from '../../../client/push-options.js';
import { deduplicationOf } from '../../../destinations/bullmq/keys.js';

export interface Labels {
  enqueuedAt: number;
  dueAt?: number | undefined;
  expiresAt?: number | undefined;
  priority?: number | undefined;
  name?: string | undefined;
  headers?: Headers | undefined;
  dedupeKey?: string | undefined;
  dedupeMs?: number | undefined;
  replace?: boolean | undefined;
  maxAttempts?: number | undefined;
  keepResultsMs?: number | undefined;
  schedule?: Tick | undefined;
  /** The forwarder's batch that brought it: see receipts.ts. */
  batch?: readonly [epoch: string, number: number] | undefined;
  /** Of a parent: the queues of its children in their order, each with how many in a row go there. */
  childQueues?: [queue: string, count: number][] | undefined;
  /** Of a schedule, whose ticks all have the same labels. */
  ttlMs?: number | undefined;
  /** It has no labels of its own, since a plain BullMQ producer added it. */
  isPlain?: true;
}

type LabelledOptions = JobsOptions & { spillway?: string };

/** BullMQ has nothing ahead of a job without a priority, so -128 to 127 become its 1 to 256. */
const PRIORITY_OFFSET = 129;

/** Checks the options as a local push would. */
export function labelsOfPush(call: string, options: PushOptions, nowMs: number): Labels {
  const extras = toExtras(options, nowMs, call);
  const { priority, name, headers, dedupeKey, dedupeMs, replace, attempts: maxAttempts, keepResultsMs } = options;
  return {
    enqueuedAt: nowMs,
    dueAt: extras?.dueAt || undefined,
    expiresAt: extras?.expiresAt || undefined,
    ...{ priority, name, headers, dedupeKey, dedupeMs, replace, maxAttempts, keepResultsMs },
  };
}

export function bullOptionsOf(labels: Labels, jobId?: string): JobsOptions {
  const { priority = 0, dueAt, maxAttempts, childQueues } = labels;
  const options: LabelledOptions = { priority: priority + PRIORITY_OFFSET, spillway: JSON.stringify(labels) };
  if (jobId !== undefined) options.jobId = jobId;
  if (maxAttempts !== undefined) options.attempts = maxAttempts;
  if (labels.dedupeKey !== undefined) options.deduplication = deduplicationOf(labels);
  // BullMQ would count a parent's delay from the end of its last child, so the consumer sees to that.
  if (dueAt && !childQueues) options.delay = Math.max(0, dueAt - wallMs());
  return options;
}

export function bullNameOf(labels: Labels, queue: Pick<Queue, 'name'>): string {
  return labels.name ?? queue.name;
}

/** `undefined` for what a plain producer added. */
export function storedLabelsOf(options: JobsOptions | undefined): Labels | undefined {
  const json = (options as LabelledOptions | undefined)?.spillway;
  return json === undefined ? undefined : (ignoringErrors(() => JSON.parse(json)) ?? undefined);
}

export function labelsOfJob(job: Job): Labels {
  const labels = storedLabelsOf(job.opts) ?? plainLabelsOf(job);
  if (job.repeatJobKey === undefined) return labels;
  // BullMQ adds a tick ahead of time, and names it after the time at which it is due.
  const tickAt = Number(job.id?.slice(job.id.lastIndexOf(':') + 1)) || job.timestamp;
  const expiresAt = labels.ttlMs && tickAt + labels.ttlMs;
  return { ...labels, enqueuedAt: tickAt, expiresAt, schedule: { name: job.repeatJobKey, tickAt } };
}

function plainLabelsOf({ name, timestamp, opts }: Job): Labels {
  return {
    isPlain: true,
    enqueuedAt: timestamp,
    dueAt: timestamp + (opts.delay ?? 0),
    priority: Math.min(Math.max(opts.priority ?? 0, 1), 256) - PRIORITY_OFFSET,
    name,
    dedupeKey: opts.deduplication?.id,
    maxAttempts: opts.attempts || undefined,
  };
}

/** As `get` shows them: a job's options are absent unless they were given. */
export function shownLabelsOf(labels: Labels): Omit<Message, 'id' | 'data' | 'bytes' | 'codec'> & JobOptions {
  const { name, headers, priority = 0, enqueuedAt, dueAt = enqueuedAt, expiresAt } = labels;
  const { dedupeKey, dedupeMs, replace, maxAttempts, keepResultsMs, schedule } = labels;
  const options = Object.entries({ dedupeKey, dedupeMs, replace, maxAttempts, keepResultsMs, schedule });
  const given = Object.fromEntries(options.filter(([, value]) => value !== undefined));
  return { name, headers, priority, enqueuedAt, dueAt, expiresAt, ...given };
}
