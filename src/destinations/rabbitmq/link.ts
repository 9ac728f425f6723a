/** One connection with one confirm channel. Any fault ends it for good; the next call makes a new one. */
import { setImmediate as nextTurn } from 'node:timers/promises';
import { type ChannelModel, type ConfirmChannel, connect, type Message as ReturnedMessage } from 'amqplib';
import { kindOf, messageOf } from '../../base/errors.js';
import type { SendContext } from '../contract.js';
import { type RabbitmqConnection, toAddress } from './address.js';
import { declareDelayQueue } from './delay-queues.js';
import { classify, type Failure } from './failures.js';
import type { RabbitmqOptions } from './options.js';
import type { Publication } from './publication.js';

type LinkOptions = Pick<RabbitmqOptions, 'url' | 'connection' | 'setup' | 'queue' | 'exchange'>;

/** How much is published between two turns of the event loop. */
const TURN_MESSAGES = 100;
const TURN_BYTES = 512 * 1024;

export class Link {
  /** Why the link ended. */
  failure: Failure | undefined;
  readonly #options: LinkOptions;
  readonly #socketAbort = new AbortController();
  readonly #delayQueues = new Set<number>();
  /** Returns carry no delivery tag. Each comes before the ack of its message, and is matched to it by `returnKey`. */
  readonly #returned = new Set<string>();
  #model: ChannelModel | undefined;
  #channel!: ConfirmChannel;
  #channelClosed = false;
  #blockedBy: string | undefined;
  #watcher: Pick<SendContext, 'blocked' | 'unblocked'> | undefined;
  #interrupt: (() => void) | undefined;

  constructor(options: LinkOptions) {
    this.#options = options;
  }

  /** Destroys the socket and rejects the call in progress. The first reason stands. */
  fail(failure: Failure): Failure {
    this.failure ??= failure;
    this.#socketAbort.abort();
    this.#interrupt?.();
    return this.failure;
  }

  /** Says goodbye, which spares the broker's log a warning, and does not wait for the answer. */
  close(): void {
    this.#model?.close().catch(ignore);
    this.fail({ kind: 'unreachable', reason: 'The connection to RabbitMQ was closed.' });
  }

  /** Tells `watcher`, until it is replaced, when RabbitMQ stops reading and when it goes on. */
  watch(watcher: Pick<SendContext, 'blocked' | 'unblocked'> | undefined): void {
    this.#watcher = watcher;
    if (this.#blockedBy !== undefined) watcher?.blocked(this.#blockedBy);
  }

  async open(): Promise<void> {
    if (this.#model) return;
    const address = await this.#resolveAddress();
    const model = await this.#wait(this.#connect(address));
    this.#channel = await this.#wait(model.createConfirmChannel());
    this.#channel.on('error', (error) => this.fail(classify(error)));
    this.#channel.on('return', ({ fields, properties }: ReturnedMessage) => {
      this.#returned.add(returnKey(fields.routingKey, properties.messageId));
    });
    // Ahead of amqplib's own listener, which fails the open confirms just as a nack would.
    this.#channel.prependListener('close', () => {
      this.#channelClosed = true;
    });
    await this.declare();
  }

  /** Runs `setup` on a channel of its own, and has the delay queues declared anew. */
  async declare(): Promise<void> {
    this.#delayQueues.clear();
    const { setup } = this.#options;
    if (!setup || !this.#model) return;
    const channel = (await this.#wait(this.#model.createChannel())).on('error', ignore);
    try {
      await this.#wait(Promise.resolve(setup(channel)));
    } catch (error) {
      throw this.#giveUp('blocked', `RabbitMQ: setup failed: ${messageOf(error)}`);
    }
    await this.#wait(channel.close().catch(ignore));
  }

  async depth(queue: string): Promise<number> {
    return (await this.#wait(this.#channel.checkQueue(queue))).messageCount;
  }

  /** Resolves when each publication has its `answer`, or was passed to `unfit` because amqplib cannot encode it. */
  async publish(publications: readonly Publication[], unfit: (id: string, error: unknown) => void): Promise<void> {
    await this.#declareDelayQueues(publications);
    this.#returned.clear();
    let unanswered = 0;
    let allAnswered = ignore;
    let turnBytes = 0;
    for (const [index, publication] of publications.entries()) {
      const { exchange, routingKey, body, properties } = publication;
      publication.answer = undefined;
      try {
        this.#channel.publish(exchange, routingKey, body, properties, (error) => {
          if (this.#channelClosed) return;
          publication.answer = error ? 'nacked' : this.#wasReturned(publication) ? 'returned' : 'confirmed';
          if (--unanswered === 0) allAnswered();
        });
        unanswered++;
      } catch (error) {
        if (this.failure || this.#channelClosed || isClosing(error)) throw error;
        unfit(publication.id, error);
      }
      turnBytes += body.length;
      if (turnBytes >= TURN_BYTES || (index + 1) % TURN_MESSAGES === 0) {
        turnBytes = 0;
        await this.#wait(nextTurn());
      }
    }
    if (unanswered === 0) return;
    await this.#wait(
      new Promise<void>((resolve) => {
        allAnswered = resolve;
      }),
    );
  }

  async #resolveAddress(): Promise<RabbitmqConnection> {
    const { url, connection = {} } = this.#options;
    let given: RabbitmqConnection | string;
    try {
      given = typeof connection === 'function' ? await this.#wait(Promise.resolve(connection())) : connection;
    } catch (error) {
      // Not its text, which may quote the secret that was being read.
      throw this.#giveUp('unreachable', `rabbitmq: the connection function threw ${kindOf(error)}.`);
    }
    try {
      return toAddress(url, given);
    } catch (error) {
      throw this.#giveUp('blocked', messageOf(error));
    }
  }

  async #connect(address: RabbitmqConnection): Promise<ChannelModel> {
    const { signal } = this.#socketAbort;
    signal.throwIfAborted();
    const socketOptions = { ...address, noDelay: true, recovery: undefined, signal };
    const model = await connect(address, socketOptions);
    const ended = (error: unknown): void => void this.fail(classify(error ?? 'the connection was closed'));
    this.#model = model.on('error', ended).on('close', ended);
    model.on('blocked', (reason) => {
      this.#blockedBy = `RabbitMQ has stopped taking messages: ${reason}.`;
      this.#watcher?.blocked(this.#blockedBy);
    });
    model.on('unblocked', () => {
      this.#blockedBy = undefined;
      this.#watcher?.unblocked();
    });
    return model;
  }

  async #declareDelayQueues(publications: readonly Publication[]): Promise<void> {
    for (const { delayQueueTtlMs: ttlMs } of publications) {
      if (ttlMs === undefined || this.#delayQueues.has(ttlMs)) continue;
      await this.#wait(declareDelayQueue(this.#channel, this.#options, ttlMs));
      this.#delayQueues.add(ttlMs);
    }
  }

  #wasReturned({ routingKey, properties }: Publication): boolean {
    return this.#returned.size > 0 && this.#returned.has(returnKey(routingKey, properties.messageId));
  }

  #giveUp(kind: Failure['kind'], reason: string): Error {
    return new Error(this.fail({ kind, reason }).reason);
  }

  /** Settles with `work`, or rejects as soon as the link ends. One wait at a time. */
  #wait<R>(work: Promise<R>): Promise<R> {
    return new Promise((resolve, reject) => {
      this.#interrupt = () => reject(new Error(this.failure?.reason));
      if (this.failure) this.#interrupt();
      work.then(resolve, reject);
    });
  }
}

/** The broker echoes the text as UTF-8, which cannot hold half a surrogate pair. */
function returnKey(routingKey: string, messageId: string | undefined): string {
  return `${routingKey}\n${messageId ?? ''}`.toWellFormed();
}

function isClosing(error: unknown): boolean {
  return error instanceof Error && error.name === 'IllegalOperationError';
}

function ignore(): void {}
