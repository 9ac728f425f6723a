/** Publishes one batch and decides what its answers mean. */
import { setImmediate as nextTurn } from 'node:timers/promises';
import { messageOf } from '../../base/errors.js';
import type { Message } from '../../base/message.js';
import { BlockedError, RejectedError, type SendError, UnreachableError } from '../destination.js';
import { type Failure, sizeLimitIn } from './failures.js';
import type { Link } from './link.js';
import type { RabbitmqOptions } from './options.js';
import { type Publication, toPublication } from './publication.js';

/** The ids that RabbitMQ nacked last time, each with how many sends in a row it was the only one nacked on its route. */
export type Nacks = ReadonlyMap<string, number>;

const LONE_NACKS_MAX = 3;
const PREPARE_PER_TURN = 200;

export class Batch {
  readonly #publications: Publication[] = [];
  /** Messages that can never be sent, with the reason. */
  readonly #unfit = new Map<string, string>();
  readonly #earlierNacks: Nacks;
  readonly #nacks = new Map<string, number>();
  #unroutable: Publication[] = [];

  constructor(earlierNacks: Nacks) {
    this.#earlierNacks = earlierNacks;
  }

  get nacks(): Nacks {
    return this.#nacks;
  }

  async publish<T>(messages: readonly Message<T>[], options: RabbitmqOptions<T>, link: Link): Promise<void> {
    await this.#prepare(messages, options);
    await link.publish(await this.#probeNackedRoutes(link), this.#markUnfit);
    await this.#retryReturned(link);
    this.#countNacks();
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
    if (!left || this.#unfit.size > 0) {
      // Those with another reason are found again in the next send.
      const [reason] = this.#unfit.values();
      const ids = [...this.#unfit].filter(([, own]) => own === reason).map(([id]) => id);
      return new RejectedError(ids, reason, options);
    }
    if (left.answer === 'returned') {
      return new BlockedError(`${noRoute([left])} Declare or bind one, for example in setup.`, options);
    }
    return new BlockedError(`RabbitMQ nacked a message for ${route([left])}. A queue is full or has failed.`, options);
  }

  /** What to throw if the link ended during `publish`. */
  interrupted(failure: Failure): SendError {
    const delivered = this.#delivered();
    if (failure.kind !== 'culprit') return toSendError(failure, delivered);
    // Each search for a culprit may repeat the unconfirmed messages before it, so name it where that is possible.
    const limitBytes = sizeLimitIn(failure) ?? Infinity;
    const ids = this.#publications.filter(({ body }) => body.length > limitBytes).map(({ id }) => id);
    return new RejectedError(ids, failure.reason, { delivered });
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

  /**
   * A message nacked by one queue may have been stored by another, so each resend can repeat it. Sends one nacked
   * message per route, and returns what to send next: the other nacked ones only where that one was taken.
   */
  async #probeNackedRoutes(link: Link): Promise<readonly Publication[]> {
    if (this.#earlierNacks.size === 0) return this.#publications;
    const probes = new Map<string, Publication>();
    for (const each of this.#publications) {
      if (this.#earlierNacks.has(each.id) && !probes.has(routeKey(each))) probes.set(routeKey(each), each);
    }
    await link.publish([...probes.values()], this.#markUnfit);
    return this.#publications.filter((each) => {
      const probe = probes.get(routeKey(each));
      return each !== probe && !(probe?.answer === 'nacked' && this.#earlierNacks.has(each.id));
    });
  }

  /**
   * A message that is returned twice, although a later one was routed in between, has no route of its own. With no such
   * proof the queue may be missing for all, and everything is kept.
   */
  async #retryReturned(link: Link): Promise<void> {
    const returned = this.#publications.filter(({ answer }) => answer === 'returned');
    if (returned.length === 0) return;
    const lastRouted = this.#publications.findLastIndex(wasRouted);
    await link.declare();
    await link.publish(returned, this.#markUnfit);
    this.#unroutable = this.#publications.filter(({ answer }, index) => answer === 'returned' && index < lastRouted);
  }

  /** A message that is nacked time after time while its route takes all others will never fit: it is too large. */
  #countNacks(): void {
    const nacked = this.#publications.filter(
      ({ id, answer }) => answer === 'nacked' || (answer === undefined && this.#earlierNacks.has(id)),
    );
    if (nacked.length === 0) return;
    const routes = new Map<string, { taken: boolean; full: boolean }>();
    for (const each of this.#publications) {
      const state = routes.get(routeKey(each)) ?? { taken: false, full: false };
      state.taken ||= each.answer === 'confirmed';
      state.full ||= each.answer === 'nacked' && !this.#earlierNacks.has(each.id);
      routes.set(routeKey(each), state);
    }
    for (const each of nacked) {
      const state = routes.get(routeKey(each));
      const before = this.#earlierNacks.get(each.id) ?? 0;
      const count = state?.full ? 0 : before + Number(each.answer === 'nacked' && state?.taken === true);
      this.#nacks.set(each.id, count);
      if (count >= LONE_NACKS_MAX)
        this.#markUnfit(each.id, `${route([each])} nacks it and takes the messages after it.`);
    }
  }

  #delivered(): string[] {
    return this.#publications.filter(({ answer }) => answer === 'confirmed').map(({ id }) => id);
  }
}

export function toSendError({ kind, reason }: Failure, delivered: readonly string[] = []): SendError {
  return kind === 'blocked' ? new BlockedError(reason, { delivered }) : new UnreachableError(reason, { delivered });
}

function wasRouted({ answer, properties, delayQueueTtlMs }: Publication): boolean {
  return answer === 'confirmed' && properties.mandatory === true && delayQueueTtlMs === undefined;
}

function routeKey({ exchange, routingKey }: Publication): string {
  return `${exchange}\n${routingKey}`;
}

function noRoute(publications: readonly Publication[]): string {
  return `RabbitMQ returned a message for ${route(publications)}: no such queue is there to take it.`;
}

function route(publications: readonly Publication[]): string {
  const keys = [...new Set(publications.map(({ routingKey }) => JSON.stringify(routingKey)))];
  const listed = [...keys.slice(0, 3), ...(keys.length > 3 ? ['another'] : [])].join(' or ');
  const { exchange } = publications[0];
  return exchange ? `exchange ${JSON.stringify(exchange)} with routing key ${listed}` : `queue ${listed}`;
}
