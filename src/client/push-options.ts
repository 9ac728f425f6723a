import { isUint8Array } from 'node:util/types';
import { wallMs } from '../base/clock.js';
import type { Headers, Message } from '../base/message.js';
import { checkOptions, checkValue, integer, invalidOption, number, object, oneOf, rule } from '../base/options.js';
import { type Extras, PRIORITY_MAX, PRIORITY_MIN, TEXT_MAX_BYTES } from '../ring/envelope.js';

export interface PushOptions {
  /** Hold the message back for this long. */
  delayMs?: number;
  /** From -128 to 127; lower goes first. Default 0. */
  priority?: number;
  /** Drop the message if it is still waiting this long after the push. */
  ttlMs?: number;
  name?: string;
  headers?: Headers;
}

/** A body as it is to be stored. Any message from `peek`, `pages` or a destination is one. Times are absolute. */
export interface EncodedMessage
  extends Pick<Message, 'codec'>,
    Partial<Pick<Message, 'name' | 'headers' | 'priority' | 'dueAt' | 'expiresAt'>> {
  readonly bytes: Uint8Array;
}

/** A century. */
export const DURATION_MAX_MS = 100 * 365 * 24 * 3_600_000;

function isHeaderValue(value: unknown): boolean {
  return typeof value === 'string' || typeof value === 'boolean' || Number.isFinite(value);
}

const RULES = {
  delayMs: number(0, DURATION_MAX_MS),
  priority: integer(PRIORITY_MIN, PRIORITY_MAX),
  ttlMs: number(1, DURATION_MAX_MS),
  name: rule('a string', (value) => typeof value === 'string'),
  headers: rule(
    'a plain object of strings, finite numbers and booleans',
    (value) =>
      object.accepts(value) &&
      Object.prototype.toString.call(value) === '[object Object]' &&
      Object.values(value as object).every((each) => each === undefined || isHeaderValue(each)),
  ),
};

/** `undefined` if the options change nothing, which keeps the record plain. */
export function toExtras(options: PushOptions, nowMs: number): Extras | undefined {
  checkOptions('push', options, RULES);
  const { delayMs = 0, priority = 0, ttlMs, name, headers } = options;
  if (ttlMs !== undefined && ttlMs <= delayMs) {
    throw invalidOption(`push: ttlMs (${ttlMs}) counts from the push, so it must be above delayMs (${delayMs}).`);
  }
  const labels = name === undefined && headers === undefined ? '' : JSON.stringify({ name, headers });
  if (labels.length * 3 > TEXT_MAX_BYTES && Buffer.byteLength(labels) > TEXT_MAX_BYTES) {
    throw invalidOption(`push: name and headers together must be at most ${TEXT_MAX_BYTES} bytes as JSON.`);
  }
  if (delayMs === 0 && priority === 0 && ttlMs === undefined && labels === '') return undefined;
  const dueAt = delayMs === 0 ? 0 : nowMs + Math.ceil(delayMs);
  return freshExtras(dueAt, ttlMs === undefined ? 0 : nowMs + Math.ceil(ttlMs), priority, labels);
}

export function freshExtras(dueAt: number, expiresAt: number, priority: number, labels: string): Extras {
  return { dueAt, expiresAt, priority, attempts: 0, crashes: 0, uncounted: 0, labels, failure: '' };
}

const BYTES = rule('a Uint8Array', isUint8Array);
const CODEC = oneOf('json', 'msgpack', 'raw', 'bytes');
const TIME = rule(
  'whole milliseconds since 1970, at most a century ahead',
  (value) => Number.isInteger(value) && (value as number) > 0 && (value as number) <= wallMs() + DURATION_MAX_MS,
);

/** Other fields, such as `id`, are ignored. One that has expired is accepted, so that its drop is counted. */
export function extrasOfEncoded(message: EncodedMessage, nowMs: number): Extras | undefined {
  checkValue('pushEncoded', 'each message', message, object);
  const { bytes, codec, name, headers, priority = 0, dueAt = nowMs, expiresAt } = message;
  checkValue('pushEncoded', 'bytes', bytes, BYTES);
  checkValue('pushEncoded', 'codec', codec, CODEC);
  if (dueAt !== nowMs) checkValue('pushEncoded', 'dueAt', dueAt, TIME);
  if (expiresAt !== undefined) checkValue('pushEncoded', 'expiresAt', expiresAt, TIME);
  if ('delayMs' in message || 'ttlMs' in message) {
    throw invalidOption('pushEncoded: give the times dueAt and expiresAt in place of delayMs and ttlMs.');
  }
  const isPlain = name === undefined && headers === undefined && priority === 0;
  const extras = isPlain ? undefined : toExtras({ name, headers, priority }, nowMs);
  if (dueAt <= nowMs && expiresAt === undefined) return extras;
  return freshExtras(dueAt > nowMs ? dueAt : 0, expiresAt ?? 0, priority, extras?.labels ?? '');
}
