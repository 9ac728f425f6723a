import { pack } from 'msgpackr';
import type { Message } from '../../base/message.js';
import { boolean, callable, checkOptions, required } from '../../base/options.js';
import { callSync } from '../../base/user-code.js';
import { textOf } from '../byte-writer.js';
import type { Destination } from '../contract.js';
import type { BlobWriter } from './blob.js';
import { COMMON_RULES, type RedisDestinationOptions, redisDestination } from './destination.js';

export interface RedisSortedSetOptions<T = unknown> extends RedisDestinationOptions<T> {
  /** A finite number, such as `message.priority` or `message.dueAt / 1000`. */
  score(message: Message<T>): number;
  /** Hand over delayed messages at once, for consumers that wait until the score is due. Default: false. */
  sendEarly?: boolean;
}

const SCORE_AND_ID_BYTES = 72;
const RULES = { ...COMMON_RULES, score: required(callable), sendEarly: boolean };

/** Adds each message to a Redis sorted set, once. Equal members merge, so the default member is `{ id, data }`. */
export function redisSortedSet<T = unknown>(options: RedisSortedSetOptions<T>): Destination<T> {
  checkOptions('redisSortedSet', options, RULES);
  const { score, sendEarly = false } = options;
  const destination = redisDestination<T>(options, {
    call: 'redisSortedSet',
    lengthCommand: 'ZCARD',
    batchSize: 2000,
    writeBlob: `call('ZADD', key, cmsgpack.unpack(blob))`,
    extraBytes: SCORE_AND_ID_BYTES,
    callsUser: true,
    addValues(blob, message, body) {
      const value = callSync('score', score, message);
      // Redis would refuse it half way through the batch.
      if (!Number.isFinite(value)) throw new TypeError('score must return a finite number.');
      blob.addText(String(value));
      if (options.encode) blob.addBody(body);
      else addMember(blob, message);
    },
  });
  return { ...destination, sendEarly };
}

/** The id comes first: Redis orders equal scores by member, and ids sort in the order of pushing. */
function addMember(blob: BlobWriter, message: Message): void {
  const { id, codec } = message;
  const writer = blob.begin();
  if (codec === 'json') {
    writer.addText(`{"id":"${id}","data":${textOf(message)}}`);
  } else if (codec === 'msgpack') {
    // The stored bytes take the place of the one-byte nil.
    writer.addBytes(pack({ id, data: null }).subarray(0, -1));
    writer.addBody(message);
  } else {
    writer.addText(JSON.stringify({ id, data: codec === 'raw' ? textOf(message) : message.bytes.toString('base64') }));
  }
  blob.end();
}
