import type { Headers } from '../base/message.js';
import { checkOptions, integer, invalidOption, number, object, rule } from '../base/options.js';
import { type Extras, PRIORITY_MAX, PRIORITY_MIN, TEXT_MAX_BYTES } from '../protocol/envelope.js';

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
  return {
    dueAt: delayMs === 0 ? 0 : nowMs + Math.ceil(delayMs),
    expiresAt: ttlMs === undefined ? 0 : nowMs + Math.ceil(ttlMs),
    priority,
    attempts: 0,
    crashes: 0,
    uncounted: 0,
    labels,
    failure: '',
  };
}
