/** The calls about one job. */
import { fromFailure } from '../../base/failure.js';
import { abortSignal, boolean, checkOptions, checkValue, number, object, required, text } from '../../base/options.js';
import { Region } from '../../base/region.js';
import type { JobName } from '../../ipc/calls.js';
import type { Handle } from '../handle.js';
import { type StoredMessage, toStoredMessage } from '../messages.js';
import { DURATION_MAX_MS, key, type PushOptions } from '../push-options.js';
import { decodeValue } from './value.js';

/** A message's id, or the key that it was pushed with. */
export type JobReference = string | Readonly<{ dedupeKey: string }>;

export interface CancelOptions {
  /** With `false`, a job that has started is left alone. Default `true`. */
  running?: boolean;
}

export interface RequestOptions extends PushOptions {
  /** Ends the wait. The job goes on. */
  signal?: AbortSignal;
}

/** The default `keepResultsMs` of a request: long enough to ask again if the engine dies just as the job ends. */
const REQUEST_KEEP_MS = 60_000;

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
  handle.session.progress.flush();
  const { records, state, run, finishedAt, value } = await handle.call('get', { queue, job: jobNameOf('get', job) });
  if (!state) return undefined;
  const message = toStoredMessage<T>(Region.of(records), 0, state, run);
  if (state !== 'completed') return message;
  let result: unknown;
  try {
    result = decodeValue(value);
  } catch {
    // `get` must work even if the value cannot be decoded. `result` throws the reason.
  }
  return { ...message, attempts: message.attempts + 1, finishedAt, result };
}

export async function cancelJob(
  handle: Handle,
  queue: string,
  job: JobReference,
  options: CancelOptions,
): Promise<boolean> {
  checkOptions('cancel', options, { running: boolean });
  return handle.call('cancel', { queue, job: jobNameOf('cancel', job), sparesRunning: options.running === false });
}

export async function awaitResult(
  handle: Handle,
  queue: string,
  id: string,
  options: { signal?: AbortSignal },
): Promise<unknown> {
  checkValue('result', 'id', id, text);
  checkOptions('result', options, { signal: abortSignal });
  const { value, failure } = await handle.call('result', { queue, id }, options.signal);
  if (failure) throw fromFailure(failure);
  return decodeValue(value);
}

export async function request(
  handle: Handle,
  queue: string,
  push: (options: PushOptions) => string,
  options: RequestOptions,
): Promise<unknown> {
  const { signal, pushOptions } = requestSettings(options);
  return awaitResult(handle, queue, push(pushOptions), { signal });
}

/** Throws if the signal is aborted already. */
export function requestSettings(options: RequestOptions): {
  signal: AbortSignal | undefined;
  pushOptions: PushOptions;
} {
  checkValue('request', 'options', options, object);
  const { signal, keepResultsMs = REQUEST_KEEP_MS, ...pushOptions } = options;
  checkOptions(
    'request',
    { signal, keepResultsMs },
    { signal: abortSignal, keepResultsMs: number(1, DURATION_MAX_MS) },
  );
  signal?.throwIfAborted();
  return { signal, pushOptions: { ...pushOptions, keepResultsMs } };
}
