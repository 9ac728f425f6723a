/** Turns messages into requests. */
import { createHash } from 'node:crypto';
import type { Message } from '../../base/message.js';
import { callSync } from '../../base/user-code.js';
import { areNeighbours, type Body, ByteWriter, hasControlByte, roomFor, textOf } from '../byte-writer.js';
import { toJson } from '../json.js';
import { prepareEach, toBody } from '../prepare.js';
import { type Target, toTarget } from './head.js';
import type { HttpOptions } from './options.js';

/** Neighbouring messages for one URL, and what each adds to the body. */
interface Part<T> {
  readonly target: Target;
  readonly messages: Message<T>[];
  readonly items: Body[];
}

/** It keeps no object for each message: a prepared request lives long enough to make collecting those costly. */
export interface Request<T> {
  readonly target: Target;
  readonly messages: readonly Message<T>[];
  readonly body: Buffer;
  readonly contentType: string;
  readonly idempotencyKey: string;
}

const JSON_TYPE = 'application/json';
const CONTENT_TYPES: Readonly<Record<Message['codec'], string>> = {
  json: JSON_TYPE,
  msgpack: 'application/msgpack',
  raw: 'text/plain; charset=utf-8',
  bytes: 'application/octet-stream',
};

/** With `batch`, makes at least `partCount` requests. Rejects the messages that no request can be made of. */
export function toRequests<T>(
  messages: readonly Message<T>[],
  options: HttpOptions<T>,
  partCount: number,
): Request<T>[] {
  const { url, encode, batch } = options;
  const countMax = batch ? Math.ceil(messages.length / partCount) : 1;
  const parts: Part<T>[] = [];
  let last: { href: string; target: Target } | undefined;
  prepareEach(messages, (message) => {
    const href = typeof url === 'string' ? url : String(callSync('url', url, message));
    if (last?.href !== href) last = { href, target: toTarget(href) };
    const item = batch && !encode ? asJsonLine(message) : toBody(message, encode);
    const part = parts.at(-1);
    if (part?.target === last.target && part.items.length < countMax) {
      part.messages.push(message);
      part.items.push(item);
    } else {
      parts.push({ target: last.target, messages: [message], items: [item] });
    }
  });
  return parts.map((part) => toRequest(part, options));
}

export function idsOf({ messages }: Pick<Request<unknown>, 'messages'>): string[] {
  return messages.map(({ id }) => id);
}

function toRequest<T>(part: Part<T>, { batch, encode }: HttpOptions<T>): Request<T> {
  const { target, messages, items } = part;
  const request = { target, messages, idempotencyKey: messages.length === 1 ? messages[0].id : hashOfIds(messages) };
  if (batch === 'ndjson') return { ...request, contentType: 'application/x-ndjson', body: join(items, '', '\n', '\n') };
  if (batch === 'array') return { ...request, contentType: JSON_TYPE, body: join(items, '[', ',', ']') };
  return { ...request, contentType: encode ? JSON_TYPE : CONTENT_TYPES[messages[0].codec], body: items[0].bytes };
}

/** It stands for every id, since a receiver that took two different requests for one would drop messages. */
function hashOfIds(messages: readonly Message[]): string {
  const ranges: string[] = [];
  for (let first = 0, last = 0; first < messages.length; first = ++last) {
    while (last + 1 < messages.length && areNeighbours(messages[last], messages[last + 1])) last++;
    ranges.push(last === first ? messages[first].id : `${messages[first].id}..${messages[last].id}`);
  }
  return createHash('sha256').update(ranges.join()).digest('hex');
}

function asJsonLine(message: Message): Body {
  if (message.codec !== 'json') return { bytes: Buffer.from(toJson(message.data)) };
  if (!hasControlByte(message)) return message;
  // In valid JSON a line's end can only be spacing. Writing the value anew would round long numbers.
  void message.data;
  return { bytes: Buffer.from(textOf(message).replace(/[\r\n]/g, ' ')) };
}

/** `separator` and `end` are one character each. */
function join(items: readonly Body[], start: string, separator: string, end: string): Buffer {
  const writer = new ByteWriter(start.length + roomFor(items, 1));
  writer.addText(start);
  for (let index = 0; index < items.length; index++) {
    writer.addBody(items[index]);
    writer.addByte((index + 1 < items.length ? separator : end).charCodeAt(0));
  }
  return writer.bytes;
}
