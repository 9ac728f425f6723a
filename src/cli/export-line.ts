/**
 * A message as one line of JSON, and back. The body is `data` where that gives the same bytes again, else `text` if it
 * is UTF-8, else `base64`. The marker, whose value is the version of this form, tells such a line from a user's value.
 */
import { isUtf8 } from 'node:buffer';
import type { DeadLetter, EncodedMessage, StoredMessage } from '../index.js';

const MARKER = '$spillway';
const VERSION = 1;
const BODY_FIELDS = ['data', 'text', 'base64'];
const FIELDS = new Set([
  ...[MARKER, 'codec', 'name', 'headers', 'priority', 'dueAt', 'expiresAt', ...BODY_FIELDS],
  // For the reader only.
  ...['id', 'state', 'enqueuedAt', 'attempts', 'failedAt', 'error'],
]);

export function toExportLine(message: StoredMessage): string {
  const { id, state, enqueuedAt, codec, name, headers, priority, dueAt, expiresAt, attempts } = message;
  const { failedAt, error } = message as Partial<DeadLetter>;
  let line = `{"${MARKER}":${VERSION},"id":"${id}","state":"${state}","enqueuedAt":${enqueuedAt},"codec":"${codec}"`;
  if (name !== undefined) line += `,"name":${JSON.stringify(name)}`;
  if (headers) line += `,"headers":${JSON.stringify(headers)}`;
  if (priority !== 0) line += `,"priority":${priority}`;
  if (attempts > 0) line += `,"attempts":${attempts}`;
  // Pushing a dead letter is a retry, which also clears its times.
  if (error) return `${line},"failedAt":${failedAt},"error":${JSON.stringify(error)},${bodyField(message)}}`;
  if (dueAt > enqueuedAt) line += `,"dueAt":${dueAt}`;
  if (expiresAt !== undefined) line += `,"expiresAt":${expiresAt}`;
  return `${line},${bodyField(message)}}`;
}

function bodyField({ codec, bytes, data }: StoredMessage): string {
  if (codec === 'msgpack' || codec === 'bytes' || !isUtf8(bytes)) return `"base64":"${bytes.toString('base64')}"`;
  const text = bytes.toString();
  return codec === 'json' && encodesAs(data, text) ? `"data":${text}` : `"text":${JSON.stringify(text)}`;
}

function encodesAs(data: unknown, text: string): boolean {
  try {
    return JSON.stringify(data) === text;
  } catch {
    return false; // Nested too deeply.
  }
}

export function isExportLine(value: unknown): value is Record<string, unknown> {
  return typeof value === 'object' && value !== null && MARKER in value;
}

/** Checks the form of the line. The values of the options are left to `pushEncoded`'s own checks. */
export function fromExportLine(line: Record<string, unknown>): EncodedMessage {
  if (line[MARKER] !== VERSION) throw new Error(`${MARKER} is not ${VERSION}, the only form that this release reads.`);
  let bodies = 0;
  for (const field in line) {
    if (!FIELDS.has(field)) throw new Error(`An exported message has no field ${JSON.stringify(field.slice(0, 40))}.`);
    if (BODY_FIELDS.includes(field)) bodies++;
  }
  if (bodies !== 1) throw new Error('An exported message has exactly one of data, text and base64.');
  const { codec, name, headers, priority, dueAt, expiresAt } = line;
  return { bytes: bytesOf(line), codec, name, headers, priority, dueAt, expiresAt } as EncodedMessage;
}

function bytesOf({ codec, data, text, base64 }: Record<string, unknown>): Buffer {
  if (data !== undefined) {
    if (codec === 'json') return Buffer.from(JSON.stringify(data));
    throw new Error('data goes with the codec "json". Other codecs take text or base64.');
  }
  if (text !== undefined) {
    if (typeof text === 'string' && text.isWellFormed()) return Buffer.from(text);
    throw new Error('text must be a string without lone surrogates.');
  }
  // Node's decoder skips what it does not understand.
  const bytes = Buffer.from(String(base64), 'base64');
  if (bytes.toString('base64') === base64) return bytes;
  throw new Error('base64 is not valid, padded Base64.');
}
