import { isDate, isUint8Array } from 'node:util/types';
import { wallMs } from '../base/clock.js';
import type { Kin } from '../base/family.js';
import type { Headers, JobOptions, Message, Tick } from '../base/message.js';
import {
  boolean,
  checkGivenOptions,
  checkValue,
  integer,
  invalidOption,
  number,
  object,
  oneOf,
  type Rule,
  rule,
} from '../base/options.js';
import {
  type Extras,
  formatLabels,
  freshExtras,
  PRIORITY_MAX,
  PRIORITY_MIN,
  TEXT_MAX_BYTES,
} from '../ring/envelope.js';

export interface PushOptions {
  /** Hold the message back for this long. */
  delayMs?: number;
  /** Or until this time, as a `Date` or in milliseconds since 1970. */
  runAt?: Date | number;
  /** From -128 to 127; lower goes first. Default 0. */
  priority?: number;
  /** Drop the message if it is still waiting this long after the push. */
  ttlMs?: number;
  name?: string;
  headers?: Headers;
  /** How often the job may run. Overrides the consumer's. */
  attempts?: number;
  /** Jobs of one group run one at a time, in the order pushed. Groups take turns. */
  group?: string;
  /** While a message with this key is waiting or delayed, this one is discarded. */
  dedupeKey?: string;
  /** With `dedupeKey`: the earlier message is discarded instead. With `delayMs` that is a debounce. */
  replace?: boolean;
  /** With `dedupeKey`: the key stays taken for this long after the push, even once the job has run. */
  dedupeMs?: number;
  /** How long the job's outcome stays available to `result` and `get`, if that is longer than the consumer says. */
  keepResultsMs?: number;
  /** Pushed with this job, all or none. It runs when each of them is done, dead or gone. */
  children?: readonly Child[];
}

/** A `Queue` of the same store, or a name, which stands for `store.queue(name)`. */
export type QueueOrName<T = unknown> = string | { readonly name: string; push(value: T): string };

export interface Child<T = unknown> {
  queue: QueueOrName<T>;
  value: T;
  options?: PushOptions | undefined;
}

/** For the calls that push no children. */
export type ChildlessOptions = Omit<PushOptions, 'children'>;

export type PushManyOptions<T> = ChildlessOptions | ((value: T, index: number) => ChildlessOptions | undefined);

/** A body as it is to be stored. Any message from `peek`, `pages` or a destination is one. Times are absolute. */
export interface EncodedMessage
  extends Pick<Message, 'codec'>,
    JobOptions,
    Partial<Pick<Message, 'name' | 'headers' | 'priority' | 'dueAt' | 'expiresAt'>> {
  readonly bytes: Uint8Array;
}

/** Where the command gives an `EncodedMessage` its place in a family. Any other copy of a message is a job of its own. */
export const IMPORTED_KIN: unique symbol = Symbol('kin');

/** A century. */
export const DURATION_MAX_MS = 100 * 365 * 24 * 3_600_000;

function isHeaderValue(value: unknown): boolean {
  return typeof value === 'string' || typeof value === 'boolean' || Number.isFinite(value);
}

const KEY_MAX_CHARACTERS = 1024;
/** Room in a parent's labels for the counts that `get` shows. */
const COUNTS_BYTES = 128;

export const attempts: Rule = integer(1, 2 ** 31 - 1);
export const keepResultsMs: Rule = number(0, DURATION_MAX_MS);
export const key: Rule = rule(
  `a string of 1 to ${KEY_MAX_CHARACTERS} characters, without lone surrogates`,
  (value) => typeof value === 'string' && value !== '' && value.length <= KEY_MAX_CHARACTERS && value.isWellFormed(),
);

const RULES = {
  runAt: rule('a Date or milliseconds since 1970, at most a century ahead', (value) => {
    const at = isDate(value) ? value.getTime() : value;
    return typeof at === 'number' && at >= 0 && at <= wallMs() + DURATION_MAX_MS;
  }),
  attempts,
  group: key,
  dedupeKey: key,
  replace: boolean,
  dedupeMs: number(0, DURATION_MAX_MS),
  keepResultsMs,
  children: rule('an array', Array.isArray),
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
export function toExtras(
  options: PushOptions,
  nowMs: number,
  call = 'push',
  schedule?: Tick,
  kin?: Kin,
): Extras | undefined {
  checkGivenOptions(call, options, RULES);
  if (options.children !== undefined && !kin?.parentOf)
    throw invalidOption(`${call}: children goes only with a queue's push, tryPush and request, and with job.push.`);
  const { runAt, priority = 0, ttlMs } = options;
  if (runAt !== undefined && options.delayMs !== undefined)
    throw invalidOption(`${call}: give runAt or delayMs, not both.`);
  const delayMs = runAt === undefined ? (options.delayMs ?? 0) : Math.max(0, Number(runAt) - nowMs);
  if (ttlMs !== undefined && ttlMs <= delayMs) {
    const delay = runAt === undefined ? 'delayMs' : 'the time until runAt';
    throw invalidOption(`${call}: ttlMs (${ttlMs}) counts from the push, so it must be above ${delay} (${delayMs}).`);
  }
  const labels = labelsOf(options, call, schedule, kin);
  if (delayMs === 0 && priority === 0 && ttlMs === undefined && labels === '') return undefined;
  const dueAt = delayMs === 0 ? 0 : nowMs + Math.ceil(delayMs);
  const extras = freshExtras(dueAt, ttlMs === undefined ? 0 : nowMs + Math.ceil(ttlMs), priority, labels);
  extras.hasKeys = (options.group ?? options.dedupeKey) !== undefined;
  extras.keepsResult = !!options.keepResultsMs;
  extras.hasKin = kin !== undefined;
  return extras;
}

function labelsOf(options: PushOptions, call: string, schedule: Tick | undefined, kin: Kin | undefined): string {
  const { name, headers, group, dedupeKey, dedupeMs, replace, attempts: maxAttempts, keepResultsMs } = options;
  if (dedupeKey === undefined && (replace || dedupeMs !== undefined)) {
    throw invalidOption(`${call}: ${replace ? 'replace' : 'dedupeMs'} needs a dedupeKey.`);
  }
  if ((name ?? headers ?? group ?? dedupeKey ?? maxAttempts ?? keepResultsMs ?? schedule ?? kin) === undefined)
    return '';
  // Measured first, since headers that share one large string could fill the heap as JSON.
  let characters = 0;
  for (const header in headers) characters += (headers[header] as string | undefined)?.length ?? 0;
  const labels =
    characters <= TEXT_MAX_BYTES &&
    formatLabels({ name, headers, group, dedupeKey, dedupeMs, replace, maxAttempts, keepResultsMs, schedule, kin });
  const maxBytes = kin?.parentOf ? TEXT_MAX_BYTES - COUNTS_BYTES : TEXT_MAX_BYTES;
  if (!labels || (labels.length * 3 > maxBytes && Buffer.byteLength(labels) > maxBytes)) {
    throw invalidOption(`${call}: name and headers together must be at most ${maxBytes} bytes as JSON, keys included.`);
  }
  return labels;
}

const BYTES = rule('a Uint8Array', isUint8Array);
const CODEC = oneOf('json', 'msgpack', 'raw', 'bytes');
const TICK = rule(
  'the name and tickAt of a schedule',
  (value) => object.accepts(value) && key.accepts((value as Tick).name) && TIME.accepts((value as Tick).tickAt),
);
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
  if ('delayMs' in message || 'ttlMs' in message || 'runAt' in message) {
    throw invalidOption(
      'pushEncoded: give the times dueAt and expiresAt in place of delayMs and ttlMs. dueAt stands for runAt too.',
    );
  }
  const { group, dedupeKey, dedupeMs, replace, maxAttempts: attempts, keepResultsMs, schedule } = message;
  if (schedule !== undefined) checkValue('pushEncoded', 'schedule', schedule, TICK);
  const kin = (message as { [IMPORTED_KIN]?: Kin })[IMPORTED_KIN];
  const given = [name, headers, group, dedupeKey, dedupeMs, replace, attempts, keepResultsMs, schedule, kin];
  const isPlain = priority === 0 && given.every((option) => option === undefined);
  const options = { name, headers, priority, group, dedupeKey, dedupeMs, replace, attempts, keepResultsMs };
  const tick = schedule && { name: schedule.name, tickAt: schedule.tickAt };
  const extras = isPlain ? undefined : toExtras(options, nowMs, 'push', tick, kin);
  if (dueAt <= nowMs && expiresAt === undefined) return extras;
  return Object.assign(extras ?? freshExtras(0, 0, 0, ''), {
    dueAt: dueAt > nowMs ? dueAt : 0,
    expiresAt: expiresAt ?? 0,
  });
}
