/** A job as Laravel's Redis queue stores it. */
import { randomUUID } from 'node:crypto';
import type { Message } from '../../base/message.js';
import { boolean, checkOptions, integer, required, rule } from '../../base/options.js';
import { checkJsonData, harmlessJson, serializeJob } from './php.js';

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

  const middle = `",${fields},"data":`;
  return (message) => {
    let json = method && fixedData === undefined && message.codec === 'json' ? harmlessJson(message.bytes) : undefined;
    if (json === undefined) {
      const data = fixedData === undefined ? message.data : fixedData;
      if (method) checkJsonData(data);
      json = JSON.stringify(method ? data : { commandName: className, command: serializeJob(className, data) });
    }
    return `${nextUuidField()}${message.id}${middle}${json ?? null}}`;
  };
}

const UUID_ENDINGS = Array.from({ length: 256 }, (_, index) => `${index.toString(16).padStart(2, '0')}","id":"`);
let uuidStart = '';
let uuidCount = 0;

/**
 * The payload up to its id. The uuid is not the message's id, which may reach one application twice, while its table of
 * failed jobs takes each uuid once. The last byte counts up, since a whole new uuid costs a fifth of a job.
 */
function nextUuidField(): string {
  const index = uuidCount++ % UUID_ENDINGS.length;
  if (index === 0) uuidStart = `{"uuid":"${randomUUID()}`.slice(0, -2);
  return uuidStart + UUID_ENDINGS[index];
}
