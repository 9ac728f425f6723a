/** Publishes one batch and decides what its answers mean. */
import { setImmediate as nextTurn } from 'node:timers/promises';
import { wallMs } from '../../base/clock.js';
import { messageOf } from '../../base/errors.js';
import type { Message } from '../../base/message.js';
import { BlockedError, RejectedError, type SendContext, type SendError } from '../contract.js';
import { idsOf } from '../prepare.js';
import type { AmqpClient } from './client.js';
import { afterProbes, countNacks, type Nacks, PASSED_MAX, pickProbes } from './nacks.js';
import type { RabbitmqOptions } from './options.js';
import type { Permissions } from './permissions.js';
import { type Publication, toPublication } from './publication.js';
import { type Routes, wasRouted } from './routes.js';
import { refusedIn, sizeLimitIn, toSendError } from './send-error.js';

const PREPARE_PER_TURN = 200;

/** What a destination has learnt from earlier batches. */
export interface Memory {
  nacks: Nacks;
  readonly routes: Routes;
  readonly permissions: Permissions;
}

export class Publisher<T> {
  readonly #publications: Publication[] = [];
  /** Messages that can never be sent, with the reason. */
  readonly #unfit = new Map<string, string>();
  readonly #memory: Memory;
  readonly #options: RabbitmqOptions<T>;
  readonly #context: SendContext;
  #unroutable: Publication[] = [];

  constructor(memory: Memory, options: RabbitmqOptions<T>, context: SendContext) {
    this.#memory = memory;
    this.#options = options;
    this.#context = context;
  }

  async publish(messages: readonly Message<T>[], client: AmqpClient): Promise<void> {
    await this.#prepare(messages);
    await client.routeDelayed(this.#publications);
    await client.publish(await this.#probe(client), this.#noteUnfit);
    await this.#retryReturned(client);
    this.#noteNacks();
    this.#memory.routes.note(this.#publications);
  }

  /** What to throw once `publish` has resolved; nothing if all was delivered. */
  verdict(): SendError | undefined {
    const left = this.#publications.filter(({ id, answer }) => answer !== 'confirmed' && !this.#unfit.has(id));
    if (left.length === 0 && this.#unfit.size === 0) return undefined;

    const options = { delivered: this.#delivered() };
    if (this.#unroutable.length > 0) {
      const ids = idsOf(this.#unroutable);
      return new RejectedError(ids, `${noRoute(this.#unroutable)} Bind one, then retry the dead letters.`, options);
    }
    if (this.#unfit.size > 0) return new RejectedError([...this.#unfit.keys()], this.#unfit, options);
    const reason =
      left[0].answer === 'returned'
        ? `${noRoute([left[0]])} Declare or bind one, for example in setup.`
        : `RabbitMQ nacked a message for ${route([left[0]])}. A queue is full or has failed.`;
    const { exchange, routingKey } = this.#options;
    // With one route for all, nothing behind them could go either. An exchange may also route by headers.
    const goesByHeaders = ({ answer, properties }: Publication): boolean =>
      !!exchange && answer === 'returned' && properties.headers !== undefined;
    this.#stepAside(typeof routingKey === 'function' ? left : left.filter(goesByHeaders), reason);
    return new BlockedError(reason, options);
  }

  /** What to throw if the connection ended during `publish`. */
  interrupted(cause: unknown): SendError {
    const error = toSendError(cause, this.#delivered());
    const refused = refusedIn(cause);
    if (refused) return this.#forbidden(refused, error);
    if (!(error instanceof RejectedError)) return error;
    // Each search for a culprit may repeat the unconfirmed messages before it, so name it where that is possible.
    const limitBytes = sizeLimitIn(error.message) ?? Infinity;
    const ids = idsOf(this.#publications.filter(({ body }) => body.length > limitBytes));
    return new RejectedError(ids, error.message, { delivered: error.delivered });
  }

  /** The messages are to blame only if there are others that are not like them. Else the configuration is. */
  #forbidden(refused: 'userId' | 'topic', error: SendError): SendError {
    const { permissions, routes } = this.#memory;
    const culprit = this.#publications.find(({ answer }) => answer === 'on-trial');
    if (!culprit) {
      permissions.doubt(refused);
      return error;
    }
    const claimOf = (each: Publication): unknown => (refused === 'topic' ? each.routingKey : each.properties.userId);
    const alike = this.#publications.filter((each) => claimOf(each) === claimOf(culprit));
    const hasAllowed = this.#publications.some((each) => permissions.isKnownToAllow(each));
    if (hasAllowed || routes.wasPassed(culprit)) {
      return new RejectedError(idsOf(alike), error.message, { delivered: error.delivered });
    }
    routes.note(this.#publications);
    const hasOthers = alike.length < this.#publications.length;
    const mayDiffer =
      refused === 'topic'
        ? typeof this.#options.routingKey === 'function'
        : hasOthers || alike.length === 1 || routes.hasRouted;
    if (mayDiffer) this.#stepAside(alike, error.message, hasOthers);
    return error;
  }

  /** Only if others wait, and the route has taken nothing for a while: otherwise the order is worth more. */
  #stepAside(publications: readonly Publication[], error: string, hasOthers = false): void {
    if (!this.#context.more && !hasOthers) return;
    for (const each of publications) {
      const delayMs = this.#memory.routes.asideMs(each);
      if (delayMs > 0) void this.#context.retryLater([each.id], { delayMs, error });
    }
  }

  readonly #noteUnfit = (id: string, error: unknown): void => {
    this.#unfit.set(id, `The message cannot be published to RabbitMQ: ${messageOf(error)}`);
  };

  async #prepare(messages: readonly Message<T>[]): Promise<void> {
    const now = wallMs();
    for (const [index, message] of messages.entries()) {
      try {
        this.#publications.push(toPublication(message, this.#options, now));
      } catch (error) {
        this.#noteUnfit(message.id, error);
      }
      if ((index + 1) % PREPARE_PER_TURN === 0) await nextTurn();
    }
  }

  /** Returns what is left to publish. */
  async #probe(client: AmqpClient): Promise<readonly Publication[]> {
    const { nacks, routes } = this.#memory;
    if (nacks.size === 0 && !routes.hasFailing) return this.#publications;
    // With one route, newer messages are let by: that shows up a message that is too large for its queue.
    const hasRoutes = typeof this.#options.routingKey === 'function';
    const isHeld = (each: Publication): boolean => nacks.has(each.id) || (hasRoutes && routes.isStuckFull(each));
    await client.publish(pickProbes(this.#publications, isHeld), this.#noteUnfit);
    return afterProbes(this.#publications, isHeld);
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
    await client.publish(returned, this.#noteUnfit);
    this.#unroutable = this.#publications.filter(
      (each, index) => each.answer === 'returned' && (index < lastRouted || this.#memory.routes.wasPassed(each)),
    );
  }

  #noteNacks(): void {
    this.#memory.nacks = countNacks(this.#publications, this.#memory.nacks);
    for (const [id, passed] of this.#memory.nacks) {
      if (passed >= PASSED_MAX)
        this.#noteUnfit(id, 'its queue nacks it and takes smaller ones. Check max-length-bytes.');
    }
  }

  #delivered(): string[] {
    return idsOf(this.#publications.filter(({ answer }) => answer === 'confirmed'));
  }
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
