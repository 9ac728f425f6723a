/**
 * `delay: 'ttl'`. A message waits in a queue that nobody consumes, expires, and is dead-lettered to its target.
 *
 * RabbitMQ expires only the head of a queue, so each length of delay needs a queue of its own. To bound their number,
 * a queue's TTL is the delay rounded up to one of eight steps per doubling. The message also carries its exact delay
 * as `expiration`, so it is late only while a slightly longer one is ahead of it, and then by less than one step.
 */
import type { Channel } from 'amqplib';

/** Where a delayed message goes in the end. */
export type Target = Readonly<{ queue?: string; exchange?: string }>;

const SMALLEST_STEP_MS = 128;
const STEPS_PER_DOUBLING = 8;

/** The largest step below RabbitMQ's limit of ten years. */
export const TTL_DELAY_MAX_MS = 9 * 2 ** 35;

export function queueTtlFor(delayMs: number): number {
  const stepMs = Math.max(SMALLEST_STEP_MS, 2 ** Math.floor(Math.log2(delayMs)) / STEPS_PER_DOUBLING);
  return Math.ceil(delayMs / stepMs) * stepMs;
}

/** Names both the queue and the fanout exchange before it, which lets a message keep its own routing key. */
export function delayQueueName({ queue, exchange }: Target, ttlMs: number): string {
  return `spillway.delay.${ttlMs}.${queue ? `queue.${queue}` : `exchange.${exchange}`}`;
}

export async function declareDelayQueue(channel: Channel, target: Target, ttlMs: number): Promise<void> {
  if (target.queue) await channel.checkQueue(target.queue);
  if (target.exchange) await channel.checkExchange(target.exchange);
  const name = delayQueueName(target, ttlMs);
  // Any other kind of queue drops an expired message whose target is missing or full.
  await channel.assertQueue(name, {
    messageTtl: ttlMs,
    deadLetterExchange: target.exchange ?? '',
    overflow: 'reject-publish',
    arguments: { 'x-queue-type': 'quorum', 'x-dead-letter-strategy': 'at-least-once' },
  });
  await channel.assertExchange(name, 'fanout');
  await channel.bindQueue(name, name, '');
}
