import pLimit, { type LimitFunction } from 'p-limit';
import { clearTimeout, setTimeout } from '../../base/clock.js';
import type { SpillwayError } from '../../base/errors.js';
import { deferred } from '../../base/waiting.js';
import type { Session } from '../session.js';
import { Feed } from './feed.js';
import { RunningJob } from './job.js';
import { GRACE_MIN_MS, type JobSettings } from './options.js';
import { awaitingJobs, Slot } from './self-close.js';

export interface Handling<T> {
  readonly concurrency: number;
  readonly batchSize: number;
  /** What the handler returns is its one job's result. */
  readonly hasResult: boolean;
  handle(jobs: RunningJob<T>[]): unknown;
}

/** Runs jobs through a handler. A job is done if the handler returns, and has failed if it throws. */
export class HandlerFeed<T> extends Feed<T> {
  readonly #handling: Handling<T>;
  readonly #limit: LimitFunction;
  readonly #graceMs: number | undefined;
  readonly #slots: Slot<T>[] = [];
  readonly #freeSlots: Slot<T>[] = [];
  #busyCount = 0;

  constructor(session: Session, queue: string, settings: JobSettings, handling: Handling<T>, ended: () => void) {
    super(session, queue, settings, ended);
    this.#handling = handling;
    this.#limit = pLimit(handling.concurrency);
    this.#graceMs = settings.timeoutMs && Math.max(settings.timeoutMs, GRACE_MIN_MS);
    this.refill();
  }

  protected get slotCount(): number {
    return this.#handling.concurrency * this.#handling.batchSize;
  }

  protected get freeSlotCount(): number {
    return (this.#handling.concurrency - this.#busyCount) * this.#handling.batchSize;
  }

  protected get batchSize(): number {
    return this.#handling.batchSize;
  }

  protected changed(): void {
    const { concurrency, batchSize } = this.#handling;
    const wanted = Math.min(Math.ceil(this.offeredCount / batchSize), concurrency) - this.#limit.pendingCount;
    for (let added = 0; added < wanted; added++) this.#limit(() => this.#takeSlot().run(this.#work));
  }

  protected override awaitingJobs(): RunningJob<T>[] {
    return awaitingJobs(this.#slots);
  }

  #takeSlot(): Slot<T> {
    return this.#freeSlots.pop() ?? this.#slots[this.#slots.push(new Slot()) - 1];
  }

  /** A thenable, such as a query builder, does its work in `then`, which must see the handler's context too. */
  readonly #handle = (jobs: RunningJob<T>[]): Promise<unknown> => Promise.resolve(this.#handling.handle(jobs));

  /** Keeps its slot while there are jobs, which spares each job a trip through the limiter. */
  readonly #work = async (slot: Slot<T>): Promise<void> => {
    this.running.readClock();
    for (let jobs = this.#startBatch(); jobs; jobs = this.#startBatch()) {
      slot.jobs = jobs;
      try {
        const graceMs = this.#graceMs;
        const value = await (graceMs ? this.#withTimeout(jobs, graceMs) : this.running.inContext(this.#handle, jobs));
        for (const job of jobs) this.running.complete(job, this.#handling.hasResult ? value : undefined);
      } catch (error) {
        for (const job of jobs) this.running.fail(job, error);
      }
      for (const job of jobs) this.running.cancelled.end(RunningJob.runOf(job));
      this.#busyCount--;
      const turn = this.yieldIfDue();
      if (!turn) continue;
      await turn;
      this.running.readClock();
    }
    slot.jobs = undefined;
    this.#freeSlots.push(slot);
  };

  /**
   * Settles as the handler does. The first job to time out times the others out with it. They keep their slot until the
   * handler ends or its grace is over, so that a retry does not overlap it.
   */
  async #withTimeout(jobs: RunningJob<T>[], graceMs: number): Promise<unknown> {
    const { promise, resolve, reject } = deferred<unknown>();
    let grace: NodeJS.Timeout | undefined;
    const onTimeout = (error: SpillwayError): void => {
      if (grace) return;
      grace = setTimeout(resolve, graceMs).unref();
      for (const job of jobs) this.running.timeOut(job, error, true);
    };
    for (const job of jobs) RunningJob.runOf(job).onTimeout = onTimeout;
    try {
      this.running.inContext(this.#handle, jobs).then(resolve, reject);
      return await promise;
    } finally {
      clearTimeout(grace);
      for (const job of jobs) this.running.failOverdue(job);
    }
  }

  #startBatch(): RunningJob<T>[] | undefined {
    const first = this.startNext();
    if (!first) {
      this.refill();
      return undefined;
    }
    const jobs = [first];
    while (jobs.length < this.#handling.batchSize) {
      const job = this.startNext();
      if (!job) break;
      jobs.push(job);
    }
    this.#busyCount++;
    this.refillBehindJob();
    return jobs;
  }
}
