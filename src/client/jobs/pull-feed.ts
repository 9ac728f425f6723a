import { type Deferred, deferred } from '../../base/waiting.js';
import { type Consumer, Feed } from './feed.js';
import type { HeldJob } from './job.js';

/** Leaving a `for await` over it closes it. */
export interface JobStream<T> extends Consumer<T>, AsyncIterableIterator<HeldJob<T>> {}

/** How long leaving a loop waits for the jobs that it holds. Short, since the loop's exception waits that long too. */
const LEAVE_TIMEOUT_MS = 1000;

/** Starts a job each time the caller asks for one. */
export class PullFeed<T> extends Feed<T> implements JobStream<T> {
  #askingCount = 0;
  #change: Deferred<void> | undefined;
  #last: HeldJob<T> | undefined;
  #walkedAwayFrom: HeldJob<T> | undefined;

  protected get slotCount(): number {
    return this.running.count + this.#askingCount;
  }

  protected get freeSlotCount(): number {
    return this.#askingCount;
  }

  protected get batchSize(): number {
    return 1;
  }

  /** A throw in the loop looks like `break`, so both use an attempt. Or a job that always throws would never end. */
  protected override giveUp(): void {
    this.#walkedAwayFrom?.retry({ error: 'The loop over pull() ended without ack, retry or bury for this job.' });
    super.giveUp();
  }

  protected changed(): void {
    this.#change?.resolve();
    this.#change = undefined;
  }

  [Symbol.asyncIterator](): this {
    return this;
  }

  async next(): Promise<IteratorResult<HeldJob<T>, undefined>> {
    const turn = this.yieldIfDue();
    if (turn) await turn;
    while (!this.isClosing) {
      this.running.readClock();
      const value = this.startNext();
      if (value) {
        this.#last = value;
        this.refill();
        return { done: false, value };
      }
      this.#askingCount++;
      this.refill();
      this.#change ??= deferred();
      await this.#change.promise;
      this.#askingCount--;
    }
    return { done: true, value: undefined };
  }

  async return(): Promise<IteratorResult<HeldJob<T>, undefined>> {
    if (!this.isClosing) this.#walkedAwayFrom = this.#last;
    await this.close({ timeoutMs: LEAVE_TIMEOUT_MS });
    return { done: true, value: undefined };
  }
}
