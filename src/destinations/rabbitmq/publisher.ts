/** Publishes one batch and decides what its answers mean. */
import { setImmediate as nextTurn } from 'node:timers/promises';
import { messageOf } from '../../base/errors.js';
import type { Message } from '../../base/message.js';
import { BlockedError, RejectedError, type SendError } from '../contract.js';
import type { AmqpClient } from './client.js';
import { afterProbes, countNacks, type Nacks, PASSED_MAX, pickProbes } from './nacks.js';
import type { RabbitmqOptions } from './options.js';
import { type Publication, toPublication } from './publication.js';
import { sizeLimitIn, toSendError } from './send-error.js';

const PREPARE_PER_TURN = 200;

export class Publisher {
  readonly #publications: Publication[] = [];
  /** Messages that can never be sent, with the reason. */
  readonly #unfit = new Map<string, string>();
  #nacks: Nacks;
  #unroutable: Publication[] = [];

  constructor(earlierNacks: Nacks) {
    this.#nacks = earlierNacks;
  }

  get nacks(): Nacks {
    return this.#nacks;
  }

  async publish<T>(messages: readonly Message<T>[], options: RabbitmqOptions<T>, client: AmqpClient): Promise<void> {
    await this.#prepare(messages, options);
    await client.routeDelayed(this.#publications);
    await client.publish(await this.#probe(client), this.#markUnfit);
    await this.#retryReturned(client);
    this.#noteNacks();
  }

  /** What to throw once `publish` has resolved; nothing if all was delivered. */
  verdict(): SendError | undefined {
    const left = this.#publications.find(({ answer }) => answer === 'returned' || answer === 'nacked');
    if (!left && this.#unfit.size === 0) return undefined;

    const options = { delivered: this.#delivered() };
    if (this.#unroutable.length > 0) {
      const ids = this.#unroutable.map(({ id }) => id);
      return new RejectedError(ids, `${noRoute(this.#unroutable)} Bind one, then retry the dead letters.`, options);
    }
    if (!left || this.#unfit.size > 0) return new RejectedError([...this.#unfit.keys()], this.#unfit, options);
    if (left.answer === 'returned') {
      return new BlockedError(`${noRoute([left])} Declare or bind one, for example in setup.`, options);
    }
    return new BlockedError(`RabbitMQ nacked a message for ${route([left])}. A queue is full or has failed.`, options);
  }

  /** What to throw if the connection ended during `publish`. */
  interrupted(cause: unknown): SendError {
    const error = toSendError(cause, this.#delivered());
    if (!(error instanceof RejectedError)) return error;
    // Each search for a culprit may repeat the unconfirmed messages before it, so name it where that is possible.
    const limitBytes = sizeLimitIn(error.message) ?? Infinity;
    const ids = this.#publications.filter(({ body }) => body.length > limitBytes).map(({ id }) => id);
    return new RejectedError(ids, error.message, { delivered: error.delivered });
  }

  readonly #markUnfit = (id: string, error: unknown): void => {
    this.#unfit.set(id, `The message cannot be published to RabbitMQ: ${messageOf(error)}`);
  };

  async #prepare<T>(messages: readonly Message<T>[], options: RabbitmqOptions<T>): Promise<void> {
    const now = Date.now();
    for (const [index, message] of messages.entries()) {
      try {
        this.#publications.push(toPublication(message, options, now));
      } catch (error) {
        this.#markUnfit(message.id, error);
      }
      if ((index + 1) % PREPARE_PER_TURN === 0) await nextTurn();
    }
  }

  /** Returns what is left to publish. */
  async #probe(client: AmqpClient): Promise<readonly Publication[]> {
    if (this.#nacks.size === 0) return this.#publications;
    await client.publish(pickProbes(this.#publications, this.#nacks), this.#markUnfit);
    return afterProbes(this.#publications, this.#nacks);
  }

  /**
   * A message that is returned twice, although a later one was routed in between, has no route of its own. With no such
   * proof the queue may be missing for all, and everything is kept.
   */
  async #retryReturned(client: AmqpClient): Promise<void> {
    const returned = this.#publications.filter(({ answer }) => answer === 'returned');
    if (returned.length === 0) return;
    const lastRouted = this.#publications.findLastIndex(wasRouted);
    await client.declare();
    await client.routeDelayed(returned);
    await client.publish(returned, this.#markUnfit);
    this.#unroutable = this.#publications.filter(({ answer }, index) => answer === 'returned' && index < lastRouted);
  }

  #noteNacks(): void {
    this.#nacks = countNacks(this.#publications, this.#nacks);
    for (const [id, passed] of this.#nacks) {
      if (passed >= PASSED_MAX)
        this.#markUnfit(id, 'its queue nacks it and takes smaller ones. Check max-length-bytes.');
    }
  }

  #delivered(): string[] {
    return this.#publications.filter(({ answer }) => answer === 'confirmed').map(({ id }) => id);
  }
}

function wasRouted({ answer, properties, delayQueueTtlMs }: Publication): boolean {
  return answer === 'confirmed' && properties.mandatory === true && delayQueueTtlMs === undefined;
}

function noRoute(publications: readonly Publication[]): string {
  return `RabbitMQ returned a message for ${route(publications)}: no queue is there to take it.`;
}

function route(publications: readonly Publication[]): string {
  const keys = [...new Set(publications.map(({ routingKey }) => JSON.stringify(routingKey)))];
  const listed = [...keys.slice(0, 3), ...(keys.length > 3 ? ['another'] : [])].join(' or ');
  const { exchange } = publications[0];
  return exchange ? `exchange ${JSON.stringify(exchange)} with routing key ${listed}` : `queue ${listed}`;
}
