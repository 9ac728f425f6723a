import type { Channel, Options } from 'amqplib';
import type { Message } from '../../base/message.js';
import {
  callable,
  checkOptions,
  either,
  integer,
  invalidOption,
  object,
  oneOf,
  type Rule,
  rule,
} from '../../base/options.js';
import { amqpUrl, type RabbitmqConnection } from './address.js';

export interface RabbitmqOptions<T = unknown> {
  /** `amqp://user:password@host:5672/vhost`, or `amqps://`. */
  url?: string;
  /** Adds to `url` or stands in for it. A function is called for each new connection, and may also return a URL. */
  connection?: RabbitmqConnection | (() => RabbitmqConnection | string | Promise<RabbitmqConnection | string>);
  /** Publish straight to this queue. */
  queue?: string;
  /** Publish to this exchange, in place of `queue`. */
  exchange?: string;
  /** Goes with `exchange`. Default: the empty key. */
  routingKey?: string | ((message: Message<T>) => string);
  /** Goes with `exchange`: the queue whose length `maxRemoteDepth` watches. */
  depthQueue?: string;
  /** Declares queues, exchanges and bindings. Runs on each new connection, and again when a message is returned. */
  setup?(channel: Channel): unknown;
  /** AMQP properties, laid over the defaults. */
  properties?(message: Message<T>): Options.Publish | undefined;
  /** The body. Default: `message.bytes`. */
  encode?(message: Message<T>): string | Uint8Array;
  /** Where a delayed message waits: in the store (default), in queues with a TTL, or in a delayed-message exchange. */
  delay?: 'local' | 'ttl' | 'plugin';
  /** The AMQP priority of a message of priority 0. Each step of urgency adds one. Default: 0. */
  basePriority?: number;
}

const NAME_MAX_BYTES = 255;
/** Leaves room for the rest of a delay queue's name. */
const DELAYED_NAME_MAX_BYTES = 200;

export const shortText: Rule = rule(
  `a string of at most ${NAME_MAX_BYTES} bytes`,
  (value) => typeof value === 'string' && Buffer.byteLength(value) <= NAME_MAX_BYTES,
);
const name = rule(`a name of 1 to ${NAME_MAX_BYTES} bytes`, (value) => value !== '' && shortText.accepts(value));

const RULES: Record<keyof RabbitmqOptions, Rule> = {
  url: amqpUrl,
  connection: either(object, callable),
  queue: name,
  exchange: shortText,
  routingKey: either(shortText, callable),
  depthQueue: name,
  setup: callable,
  properties: callable,
  encode: callable,
  delay: oneOf('local', 'ttl', 'plugin'),
  basePriority: integer(0, 255),
};

export function checkRabbitmqOptions<T>(options: RabbitmqOptions<T>): void {
  checkOptions('rabbitmq', options, RULES);
  const conflict = findConflict(options);
  if (conflict) throw invalidOption(`rabbitmq: ${conflict}.`);
}

function findConflict<T>(options: RabbitmqOptions<T>): string | undefined {
  const { queue, exchange, routingKey, depthQueue, delay } = options;
  if ((queue === undefined) === (exchange === undefined)) return 'give either queue or exchange';
  if (queue && routingKey !== undefined) return 'routingKey goes with exchange, not with queue';
  if (queue && depthQueue) return 'depthQueue goes with exchange, not with queue';
  if (exchange === '' && !routingKey) return 'the default exchange needs a routingKey';
  if (delay === 'plugin' && !exchange) return "delay: 'plugin' needs an exchange of type x-delayed-message";
  if (delay === 'ttl' && Buffer.byteLength(queue ?? exchange ?? '') > DELAYED_NAME_MAX_BYTES) {
    return `delay: 'ttl' needs a queue or exchange name of at most ${DELAYED_NAME_MAX_BYTES} bytes`;
  }
  return undefined;
}
