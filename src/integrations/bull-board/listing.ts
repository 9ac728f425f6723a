/** Pages of one queue's messages, by the board's statuses. */
import type { JobStatus, QueueJob } from '@bull-board/api/typings/app';
import { setImmediate } from '../../base/clock.js';
import type { StoredMessage } from '../../client/messages.js';
import type { ListOptions, Queue } from '../../client/queue.js';
import type { View } from './data.js';
import { toJob } from './job.js';

type State = NonNullable<ListOptions['state']>;

export const STATES = new Map<JobStatus, State>([
  ['active', 'active'],
  ['waiting', 'waiting'],
  ['failed', 'dead'],
  ['delayed', 'delayed'],
]);

export const LISTED_MAX_BYTES = 16 * 1024;

type Retry = (ids: readonly string[]) => Promise<unknown>;

export class Listing {
  readonly #queue: Queue;
  readonly #retryDead: Retry;
  /**
   * Bull Board's "Retry all" retries the first page of dead letters, reads that page again, and stops when it sees
   * nothing new. If they all fail again at once, it would never get further. So the read that directly follows a page's
   * retry gets the next page instead.
   */
  #retrying: { readonly limit: number; readonly rest: AsyncIterator<StoredMessage> } | undefined;

  constructor(queue: Queue, retryDead: Retry) {
    this.#retryDead = retryDead;
    this.#queue = queue;
  }

  async read(status: JobStatus, offset: number, limit: number, view: View): Promise<QueueJob[]> {
    const state = STATES.get(status);
    if (!state) return [];
    let rest: AsyncIterator<StoredMessage> | undefined;
    if (state === 'dead' && offset === 0 && this.#retrying?.limit === limit) {
      rest = this.#retrying.rest;
      this.#retrying = undefined;
    }
    const messages = rest ?? this.#messages(state, offset, limit);
    const ids: string[] = [];
    let retried: Promise<void> | undefined;
    // Only "Retry all" retries a job that it has from a list.
    const retryPage = (): Promise<void> => (retried ??= this.#retry(ids, limit, rest));
    const jobs: QueueJob[] = [];
    while (jobs.length < limit) {
      const { done, value } = await messages.next();
      if (done) break;
      ids.push(value.id);
      jobs.push(toJob(this.#queue, value, view, retryPage));
    }
    return jobs;
  }

  async #retry(ids: readonly string[], limit: number, rest: AsyncIterator<StoredMessage> | undefined): Promise<void> {
    await this.#retryDead(ids);
    const retrying = { limit, rest: rest ?? this.#messages('dead', 0, Infinity, ids.at(-1)) };
    this.#retrying = retrying;
    setImmediate(() => {
      if (this.#retrying === retrying) this.#retrying = undefined;
    });
  }

  async *#messages(state: State, offset: number, limit: number, afterId = ''): AsyncIterator<StoredMessage> {
    const options = { state, offset, limit, includeActive: state === 'active', maxDataBytes: LISTED_MAX_BYTES };
    for await (const page of this.#queue.pages(options)) yield* page.filter(({ id }) => id > afterId);
  }
}
