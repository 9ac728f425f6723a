/** A message as a job of Bull Board's. */
import type { JobState, QueueJob, QueueJobJson } from '@bull-board/api/typings/app';
import type { Failure } from '../../base/failure.js';
import { invalidOption } from '../../base/options.js';
import type { StoredMessage } from '../../client/messages.js';
import type { Queue } from '../../client/queue.js';

/** It keeps none of the message's bytes, which may be many. */
export function toJob(queue: Queue, message: StoredMessage, data: unknown, retry: () => Promise<unknown>): QueueJob {
  const { id } = message;
  const json = toJson(message, data);
  const state: JobState = message.state === 'dead' ? 'failed' : message.state;
  return {
    opts: json.opts,
    toJSON: () => json,
    getState: async () => state,
    retry: async () => void (await retry()),
    promote: async () => void (await queue.promote(id)),
    remove: async () => void (await queue.cancel(id)),
    // Without this method, the board would report that it had made the change.
    updateData: () => Promise.reject(invalidOption('A stored message cannot be changed. Add a new one.')),
  };
}

function toJson(message: StoredMessage, data: unknown): QueueJobJson {
  const { id, name = '', priority, enqueuedAt, dueAt, expiresAt, attempts, codec, error } = message;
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
    progress: 0,
    returnvalue: null,
    opts: {
      codec: codec === 'json' ? undefined : codec,
      delay,
      priority: priority || undefined,
      ttlMs: expiresAt && expiresAt - enqueuedAt,
      attempts: message.maxAttempts,
      group: message.group,
      dedupeKey: message.dedupeKey,
      dedupeMs: message.dedupeMs,
      replace: message.replace,
      headers: message.headers,
    },
  };
}

/** The board shows only the stack, which lacks the error's causes. Its timeline has no end without a start. */
function describeFailure({ name, message, stack = '' }: Failure, failedAt: number | undefined): string {
  const lines = [stack.includes(message) ? '' : `${name}: ${message}`, stack];
  if (failedAt) lines.push(`\nFailed at ${new Date(failedAt).toISOString()}`);
  return lines.filter(Boolean).join('\n');
}
