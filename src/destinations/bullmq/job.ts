/** From a message to a BullMQ job that `addBulk` is sure to take. It skips some bad jobs silently and fails on others. */
import type { Job, JobsOptions, Queue } from 'bullmq';
import * as bullmq from 'bullmq';
import { wallMs } from '../../base/clock.js';
import { messageOf, SpillwayError } from '../../base/errors.js';
import { hasRoundedNumber, roundingError } from '../../base/exact-json.js';
import type { Message } from '../../base/message.js';
import {
  boolean,
  checkOptions,
  checkValue,
  either,
  integer,
  invalidOption,
  object,
  type Rule,
  rule,
  text,
} from '../../base/options.js';
import { callSync } from '../../base/user-code.js';
import { textOf } from '../byte-writer.js';
import { toJson } from '../json.js';
import { checkPeer } from '../peers.js';
import { deduplicationOf } from './keys.js';

checkPeer('bullmq');

export interface JobSpec {
  name: string;
  data: unknown;
  opts?: JobsOptions;
}

/** The headers of a message whose value is a whole `JobSpec`. They are stored, so they must not change. */
export const WHOLE_JOB_HEADERS = { bullmq: 'job' } as const;

const finite = rule('a finite number', Number.isFinite);
const anyString = rule('a string', (value) => typeof value === 'string');
const keep = either(boolean, finite, object);

function objectWith(...fields: string[]): Rule {
  return rule(
    `an object with the string ${fields.join(' and ')}`,
    (value) => object.accepts(value) && fields.every((field) => text.accepts(Reflect.get(value as object, field))),
  );
}

const JOB_RULES: Readonly<Record<keyof JobsOptions, Rule>> = {
  attempts: finite,
  backoff: either(finite, objectWith('type')),
  continueParentOnFailure: boolean,
  deduplication: objectWith('id'),
  delay: finite,
  failParentOnFailure: boolean,
  ignoreDependencyOnFailure: boolean,
  jobId: anyString,
  keepLogs: finite,
  lifo: boolean,
  parent: objectWith('id', 'queue'),
  prevMillis: finite,
  priority: integer(0, bullmq.PRIORITY_LIMIT),
  removeDependencyOnFailure: boolean,
  removeOnComplete: keep,
  removeOnFail: keep,
  repeatJobKey: text,
  sizeLimit: finite,
  stackTraceLimit: finite,
  telemetry: object,
  timestamp: finite,
};

class CheckedJob extends bullmq.Job {
  check(call: string): void {
    let json: ReturnType<Job['asJSON']>;
    try {
      json = this.asJSON();
    } catch (error) {
      throw new SpillwayError('ERR_ENCODE', `${call}: the job's data must be JSON. ${messageOf(error)}`);
    }
    if (json.data === undefined) throw new SpillwayError('ERR_ENCODE', `${call}: the job's data must be JSON.`);
    try {
      this.validateOptions(json);
    } catch (error) {
      throw invalidOption(`${call}: ${messageOf(error)}`);
    }
  }
}

/** Applies our checks and BullMQ's own, without Redis. Returns the job as BullMQ would make it. */
export function checkJob(call: string, queue: Queue, { name, data, opts = {} }: JobSpec): Job {
  checkValue(call, 'name', name, anyString);
  checkOptions(call, opts, JOB_RULES);
  const { jobId } = opts;
  // A job is stored beside the queue's own keys, and one that takes such a name is dropped or breaks the queue.
  if (jobId && (Object.hasOwn(queue.keys, jobId) || jobId.startsWith('0:'))) {
    throw invalidOption(`${call}: BullMQ keeps this jobId for itself. Give the id a prefix.`);
  }
  const job = new CheckedJob(queue, name, data, { ...queue.jobsOpts, ...opts, jobId }, jobId);
  job.check(call);
  return job;
}

export function toJob<T>(
  queue: Queue,
  message: Message<T>,
  encode?: (message: Message<T>) => unknown,
): Required<JobSpec> {
  const whole = message.headers?.bullmq === WHOLE_JOB_HEADERS.bullmq ? (message.data as JobSpec) : undefined;
  // A whole job is converted as BullMQ's own `add` would have done it.
  if (whole && !encode) checkNotRounded(message);
  const data = encode ? throughJson(callSync('encode', encode, message)) : whole ? whole.data : jobDataOf(message);
  const opts = { ...optionsOf(message), ...whole?.opts };
  // With the same id each time, BullMQ ignores a repeat for as long as it keeps the job.
  opts.jobId ||= message.id;
  const job = { name: whole?.name ?? message.name ?? queue.name, data, opts };
  // Stored JSON with our own options can fail only the size limit, and checking costs a tenth of adding.
  if (whole || encode || message.codec !== 'json' || queue.jobsOpts.sizeLimit) checkJob('bullmq', queue, job);
  const { delay, timestamp, deduplication } = { ...queue.jobsOpts, ...opts };
  // A delay counts from the job's timestamp if it has one. `replace` can replace only a job that is still delayed.
  if (delay && !timestamp && !deduplication?.replace) {
    opts.delay = Math.max(0, Math.ceil(message.enqueuedAt + delay - wallMs()));
  }
  return job;
}

/** Throws for a value that BullMQ would alter. */
export function jobDataOf(message: Message): unknown {
  checkNotRounded(message);
  return message.codec === 'json' ? message.data : throughJson(message.data);
}

/** BullMQ takes a value, and has no way to take JSON text as it is. */
function checkNotRounded(message: Message): void {
  if (message.codec === 'json' && hasRoundedNumber(textOf(message))) throw roundingError();
}

/** Throws for what BullMQ would alter. A copy too, since BullMQ reads it when `encode` may have reused it. */
function throughJson(data: unknown): unknown {
  return data === undefined ? undefined : JSON.parse(toJson(data));
}

/** What was not asked for is left to the queue's default options. */
function optionsOf(message: Message): JobsOptions {
  const { priority, enqueuedAt, dueAt, maxAttempts } = message;
  const opts: JobsOptions = {};
  const deduplication = deduplicationOf(message);
  if (deduplication) opts.deduplication = deduplication;
  if (maxAttempts !== undefined) opts.attempts = maxAttempts;
  // In BullMQ nothing goes ahead of priority 0.
  if (priority !== 0) opts.priority = Math.max(0, priority);
  if (dueAt > enqueuedAt) opts.delay = dueAt - enqueuedAt;
  return opts;
}
