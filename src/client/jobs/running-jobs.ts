import { performance, wallMs } from '../../base/clock.js';
import { SpillwayError } from '../../base/errors.js';
import { toFailure } from '../../base/failure.js';
import type { Region } from '../../base/region.js';
import { captureContext } from '../../base/user-code.js';
import { CellState, LEASE_CELL_COUNT } from '../../ipc/board.js';
import { type EndListener, isWatched } from '../../platform/process-end.js';
import { isStopCode } from '../../platform/stop-request.js';
import { keepsResultAt } from '../../ring/envelope.js';
import { ticketAt } from '../../ring/record.js';
import { decodeAt } from '../codecs.js';
import type { PushOptions } from '../push-options.js';
import type { Session } from '../session.js';
import { checkedBackoffMs } from './backoff.js';
import { type ChildOutcome, readChildren } from './children.js';
import { RunPushes } from './follow-ups.js';
import { type JobReporter, type Run, RunningJob } from './job.js';
import type { JobSettings } from './options.js';
import { progressJsonOf } from './progress.js';
import { type RunEvent, TRANSITIONS } from './run-states.js';
import { Slot, type SlotListener } from './slot.js';

export type JobSlot<T> = Slot<RunningJob<T>>;

export interface RunListener<T> {
  /** Call this once for each run whose outcome counts, with its value or its error. */
  announce(event: 'completed' | 'failed', job: RunningJob<T>, detail: unknown): void;
  jobEnded(): void;
  wakeEngine(): void;
  /** A handler has hung through its grace, and its slot is free. */
  slotGivenUp(): void;
}

const { runOf } = RunningJob;

/**
 * One consumer's jobs from start to outcome: it moves each through the table of run-states.ts, and carries the effects
 * out. Starting and finishing are writes to the board, and survive a kill.
 */
export class RunningJobs<T> implements JobReporter<T>, SlotListener<RunningJob<T>>, EndListener {
  /** How many jobs have ended, and how long they ran, since the feed last sized its prefetch. */
  readonly ended = { count: 0, busyMs: 0 };
  /** The clock at the last outcome or `readClock`. A job that starts right after another ends needs no new reading. */
  lastSeenMs = 0;
  /** The context in which the consumer was started, for each call into the user's code. */
  readonly inContext = captureContext();
  readonly #session: Session;
  readonly #settings: JobSettings;
  readonly #listener: RunListener<T>;
  /** The jobs that have not ended, in no order. */
  readonly #jobs: RunningJob<T>[] = [];
  /** The state that all of their cells have on the board. */
  #cellState: CellState = isWatched() ? CellState.EXCUSED : CellState.STARTED;
  #isStopRequested = false;
  /** The system clock minus the steady clock, so that a job's start time needs no new reading. */
  #wallOffsetMs = 0;

  constructor(session: Session, settings: JobSettings, listener: RunListener<T>) {
    this.#session = session;
    this.#settings = settings;
    this.#listener = listener;
  }

  get count(): number {
    return this.#jobs.length;
  }

  /** Whether closing has a job to wait for. A cancelled one has no outcome to give. */
  hasUnfinished(exceptedToo: boolean): boolean {
    return this.#jobs.some((job) => runOf(job).state !== 'cancelled' && (exceptedToo || !runOf(job).slot.isExcepted));
  }

  /** Stops closing from waiting for the handlers of `jobs`. True if any of those handlers still runs a job here. */
  except(jobs: readonly RunningJob<unknown>[]): boolean {
    const slots = new Set(jobs.map((job) => runOf(job).slot));
    const ours = this.#jobs.map((job) => runOf(job).slot).filter((slot) => slots.has(slot));
    for (const slot of ours) slot.isExcepted = true;
    return ours.length > 0;
  }

  /** Call this before `start` if time has passed since the last outcome. */
  readClock(): void {
    this.lastSeenMs = performance.now();
  }

  /** Call this with each grant. */
  readWallClock(): void {
    this.#wallOffsetMs = wallMs() - performance.now();
  }

  /** For the engine's event that a running job was cancelled. */
  readonly revoke = (cell: number, serial: number): void => {
    this.#cancel((run) => run.cell === cell && run.serial === serial);
  };

  /** Finds jobs that were cancelled by an engine that died before it could send the event. */
  checkBoard(): void {
    this.#cancel(({ cell, serial }) => !this.#session.board.holds(cell, serial));
  }

  /**
   * Starts a job in `slot`, or else in a new one. `isClaimed`: a duplicate has asked for its result. Returns `undefined`
   * if the engine has taken the job back, or it cannot be decoded.
   */
  start(
    region: Region,
    offset: number,
    cell: number,
    serial: number,
    isClaimed: boolean,
    slot: JobSlot<T> | undefined,
  ): RunningJob<T> | undefined {
    const { board, client } = this.#session;
    if (!board.move(cell, serial, CellState.OFFERED, this.#cellState)) return undefined;
    board.noteStart(cell, Math.ceil(this.#wallOffsetMs + this.lastSeenMs));
    let data: T;
    try {
      data = decodeAt(region, offset) as T;
    } catch (error) {
      client.callInBackground('failJob', { cell, serial, failure: toFailure(error), retryInMs: undefined }, true);
      return undefined;
    }
    const run: Run<T> = {
      cell,
      serial,
      ticket: ticketAt(region, offset),
      slot: slot ?? new Slot(this, this.#settings.timeoutMs, this.lastSeenMs),
      isAwaited: isClaimed || keepsResultAt(region, offset),
      state: 'running',
      index: this.#jobs.length,
      attemptsMax: this.#settings.attempts,
      sawFault: false,
      kin: undefined,
      pushes: undefined,
    };
    const job = new RunningJob(region, offset, data, run, this);
    this.#jobs.push(job);
    run.slot.jobs.push(job);
    return job;
  }

  complete(job: RunningJob<T>, value?: unknown): boolean {
    if (!this.#decide(job)) return false;
    const run = runOf(job);
    const isAwaited = run.isAwaited || run.kin?.childOf !== undefined;
    const isKept = isAwaited || this.#settings.keepResultsMs > 0;
    // The engine could see the board before a report of progress.
    const hasProgress = this.#session.progress.end(run, isKept);
    if (run.pushes || (isKept && (value !== undefined || hasProgress))) {
      this.#finishByCall(job, value, isKept);
    } else {
      if (run.cell >= LEASE_CELL_COUNT) this.#session.taps.noteResidence(run.ticket, wallMs() - job.enqueuedAt);
      this.#leaveCell(run, isKept ? CellState.DONE_KEPT : CellState.DONE);
      if (isAwaited) this.#listener.wakeEngine();
      this.#listener.announce('completed', job, value);
    }
    return this.#end(run);
  }

  push(job: RunningJob<T>, queue: unknown, value: unknown, options: PushOptions | undefined): string {
    const run = runOf(job);
    run.pushes ??= new RunPushes(this.#settings.handle);
    const id = run.state === 'running' ? run.pushes.add(queue, value, options) : undefined;
    // Again, since encoding runs the user's code.
    if (id !== undefined && run.state === 'running') return id;
    throw new SpillwayError('ERR_JOB_GONE', 'job.push: the run is over, so the push can never be stored.');
  }

  children(job: RunningJob<T>): Promise<ChildOutcome[]> {
    return readChildren(this.#session.client, this.#settings.queue, runOf(job).kin?.parentOf);
  }

  progress(job: RunningJob<T>, value: unknown): void {
    const json = progressJsonOf(value);
    if (runOf(job).state === 'running') this.#session.progress.set(runOf(job), json);
  }

  postpone(job: RunningJob<T>, delayMs: number): boolean {
    if (!this.#decide(job)) return false;
    const { cell, serial } = runOf(job);
    this.#session.progress.end(runOf(job), true);
    this.#session.client.callInBackground('postponeJob', { cell, serial, delayMs }, true);
    return this.#end(runOf(job));
  }

  fail(job: RunningJob<T>, error: unknown, wish?: number | 'never'): boolean {
    if (!this.#decide(job)) return false;
    this.#reportFailure(job, error, wish);
    return this.#end(runOf(job));
  }

  /** Returns false if the slot had been given up already. */
  handlerEnded(slot: JobSlot<T>): boolean {
    if (slot.isFree) return false;
    for (const job of slot.jobs) if (runOf(job).state !== 'ended') this.#step(job, 'handlerGone');
    slot.free();
    return true;
  }

  timedOut(slot: JobSlot<T>): void {
    // Change every job's state before any abort listener runs, or a listener could still ack the batch's other jobs.
    const effects = slot.jobs.map((job) => this.#move(job, 'timeout'));
    for (const effect of effects) effect();
    slot.startGrace(slot.jobs);
  }

  graceIsOver(slot: JobSlot<T>, aborted: readonly RunningJob<T>[]): void {
    for (const job of aborted) this.#step(job, 'handlerGone');
    if (slot.jobs.some((job) => runOf(job).state !== 'ended')) return;
    slot.free();
    this.#listener.slotGivenUp();
  }

  /**
   * Hands back whatever is still running, without using an attempt. A job that was running at an uncaught exception may
   * have caused it, so it is left as running and counts as a death. Returns whether there is such a job.
   */
  abandon(exceptedToo: boolean): boolean {
    const jobs = this.#jobs.filter((job) => exceptedToo || !runOf(job).slot.isExcepted);
    const hasFaulty = jobs.some((job) => runOf(job).state === 'running' && runOf(job).sawFault);
    for (const effect of jobs.map((job) => this.#move(job, 'close'))) effect();
    return hasFaulty;
  }

  stopRequested(): void {
    this.#isStopRequested = true;
    this.#setCellState(CellState.EXCUSED);
  }

  faulted(): void {
    for (const job of this.#jobs) runOf(job).sawFault = true;
  }

  exiting(exitCode: number): void {
    // `await store.close({ except: job }); process.exit()` is how such a handler ends.
    for (const job of exitCode === 0 ? this.#jobs.filter((each) => runOf(each).slot.isExcepted) : []) {
      // With progress the outcome could need a call, and it is too late for one.
      this.#session.progress.end(runOf(job), false);
      this.complete(job);
    }
    const isStopped = this.#isStopRequested || isStopCode(exitCode);
    const isExcused = isStopped && !this.#jobs.some((job) => runOf(job).sawFault);
    this.#setCellState(isExcused ? CellState.EXCUSED : CellState.STARTED);
  }

  /** Whether an outcome that is given now counts. If so, the caller reports it and ends the run. */
  #decide(job: RunningJob<T>): boolean {
    const run = runOf(job);
    const { timeoutMs } = this.#settings;
    if (timeoutMs !== undefined && run.state === 'running' && performance.now() - run.slot.startedAtMs > timeoutMs)
      run.slot.timeOut();
    const transition = TRANSITIONS[run.state].outcome;
    if (transition) [run.state] = transition;
    // A handler has gone on past its job's end, and that time is not the next job's.
    else this.readClock();
    return transition !== undefined;
  }

  #step(job: RunningJob<T>, event: RunEvent): void {
    this.#move(job, event)();
  }

  /** Changes the state at once, and returns the effect. That may run the user's code, which must see the new state. */
  #move(job: RunningJob<T>, event: RunEvent): () => void {
    const run = runOf(job);
    const transition = TRANSITIONS[run.state][event];
    if (!transition) return () => {};
    const [next, effect] = transition;
    run.state = next;
    return () => {
      if (effect === 'failLate') this.#reportFailure(job, job.signal.reason);
      else if (effect === 'letGo') this.#session.board.release(run.cell, run.serial);
      else if (effect === 'handBack') this.#leaveCell(run, run.sawFault ? CellState.STARTED : CellState.RETURNED);
      if (next === 'ended') this.#end(run);
      if (effect === 'handBack') this.#abort(job, 'ERR_CLOSED', 'The consumer has closed.');
      else if (effect === 'abortCancelled') this.#abort(job, 'ERR_JOB_CANCELLED', 'The job was cancelled.');
      else if (effect === 'abortLate')
        this.#abort(
          job,
          'ERR_JOB_TIMEOUT',
          `The job ran for longer than its timeoutMs of ${this.#settings.timeoutMs}.`,
        );
      if (!this.#waitsForHandler(job)) this.#step(job, 'handlerGone');
    };
  }

  /** Only a retry, or the next job of its group, could overlap an aborted handler. A job of `pull` has no handler. */
  #waitsForHandler(job: RunningJob<T>): boolean {
    const { state, attemptsMax } = runOf(job);
    return !this.#settings.isPull && (job.group !== undefined || (state === 'overdue' && job.attempt < attemptsMax));
  }

  #cancel(selects: (run: Run<T>) => boolean): void {
    const jobs = this.#jobs.filter((job) => runOf(job).state !== 'cancelled' && selects(runOf(job)));
    for (const effect of jobs.map((job) => this.#move(job, 'cancel'))) effect();
    for (const job of jobs) runOf(job).slot.startGrace([job]);
    if (jobs.length > 0) this.#listener.jobEnded();
  }

  #abort(job: RunningJob<T>, code: 'ERR_CLOSED' | 'ERR_JOB_CANCELLED' | 'ERR_JOB_TIMEOUT', message: string): void {
    this.inContext(() => RunningJob.abort(job, new SpillwayError(code, message)));
  }

  /** A run with follow-ups has completed only once the engine has found room for them. */
  #finishByCall(job: RunningJob<T>, value: unknown, isKept: boolean): void {
    const { cell, serial, pushes } = runOf(job);
    const { keepResultsMs, encodeValue } = this.#settings;
    const followUps = pushes?.followUps;
    const report = {
      cell,
      serial,
      keepResultsMs,
      value: isKept ? this.inContext(encodeValue, value) : undefined,
      followUps,
    };
    const { result } = this.#session.client.callInBackground('finishJob', report);
    if (!followUps) this.#listener.announce('completed', job, value);
    else
      result.then((reply) => {
        if (reply) this.#reportFailure(job, new SpillwayError('ERR_STORE_FULL', reply.refusal));
        else if (reply === null) this.#listener.announce('completed', job, value);
      });
  }

  #reportFailure(job: RunningJob<T>, error: unknown, wish?: number | 'never'): void {
    const { cell, serial, attemptsMax } = runOf(job);
    const failure = toFailure(error);
    const isFinal = wish === 'never' || failure.code === 'ERR_UNRECOVERABLE' || job.attempt >= attemptsMax;
    const retryInMs = isFinal ? undefined : Math.ceil(wish ?? this.#backoffMs(job.attempt, error));
    this.#session.progress.end(runOf(job), true);
    this.#session.client.callInBackground('failJob', { cell, serial, failure, retryInMs }, true);
    this.#listener.announce('failed', job, error);
  }

  #backoffMs(attempt: number, error: unknown): number {
    const { events } = this.#session;
    return checkedBackoffMs(this.#settings, attempt, error, this.inContext, (detail) =>
      events.dispatch({ event: 'error', detail }),
    );
  }

  /** The move fails if the job has just been cancelled. The cell is then released, so that its group can go on. */
  #leaveCell({ cell, serial }: Run<T>, state: CellState): void {
    const { board } = this.#session;
    if (!board.move(cell, serial, this.#cellState, state)) board.release(cell, serial);
  }

  #setCellState(state: CellState): void {
    for (const { cell, serial } of this.#jobs.map(runOf))
      this.#session.board.move(cell, serial, this.#cellState, state);
    this.#cellState = state;
  }

  #end(run: Run<T>): true {
    const last = this.#jobs.pop() as RunningJob<T>;
    if (run.index < this.#jobs.length) {
      this.#jobs[run.index] = last;
      runOf(last).index = run.index;
    }
    if (this.#settings.isPull) run.slot.free();
    run.pushes = undefined;
    this.#session.progress.end(run, false);
    this.readClock();
    this.ended.count++;
    this.ended.busyMs += this.lastSeenMs - run.slot.startedAtMs;
    this.#listener.jobEnded();
    return true;
  }
}
