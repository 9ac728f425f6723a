import { SpillwayError } from '../../base/errors.js';
import type { Kin } from '../../base/family.js';
import type { Headers, Tick } from '../../base/message.js';
import { checkOptions, checkValue, rule } from '../../base/options.js';
import type { Region } from '../../base/region.js';
import { attemptsAt, enqueuedAt, parseLabelsAt } from '../../ring/envelope.js';
import { idAt } from '../../ring/id.js';
import type { PushOptions, QueueOrName } from '../push-options.js';
import type { ChildOutcome } from './children.js';
import type { RunPushes } from './follow-ups.js';
import { retryDelay } from './options.js';
import type { RunState } from './run-states.js';
import type { Slot } from './slot.js';

export interface Job<T = unknown> {
  readonly id: string;
  readonly data: T;
  readonly name: string | undefined;
  readonly headers: Headers | undefined;
  readonly group: string | undefined;
  readonly dedupeKey: string | undefined;
  /** Set if a schedule pushed it. */
  readonly schedule: Tick | undefined;
  /** 1 on the first run. */
  readonly attempt: number;
  readonly enqueuedAt: number;
  /** Aborted when the run times out, the job is cancelled, or closing stops waiting. Its outcome is then ignored. */
  readonly signal: AbortSignal;
  /** Ends this run without using an attempt: the job runs again after `delayMs`. False if it has an outcome already. */
  postpone(delayMs: number): boolean;
  /** A push that is stored if, and only if, this run completes, in one step with that. Returns the id that it will have. */
  push<Value>(queue: QueueOrName<Value>, value: NoInfer<Value>, options?: PushOptions): string;
  /** The outcome of each child that it was pushed with, in their order. */
  children<Result = unknown>(): Promise<ChildOutcome<Result>[]>;
  /** Says how far it has got, as JSON of up to 4 KiB. `get` shows the latest value. */
  progress(value: unknown): void;
}

/** A job that its receiver may end itself. The first outcome counts, and later ones return `false`. */
export interface HeldJob<T = unknown> extends Job<T> {
  /** `value` is the job's result. */
  ack(value?: unknown): boolean;
  /** Uses an attempt: the job runs again after `delayMs` or the backoff, or is a dead letter if that was its last. */
  retry(options?: { delayMs?: number; error?: unknown }): boolean;
  /** Makes it a dead letter now. */
  bury(error?: unknown): boolean;
}

/** Throw this from a handler to make the job a dead letter without further attempts. */
export class UnrecoverableError extends SpillwayError {
  override name = 'UnrecoverableError';

  constructor(message = 'The job cannot succeed.', options?: ErrorOptions) {
    super('ERR_UNRECOVERABLE', message, options);
  }
}

export interface JobReporter<T> {
  complete(job: RunningJob<T>, value?: unknown): boolean;
  postpone(job: RunningJob<T>, delayMs: number): boolean;
  /** `retryInMs`: `'never'` for a dead letter, `undefined` for the backoff. */
  fail(job: RunningJob<T>, error: unknown, retryInMs?: number | 'never'): boolean;
  push(job: RunningJob<T>, queue: unknown, value: unknown, options: PushOptions | undefined): string;
  children(job: RunningJob<T>): Promise<ChildOutcome[]>;
  progress(job: RunningJob<T>, value: unknown): void;
}

/** What the feed keeps about a run, out of sight of the handler. */
export interface Run<T> {
  readonly cell: number;
  readonly serial: number;
  readonly ticket: number;
  readonly slot: Slot<RunningJob<T>>;
  /** Its push, or a duplicate of it, has asked for its result. */
  readonly isAwaited: boolean;
  state: RunState;
  /** Its place among the consumer's running jobs. */
  index: number;
  /** The push's `attempts`, or else the consumer's. */
  attemptsMax: number;
  /** An exception went uncaught while it ran. */
  sawFault: boolean;
  kin: Kin | undefined;
  pushes: RunPushes | undefined;
}

const RETRY_RULES = { delayMs: retryDelay, error: rule('anything', () => true) };

export class RunningJob<T> implements HeldJob<T> {
  readonly id: string;
  readonly data: T;
  readonly name: string | undefined;
  readonly headers: Headers | undefined;
  readonly group: string | undefined;
  readonly dedupeKey: string | undefined;
  readonly schedule: Tick | undefined;
  readonly attempt: number;
  readonly enqueuedAt: number;
  readonly #reporter: JobReporter<T>;
  readonly #run: Run<T>;
  /** Made on demand: it costs more than all the rest of an empty job. */
  #controller: AbortController | undefined;

  constructor(region: Region, offset: number, data: T, run: Run<T>, reporter: JobReporter<T>) {
    const { name, headers, group, dedupeKey, schedule, maxAttempts, kin } = parseLabelsAt(region, offset);
    this.id = idAt(region, offset);
    this.data = data;
    this.name = name;
    this.headers = headers;
    this.group = group;
    this.dedupeKey = dedupeKey;
    this.schedule = schedule;
    run.attemptsMax = maxAttempts ?? run.attemptsMax;
    run.kin = kin;
    this.attempt = attemptsAt(region, offset) + 1;
    this.enqueuedAt = enqueuedAt(region, offset);
    this.#run = run;
    this.#reporter = reporter;
  }

  static is(value: unknown): value is RunningJob<unknown> {
    return typeof value === 'object' && value !== null && #run in value;
  }

  static runOf<T>(job: RunningJob<T>): Run<T> {
    return job.#run;
  }

  static abort(job: RunningJob<unknown>, reason: SpillwayError): void {
    job.#controller ??= new AbortController();
    job.#controller.abort(reason);
    job.#run.slot.onAbort?.(reason);
  }

  get signal(): AbortSignal {
    this.#controller ??= new AbortController();
    return this.#controller.signal;
  }

  ack(value?: unknown): boolean {
    return this.#reporter.complete(this, value);
  }

  /** This and the next three are getters, so that they still work when a handler destructures its job. */
  get postpone(): (delayMs: number) => boolean {
    return (delayMs) => {
      checkValue('postpone', 'delayMs', delayMs, retryDelay);
      return this.#reporter.postpone(this, Math.ceil(delayMs));
    };
  }

  get push(): Job['push'] {
    return (queue, value, options) => this.#reporter.push(this, queue, value, options);
  }

  get children(): Job['children'] {
    return <Result>() => this.#reporter.children(this) as Promise<ChildOutcome<Result>[]>;
  }

  get progress(): Job['progress'] {
    return (value) => this.#reporter.progress(this, value);
  }

  retry(options: { delayMs?: number; error?: unknown } = {}): boolean {
    checkOptions('retry', options, RETRY_RULES);
    return this.#reporter.fail(this, options.error ?? 'The consumer asked for a retry.', options.delayMs);
  }

  bury(error: unknown = 'The consumer buried the job.'): boolean {
    return this.#reporter.fail(this, error, 'never');
  }
}
