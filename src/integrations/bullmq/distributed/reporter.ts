/** Writes each run's outcome to Redis. All of it goes over the worker's one connection, and so in the order of the calls. */
import type { Job as BullJob, RedisClient } from 'bullmq';
import { wallMs } from '../../../base/clock.js';
import { messageOf } from '../../../base/errors.js';
import { toFailure } from '../../../base/failure.js';
import { captureContext } from '../../../base/user-code.js';
import { checkedBackoffMs } from '../../../client/jobs/backoff.js';
import type { ChildOutcome } from '../../../client/jobs/children.js';
import type { ConsumerEmitter } from '../../../client/jobs/consumer-events.js';
import type { ConsumerSettings } from '../../../client/jobs/options.js';
import { progressJsonOf } from '../../../client/jobs/progress.js';
import { runScript } from '../../../destinations/bullmq/script.js';
import type { Context } from './context.js';
import { readChildren } from './families.js';
import type { Labels } from './labels.js';
import { DROPPED, KEEP_OUTCOME, type Outcome, toBullError, toReturned } from './outcomes.js';
import type { Reporter, Run } from './run.js';
import { fieldsOf } from './show.js';

/** What BullMQ says of an outcome that comes too late to count. */
const LOST = /^(Missing (key|lock) for job|Lock mismatch|could not renew lock|Job \S+ is not in the active)/;
const STACKS_KEPT = 10;

export class RedisReporter<T> implements Reporter<T> {
  readonly attempts: number;
  readonly timeoutMs: number | undefined;
  readonly inContext = captureContext();
  /** Set before the worker runs. */
  client!: RedisClient;
  readonly #context: Context;
  readonly #settings: ConsumerSettings;
  readonly #emitter: ConsumerEmitter<T>;

  constructor(context: Context, settings: ConsumerSettings, emitter: ConsumerEmitter<T>) {
    this.attempts = settings.attempts;
    this.timeoutMs = settings.timeoutMs;
    this.#context = context;
    this.#settings = settings;
    this.#emitter = emitter;
  }

  complete(run: Run<T>, value: unknown): unknown {
    const { bull, labels, token } = run;
    this.#flushProgress(run);
    const keepMs = Math.ceil(Math.max(labels.keepResultsMs ?? 0, this.#settings.keepResultsMs));
    // A duplicate may have asked, which only Redis knows.
    const mayBeAsked = keepMs > 0 || labels.dedupeKey !== undefined;
    const isRead = mayBeAsked || labels.isPlain || bull.parentKey || (bull.opts.removeOnComplete ?? true) !== true;
    const returned = isRead ? this.inContext(() => toReturned(value, this.#context.maxMessageBytes)) : undefined;
    if (mayBeAsked) {
      const message = { ...fieldsOf(bull, 'completed', labels), attempts: run.job.attempt, finishedAt: wallMs() };
      const outcome: Outcome = { kind: 'completed', message, returned };
      const args = [run.job.id, token, keepMs, JSON.stringify(outcome)];
      runScript(this.client, this.#context.link.queue, KEEP_OUTCOME, args).catch(this.onError);
    }
    this.#willComplete(bull, labels);
    // Plain code knows nothing of our marks, and only a parent must tell `undefined` from `null`.
    return value === undefined && (labels.isPlain || !bull.parentKey) ? undefined : returned;
  }

  /** Returns what BullMQ is to complete the job with, without its having run. */
  async drop(bull: BullJob, labels: Labels): Promise<unknown> {
    // Its parent would otherwise count it as completed.
    if (bull.parentKey) await bull.removeChildDependency().catch(this.onError);
    this.#willComplete(bull, labels);
    return DROPPED;
  }

  async fail(run: Run<T>, error: unknown): Promise<void> {
    const { bull, job, labels, token, attemptsMax } = run;
    this.#flushProgress(run);
    const failure = toFailure(error);
    const isUnrecoverable = failure.code === 'ERR_UNRECOVERABLE' || failure.name === 'UnrecoverableError';
    const isFinal = isUnrecoverable || job.attempt >= attemptsMax;
    bull.opts.stackTraceLimit ??= STACKS_KEPT;
    // A backoff that the job was added with stands.
    const { type } = (bull.opts.backoff ?? {}) as { type?: string };
    if (!isFinal && type !== 'fixed' && type !== 'exponential') {
      const delay = checkedBackoffMs(this.#settings, job.attempt, error, this.inContext, this.#context.error);
      bull.opts.backoff = { type: 'fixed', delay: Math.ceil(delay) };
    }
    try {
      if (!isFinal && (await this.#isReplaced(run))) await this.#dropNow(run);
      else {
        if (isFinal && bull.opts.removeOnFail)
          this.#context.receipts.jobWillLeave(this.client, job.id, labels)?.catch(this.onError);
        await bull.moveToFailed(toBullError(failure, isFinal), token, false);
      }
    } catch (fault) {
      return this.onError(fault);
    }
    this.#emitter.announce('failed', job, error);
    if (isFinal) this.#context.dead(job.id, failure.message);
  }

  async postpone(run: Run<T>, delayMs: number): Promise<void> {
    this.#flushProgress(run);
    const dueAt = wallMs() + delayMs;
    try {
      if (await this.#isReplaced(run)) await this.#dropNow(run);
      else await run.bull.moveToDelayed(dueAt, run.token);
    } catch (fault) {
      this.onError(fault);
    }
  }

  async handBack({ bull, token }: Pick<Run<T>, 'bull' | 'token'>): Promise<void> {
    await bull.moveToWait(token).catch(this.onError);
  }

  /** One report is on its way at a time, so a tight loop costs no more than Redis can take. */
  progress(run: Run<T>, value: unknown): void {
    const json = progressJsonOf(value);
    if (run.state !== 'running') return;
    if (run.unsentProgress) run.unsentProgress.json = json;
    else void this.#sendProgress(run, json);
  }

  children({ bull, labels }: Run<T>): Promise<ChildOutcome[]> {
    return readChildren(this.#context.link, bull, labels);
  }

  /** A mark that another call has left on a job in Redis. */
  async isMarked(bull: BullJob, mark: 'replaced' | 'revived'): Promise<boolean> {
    return (await this.client.hget(this.#context.link.queue.toKey(`${bull.id}`), `spillway:${mark}`)) !== null;
  }

  readonly onError = (error: unknown): void => {
    if (!LOST.test(messageOf(error))) this.#context.redisFailed(error);
  };

  #isReplaced({ bull, labels }: Run<T>): Promise<boolean> | false {
    return labels.dedupeKey !== undefined && this.isMarked(bull, 'replaced');
  }

  async #dropNow({ bull, labels, token }: Run<T>): Promise<void> {
    await bull.moveToCompleted(await this.drop(bull, labels), token, false);
  }

  /** A plain producer's job is kept as that producer said. Ours go, unless the queue's default options keep them. */
  #willComplete(bull: BullJob, labels: Labels): void {
    if (!labels.isPlain) bull.opts.removeOnComplete ??= true;
    this.#context.receipts.jobWillLeave(this.client, `${bull.id}`, labels)?.catch(this.onError);
  }

  async #sendProgress(run: Run<T>, first: string): Promise<void> {
    const unsent: Run<T>['unsentProgress'] = { json: first };
    run.unsentProgress = unsent;
    while (unsent.json !== undefined) await this.#flushProgress(run);
    run.unsentProgress = undefined;
  }

  #flushProgress({ bull, unsentProgress }: Run<T>): Promise<void> | undefined {
    if (unsentProgress?.json === undefined) return undefined;
    const value = JSON.parse(unsentProgress.json);
    unsentProgress.json = undefined;
    return bull.updateProgress(value).catch(this.onError);
  }
}
