/** Turns messages into requests. */
import { createHash } from 'node:crypto';
import type { Message } from '../../base/message.js';
import { callSync } from '../../base/user-code.js';
import { toJson } from '../json.js';
import { bodyOf, prepareEach } from '../prepare.js';
import { type Target, toTarget } from './head.js';
import type { HttpOptions } from './options.js';

/** Neighbouring messages for one URL, and what each adds to the body. */
interface Run<T> {
  readonly target: Target;
  readonly messages: Message<T>[];
  readonly items: Buffer[];
}

/** It keeps no object for each message: a prepared request lives long enough to make collecting those costly. */
export interface Request<T> {
  readonly target: Target;
  readonly messages: readonly Message<T>[];
  readonly body: Buffer;
  readonly contentType: string;
  readonly idempotencyKey: string;
}

const NEWLINE = 0x0a;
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
  const runs: Run<T>[] = [];
  let last: { href: string; target: Target } | undefined;
  prepareEach(messages, (message) => {
    const href = typeof url === 'string' ? url : String(callSync('url', url, message));
    if (last?.href !== href) last = { href, target: toTarget(href) };
    const item = batch && !encode ? jsonLineOf(message) : bodyOf(message, encode);
    const run = runs.at(-1);
    if (run?.target === last.target && run.items.length < countMax) {
      run.messages.push(message);
      run.items.push(item);
    } else {
      runs.push({ target: last.target, messages: [message], items: [item] });
    }
  });
  return runs.map((run) => toRequest(run, options));
}

export function idsOf({ messages }: Pick<Request<unknown>, 'messages'>): string[] {
  return messages.map(({ id }) => id);
}

function toRequest<T>(run: Run<T>, { batch, encode }: HttpOptions<T>): Request<T> {
  const { target, messages, items } = run;
  // Of every id: a receiver that took two different requests for one would drop messages.
  const idempotencyKey =
    messages.length === 1 ? messages[0].id : createHash('sha256').update(idsOf(run).join()).digest('hex');
  const request = { target, messages, idempotencyKey };
  if (batch === 'ndjson') return { ...request, contentType: 'application/x-ndjson', body: join(items, '', '\n', '\n') };
  if (batch === 'array') return { ...request, contentType: JSON_TYPE, body: join(items, '[', ',', ']') };
  return { ...request, contentType: encode ? JSON_TYPE : CONTENT_TYPES[messages[0].codec], body: items[0] };
}

function jsonLineOf(message: Message): Buffer {
  const bytes = message.codec === 'json' ? message.bytes : undefined;
  return bytes && !bytes.includes(NEWLINE) ? bytes : Buffer.from(toJson(message.data));
}

/** `separator` and `end` are one character each. */
function join(items: readonly Buffer[], start: string, separator: string, end: string): Buffer {
  const body = Buffer.allocUnsafe(items.reduce((sum, { length }) => sum + length + 1, start.length));
  let offset = body.write(start);
  for (const item of items) {
    body.set(item, offset);
    offset += item.length;
    body[offset++] = separator.charCodeAt(0);
  }
  body.write(end, offset - 1);
  return body;
}
