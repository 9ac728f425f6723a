/** A message as a Kafka record. */
import type { Message } from '../../base/message.js';
import { callSync } from '../../base/user-code.js';
import { bodyOf } from '../prepare.js';
import { toOwnBytes } from '../utf8.js';

export interface KafkaRecord {
  key: Buffer | null;
  value: Buffer;
  headers: Record<string, string>;
}

export interface RecordOptions<T> {
  /** Records with the same key go to the same partition, in order. Default: the push's `group`, if any. */
  key?(message: Message<T>): string | Uint8Array | null | undefined;
  /** The value. Default: `message.bytes`. */
  encode?(message: Message<T>): string | Uint8Array;
}

/** Above its `socket.request.max.bytes`, 100 MiB by default, a broker hangs up, which would pass for an outage. */
const RECORD_BYTES_MAX = 99 * 2 ** 20;
/** Generous for the lengths, offset and time that come with a record or a header. */
const FRAMING_BYTES = 16;

/** It gets no timestamp of its own: retention goes by that, and could delete an old backlog as it arrives. */
export function toRecord<T>(message: Message<T>, options: RecordOptions<T>): KafkaRecord {
  const key = options.key ? callSync('key', options.key, message) : message.group;
  if (key !== undefined && key !== null && typeof key !== 'string' && !(key instanceof Uint8Array)) {
    throw new TypeError('key must return a string, a Uint8Array or nothing.');
  }
  const headers = Object.fromEntries(Object.entries(message.headers ?? {}).map(([name, value]) => [name, `${value}`]));
  headers['message-id'] = message.id;
  if (message.name !== undefined) headers['message-name'] = message.name;
  const value = bodyOf(message, options.encode);
  const record = { key: key === undefined || key === null ? null : toOwnBytes(key), value, headers };
  if (sizeOf(record) > RECORD_BYTES_MAX) throw new RangeError('The message is too large for Kafka: over 99 MiB.');
  return record;
}

export function sizeOf({ key, value, headers }: KafkaRecord): number {
  let sizeBytes = FRAMING_BYTES + (key?.length ?? 0) + value.length;
  for (const name in headers) sizeBytes += FRAMING_BYTES + Buffer.byteLength(name) + Buffer.byteLength(headers[name]);
  return sizeBytes;
}
