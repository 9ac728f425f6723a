/** Turns messages into requests. */
import { createHash } from 'node:crypto';
import type { Message } from '../../base/message.js';
import { callSync } from '../../base/user-code.js';
import { areNeighbours, type Body, ByteWriter, hasControlByte, roomFor, textOf } from '../byte-writer.js';
import { toJson } from '../json.js';
import { prepareEach, toBody } from '../prepare.js';
import { type Target, toTarget } from './head.js';
import type { HttpOptions } from './options.js';

/** Neighbouring messages for one URL: the first one's place in the batch, and where their body starts. */
type Part = Readonly<{ target: Target; first: number; offset: number }>;

/** It keeps no object for each message: a prepared request lives long enough to make collecting those costly. */
export interface Request<T> {
  readonly target: Target;
  readonly messages: readonly Message<T>[];
  readonly body: Buffer;
  readonly contentType: string;
  readonly idempotencyKey: string;
}

const JSON_TYPE = 'application/json';
const FRAME_ROOM_BYTES = 1024;
const FRAMES = {
  ndjson: { start: '', separator: 0x0a, end: '\n', contentType: 'application/x-ndjson' },
  array: { start: '[', separator: 0x2c, end: ']', contentType: JSON_TYPE },
  single: { start: '', separator: 0, end: '', contentType: undefined },
};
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
  const { start, separator, end, contentType } = FRAMES[batch ?? 'single'];
  const writer = new ByteWriter(roomFor(messages, 1) + FRAME_ROOM_BYTES);
  const parts: Part[] = [];
  let part: Part | undefined;
  let last: { href: string; target: Target } | undefined;
  prepareEach(messages, (message, index) => {
    const href = typeof url === 'string' ? url : String(callSync('url', url, message));
    if (last?.href !== href) last = { href, target: toTarget(href) };
    const item = batch && !encode ? asJsonLine(message) : toBody(message, encode);
    if (part?.target === last.target && index - part.first < countMax) {
      writer.addByte(separator);
    } else {
      if (part) writer.addText(end);
      part = { target: last.target, first: index, offset: writer.length };
      parts.push(part);
      writer.addText(start);
    }
    writer.addBody(item);
  });
  writer.addText(end);
  const { bytes } = writer;
  return parts.map(({ target, first, offset }, index) => {
    const own = messages.slice(first, parts[index + 1]?.first);
    return {
      target,
      messages: own,
      body: bytes.subarray(offset, parts[index + 1]?.offset),
      contentType: contentType ?? (encode ? JSON_TYPE : CONTENT_TYPES[own[0].codec]),
      idempotencyKey: own.length === 1 ? own[0].id : hashOfIds(own),
    };
  });
}

export function idsOf({ messages }: Pick<Request<unknown>, 'messages'>): string[] {
  return messages.map(({ id }) => id);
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
