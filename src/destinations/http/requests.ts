/** Turns messages into requests. */
import { createHash } from 'node:crypto';
import type { Message } from '../../base/message.js';
import { areNeighbours, type Body, ByteWriter, roomFor } from '../byte-writer.js';
import { hasControlByte, toJson } from '../json.js';
import { prepareEach, toBody } from '../prepare.js';
import type { Target } from './head.js';
import type { HttpOptions } from './options.js';

/** The options that decide what requests there are. `targetOf` stands for `url`. */
export type RequestPlan<T> = Pick<HttpOptions<T>, 'encode' | 'batch'> & { targetOf(message: Message<T>): Target };
/** Neighbouring messages for one URL: their places in the batch, and where their body starts. */
type Part = Readonly<{ first: number; end: number; offset: number }>;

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
const [LINE_FEED, RETURN, SPACE] = Buffer.from('\n\r ');
/** Each item is followed by one byte: the separator, or the end. */
const FRAMES = {
  ndjson: { start: '', after: Buffer.from('\n\n'), contentType: 'application/x-ndjson' },
  array: { start: '[', after: Buffer.from(',]'), contentType: JSON_TYPE },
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
  { targetOf, encode, batch }: RequestPlan<T>,
  partCount: number,
): Request<T>[] {
  const targets: Target[] = [];
  const items = prepareEach(messages, (message): Body => {
    targets.push(targetOf(message));
    const needsJson = batch && !encode && message.codec !== 'json';
    return needsJson ? { bytes: Buffer.from(toJson(message.data)) } : toBody(message, encode);
  });
  const countMax = batch ? Math.ceil(items.length / partCount) : 1;
  const frame = batch && FRAMES[batch];
  const writer = new ByteWriter(roomFor(items, 1) + FRAME_ROOM_BYTES);
  const itemEnds = new Uint32Array(items.length);
  const parts: Part[] = [];
  for (let first = 0, end = 0; first < items.length; first = end) {
    const endMax = Math.min(items.length, first + countMax);
    while (end < endMax && targets[end] === targets[first]) end++;
    parts.push({ first, end, offset: writer.length });
    if (frame) {
      writer.addText(frame.start);
      addSpaced(writer, items, first, end, itemEnds);
    } else writer.addBody(items[first]);
  }
  const { bytes } = writer;
  if (batch && !encode) blankLineEnds(messages, bytes, itemEnds);
  return parts.map(({ first, end, offset }, index) => {
    const own = messages.slice(first, end);
    if (frame) punctuate(bytes, itemEnds.subarray(first, end), frame.after);
    return {
      target: targets[first],
      messages: own,
      body: bytes.subarray(offset, parts[index + 1]?.offset),
      contentType: frame?.contentType ?? (encode ? JSON_TYPE : CONTENT_TYPES[own[0].codec]),
      idempotencyKey: own.length === 1 ? own[0].id : hashOfIds(own),
    };
  });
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

/** A space follows each item, to keep the place of its separator. */
function addSpaced(writer: ByteWriter, items: readonly Body[], first: number, end: number, ends: Uint32Array): void {
  for (let index = first; index < end; index++) {
    writer.addBody(items[index]);
    ends[index] = writer.length;
    writer.addByte(SPACE);
  }
}

/** Before the separators are in, so that one pass clears the whole batch. */
function blankLineEnds(messages: readonly Message[], bytes: Buffer, ends: Uint32Array): void {
  if (!hasControlByte(bytes)) return;
  prepareEach(messages, (message, index) => {
    const item = bytes.subarray(ends[index - 1], ends[index]);
    if (!hasControlByte(item)) return;
    // In valid JSON a line's end can only be spacing. Writing the value anew would round long numbers.
    void message.data;
    for (let at = 0; at < item.length; at++) if (item[at] === LINE_FEED || item[at] === RETURN) item[at] = SPACE;
  });
}

function punctuate(bytes: Buffer, ends: Uint32Array, [separator, end]: Buffer): void {
  for (let index = 0; index < ends.length; index++) bytes[ends[index]] = index + 1 < ends.length ? separator : end;
}
