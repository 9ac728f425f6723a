/** One connection with one confirm channel. Any fault aborts its lifetime, and what then waits on it is given up. */
import { setImmediate as nextTurn } from 'node:timers/promises';
import { type ChannelModel, type ConfirmChannel, connect, type Message as ReturnedMessage } from 'amqplib';
import { isError, messageOf } from '../../base/errors.js';
import type { InContext } from '../../base/user-code.js';
import { BlockedError, type SendContext } from '../contract.js';
import { checkPeer } from '../peers.js';
import type { RabbitmqConnection } from './address.js';
import type { DelayQueue } from './delay-queues.js';
import { DelayRouter, type RouterOptions } from './delay-router.js';
import type { RabbitmqOptions } from './options.js';
import type { Permissions } from './permissions.js';
import type { Publication } from './publication.js';

checkPeer('amqplib');

export interface ClientOptions extends RouterOptions, Pick<RabbitmqOptions, 'setup'> {
  readonly permissions: Permissions;
  onDelayQueueUsed(queue: DelayQueue): void;
}

type Watcher = Pick<SendContext, 'blocked' | 'unblocked'>;

/** How much is published between two turns of the event loop. */
const TURN_MESSAGES = 100;
const TURN_BYTES = 512 * 1024;

export class AmqpClient {
  readonly #model: ChannelModel;
  readonly #options: ClientOptions;
  readonly #lifetime: AbortSignal;
  readonly #inContext: InContext;
  /** Returns carry no delivery tag. Each comes before the ack of its message, and is matched to it by `returnKey`. */
  readonly #returned = new Set<string>();
  #channel!: ConfirmChannel;
  #delays!: DelayRouter;
  #channelClosed = false;
  #blockedBy: string | undefined;
  #watcher: Watcher | undefined;

  static async connect(
    address: RabbitmqConnection,
    options: ClientOptions,
    lifetime: AbortController,
    inContext: InContext,
  ): Promise<AmqpClient> {
    const { signal } = lifetime;
    const fail = (error: unknown): void => lifetime.abort(error ?? 'the connection was closed');
    const socketOptions = { ...address, noDelay: true, recovery: undefined, signal };
    const model = (await connect(address, socketOptions)).on('error', fail).on('close', fail);
    const client = new AmqpClient(model, options, signal, inContext);
    client.#adopt((await model.createConfirmChannel()).on('error', fail));
    await client.declare();
    return client;
  }

  private constructor(model: ChannelModel, options: ClientOptions, lifetime: AbortSignal, inContext: InContext) {
    this.#model = model;
    this.#options = options;
    this.#lifetime = lifetime;
    this.#inContext = inContext;
    model.on('blocked', (reason) => {
      this.#blockedBy = `RabbitMQ has stopped taking messages: ${reason}.`;
      this.#watcher?.blocked(this.#blockedBy);
    });
    model.on('unblocked', () => {
      this.#blockedBy = undefined;
      this.#watcher?.unblocked();
    });
  }

  /** Tells `watcher`, until it is replaced, when RabbitMQ stops reading and when it goes on. */
  watch(watcher: Watcher | undefined): void {
    this.#watcher = watcher;
    if (this.#blockedBy !== undefined) watcher?.blocked(this.#blockedBy);
  }

  /** Runs `setup` on a channel of its own, and has the delay queues declared anew. */
  async declare(): Promise<void> {
    this.#delays.forget();
    const { setup } = this.#options;
    if (!setup) return;
    const channel = (await this.#model.createChannel()).on('error', ignore);
    try {
      await this.#inContext(async () => setup(channel));
    } catch (error) {
      throw new BlockedError(`RabbitMQ: setup failed: ${messageOf(error)}`);
    }
    await channel.close().catch(ignore);
  }

  async depth(queue: string): Promise<number> {
    return (await this.#channel.checkQueue(queue)).messageCount;
  }

  async routeDelayed(publications: readonly Publication[]): Promise<void> {
    const used = await this.#delays.route(publications);
    this.#lifetime.throwIfAborted();
    for (const queue of used) this.#options.onDelayQueueUsed(queue);
  }

  async renew(queues: readonly DelayQueue[]): Promise<void> {
    for (const queue of queues) await this.#delays.renew(queue);
  }

  /** Resolves when each publication has its `answer`, or was passed to `unfit` because amqplib cannot encode it. */
  async publish(publications: readonly Publication[], unfit: (id: string, error: unknown) => void): Promise<void> {
    this.#returned.clear();
    let unanswered = 0;
    let allAnswered = ignore;
    const answers = (): Promise<void> =>
      new Promise((resolve) => {
        allAnswered = resolve;
        if (unanswered === 0) resolve();
      });
    const { permissions } = this.#options;
    let turnBytes = 0;
    for (const [index, publication] of publications.entries()) {
      const { exchange, routingKey, body, properties } = publication;
      const isOnTrial = !permissions.isKnownToAllow(publication);
      if (isOnTrial) await answers();
      publication.answer = isOnTrial ? 'on-trial' : undefined;
      const onAnswer = (error: unknown): void => {
        if (this.#channelClosed) return;
        publication.answer = error ? 'nacked' : this.#wasReturned(publication) ? 'returned' : 'confirmed';
        if (--unanswered === 0) allAnswered();
      };
      try {
        this.#channel.publish(exchange, routingKey, body, properties, onAnswer);
        unanswered++;
      } catch (error) {
        if (this.#lifetime.aborted || this.#channelClosed || isClosing(error)) throw error;
        forgetUnsent(this.#channel, onAnswer);
        publication.answer = undefined;
        unfit(publication.id, error);
        continue;
      }
      if (isOnTrial) await answers().then(() => permissions.allowed(publication));
      turnBytes += body.length;
      if (turnBytes >= TURN_BYTES || (index + 1) % TURN_MESSAGES === 0) {
        turnBytes = 0;
        await nextTurn();
        this.#lifetime.throwIfAborted();
      }
    }
    await answers();
  }

  #adopt(channel: ConfirmChannel): void {
    this.#channel = channel;
    this.#delays = new DelayRouter(channel, this.#options, String(this.#model.connection.serverProperties.version));
    channel.on('return', ({ fields, properties }: ReturnedMessage) => {
      this.#returned.add(returnKey(fields.routingKey, properties.messageId));
    });
    // Ahead of amqplib's own listener, which fails the open confirms just as a nack would.
    channel.prependListener('close', () => {
      this.#channelClosed = true;
    });
  }

  #wasReturned({ routingKey, properties }: Publication): boolean {
    return this.#returned.size > 0 && this.#returned.has(returnKey(routingKey, properties.messageId));
  }
}

/** The broker echoes the text as UTF-8, which cannot hold half a surrogate pair. */
function returnKey(routingKey: string, messageId: string | undefined): string {
  return `${routingKey}\n${messageId ?? ''}`.toWellFormed();
}

/** Older releases of amqplib list the callback before they encode, so it would get the next message's confirm. */
function forgetUnsent(channel: ConfirmChannel, onAnswer: unknown): void {
  const { unconfirmed } = channel as { unconfirmed?: unknown[] };
  if (unconfirmed?.at(-1) === onAnswer) unconfirmed?.pop();
}

function isClosing(error: unknown): boolean {
  return isError(error) && error.name === 'IllegalOperationError';
}

function ignore(): void {}
