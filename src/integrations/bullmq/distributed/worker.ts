/** BullMQ's Worker, with a way to learn that it has nothing on its way to or from Redis. */
import type { Job, Worker, WorkerOptions } from 'bullmq';
import * as bullmq from 'bullmq';
import { deferred } from '../../../base/waiting.js';

type Processing = Parameters<Worker['processJob']>;

/** Its own way to wait for its jobs, `close()`, has no time limit and cannot be cut short. */
export class WatchedWorker extends bullmq.Worker {
  /** It fetches no more jobs, not even for a wait that began earlier. */
  isStopped = false;
  #busyCount = 0;
  #idle = deferred();

  constructor(name: string, process: (job: Job, token: string) => Promise<unknown>, options: WorkerOptions) {
    super(name, (job, token) => process(job, token as string), { ...options, autorun: false });
  }

  async idle(): Promise<void> {
    do {
      if (this.#busyCount > 0) await this.#idle.promise;
      // A job that has just been fetched is processed a few ticks later.
      await new Promise(setImmediate);
    } while (this.#busyCount > 0);
  }

  override processJob(...args: Processing): ReturnType<Worker['processJob']> {
    return this.#watch(super.processJob(...args));
  }

  protected override async moveToActive(...args: [token: string, name?: string]): Promise<Job> {
    return this.isStopped ? (undefined as never) : this.#watch(super.moveToActive(...args));
  }

  #watch<Result>(work: Promise<Result>): Promise<Result> {
    this.#busyCount++;
    work.then(this.#ended, this.#ended);
    return work;
  }

  readonly #ended = (): void => {
    if (--this.#busyCount > 0 || !this.isStopped) return;
    this.#idle.resolve();
    this.#idle = deferred();
  };
}
