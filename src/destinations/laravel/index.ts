/** The destination for Laravel's Redis queue. */

import { wallMs } from '../../base/clock.js';
import type { Message } from '../../base/message.js';
import {
  boolean,
  callable,
  checkOptions,
  either,
  invalidOption,
  object,
  required,
  rule,
  text,
} from '../../base/options.js';
import { callSync } from '../../base/user-code.js';
import type { Destination } from '../contract.js';
import { COMMON_RULES, type RedisDestinationOptions, redisDestination } from '../redis/destination.js';
import { type LaravelJob, type PayloadWriter, payloadWriter } from './payload.js';

export type { LaravelJob } from './payload.js';

export interface LaravelOptions<T = unknown> extends Omit<RedisDestinationOptions<T>, 'key' | 'encode'> {
  /** The application's `database.redis.options.prefix`. It has no default, since Laravel's differs from app to app. */
  prefix: string;
  /** Default: `'default'`. */
  queue?: string;
  /**
   * Whether the application puts the queue's name in braces on a Cluster, as Laravel does from 13.5. Required there if
   * `prefix` has a hash tag and `queue` has none.
   */
  addsBraces?: boolean;
  /** A string stands for `{ name }`. If a function throws, that message becomes a dead letter. */
  job: string | LaravelJob | ((message: Message<T>) => string | LaravelJob);
}

const PAYLOAD_FIELDS_BYTES = 160;
const HASH_TAG = /^[^{]*\{[^}]+\}/;
const { key: _key, encode: _encode, ...REDIS_RULES } = COMMON_RULES;
const RULES = {
  ...REDIS_RULES,
  prefix: required(
    rule("the application's database.redis.options.prefix, or '' for none", (value) => typeof value === 'string'),
  ),
  queue: text,
  addsBraces: boolean,
  job: required(either(text, object, callable)),
};

/**
 * The blob holds a payload for each job, after its due time in seconds or false. Redis does not roll a script back, so
 * the first lines meet a wrong type or an ACL on any of the three keys while nothing is stored.
 */
const WRITE_BLOB = `
  local notify, delayed = key .. ':notify', key .. ':delayed'
  call('LLEN', key)
  call('ZADD', delayed, 'XX', 0, '')
  call('RPUSH', notify, '1')
  call('RPOP', notify)
  local values, ready, tokens, later, count = { cmsgpack.unpack(blob) }, {}, {}, {}, 0
  for i = 1, #values, 2 do
    if values[i] then
      later[#later + 1] = values[i]
      later[#later + 1] = values[i + 1]
    else
      count = count + 1
      ready[count], tokens[count] = values[i + 1], '1'
    end
  end
  if count > 0 then
    call('RPUSH', key, unpack(ready))
    call('RPUSH', notify, unpack(tokens))
  end
  if #later > 0 then call('ZADD', delayed, unpack(later)) end`;

/** Queues a job for `artisan queue:work` for each message, once. */
export function laravel<T = unknown>(options: LaravelOptions<T>): Destination<T> {
  checkOptions('laravel', options, RULES);
  const { prefix, queue = 'default', addsBraces, job, ...redisOptions } = options;
  const key = `${prefix}queues:${queue}`;
  // On a Cluster, a queue's keys must share a slot, by a hash tag. Before 13.5, Laravel works there only if it is given one.
  const clusterKey = (): string => {
    if (HASH_TAG.test(queue)) return key;
    if (addsBraces === undefined && HASH_TAG.test(prefix)) {
      throw invalidOption(
        "laravel: on a Cluster, with a hash tag in prefix, the key depends on Laravel's version. " +
          'Set addsBraces to true for 13.5 or later, and to false for an earlier one.',
      );
    }
    return addsBraces === false ? key : `${prefix}queues:{${queue}}`;
  };
  const keyed = { ...redisOptions, key, clusterKey };
  const writePayload: PayloadWriter<T> =
    typeof job === 'function'
      ? (writer, message) => payloadWriter(callSync('job', job, message))(writer, message)
      : payloadWriter(job);
  const destination = redisDestination<T>(keyed, {
    call: 'laravel',
    lengthCommand: 'LLEN',
    batchSize: 4000,
    writeBlob: WRITE_BLOB,
    extraBytes: PAYLOAD_FIELDS_BYTES + (typeof job === 'string' ? 2 * job.length : 0),
    addValues(blob, message) {
      const { dueAt, enqueuedAt } = message;
      const isDelayed = dueAt > enqueuedAt && dueAt > wallMs();
      blob.addText(isDelayed ? String(Math.ceil(dueAt / 1000)) : undefined);
      writePayload(blob.begin(), message);
      blob.end();
    },
  });
  return { ...destination, sendEarly: true };
}
