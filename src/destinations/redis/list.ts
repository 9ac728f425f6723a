import { checkOptions, oneOf, required } from '../../base/options.js';
import type { Destination } from '../contract.js';
import { VALUE_HEADER_BYTES } from './blob.js';
import { COMMON_RULES, type RedisDestinationOptions, redisDestination } from './destination.js';

export interface RedisListOptions<T = unknown> extends RedisDestinationOptions<T> {
  /** `'RPUSH'` for consumers that pop from the left, `'LPUSH'` for those that pop from the right. */
  command: 'RPUSH' | 'LPUSH';
}

/** Pushes each message onto a Redis list, once. */
export function redisList<T = unknown>(options: RedisListOptions<T>): Destination<T> {
  checkOptions('redisList', options, { ...COMMON_RULES, command: required(oneOf('RPUSH', 'LPUSH')) });
  return redisDestination(options, {
    call: 'redisList',
    lengthCommand: 'LLEN',
    batchSize: 8000,
    writeBlob: `call('${options.command}', key, cmsgpack.unpack(blob))`,
    extraBytes: VALUE_HEADER_BYTES,
    addValues: (blob, _, body) => blob.addBody(body),
  });
}
