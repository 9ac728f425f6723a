/** Turns a stored message into the arguments of one AMQP publish. */
import type { Options } from 'amqplib';
import type { Message } from '../../base/message.js';
import { checkValue, object } from '../../base/options.js';
import { callSync } from '../../base/user-code.js';
import { bodyOf } from '../prepare.js';
import { deepCopy, isBinary } from '../values.js';
import { queueTtlFor, TTL_DELAY_MAX_MS } from './delay-queues.js';
import { type RabbitmqOptions, shortText } from './options.js';

export interface Publication {
  readonly id: string;
  exchange: string;
  readonly routingKey: string;
  readonly body: Buffer;
  readonly properties: Options.Publish;
  /** Set if it is to wait in a delay queue, to which `exchange` then leads. */
  delayQueueTtlMs: number | undefined;
  /** What RabbitMQ last said of it. `confirmed` means acked and not returned; `on-trial`, published alone and not answered. */
  answer: 'confirmed' | 'returned' | 'nacked' | 'on-trial' | undefined;
}

/** The plugin delivers at once if the delay is longer. */
const PLUGIN_DELAY_MAX_MS = 2 ** 32 - 1;
/** RabbitMQ closes the channel on a longer `expiration`. */
const EXPIRATION_MAX_MS = 315_360_000_000;
const CONTENT_TYPES: Partial<Record<Message['codec'], string>> = {
  json: 'application/json',
  msgpack: 'application/msgpack',
};

/** Throws if this message cannot be published, whatever the state of the broker. */
export function toPublication<T>(message: Message<T>, options: RabbitmqOptions<T>, now: number): Publication {
  const publication: Publication = {
    id: message.id,
    exchange: options.exchange ?? '',
    routingKey: routingKeyOf(message, options),
    body: bodyOf(message, options.encode),
    properties: propertiesOf(message, options, now),
    delayQueueTtlMs: undefined,
    answer: undefined,
  };
  const delayMs = Math.ceil(message.dueAt - now);
  // The second test keeps a plain message from being delayed because the clock was set back.
  if (delayMs > 0 && message.dueAt > message.enqueuedAt) delay(publication, options, delayMs);
  return publication;
}

function routingKeyOf<T>(message: Message<T>, { queue, routingKey = '' }: RabbitmqOptions<T>): string {
  if (typeof routingKey === 'string') return queue ?? routingKey;
  const key = callSync('routingKey', routingKey, message);
  checkValue('rabbitmq', 'the result of routingKey', key, shortText);
  return key;
}

function propertiesOf<T>(message: Message<T>, options: RabbitmqOptions<T>, now: number): Options.Publish {
  const { basePriority = 0 } = options;
  const { priority, expiresAt } = message;
  const lifeMs = expiresAt === undefined ? Infinity : Math.ceil(expiresAt - Math.max(now, message.dueAt));
  const properties: Options.Publish = {
    mandatory: true,
    deliveryMode: 2,
    messageId: message.id,
    contentType: options.encode ? undefined : CONTENT_TYPES[message.codec],
    type: message.name,
    headers: message.headers,
    timestamp: Math.floor(message.enqueuedAt / 1000),
    // Also when it is 0: a quorum queue counts a missing priority as 4.
    priority: Math.min(255, Math.max(0, basePriority - priority)),
    expiration: lifeMs > EXPIRATION_MAX_MS ? undefined : Math.max(0, lifeMs),
  };
  const given = options.properties && callSync('properties', options.properties, message);
  if (given === undefined) return properties;

  checkValue('rabbitmq', 'the result of properties', given, object);
  for (const [name, value] of Object.entries(given)) {
    if (value !== undefined) (properties as Record<string, unknown>)[name] = deepCopy(value, toTable);
  }
  if (given.headers && message.headers) properties.headers = { ...message.headers, ...properties.headers };
  return properties;
}

/** amqplib sends any object but an array or a Buffer as a table of its keys, inherited ones too. */
function toTable(instance: object): unknown {
  if (instance instanceof Date || instance instanceof Map || instance instanceof Set || isBinary(instance)) {
    throw new TypeError('properties returned a Date, a Map, a Set or a typed array, which AMQP has no form for.');
  }
  const entries: [string, unknown][] = [];
  for (const key in instance) entries.push([key, Reflect.get(instance, key)]);
  return deepCopy(Object.fromEntries(entries), toTable);
}

function delay<T>(publication: Publication, options: RabbitmqOptions<T>, delayMs: number): void {
  const { properties } = publication;
  if (options.delay === 'ttl') {
    checkDelay(delayMs, TTL_DELAY_MAX_MS);
    publication.delayQueueTtlMs = queueTtlFor(delayMs);
    properties.expiration = delayMs;
    properties.mandatory = true;
  } else if (options.delay === 'plugin') {
    checkDelay(delayMs, PLUGIN_DELAY_MAX_MS);
    properties.headers = { ...properties.headers, 'x-delay': delayMs };
    // The exchange routes later, so it would return every mandatory message, and deliver it too.
    properties.mandatory = false;
  }
}

function checkDelay(delayMs: number, maxMs: number): void {
  if (delayMs > maxMs) throw new RangeError(`RabbitMQ cannot delay by more than ${maxMs} ms. Use delay: 'local'.`);
}
