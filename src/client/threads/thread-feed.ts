import { HandlerFeed } from '../jobs/handler-feed.js';
import { RunningJob } from '../jobs/job.js';
import type { JobSettings } from '../jobs/options.js';
import type { Session } from '../session.js';
import { type AbortWatch, HandlerThreads } from './handler-threads.js';

const watchAbort: AbortWatch = (job, listener) => {
  RunningJob.runOf(job as RunningJob<unknown>).slot.onAbort = listener;
};

/** A consumer whose handler is a module. It takes jobs only while that can be loaded. */
export class ThreadFeed<T> extends HandlerFeed<T> {
  readonly #threads: HandlerThreads;
  #isReady = false;
  #isPausedByUser = false;

  constructor(
    session: Session,
    queue: string,
    settings: JobSettings,
    moduleUrl: string,
    concurrency: number,
    ended: () => void,
  ) {
    // First, so that nothing is left to undo if it throws.
    const threads = new HandlerThreads(moduleUrl, concurrency, settings.timeoutMs, {
      readyChanged: (isReady) => {
        this.#isReady = isReady;
        this.#pauseOrResume();
      },
      error: (detail) => session.events.dispatch({ event: 'error', detail }),
    });
    const handle = ([job]: RunningJob<T>[]): Promise<unknown> => {
      const { slot } = RunningJob.runOf(job);
      slot.stopClock();
      return threads.handle(job, () => slot.restartClock(), watchAbort);
    };
    super(session, queue, settings, { concurrency, batchSize: 1, hasResult: true, handle }, ended);
    this.#threads = threads;
    this.#pauseOrResume();
  }

  override pause(): void {
    this.#isPausedByUser = true;
    this.#pauseOrResume();
  }

  override resume(): void {
    this.#isPausedByUser = false;
    this.#pauseOrResume();
  }

  protected override async shutDown(timeoutMs: number): Promise<void> {
    await super.shutDown(timeoutMs);
    await this.#threads.close();
  }

  #pauseOrResume(): void {
    if (this.#isReady && !this.#isPausedByUser) super.resume();
    else super.pause();
  }
}
