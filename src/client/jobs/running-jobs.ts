import { clearTimeout, performance, setTimeout, wallMs } from '../../base/clock.js';
import { messageOf, SpillwayError } from '../../base/errors.js';
import { toFailure } from '../../base/failure.js';
import { checkValue } from '../../base/options.js';
import type { Region } from '../../base/region.js';
import { callSync, captureContext } from '../../base/user-code.js';
import { CellState } from '../../ipc/board.js';
import { type EndListener, isWatched } from '../../platform/process-end.js';
import { ticketAt } from '../../ring/record.js';
import { decodeAt } from '../codecs.js';
import { KEEP_MS } from '../recent-values.js';
import type { Session } from '../session.js';
import { CancelledHandlers } from './cancelled-handlers.js';
import { type JobReporter, type Run, RunningJob } from './job.js';
import { defaultBackoffMs, GRACE_MIN_MS, type JobSettings, retryDelay } from './options.js';

/** One consumer's jobs from start to outcome. Starting and finishing are writes to the board, and survive a kill. */
export class RunningJobs<T> implements JobReporter<T>, EndListener {
  /** Since the feed last cleared them. */
  readonly ended = { count: 0, busyMs: 0 };
  /** The clock at the last outcome or `readClock`. A job that starts right after another ends needs no new reading. */
  lastSeenMs = 0;
  /** The context in which the consumer was started, for each call into the user's code. */
  readonly inContext = captureContext();
  readonly cancelled: CancelledHandlers;
  readonly #session: Session;
  readonly #queueKey: number;
  readonly #settings: JobSettings;
  readonly #onEnd: () => void;
  readonly #jobs: RunningJob<T>[] = [];
  /** What the board says of each of them. */
  #state: CellState = isWatched() ? CellState.EXCUSED : CellState.STARTED;
  #isStopRequested = false;
  /** The system clock less the steady one, which spares each job a reading. */
  #wallOffsetMs = 0;

  constructor(session: Session, queueKey: number, settings: JobSettings, onEnd: () => void) {
    this.cancelled = new CancelledHandlers(session);
    this.#queueKey = queueKey;
    this.#session = session;
    this.#settings = settings;
    this.#onEnd = onEnd;
  }

  get count(): number {
    return this.#jobs.length;
  }

  get allAwaitClose(): boolean {
    return this.#jobs.every((job) => RunningJob.runOf(job).awaitsClose);
  }

  /** Call this before `start` if time has passed since the last outcome. */
  readClock(): void {
    this.lastSeenMs = performance.now();
  }

  /** Call this with each grant. */
  readWallClock(): void {
    this.#wallOffsetMs = wallMs() - performance.now();
  }

  /** Aborts a job that was cancelled. Whatever its handler does from here is ignored. */
  readonly revoke = (cell: number, stamp: number): void => {
    this.#cancel((run) => run.cell === cell && run.stamp === stamp);
  };

  /** The same for those that the last engine had no time to tell of. */
  readonly checkBoard = (): void => {
    this.#cancel(({ cell, stamp }) => !this.#session.board.holds(cell, stamp));
  };

  #cancel(selects: (run: Run) => boolean): void {
    const jobs = this.#jobs.filter((job) => selects(RunningJob.runOf(job)));
    const { timeoutMs, isPull } = this.#settings;
    for (const job of jobs) {
      const run = RunningJob.runOf(job);
      this.#end(run);
      const leftMs = timeoutMs === undefined ? GRACE_MIN_MS : run.startedAtMs + timeoutMs - this.lastSeenMs;
      if (job.group !== undefined) this.cancelled.add(run, isPull ? 0 : leftMs);
    }
    for (const job of jobs) this.#abort(job, new SpillwayError('ERR_JOB_CANCELLED', 'The job was cancelled.'));
  }

  /** `undefined` if the engine has taken the job back, or it cannot be decoded. */
  start(region: Region, offset: number, cell: number, stamp: number): RunningJob<T> | undefined {
    if (!this.#session.board.move(cell, stamp, CellState.OFFERED, this.#state)) return undefined;
    this.#session.board.noteStart(cell, Math.ceil(this.#wallOffsetMs + this.lastSeenMs));
    let data: T;
    try {
      data = decodeAt(region, offset) as T;
    } catch (error) {
      this.#session.client.callInBackground(
        'failJob',
        { cell, stamp, failure: toFailure(error), retryInMs: undefined },
        true,
      );
      return undefined;
    }
    const run: Run = {
      cell,
      stamp,
      ticket: ticketAt(region, offset),
      isOwnPush: this.#session.producer.hasWritten(region, offset),
      startedAtMs: this.lastSeenMs,
      attemptsMax: this.#settings.attempts,
      slot: this.count,
      timer: undefined,
      onTimeout: undefined,
      overdue: undefined,
      sawFault: false,
      awaitsClose: false,
    };
    const job = new RunningJob(region, offset, data, run, this);
    this.#jobs.push(job);
    const { timeoutMs } = this.#settings;
    if (timeoutMs !== undefined) run.timer = setTimeout(() => this.#timerFired(job, timeoutMs), timeoutMs);
    return job;
  }

  complete(job: RunningJob<T>, value?: unknown): boolean {
    const run = RunningJob.runOf(job);
    if (run.slot < 0 || run.overdue) return false;
    const { cell, stamp } = run;
    const { client } = this.#session;
    const isAwaited = this.#session.marks.has(this.#queueKey, run.ticket, this.#wallOffsetMs + this.lastSeenMs);
    if (isAwaited || (value !== undefined && this.#settings.keepResultsMs > 0)) {
      const encoded = this.#encodeValue(value);
      if (run.slot < 0) return false; // The value's `toJSON` ended it.
      client.callInBackground('finishJob', { cell, stamp, value: encoded }, !isAwaited);
    } else {
      if (value !== undefined && !run.isOwnPush) this.#keepValue(job, run.ticket, value);
      if (run.slot < 0) return false; // One of the value's getters ended it.
      this.#leaveCell(run, CellState.DONE);
    }
    this.#end(run);
    return true;
  }

  /** It may have been cancelled a moment ago. */
  #leaveCell({ cell, stamp }: Run, state: CellState): void {
    const { board } = this.#session;
    if (!board.move(cell, stamp, this.#state, state)) board.release(cell, stamp);
  }

  #keepValue({ enqueuedAt }: RunningJob<T>, ticket: number, value: unknown): void {
    const { recentValues } = this.#session;
    if (this.#wallOffsetMs + this.lastSeenMs - enqueuedAt > KEEP_MS) recentValues.forget(ticket);
    else recentValues.add(ticket, value, this.#encodeValue);
  }

  readonly #encodeValue = (value: unknown): Uint8Array | undefined => this.inContext(this.#settings.encodeValue, value);

  postpone(job: RunningJob<T>, delayMs: number): boolean {
    const run = RunningJob.runOf(job);
    if (run.slot < 0 || run.overdue) return false;
    this.#session.client.callInBackground('postponeJob', { cell: run.cell, stamp: run.stamp, delayMs }, true);
    this.#end(run);
    return true;
  }

  fail(job: RunningJob<T>, error: unknown, wish?: number | 'never'): boolean {
    const run = RunningJob.runOf(job);
    if (run.slot < 0 || run.overdue) return false;
    const failure = toFailure(error);
    const isFinal = wish === 'never' || failure.code === 'ERR_UNRECOVERABLE' || job.attempt >= run.attemptsMax;
    const retryInMs = isFinal ? undefined : Math.ceil(wish ?? this.#backoffMs(job.attempt, error));
    if (run.slot < 0) return false; // The user's backoff function ended it.
    this.#session.client.callInBackground('failJob', { cell: run.cell, stamp: run.stamp, failure, retryInMs }, true);
    this.#end(run);
    return true;
  }

  /**
   * Hands back whatever is still running, without using an attempt. A job that has hung since an uncaught exception may
   * have thrown it, and stays on the board. Returns whether there is one.
   */
  abandon(closersToo: boolean): boolean {
    for (const job of [...this.#jobs]) this.failOverdue(job);
    const jobs = this.#jobs.filter((job) => closersToo || !RunningJob.runOf(job).awaitsClose);
    const runs = jobs.map(RunningJob.runOf);
    for (const run of runs) {
      this.#leaveCell(run, run.sawFault ? CellState.STARTED : CellState.RETURNED);
      this.#end(run);
    }
    for (const job of jobs) this.#abort(job, new SpillwayError('ERR_CLOSED', 'The consumer has closed.'));
    return runs.some(({ sawFault }) => sawFault);
  }

  stopRequested(): void {
    this.#isStopRequested = true;
    this.#setState(CellState.EXCUSED);
  }

  faulted(): void {
    for (const job of this.#jobs) RunningJob.runOf(job).sawFault = true;
  }

  exiting(exitCode: number): void {
    // `await store.close(); process.exit()` is how such a handler ends.
    for (const job of [...this.#jobs]) if (exitCode === 0 && RunningJob.runOf(job).awaitsClose) this.complete(job);
    const sawFault = this.#jobs.some((job) => RunningJob.runOf(job).sawFault);
    if (sawFault || !this.#isStopRequested) this.#setState(CellState.STARTED);
  }

  #setState(state: CellState): void {
    for (const { cell, stamp } of this.#jobs.map(RunningJob.runOf)) {
      this.#session.board.move(cell, stamp, this.#state, state);
    }
    this.#state = state;
  }

  /**
   * The outcome is fixed first, so that whatever the abort sets off cannot change it. With `waits`, a job that will be
   * retried, or that has a group, stays active until `failOverdue`.
   */
  timeOut(job: RunningJob<T>, error: SpillwayError, waits: boolean): void {
    const run = RunningJob.runOf(job);
    if (waits && (job.attempt < run.attemptsMax || job.group !== undefined)) run.overdue = error;
    else this.fail(job, error);
    this.#abort(job, error);
  }

  failOverdue(job: RunningJob<T>): void {
    const run = RunningJob.runOf(job);
    const { overdue } = run;
    run.overdue = undefined;
    if (overdue) this.fail(job, overdue);
  }

  #abort(job: RunningJob<T>, reason: SpillwayError): void {
    this.inContext(() => RunningJob.abort(job, reason));
  }

  #timerFired(job: RunningJob<T>, timeoutMs: number): void {
    const error = new SpillwayError('ERR_JOB_TIMEOUT', `The job ran for longer than its timeoutMs of ${timeoutMs}.`);
    const { onTimeout } = RunningJob.runOf(job);
    if (onTimeout) onTimeout(error);
    else this.timeOut(job, error, false);
  }

  #backoffMs(attempt: number, error: unknown): number {
    try {
      const { backoffMs } = this.#settings;
      const delayMs = this.inContext(() => callSync('backoff', () => backoffMs(attempt, error), undefined));
      checkValue('backoff', 'its result', delayMs, retryDelay);
      return delayMs;
    } catch (fault) {
      const message = `The backoff function failed, so the default backoff is used: ${messageOf(fault)}`;
      this.#session.events.dispatch({ event: 'error', detail: { code: 'ERR_INVALID_OPTION', message } });
      return defaultBackoffMs(attempt);
    }
  }

  #end(run: Run): void {
    const last = this.#jobs.pop() as RunningJob<T>;
    if (run.slot < this.#jobs.length) {
      this.#jobs[run.slot] = last;
      RunningJob.runOf(last).slot = run.slot;
    }
    run.slot = -1;
    if (run.timer) clearTimeout(run.timer);
    this.readClock();
    this.ended.count++;
    this.ended.busyMs += this.lastSeenMs - run.startedAtMs;
    this.#onEnd();
  }
}
