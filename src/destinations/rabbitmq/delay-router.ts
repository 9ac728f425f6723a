/** One connection's dealings with the delay queues: which one a message goes to, and that it exists and stays. */
import type { Channel } from 'amqplib';
import { performance } from '../../base/clock.js';
import { BlockedError } from '../contract.js';
import { type DelayQueue, declareDelayQueue, delayQueueFor, policyReplacesKeys } from './delay-queues.js';
import type { RabbitmqOptions } from './options.js';
import type { Publication } from './publication.js';

export interface RouterOptions extends Pick<RabbitmqOptions<never>, 'queue' | 'exchange' | 'routingKey'> {
  /** The delay queues that the destination has used, over all of its connections. */
  readonly delayQueueNames: Set<string>;
}

type Kind = Pick<DelayQueue, 'ttlMs' | 'routingKey' | 'isUrgent'>;

/** How long it is trusted that a policy does or does not replace routing keys. */
const PROBE_EVERY_MS = 60_000;
/** Each quorum queue costs the broker a Raft cluster, so keys without number must not make queues without number. */
const QUEUES_MAX = 1000;
/** From this priority on, a quorum queue of RabbitMQ 4.0 to 4.2 puts a message ahead of the rest. */
const URGENT_PRIORITY = 5;
const EXEMPT = 'Exempt ^spillway\\.delay\\. from the policy that sets dead-letter-routing-key.';
const NO_CREDIT = { arguments: { 'x-credit': { credit: { '!': 'long', value: 0 }, drain: false } } };

export class DelayRouter {
  readonly #channel: Channel;
  readonly #options: RouterOptions;
  readonly #version: readonly number[];
  /** By TTL, urgency and routing key. */
  readonly #declared = new Map<string, DelayQueue>();
  readonly #consumed = new Set<string>();
  #isTargetChecked = false;
  #probe = { replacesKeys: false, atMs: -Infinity };

  constructor(channel: Channel, options: RouterOptions, brokerVersion: string) {
    this.#channel = channel;
    this.#options = options;
    this.#version = brokerVersion.split('.').map(Number);
  }

  /** Has everything declared anew. */
  forget(): void {
    this.#declared.clear();
    this.#isTargetChecked = false;
  }

  /** Points each delayed publication at its delay queue, and returns those queues. */
  async route(publications: readonly Publication[]): Promise<Set<DelayQueue>> {
    const used = new Set<DelayQueue>();
    const [major, minor] = this.#version;
    for (const publication of publications) {
      const { delayQueueTtlMs: ttlMs } = publication;
      if (ttlMs === undefined) continue;
      if (!this.#isTargetChecked) await this.#checkTarget();
      const needsOwnKeys = hasCopies(publication);
      const sharesQueue = needsOwnKeys || typeof this.#options.routingKey === 'function';
      if (sharesQueue && performance.now() - this.#probe.atMs > PROBE_EVERY_MS) {
        this.#probe = { replacesKeys: await policyReplacesKeys(this.#channel, this.#options), atMs: performance.now() };
      }
      if (needsOwnKeys && this.#probe.replacesKeys) {
        throw new BlockedError(`RabbitMQ would drop the CC and BCC keys of a delayed message. ${EXEMPT}`);
      }
      const routingKey = sharesQueue && !this.#probe.replacesKeys ? undefined : publication.routingKey;
      const isUrgent = major === 4 && minor < 3 && Number(publication.properties.priority) >= URGENT_PRIORITY;
      const kind = { ttlMs, routingKey, isUrgent };
      const queue = this.#declared.get(idOf(kind)) ?? (await this.#add(kind));
      publication.exchange = queue.name;
      used.add(queue);
    }
    return used;
  }

  /**
   * Puts off an `expires` policy, which deletes a queue with its messages. No argument overrides it, and a quorum queue
   * counts only consumers and `get` as use. RabbitMQ 3 has consumers that take nothing. From 4.3 a message can be put
   * back without counting towards the delivery limit, at which it would leave early. The versions between have neither.
   */
  async renew(queue: DelayQueue): Promise<void> {
    const { name } = queue;
    const [major, minor] = this.#version;
    if (!this.#declared.has(idOf(queue))) await this.#declare(queue);
    if (major === 3 && !this.#consumed.has(name)) {
      this.#consumed.add(name);
      // The only delivery is the `null` that says that the queue was deleted.
      await this.#channel.consume(name, () => this.#consumed.delete(name), NO_CREDIT);
    } else if (major > 4 || (major === 4 && minor >= 3)) {
      const head = await this.#channel.get(name);
      if (head) this.#channel.nack(head);
    }
  }

  async #checkTarget(): Promise<void> {
    const { queue, exchange } = this.#options;
    if (queue) await this.#channel.checkQueue(queue);
    if (exchange) await this.#channel.checkExchange(exchange);
    this.#isTargetChecked = true;
  }

  async #add({ ttlMs, routingKey, isUrgent }: Kind): Promise<DelayQueue> {
    const { delayQueueNames } = this.#options;
    const queue = delayQueueFor(this.#options, ttlMs, routingKey, isUrgent);
    if (routingKey !== undefined && delayQueueNames.size >= QUEUES_MAX && !delayQueueNames.has(queue.name)) {
      throw new BlockedError(
        `RabbitMQ would need over ${QUEUES_MAX} delay queues, one for each routing key. ${EXEMPT}`,
      );
    }
    delayQueueNames.add(queue.name);
    await this.#declare(queue);
    await this.renew(queue);
    return queue;
  }

  async #declare(queue: DelayQueue): Promise<void> {
    await declareDelayQueue(this.#channel, queue);
    this.#declared.set(idOf(queue), queue);
  }
}

function idOf({ ttlMs, routingKey, isUrgent }: Kind): string {
  return `${ttlMs} ${isUrgent}${routingKey === undefined ? '' : ` ${routingKey}`}`;
}

/** A queue with a routing key of its own discards these further keys. */
function hasCopies({ properties: { CC, BCC, headers } }: Publication): boolean {
  return !!(CC || BCC || headers?.CC || headers?.BCC);
}
