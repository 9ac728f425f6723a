/** Calls to Redis that end, in an outage too. A client would hold them until the server is back. */
import { setTimeout as sleep } from 'node:timers/promises';
import type { Queue, RedisClient } from 'bullmq';
import { performance } from '../../../base/clock.js';
import { codeOf, SpillwayError } from '../../../base/errors.js';
import { settledWithin } from '../../../base/waiting.js';
import { clientOf } from '../../../destinations/bullmq/client.js';
import { runScript, type Script } from '../../../destinations/bullmq/script.js';
import { toSendError } from '../../../destinations/redis/send-error.js';
import { closeAtOnce } from './connections.js';

/** For a connection, and again for the reply. */
export const CALL_MS = 5000;
const POLL_MS = 20;

export function closedError(): SpillwayError {
  return new SpillwayError('ERR_CLOSED', 'The distributed queue is closed.');
}

export class Link {
  readonly queue: Queue;
  readonly #closed = new AbortController();
  #client: RedisClient | undefined;
  #lastError: unknown;
  #poll: Promise<void> | undefined;

  constructor(queue: Queue) {
    this.queue = queue;
    const note = (error: unknown): void => {
      this.#lastError = error;
    };
    queue.on('error', note);
    clientOf(queue).then((client) => {
      this.#client = client;
    }, note);
  }

  get isReady(): boolean {
    return this.#client?.status === 'ready';
  }

  /** Aborted with `ERR_CLOSED`. */
  get closed(): AbortSignal {
    return this.#closed.signal;
  }

  /** Throws why there is no connection, if there is none within that time. */
  async ready(withinMs: number): Promise<RedisClient> {
    for (const deadlineMs = performance.now() + withinMs; ; await this.#nextPoll()) {
      this.closed.throwIfAborted();
      if (this.queue.closing) throw closedError();
      if (this.isReady) break;
      if (performance.now() >= deadlineMs) throw toSendError(this.#lastError ?? 'there is no connection', 'unsent');
    }
    this.#lastError = undefined;
    return this.#client as RedisClient;
  }

  async call<Result>(work: (queue: Queue, client: RedisClient) => Promise<Result>): Promise<Result> {
    const client = await this.ready(CALL_MS);
    let stop!: (reason: unknown) => void;
    const stopped = new Promise<never>((_, reject) => {
      stop = reject;
    });
    const timer = setTimeout(stop, CALL_MS, `no reply within ${CALL_MS} ms, so the call may yet take effect`);
    try {
      return await Promise.race([work(this.queue, client), stopped]);
    } catch (error) {
      this.closed.throwIfAborted();
      throw error instanceof SpillwayError ? error : toSendError(error, 'sent');
    } finally {
      clearTimeout(timer);
    }
  }

  run<Result>(script: Script<Result>, ...args: (string | number)[]): Promise<Result> {
    return this.call((queue, client) => runScript(client, queue, script, args));
  }

  async close(): Promise<void> {
    this.#closed.abort(closedError());
    await settledWithin(closeAtOnce(this.queue), CALL_MS);
  }

  /** One timer, however many calls wait. */
  #nextPoll(): Promise<void> {
    this.#poll ??= sleep(POLL_MS).then(() => {
      this.#poll = undefined;
    });
    return this.#poll;
  }
}

/** For a wait, which goes on through an outage. */
export function ignoreOutage(error: unknown): undefined {
  if (codeOf(error) !== 'ERR_UNREACHABLE') throw error;
}
