import type { Session } from '../session.js';
import { Feed } from './feed.js';
import { RunningJob } from './job.js';
import type { JobSettings } from './options.js';
import type { JobSlot } from './running-jobs.js';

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
  /** Each worker fills one slot after another, for as long as there are jobs. */
  #workerCount = 0;
  /** How many of the workers are inside a handler. */
  #busyCount = 0;

  constructor(session: Session, queue: string, settings: JobSettings, handling: Handling<T>, ended: () => void) {
    super(session, queue, settings, ended);
    this.#handling = handling;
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
    while (this.hasJobs && this.#workerCount < this.#handling.concurrency) void this.#work();
  }

  /** Its worker is stuck in the handler, so another takes its place. */
  override slotGivenUp(): void {
    this.#workerCount--;
    this.#busyCount--;
    this.changed();
    this.refill();
  }

  /** A thenable, such as a query builder, does its work in `then`, which must see the handler's context too. */
  readonly #handle = (jobs: RunningJob<T>[]): Promise<unknown> => Promise.resolve(this.#handling.handle(jobs));

  async #work(): Promise<void> {
    const { running } = this;
    this.#workerCount++;
    running.readClock();
    for (let slot = this.#fillSlot(); slot; slot = this.#fillSlot()) {
      const { jobs } = slot;
      try {
        const value = await running.inContext(this.#handle, jobs);
        for (const job of jobs) running.complete(job, this.#handling.hasResult ? value : undefined);
      } catch (error) {
        for (const job of jobs) running.fail(job, error);
      }
      if (!running.handlerEnded(slot)) return;
      this.#busyCount--;
      const turn = this.yieldIfDue();
      if (!turn) continue;
      await turn;
      running.readClock();
    }
    this.#workerCount--;
  }

  #fillSlot(): JobSlot<T> | undefined {
    const first = this.startNext();
    if (!first) {
      this.refill();
      return undefined;
    }
    const { slot } = RunningJob.runOf(first);
    while (slot.jobs.length < this.#handling.batchSize && this.startNext(slot));
    this.#busyCount++;
    this.refillBehindJob();
    return slot;
  }
}
