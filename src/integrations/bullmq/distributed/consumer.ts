/** A consumer of a distributed queue: BullMQ's Worker, running a Spillway handler. */
import type { Job as BullJob } from 'bullmq';
import * as bullmq from 'bullmq';
import { performance, wallMs } from '../../../base/clock.js';
import { type Deferred, deferred, settledWithin } from '../../../base/waiting.js';
import { type CloseJobsOptions, closeSettings } from '../../../client/jobs/close-options.js';
import { ConsumerEmitter } from '../../../client/jobs/consumer-events.js';
import type { Consumer } from '../../../client/jobs/feed.js';
import type { Job } from '../../../client/jobs/job.js';
import { CLOSE_TIMEOUT_MS, type ConsumerSettings } from '../../../client/jobs/options.js';
import { HandlerThreads } from '../../../client/threads/handler-threads.js';
import { clientOf } from '../../../destinations/bullmq/client.js';
import { runScript, script } from '../../../destinations/bullmq/script.js';
import { type Connected, connectionLike, silence } from './connections.js';
import type { Context } from './context.js';
import { labelsOfJob } from './labels.js';
import { formatLimits, RENEW_LIMITS, RENEW_LIMITS_MS } from './limits.js';
import { STALLED, STALLED_REASON } from './outcomes.js';
import { RedisReporter } from './reporter.js';
import { type Handler, Run } from './run.js';
import { WatchedWorker } from './worker.js';

/** A job that has been through more deaths than this is a dead letter. */
const STALLS_MAX = 5;
/** How soon a running job learns that it was cancelled. */
const LOCK_POLL_MS = 200;
/** How long closing waits for the last outcomes to reach Redis. A job whose outcome does not, stalls and runs again. */
const LAST_WRITES_MS = 2000;

/** Where BullMQ's job holds its run until the completion has counted. A WeakMap would keep both through collections. */
const COMPLETING = Symbol('completing');

/** Given pairs of a job's id and its lock's token. Returns the places of the pairs whose lock is gone. */
const LOST_LOCKS = script<number[]>(`
local lost = {}
for index = 1, #ARGV, 2 do
  if call("GET", prefix .. ARGV[index] .. ":lock") ~= ARGV[index + 1] then table.insert(lost, (index - 1) / 2) end
end
return lost`);

export class DistributedConsumer<T> extends ConsumerEmitter<T> implements Consumer<T> {
  readonly #connected: Connected;
  readonly #worker: WatchedWorker;
  readonly #reporter: RedisReporter<T>;
  readonly #handler: Handler<T>;
  readonly #threads: HandlerThreads | undefined;
  readonly #limits: string;
  readonly #ended: () => void;
  readonly #runs = new Set<Run<T>>();
  readonly #othersEnded = deferred();
  /** Each reason why it may not start jobs. */
  readonly #holds = new Set<'limits' | 'module' | 'user' | 'closing'>(['limits']);
  #allEnded: Deferred<void> | undefined;
  #closing: Promise<void> | undefined;
  #isClosed = false;

  /** `handler` is a function, or the URL of a module. */
  constructor(
    context: Context,
    handler: ((job: Job<T>) => unknown) | string,
    concurrency: number,
    settings: ConsumerSettings,
    ended: () => void,
  ) {
    super(context.error);
    this.#ended = ended;
    this.#limits = formatLimits(settings);
    this.#reporter = new RedisReporter(context, settings, this);
    this.#connected = connectionLike(context.link.queue, { maxRetriesPerRequest: null, enableOfflineQueue: true });
    this.#worker = new WatchedWorker(context.link.queue.name, (job, token) => this.#process(job, token), {
      ...this.#connected.options,
      concurrency,
      lockDuration: context.stallMs,
      // Some releases stop renewing a run's lock when an earlier run of the same job returns, as after a `postpone`.
      skipLockRenewal: true,
      stalledInterval: Math.ceil(context.stallMs / 2),
      maxStalledCount: STALLS_MAX,
      runRetryDelay: 1000,
    });
    this.#worker.on('error', this.#onError).on('completed', (job) => {
      const run: Run<T> | undefined = Reflect.get(job, COMPLETING);
      if (run) this.announce('completed', run.job, run.completion?.value);
    });
    this.#worker.on('failed', (job, { message }) => {
      if (job && message === STALLED) context.dead(`${job.id}`, STALLED_REASON);
    });
    if (typeof handler === 'function') this.#handler = (job) => handler(job);
    else {
      this.#holds.add('module');
      const listener = { readyChanged: (isReady: boolean) => this.#hold('module', !isReady), error: context.error };
      const threads = new HandlerThreads(handler, concurrency, settings.timeoutMs, listener);
      this.#threads = threads;
      this.#handler = (job, slot) => {
        slot.stopClock();
        return threads.handle(job, () => slot.restartClock());
      };
    }
    clientOf(this.#worker).then((client) => {
      this.#reporter.client = client;
      void this.#repeat(() => this.#renewLimits(), RENEW_LIMITS_MS);
      void this.#repeat(() => this.#renewLocks(context.stallMs), context.stallMs / 4);
      void this.#repeat(() => this.#checkLocks(), LOCK_POLL_MS);
    }, this.#onError);
  }

  pause(): void {
    this.#hold('user', true);
  }

  resume(): void {
    this.#hold('user', false);
  }

  close(options: CloseJobsOptions = {}): Promise<void> {
    const { timeoutMs, except } = closeSettings(options);
    this.#closing ??= this.#shutDown(timeoutMs ?? CLOSE_TIMEOUT_MS);
    return this.except(except) ? this.othersEnded : this.#closing;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  /** For a closing queue, whose `timeoutMs` applies even if the consumer was already closing with a longer one. */
  async finish(timeoutMs = CLOSE_TIMEOUT_MS): Promise<void> {
    this.#closing ??= this.#shutDown(timeoutMs);
    await settledWithin(this.#closing, timeoutMs);
    this.#abandon(false);
    await this.#closing;
  }

  get othersEnded(): Promise<void> {
    return this.#othersEnded.promise;
  }

  except(jobs: readonly object[]): boolean {
    const ours = [...this.#runs].filter(({ job }) => jobs.includes(job));
    for (const { slot } of ours) slot.isExcepted = true;
    this.#checkClosing();
    return ours.length > 0;
  }

  /** BullMQ completes the job with what this returns. It leaves the job alone after a `DelayedError`. */
  async #process(bull: BullJob, token: string): Promise<unknown> {
    // BullMQ spares a schedule's tick, which could then kill one consumer after another for ever.
    if (bull.stalledCounter > STALLS_MAX) throw new bullmq.UnrecoverableError(STALLED);
    const labels = labelsOfJob(bull);
    const reporter = this.#reporter;
    const { expiresAt = Infinity, dueAt = 0, childQueues, dedupeKey } = labels;
    if (expiresAt <= wallMs() && !(await reporter.isMarked(bull, 'revived'))) return reporter.drop(bull, labels);
    // It was replaced during an earlier run, which ended in a stall or with its consumer's closing.
    if (dedupeKey !== undefined && bull.attemptsStarted > 1 && (await reporter.isMarked(bull, 'replaced')))
      return reporter.drop(bull, labels);
    // A parent's delay. Only the first time, or `promote` could never start it.
    if (childQueues && dueAt > wallMs() && bull.attemptsStarted <= 1) await bull.moveToDelayed(dueAt, token);
    else if (this.#holds.size > 0) await reporter.handBack({ bull, token });
    else {
      const run = new Run(bull, token, labels, reporter);
      this.#runs.add(run);
      await run.start(this.#handler);
      if (run.report) await run.report;
      this.#runs.delete(run);
      this.#checkClosing();
      if (run.completion) {
        Reflect.set(bull, COMPLETING, run);
        return run.completion.returned;
      }
    }
    throw new bullmq.DelayedError();
  }

  #hold(reason: 'limits' | 'module' | 'user' | 'closing', isHeld: boolean): void {
    const wasHeld = this.#holds.size > 0;
    if (isHeld) this.#holds.add(reason);
    else this.#holds.delete(reason);
    if (wasHeld === this.#holds.size > 0) return;
    // Resuming also starts a worker that has never run.
    Promise.resolve(wasHeld ? this.#worker.resume() : this.#worker.pause(true)).catch(this.#onError);
  }

  async #repeat(work: () => Promise<void>, everyMs: number): Promise<void> {
    while (!this.#isClosed) {
      await work().catch(this.#onError);
      await new Promise((resolve) => setTimeout(resolve, everyMs).unref());
    }
  }

  async #renewLimits(): Promise<void> {
    const limits = this.#isClosed ? '' : this.#limits;
    await runScript(this.#reporter.client, this.#worker, RENEW_LIMITS, [this.#worker.id, limits]);
    this.#hold('limits', false);
  }

  async #renewLocks(forMs: number): Promise<void> {
    await Promise.all([...this.#runs].map(({ bull, token }) => bull.extendLock(token, forMs)));
  }

  async #checkLocks(): Promise<void> {
    const startedByMs = performance.now() - LOCK_POLL_MS / 2;
    const runs = [...this.#runs].filter(({ state, slot }) => state !== 'ended' && slot.startedAtMs < startedByMs);
    if (runs.length === 0) return;
    const pairs = runs.flatMap(({ job, token }) => [job.id, token]);
    for (const place of await runScript(this.#reporter.client, this.#worker, LOST_LOCKS, pairs)) runs[place].lockLost();
    this.#checkClosing();
  }

  async #shutDown(timeoutMs: number): Promise<void> {
    this.#hold('closing', true);
    this.#worker.isStopped = true;
    this.#allEnded = deferred();
    this.#checkClosing();
    await settledWithin(this.othersEnded, timeoutMs);
    this.#abandon(false);
    await settledWithin(this.#allEnded.promise, CLOSE_TIMEOUT_MS);
    this.#abandon(true);
    this.#isClosed = true;
    // Without a client it has never run.
    if (this.#reporter.client)
      await settledWithin(
        this.#worker.idle().then(() => this.#renewLimits()),
        LAST_WRITES_MS,
      );
    silence(this.#worker);
    await Promise.all([settledWithin(this.#worker.close(true), LAST_WRITES_MS), this.#threads?.close()]);
    this.#connected.release();
    this.#ended();
  }

  #abandon(exceptedToo: boolean): void {
    for (const run of [...this.#runs]) if (exceptedToo || !run.slot.isExcepted) run.abandon();
    this.#checkClosing();
  }

  #checkClosing(): void {
    if (!this.#allEnded) return;
    const unfinished = [...this.#runs].filter(({ state }) => state === 'running' || state === 'overdue');
    if (unfinished.every(({ slot }) => slot.isExcepted)) this.#othersEnded.resolve();
    if (unfinished.length === 0) this.#allEnded.resolve();
  }

  readonly #onError = (error: unknown): void => {
    if (!this.#isClosed) this.#reporter.onError(error);
  };
}
