/** Turns a module into an ordinary handler, which runs the module's default export in worker threads. */
import { doubled } from '../../base/backoff.js';
import { clearTimeout, performance, setTimeout } from '../../base/clock.js';
import { type ErrorCode, type PlainError, SpillwayError } from '../../base/errors.js';
import { type Failure, fromFailure } from '../../base/failure.js';
import { quote } from '../../base/text.js';
import { type Job, UnrecoverableError } from '../jobs/job.js';
import { type Packed, pack, packThrown, unpack } from './crossing.js';
import { Dispatcher } from './dispatcher.js';
import type { Answer, JobMethod } from './messages.js';

const RELOAD_FIRST_MS = 500;
const RELOAD_MAX_MS = 30_000;

export interface ThreadsListener {
  /** Whether jobs should be started. It begins as false, and is false again while the module cannot be loaded. */
  readyChanged(isReady: boolean): void;
  error(error: PlainError): void;
}

/** For a caller that knows of an abort without `job.signal`, which is costly to make. */
export type AbortWatch = (job: Job, listener: (reason: unknown) => void) => void;

const watchSignal: AbortWatch = ({ signal }, listener) => {
  if (signal.aborted) listener(signal.reason);
  else signal.addEventListener('abort', () => listener(signal.reason));
};

export class HandlerThreads {
  readonly #moduleUrl: string;
  readonly #timeoutMs: number | undefined;
  readonly #listener: ThreadsListener;
  readonly #dispatcher: Dispatcher;
  #state: 'loading' | 'ready' | 'closed' = 'loading';
  #reloadTimer: NodeJS.Timeout | undefined;

  /** `moduleUrl` is from `moduleUrlOf`. The listener is not called before this returns. */
  constructor(moduleUrl: string, concurrency: number, timeoutMs: number | undefined, listener: ThreadsListener) {
    this.#moduleUrl = moduleUrl;
    this.#timeoutMs = timeoutMs;
    this.#listener = listener;
    this.#dispatcher = new Dispatcher(moduleUrl, concurrency, (failure) =>
      this.#report(
        'ERR_THREAD_ENDED',
        `A thread of ${quote(moduleUrl)} was ended for what an earlier job left running`,
        failure,
      ),
    );
    void this.#load(0);
  }

  /**
   * Runs one job, and ends its thread if `job.signal` is aborted. If there is a `timeoutMs`, count it from `onStart`, which
   * comes once a thread has loaded the module.
   * A job that cannot be run through no fault of its own is postponed.
   */
  async handle(job: Job, onStart?: () => void, watchAbort: AbortWatch = watchSignal): Promise<unknown> {
    const { id, data, name, headers, group, dedupeKey, schedule, attempt, enqueuedAt } = job;
    const timeoutMs = this.#timeoutMs;
    if (this.#state !== 'ready') return void job.postpone(0);
    let dueAtMs = Infinity;
    let overdueTimer: NodeJS.Timeout | undefined;
    const sent = { id, data: pack(data), name, headers, group, dedupeKey, schedule, attempt, enqueuedAt };
    const started = (): void => {
      onStart?.();
      dueAtMs = performance.now() + (timeoutMs ?? Infinity);
    };
    const run = this.#dispatcher.start(sent, {
      started: timeoutMs === undefined ? undefined : started,
      answer: async (method, args) => {
        const answer = await answerOf(job, method, args);
        // No timeout aborts the signal of a job that has been postponed, but its handler must not keep the thread.
        if (method === 'postpone' && answer.kind === 'returned' && dueAtMs < Infinity)
          overdueTimer ??= setTimeout(
            () => this.#dispatcher.stop(run, overdueError()),
            Math.max(0, dueAtMs - performance.now()),
          );
        return answer;
      },
    });
    watchAbort(job, (reason) => this.#dispatcher.stop(run, reason));
    const outcome = await run.ended.promise;
    clearTimeout(overdueTimer);

    if (outcome.kind === 'returned') return unpack(outcome.packed, classOf);
    if (outcome.kind === 'threw') throw unpack(outcome.packed, classOf);
    if (outcome.kind === 'unreadable') return unencodable(outcome.failure);
    if (outcome.kind === 'unloadable' && this.#state === 'ready') this.#reloadLater(outcome.failure, 1);
    job.postpone(0);
  }

  /** Ends the threads, also those that still run a job. */
  close(): Promise<void> {
    this.#state = 'closed';
    clearTimeout(this.#reloadTimer);
    return this.#dispatcher.close();
  }

  async #load(failureCount: number): Promise<void> {
    const outcome = await this.#dispatcher.start(undefined).ended.promise;
    if (this.#state === 'closed') return;
    if (outcome.kind === 'unloadable') this.#reloadLater(outcome.failure, failureCount + 1);
    else {
      this.#state = 'ready';
      this.#listener.readyChanged(true);
    }
  }

  #reloadLater(failure: Failure, failureCount: number): void {
    const wasReady = this.#state === 'ready';
    this.#state = 'loading';
    this.#reloadTimer = setTimeout(
      () => this.#load(failureCount),
      doubled(RELOAD_FIRST_MS, failureCount, RELOAD_MAX_MS),
    );
    if (wasReady) this.#listener.readyChanged(false);
    this.#dispatcher.spareWaiting();
    this.#report(
      'ERR_HANDLER_MODULE',
      `The handler ${quote(this.#moduleUrl)} cannot be loaded, so its jobs wait`,
      failure,
    );
  }

  #report(code: ErrorCode, summary: string, { message, stack }: Failure): void {
    this.#listener.error({ code, message: `${summary}: ${quote(message)}.`, stack });
  }
}

async function answerOf(job: Job, method: JobMethod, args: Packed): Promise<Answer> {
  try {
    const call = job[method] as (...args: unknown[]) => unknown;
    return { kind: 'returned', packed: pack(await call.apply(job, unpack(args) as unknown[])) };
  } catch (error) {
    return { kind: 'threw', packed: packThrown(error) };
  }
}

function overdueError(): SpillwayError {
  return new SpillwayError('ERR_JOB_TIMEOUT', 'The handler ran for longer than its timeoutMs.');
}

function classOf({ code }: { code?: unknown }): typeof UnrecoverableError | undefined {
  return code === 'ERR_UNRECOVERABLE' ? UnrecoverableError : undefined;
}

/** Like the value that it stands for, it completes the job, and fails whoever encodes it. */
function unencodable(failure: Failure): object {
  return {
    get value(): never {
      throw fromFailure(failure);
    },
  };
}
