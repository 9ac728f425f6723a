/**
 * `delay: 'ttl'`. A message waits in a queue that nobody consumes, expires, and is dead-lettered to its target.
 *
 * RabbitMQ expires only the head of a queue, so each length of delay needs a queue of its own. To bound their number,
 * a queue's TTL is the delay rounded up to one of eight steps per doubling. The message also carries its exact delay
 * as `expiration`, so it is late only while a slightly longer one is ahead of it, and then by less than one step.
 *
 * A policy may match these queues too. Whatever an argument can override is therefore given as an argument.
 */
import { createHash, randomUUID } from 'node:crypto';
import type { Channel } from 'amqplib';
import { deferred } from '../../base/waiting.js';

/** Where a delayed message goes in the end. */
export type Target = Readonly<{ queue?: string; exchange?: string }>;

export interface DelayQueue {
  /** Names both the queue and the fanout exchange before it, which lets a message keep its own routing key. */
  readonly name: string;
  readonly ttlMs: number;
  readonly exchange: string;
  /** The key that every message leaves with. With none each keeps its own, unless a policy replaces that. */
  readonly routingKey: string | undefined;
  /** The queue is for messages of high priority, which would go to the head of a shared one and delay the rest. */
  readonly isUrgent: boolean;
}

const SMALLEST_STEP_MS = 128;
const STEPS_PER_DOUBLING = 8;

/** The largest step below RabbitMQ's limit of ten years. */
export const TTL_DELAY_MAX_MS = 9 * 2 ** 35;

export function queueTtlFor(delayMs: number): number {
  const stepMs = Math.max(SMALLEST_STEP_MS, 2 ** Math.floor(Math.log2(delayMs)) / STEPS_PER_DOUBLING);
  return Math.ceil(delayMs / stepMs) * stepMs;
}

export function delayQueueFor(
  { queue, exchange = '' }: Target,
  ttlMs: number,
  routingKey?: string,
  isUrgent = false,
): DelayQueue {
  const tag = routingKey === undefined ? 'any' : createHash('sha256').update(routingKey).digest('hex').slice(0, 16);
  const name = `spillway.delay.${ttlMs}${isUrgent ? 'u' : ''}.${tag}.${queue ? `queue.${queue}` : `exchange.${exchange}`}`;
  return { name, ttlMs, exchange, routingKey, isUrgent };
}

export async function declareDelayQueue(channel: Channel, queue: DelayQueue): Promise<void> {
  const { name } = queue;
  // Any other kind of queue drops an expired message whose target is missing or full.
  await channel.assertQueue(name, {
    messageTtl: queue.ttlMs,
    deadLetterExchange: queue.exchange,
    deadLetterRoutingKey: queue.routingKey,
    overflow: 'reject-publish',
    arguments: { 'x-queue-type': 'quorum', 'x-dead-letter-strategy': 'at-least-once' },
  });
  await declareFanout(channel, name);
  await channel.bindQueue(name, name, '');
}

/**
 * Whether a policy replaces the routing key of what leaves the target's delay queues. AMQP cannot read policies, so an
 * empty message goes through a queue that is named like the others, and has no delay and no way to the target.
 */
export async function policyReplacesKeys(channel: Channel, target: Target): Promise<boolean> {
  const probe = delayQueueFor(target, 0);
  const exit = `${probe.name}.out`;
  const key = randomUUID();
  const receiver = `spillway.delay.${key}`;
  await declareFanout(channel, exit);
  await declareDelayQueue(channel, { ...probe, exchange: exit });
  await channel.assertQueue(receiver, { exclusive: true, durable: false, arguments: { 'x-queue-type': 'classic' } });
  await channel.bindQueue(receiver, exit, '');
  const arrival = deferred<string>();
  await channel.consume(
    receiver,
    (delivery) => delivery?.properties.messageId === key && arrival.resolve(delivery.fields.routingKey),
    { noAck: true },
  );
  channel.publish(probe.name, key, Buffer.alloc(0), { messageId: key });
  const arrivedKey = await arrival.promise;
  await channel.deleteQueue(receiver);
  return arrivedKey !== key;
}

/** It is its own alternate exchange: a policy's would swallow the messages for a queue that has been deleted. */
async function declareFanout(channel: Channel, name: string): Promise<void> {
  await channel.assertExchange(name, 'fanout', { alternateExchange: name });
}
