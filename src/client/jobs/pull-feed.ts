import { type Deferred, deferred } from '../../base/waiting.js';
import { type Consumer, Feed } from './feed.js';
import type { HeldJob } from './job.js';

/** Leaving a `for await` over it closes it. */
export interface JobStream<T> extends Consumer, AsyncIterableIterator<HeldJob<T>> {}

/** Starts a job each time the caller asks for one. */
export class PullFeed<T> extends Feed<T> implements JobStream<T> {
  #askingCount = 0;
  #change: Deferred<void> | undefined;

  protected get slotCount(): number {
    return this.running.count + this.#askingCount;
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
      const value = this.startNext();
      if (value) return { done: false, value };
      this.#askingCount++;
      this.refill();
      this.#change ??= deferred();
      await this.#change.promise;
      this.#askingCount--;
    }
    return { done: true, value: undefined };
  }

  async return(): Promise<IteratorResult<HeldJob<T>, undefined>> {
    await this.close();
    return { done: true, value: undefined };
  }
}
