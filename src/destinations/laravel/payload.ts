/** A job as Laravel's Redis queue stores it. */
import { randomUUID } from 'node:crypto';
import type { Message } from '../../base/message.js';
import { boolean, checkOptions, integer, matching, required, rule } from '../../base/options.js';
import type { ByteWriter } from '../byte-writer.js';
import { checkJsonData, isHarmlessJson, serializeJob } from './php.js';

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
  name: required(matching("a PHP class's full name with no leading backslash, or Class@method", NAME)),
  data: rule('any value', () => true),
  maxTries: limit,
  maxExceptions: limit,
  backoffMs: limit,
  timeoutMs: limit,
  failOnTimeout: boolean,
};

/** Throws for data that would not arrive unharmed. */
export type PayloadWriter<T = unknown> = (writer: ByteWriter, message: Message<T>) => void;

/** Checks the job. */
export function payloadWriter(given: string | LaravelJob): PayloadWriter {
  const job = typeof given === 'string' ? { name: given } : given;
  checkOptions('laravel job', job, RULES);
  const { name, data: fixedData, maxTries, maxExceptions, backoffMs, timeoutMs, failOnTimeout } = job;
  const [className, method] = name.split('@');
  const fields = {
    displayName: className,
    job: method ? name : OBJECT_HANDLER,
    // Laravel's script adds to it after taking the job off the queue, and loses a job that has none.
    attempts: 0,
    maxTries,
    maxExceptions,
    failOnTimeout,
    backoff: backoffMs && Math.ceil(backoffMs / 1000),
    timeout: timeoutMs && Math.ceil(timeoutMs / 1000),
  };

  const middleOf = (all: object): Buffer => Buffer.from(`",${JSON.stringify(all).slice(1, -1)},"data":`);
  const middle = middleOf(fields);
  return (writer, message) => {
    const { maxAttempts } = message;
    writer.addBytes(nextUuidField());
    writer.addId(message);
    writer.addBytes(maxAttempts === undefined ? middle : middleOf({ ...fields, maxTries: maxAttempts }));
    if (method && fixedData === undefined && isHarmlessJson(message)) {
      writer.addBody(message);
    } else {
      const data = fixedData === undefined ? message.data : fixedData;
      if (method) checkJsonData(data);
      const value = method ? data : { commandName: className, command: serializeJob(className, data) };
      writer.addText(JSON.stringify(value) ?? 'null');
    }
    writer.addByte(CLOSING_BRACE);
  };
}

const CLOSING_BRACE = 0x7d;
const HEX_CODES = Buffer.from('0123456789abcdef');
const UUID_START = '{"uuid":"';
const uuidField = Buffer.from(`${UUID_START}${randomUUID()}","id":"`);
const UUID_END = uuidField.indexOf('"', UUID_START.length);
let uuidCount = 0;

/**
 * The payload up to its id. The uuid is not the message's id, which may reach one application twice, while its table of
 * failed jobs takes each uuid once. The last byte counts up, since a whole new uuid costs a fifth of a job.
 */
function nextUuidField(): Buffer {
  uuidCount = (uuidCount + 1) % 256;
  if (uuidCount === 0) uuidField.write(randomUUID(), UUID_START.length);
  uuidField[UUID_END - 2] = HEX_CODES[uuidCount >> 4];
  uuidField[UUID_END - 1] = HEX_CODES[uuidCount & 15];
  return uuidField;
}
