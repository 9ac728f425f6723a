import pLimit, { type LimitFunction } from 'p-limit';
import type { SpillwayError } from '../../base/errors.js';
import type { Session } from '../session.js';
import { Feed } from './feed.js';
import { RunningJob } from './job.js';
import type { JobSettings } from './options.js';
import { awaitingJobs, Slot } from './self-close.js';

export interface Handling<T> {
  readonly concurrency: number;
  readonly batchSize: number;
  handle(jobs: RunningJob<T>[]): unknown;
}

/** Runs jobs through a handler. A job is done if the handler returns, and has failed if it throws. */
export class HandlerFeed<T> extends Feed<T> {
  readonly #handling: Handling<T>;
  readonly #limit: LimitFunction;
  readonly #hasTimeout: boolean;
  readonly #slots: Slot<T>[] = [];
  readonly #freeSlots: Slot<T>[] = [];
  #busyCount = 0;

  constructor(session: Session, queue: string, settings: JobSettings, handling: Handling<T>, ended: () => void) {
    super(session, queue, settings, ended);
    this.#handling = handling;
    this.#limit = pLimit(handling.concurrency);
    this.#hasTimeout = settings.timeoutMs !== undefined;
    this.refill();
  }

  protected get isPull(): boolean {
    return false;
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
        const handled = this.running.inContext(this.#handle, jobs);
        // A handler that ignores its timeout must not keep the slot for ever.
        await (this.#hasTimeout ? Promise.race([handled, this.#timedOut(jobs)]) : handled);
        for (const job of jobs) this.running.complete(job);
      } catch (error) {
        for (const job of jobs) this.running.fail(job, error);
      }
      this.#busyCount--;
      const turn = this.yieldIfDue();
      if (!turn) continue;
      await turn;
      this.running.readClock();
    }
    slot.jobs = undefined;
    this.#freeSlots.push(slot);
  };

  /** Rejects when the first of the jobs times out, which times the others out with it. */
  #timedOut(jobs: readonly RunningJob<T>[]): Promise<never> {
    return new Promise((_, reject) => {
      const onTimeout = (error: SpillwayError): void => {
        for (const job of jobs) this.running.timeOut(job, error);
        reject(error);
      };
      for (const job of jobs) RunningJob.runOf(job).onTimeout = onTimeout;
    });
  }

  #startBatch(): RunningJob<T>[] | undefined {
    const first = this.startNext();
    const jobs = first && [first];
    while (jobs && jobs.length < this.#handling.batchSize) {
      const job = this.startNext();
      if (!job) break;
      jobs.push(job);
    }
    if (jobs) this.#busyCount++;
    this.refill();
    return jobs;
  }
}
