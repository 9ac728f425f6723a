/** One run of a job on a BullMQ worker. It goes through the states of a local run, and shares its timers. */
import type { Job as BullJob } from 'bullmq';
import { performance } from '../../../base/clock.js';
import { type ErrorCode, SpillwayError } from '../../../base/errors.js';
import type { InContext } from '../../../base/user-code.js';
import { deferred } from '../../../base/waiting.js';
import type { ChildOutcome } from '../../../client/jobs/children.js';
import type { Job } from '../../../client/jobs/job.js';
import { type RunEvent, type RunState, TRANSITIONS } from '../../../client/jobs/run-states.js';
import { Slot, type SlotListener } from '../../../client/jobs/slot.js';
import { DistributedJob, type JobActions } from './job.js';
import type { Labels } from './labels.js';

/** Tells Redis what has become of a run. None of these rejects. */
export interface Reporter<T> {
  readonly attempts: number;
  readonly timeoutMs: number | undefined;
  readonly inContext: InContext;
  /** Returns what BullMQ is to complete the job with. */
  complete(run: Run<T>, value: unknown): unknown;
  fail(run: Run<T>, error: unknown): Promise<void>;
  postpone(run: Run<T>, delayMs: number): Promise<void>;
  handBack(run: Run<T>): Promise<void>;
  progress(run: Run<T>, value: unknown): void;
  children(run: Run<T>): Promise<ChildOutcome[]>;
}

export type Handler<T> = (job: Job<T>, slot: Slot<Run<T>>) => unknown;

export class Run<T> implements JobActions, SlotListener<Run<T>> {
  readonly bull: BullJob;
  readonly token: string;
  readonly labels: Labels;
  readonly job: Job<T>;
  readonly slot: Slot<Run<T>>;
  readonly attemptsMax: number;
  state: RunState = 'running';
  /** Set if it has completed: what its handler returned, and what BullMQ gets. */
  completion: { value: unknown; returned: unknown } | undefined;
  /** Any other outcome, on its way to Redis. */
  report: Promise<void> | undefined;
  /** Progress that waits for the one that is on its way. */
  unsentProgress: { json: string | undefined } | undefined;
  readonly #reporter: Reporter<T>;
  readonly #slotFreed = deferred();
  /** Made on demand: it costs more than the rest of a run. */
  #controller: AbortController | undefined;

  constructor(bull: BullJob, token: string, labels: Labels, reporter: Reporter<T>) {
    this.bull = bull;
    this.token = token;
    this.labels = labels;
    this.job = new DistributedJob<T>(bull, labels, this);
    this.slot = new Slot(this, reporter.timeoutMs, performance.now());
    // BullMQ decides on a retry by its copy of the job, also when it is the completion that fails.
    bull.opts.attempts ||= reporter.attempts;
    this.attemptsMax = bull.opts.attempts;
    this.#reporter = reporter;
  }

  get signal(): AbortSignal {
    this.#controller ??= new AbortController();
    return this.#controller.signal;
  }

  /** Resolves when the run no longer counts against `concurrency`. */
  start(handler: Handler<T>): Promise<void> {
    void this.#call(handler);
    return this.#slotFreed.promise;
  }

  postpone(delayMs: number): boolean {
    if (!this.#decide()) return false;
    this.report = this.#reporter.postpone(this, delayMs);
    return true;
  }

  progress(value: unknown): void {
    this.#reporter.progress(this, value);
  }

  children(): Promise<ChildOutcome[]> {
    return this.#reporter.children(this);
  }

  timedOut(): void {
    this.#step('timeout');
    this.slot.startGrace([this]);
  }

  graceIsOver(): void {
    this.#step('handlerGone');
    this.#free();
  }

  /** It was cancelled, or has been given to another worker. */
  lockLost(): void {
    if (this.state !== 'running' && this.state !== 'overdue') return;
    this.#step('cancel');
    this.slot.startGrace([this]);
  }

  /** Closing has stopped waiting for it. */
  abandon(): void {
    this.#step('close');
    this.#free();
  }

  async #call(handler: Handler<T>): Promise<void> {
    try {
      // A thenable does its work in `then`, which must see the handler's context too.
      const value = await this.#reporter.inContext(() => Promise.resolve(handler(this.job, this.slot)));
      if (this.#decide()) this.completion = { value, returned: this.#reporter.complete(this, value) };
    } catch (error) {
      if (this.#decide()) this.report = this.#reporter.fail(this, error);
    }
    this.graceIsOver();
  }

  /** Whether an outcome that is given now counts. A handler that has blocked its thread ends before any timer fires. */
  #decide(): boolean {
    const { timeoutMs = Infinity } = this.#reporter;
    if (this.state === 'running' && performance.now() - this.slot.startedAtMs > timeoutMs) this.slot.timeOut();
    return this.#step('outcome');
  }

  #step(event: RunEvent): boolean {
    const transition = TRANSITIONS[this.state][event];
    if (!transition) return false;
    const [next, effect] = transition;
    this.state = next;
    if (effect === 'failLate') this.report = this.#reporter.fail(this, this.signal.reason);
    else if (effect === 'abortCancelled')
      this.#abort('ERR_JOB_CANCELLED', 'The job was cancelled, or its lock ran out.');
    else if (effect === 'handBack') {
      this.report = this.#reporter.handBack(this);
      this.#abort('ERR_CLOSED', 'The consumer has closed.');
    } else if (effect === 'abortLate') {
      this.#abort('ERR_JOB_TIMEOUT', `The job ran for longer than its timeoutMs of ${this.#reporter.timeoutMs}.`);
      // Only a retry has to wait for the handler.
      if (this.job.attempt >= this.attemptsMax) this.#step('handlerGone');
    }
    return true;
  }

  #abort(code: ErrorCode, message: string): void {
    this.#controller ??= new AbortController();
    this.#reporter.inContext(() => this.#controller?.abort(new SpillwayError(code, message)));
  }

  #free(): void {
    this.slot.free();
    this.#slotFreed.resolve();
  }
}
