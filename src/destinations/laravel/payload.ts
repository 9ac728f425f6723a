/** A job as Laravel's Redis queue stores it. */
import { randomUUID } from 'node:crypto';
import type { Message } from '../../base/message.js';
import { boolean, checkOptions, integer, required, rule } from '../../base/options.js';
import { checkJsonData, serializeJob } from './php.js';

/** A worker reads a job's limits from what was queued, and not from the properties of its class. */
export interface LaravelJob {
  /** A job class, such as `'App\\Jobs\\Send'`, or `'Class@method'` for a string job. */
  name: string;
  /** The object's properties, or the string job's `$data`. Default: the message's value. */
  data?: unknown;
  maxTries?: number;
  maxExceptions?: number;
  /** Rounded up to seconds, as is `timeoutMs`. */
  backoffMs?: number;
  timeoutMs?: number;
  failOnTimeout?: boolean;
}

const NAME = /^[\p{L}_][\p{L}\d_]*(\\[\p{L}_][\p{L}\d_]*)*(@[\p{L}_][\p{L}\d_]*)?$/u;
const OBJECT_HANDLER = 'Illuminate\\Queue\\CallQueuedHandler@call';
const limit = integer(0, 2 ** 31 - 1);
const RULES = {
  name: required(
    rule("a PHP class's full name with no leading backslash, or Class@method", (value) => {
      return typeof value === 'string' && NAME.test(value);
    }),
  ),
  data: rule('any value', () => true),
  maxTries: limit,
  maxExceptions: limit,
  backoffMs: limit,
  timeoutMs: limit,
  failOnTimeout: boolean,
};

/** Checks the job, and returns what makes a message's payload. That throws for data that would not arrive unharmed. */
export function payloadMaker(given: string | LaravelJob): (message: Message) => string {
  const job = typeof given === 'string' ? { name: given } : given;
  checkOptions('laravel job', job, RULES);
  const { name, data: fixedData, maxTries, maxExceptions, backoffMs, timeoutMs, failOnTimeout } = job;
  const [className, method] = name.split('@');
  const fields = JSON.stringify({
    displayName: className,
    job: method ? name : OBJECT_HANDLER,
    // Laravel's script adds to it after taking the job off the queue, and loses a job that has none.
    attempts: 0,
    maxTries,
    maxExceptions,
    failOnTimeout,
    backoff: backoffMs && Math.ceil(backoffMs / 1000),
    timeout: timeoutMs && Math.ceil(timeoutMs / 1000),
  }).slice(1, -1);

  return (message) => {
    let data = fixedData === undefined ? message.data : fixedData;
    if (method) checkJsonData(data);
    else data = { commandName: className, command: serializeJob(className, data) };
    // Not the message's id, which may reach one application twice: its table of failed jobs takes each uuid once.
    const uuid = randomUUID();
    return `{"uuid":"${uuid}","id":"${message.id}",${fields},"data":${JSON.stringify(data) ?? null}}`;
  };
}
