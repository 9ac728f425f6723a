/** `get`, `cancel` and `result`. */
import { steadyMicroseconds, wallMs } from '../../base/clock.js';
import { fromFailure } from '../../base/failure.js';
import { abortSignal, checkOptions, checkValue, object, required, text } from '../../base/options.js';
import { Region } from '../../base/region.js';
import type { JobName } from '../../ipc/calls.js';
import { ticketOf } from '../../ring/id.js';
import type { Handle } from '../handle.js';
import { type StoredMessage, toStoredMessage } from '../messages.js';
import type { DeclaredQueue } from '../push/declared-queue.js';
import { key } from '../push-options.js';
import { decodeValue } from './value.js';

/** A message's id, or the key that it was pushed with. */
export type JobReference = string | Readonly<{ dedupeKey: string }>;

export function jobNameOf(call: string, job: JobReference): JobName {
  if (!object.accepts(job)) checkValue(call, 'id', job, text);
  if (typeof job === 'string') return { id: job };
  checkOptions(call, job, { dedupeKey: required(key) });
  return { dedupeKey: job.dedupeKey };
}

export async function getJob<T>(
  handle: Handle,
  queue: string,
  job: JobReference,
): Promise<StoredMessage<T> | undefined> {
  const { records, state, run, finishedAt, value } = await handle.call('get', { queue, job: jobNameOf('get', job) });
  if (!state) return undefined;
  const message = toStoredMessage<T>(Region.of(records), 0, state, run);
  if (state !== 'completed') return message;
  let result: unknown;
  try {
    result = decodeValue(value);
  } catch {
    // As with `data`: looking must work whatever is there. `result` says why.
  }
  return { ...message, attempts: message.attempts + 1, finishedAt, result };
}

export async function awaitResult(
  handle: Handle,
  queue: DeclaredQueue,
  id: string,
  options: { signal?: AbortSignal },
): Promise<unknown> {
  checkValue('result', 'id', id, text);
  checkOptions('result', options, { signal: abortSignal });
  const { producer, marks, loopTurnTicket } = handle.session;
  const ticket = ticketOf(id) ?? -1;
  // It counts as made with the push, however long this thread was held up between the two.
  const isJustPushed = ticket >= loopTurnTicket && producer.hasIssued(id);
  const askedMicroseconds = isJustPushed ? 0 : steadyMicroseconds();
  if (ticket >= 0 && !handle.isClosed) marks.add(queue.key, ticket, wallMs());
  const { value, failure } = await handle.call('result', { queue: queue.name, id, askedMicroseconds }, options.signal);
  if (failure) throw fromFailure(failure);
  return decodeValue(value);
}
