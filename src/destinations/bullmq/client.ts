/**
 * Guards the calls on a user's Queue. Its client holds commands while Redis is away, without limit, and sends them
 * whenever Redis returns, and a call cannot be withdrawn. So a call is made only on a ready connection, and only when
 * no earlier one is still out.
 */
import { addAbortListener } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Queue, RedisClient } from 'bullmq';
import { messageOf } from '../../base/errors.js';
import { Connector } from '../connector.js';
import { BlockedError, type Destination } from '../contract.js';
import { toSendError } from '../redis/send-error.js';

const POLL_MS = 20;

export class QueueClient {
  readonly #queue: Queue;
  readonly #connector: Connector<unknown, unknown, Queue>;
  #client: RedisClient | undefined;
  #startFailure: string | undefined;
  #callIsOut = false;
  /** The last use ran out of time, so the socket may be half open. */
  #overdue = false;

  constructor(queue: Queue) {
    this.#queue = queue;
    this.#connector = new Connector({
      call: 'bullmq',
      connection: connectionOptionsOf(queue),
      toAddress: (given) => given,
      // Why a connection fails, a wrong password for one, comes only as an event.
      async connect(_, lifetime) {
        const fail = (error: Error): void => lifetime.abort(error);
        addAbortListener(lifetime.signal, () => queue.off('error', fail));
        return queue.on('error', fail);
      },
      // Between calls the queue's errors are the user's again.
      idleMs: () => 0,
    });
    clientOf(queue).then(
      (client) => {
        this.#client = client;
      },
      (error) => {
        this.#startFailure = toSendError(error, 'unsent').message;
      },
    );
  }

  guard<T>(destination: Destination<T>): Destination<T> {
    return this.#connector.guard(destination);
  }

  async use<T>(signal: AbortSignal, work: () => Promise<T>): Promise<T> {
    try {
      return await this.#connector.use(signal, async (_, lifetime) => {
        if (this.#overdue && !this.#isFree()) this.#reconnect();
        this.#overdue = false;
        while (!this.#isFree()) await sleep(POLL_MS, undefined, { signal: lifetime });
        this.#callIsOut = true;
        return this.#untilForgotten(work()).finally(() => {
          this.#callIsOut = false;
        });
      });
    } catch (error) {
      this.#overdue = signal.aborted;
      // The client would stay on a master that has become a replica.
      if (/\bREADONLY\b/.test(messageOf(error))) this.#reconnect();
      throw toSendError(error, 'applied');
    }
  }

  /** Told not to send its commands again, ioredis 5 drops them when the socket closes, and never settles them. */
  #untilForgotten<T>(call: Promise<T>): Promise<T> {
    const client = this.#client as RedisClient;
    if (connectionOptionsOf(this.#queue).autoResendUnfulfilledCommands !== false) return call;
    return new Promise((resolve, reject) => {
      const onClose = (): void => reject(new Error('Connection is closed.'));
      client.once('close', onClose);
      call.then(resolve, reject).finally(() => client.off('close', onClose));
    });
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

  #reconnect(): void {
    // 'connect' is the handshake, which the client would wait on for ever.
    if (this.#client?.status === 'ready' || this.#client?.status === 'connect') this.#client.disconnect(true);
  }
}

/** BullMQ 6 has it on the queue's backend, and 5 on the queue. */
export function clientOf(queue: Pick<Queue, 'backend'>): Promise<RedisClient> {
  return (queue.backend ?? queue).client;
}

/** The queue was given either a client or its options. */
export function connectionOptionsOf({ opts }: Queue): Record<string, unknown> {
  const connection = opts.connection as Record<string, unknown>;
  return (connection.options ?? connection) as Record<string, unknown>;
}
