/** A message as a job of Bull Board's. */
import type { JobState, QueueJob, QueueJobJson } from '@bull-board/api/typings/app';
import type { Failure } from '../../base/failure.js';
import { invalidOption } from '../../base/options.js';
import type { StoredMessage } from '../../client/messages.js';
import type { PushOptions } from '../../client/push-options.js';
import type { Queue } from '../../client/queue.js';
import { dataOf, isStandIn, type View } from './data.js';

/** What the form's field for a name holds when a job has none. */
const NO_NAME = '__default__';
const DROPPED_KEYS = new Set(['__proto__', 'constructor', 'prototype']);

/** It keeps none of the message's bytes, which may be many. */
export function toJob(
  queue: Queue,
  message: StoredMessage,
  view: View,
  retry: () => Promise<unknown>,
): QueueJob & { id: string } {
  const { id } = message;
  const json = toJson(message, view);
  let state: JobState = message.state === 'dead' ? 'failed' : message.state;
  return {
    // The board's type lacks it, but a job's page asks for its flow, and that answer needs it.
    id,
    opts: json.opts,
    toJSON: () => json,
    getState: async () => state,
    retry: async () => void (await retry()),
    promote: async () => void (await queue.promote(id)),
    // The board offers this only for a job that is not running, but the job may have started since.
    remove: async () => {
      if (await queue.cancel(id, { running: false })) return;
      // The board asks for the state again, and has a message of its own for an active job.
      if ((await queue.get(id))?.state === 'active') state = 'active';
      throw invalidOption('The job has started or ended meanwhile.');
    },
    // Without this method, the board would report that it had made the change.
    updateData: () => Promise.reject(invalidOption('A stored message cannot be changed. Add a new one.')),
  };
}

function toJson(message: StoredMessage, view: View): QueueJobJson {
  const data = dataOf(message, view);
  const { id, name = '', priority, enqueuedAt, dueAt, attempts, error } = message;
  const delay = dueAt > enqueuedAt ? dueAt - enqueuedAt : undefined;
  return {
    id,
    name,
    data,
    timestamp: enqueuedAt,
    processedOn: message.startedAt,
    processedBy: message.pid === undefined ? undefined : `process ${message.pid}`,
    delay,
    priority,
    attemptsMade: attempts,
    failedReason: error?.message ?? '',
    stacktrace: error ? [describeFailure(error, message.failedAt)] : [],
    progress: progressOf(message),
    returnvalue: null,
    opts: {
      codec: message.codec,
      copyOf: survivesForm(message, data, view) ? undefined : id,
      // A retry and a promotion also set `dueAt`, but that delay is no option of the job's.
      delay: message.state === 'delayed' && attempts === 0 && !error ? delay : undefined,
      ...pushOptionsOf(message),
    },
  };
}

/** The board draws a number, or an object's `progress`, as a ring of percent. Its "Progress" tab shows objects and text. */
function progressOf({ progress, children }: StoredMessage): QueueJobJson['progress'] {
  if (children) {
    const { total, completed, dead, gone } = children;
    const endedPercent = total === 0 ? 100 : Math.floor((100 * (completed + dead + gone)) / total);
    return { progress: progress ?? endedPercent, children };
  }
  // Its schema has no place for an array, and it would show neither of the others.
  if (progress === null || typeof progress === 'boolean' || Array.isArray(progress)) return { progress };
  return (progress ?? 0) as QueueJobJson['progress'];
}

/** The type makes sure that a duplicate gets every option of `push`. */
function pushOptionsOf(
  message: StoredMessage,
): Record<Exclude<keyof PushOptions, 'name' | 'delayMs' | 'runAt' | 'children'>, unknown> {
  const { priority, enqueuedAt, expiresAt, maxAttempts, group, dedupeKey, dedupeMs, replace, headers } = message;
  const ttlMs = expiresAt && expiresAt - enqueuedAt;
  return {
    priority: priority || undefined,
    ttlMs,
    attempts: maxAttempts,
    group,
    dedupeKey,
    dedupeMs,
    keepResultsMs: message.keepResultsMs,
    replace,
    headers,
  };
}

/** Whether "Duplicate" would send back exactly this message. */
function survivesForm({ name, codec, bytes, schedule }: StoredMessage, data: unknown, view: View): boolean {
  if (view.hasDataFormatter || view.hasNameFormatter || (name !== undefined && nameFromForm(name) !== name))
    return false;
  return codec === 'json' && !schedule && !isStandIn(data) && bytes.equals(Buffer.from(jsonFromForm(data)));
}

/** The form turns data such as 0 or null into `{}`, and its HTTP client drops some keys. */
export function jsonFromForm(data: unknown): string {
  return JSON.stringify(data || {}, (key, value) => (DROPPED_KEYS.has(key) ? undefined : value));
}

/** The form's field holds one line. */
export function nameFromForm(text: string): string | undefined {
  const name = text.replace(/[\r\n]/g, '');
  return name === '' || name === NO_NAME ? undefined : name;
}

/** The board shows only the stack, which lacks the error's causes. Its timeline has no end without a start. */
function describeFailure({ name, message, stack = '' }: Failure, failedAt: number | undefined): string {
  const lines = [stack.includes(message) ? '' : `${name}: ${message}`, stack];
  if (failedAt) lines.push(`\nFailed at ${new Date(failedAt).toISOString()}`);
  return lines.filter(Boolean).join('\n');
}
