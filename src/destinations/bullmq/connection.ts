/**
 * Guards the calls on a user's Queue. Its client holds commands while Redis is away, without limit, and sends them
 * whenever Redis returns, and a call cannot be withdrawn. So a call is made only on a ready connection, and only when
 * no earlier one is still out.
 */
import { addAbortListener } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Queue, RedisClient } from 'bullmq';
import { messageOf } from '../../base/errors.js';
import { BlockedError } from '../contract.js';
import { toSendError } from '../redis/failure.js';

const POLL_MS = 20;

export class QueueConnection {
  readonly #queue: Queue;
  #client: RedisClient | undefined;
  #startFailure: string | undefined;
  #callIsOut = false;
  /** The last use ran out of time, so the socket may be half open. */
  #overdue = false;

  constructor(queue: Queue) {
    this.#queue = queue;
    queue.backend.client.then(
      (client) => {
        this.#client = client;
      },
      (error) => {
        this.#startFailure = toSendError(error, 'unsent').message;
      },
    );
  }

  async use<T>(signal: AbortSignal, work: () => Promise<T>): Promise<T> {
    signal.throwIfAborted();
    const waiting = new AbortController();
    const giveUp = (reason: unknown): void => waiting.abort(reason);
    const onAbort = addAbortListener(signal, () => giveUp(signal.reason));
    // Why a connection fails, a wrong password for one, comes only as an event.
    this.#queue.on('error', giveUp);
    try {
      if (this.#overdue && !this.#isFree()) this.#reconnect();
      this.#overdue = false;
      while (!this.#isFree()) await sleep(POLL_MS, undefined, { signal: waiting.signal });
      return await this.#call(work, waiting.signal);
    } catch (error) {
      this.#overdue = signal.aborted;
      // The client would stay on a master that has become a replica.
      if (/\bREADONLY\b/.test(messageOf(error))) this.#reconnect();
      throw toSendError(waiting.signal.aborted ? waiting.signal.reason : error, 'applied');
    } finally {
      this.#queue.off('error', giveUp);
      onAbort[Symbol.dispose]();
    }
  }

  #isFree(): boolean {
    if (this.#queue.closing || this.#client?.status === 'end') {
      throw new BlockedError('The BullMQ queue is closed, or its client gave up reconnecting. Forward to a new Queue.');
    }
    if (this.#startFailure) {
      throw new BlockedError(`The BullMQ queue failed to start. Forward to a new Queue. ${this.#startFailure}`);
    }
    return this.#client?.status === 'ready' && !this.#callIsOut;
  }

  #call<T>(work: () => Promise<T>, waiting: AbortSignal): Promise<T> {
    this.#callIsOut = true;
    return new Promise<T>((resolve, reject) => {
      const onGiveUp = addAbortListener(waiting, () => reject(waiting.reason));
      work()
        .finally(() => {
          this.#callIsOut = false;
          onGiveUp[Symbol.dispose]();
        })
        .then(resolve, reject);
    });
  }

  #reconnect(): void {
    // 'connect' is the handshake, which the client would wait on for ever.
    if (this.#client?.status === 'ready' || this.#client?.status === 'connect') this.#client.disconnect(true);
  }
}
