/**
 * Jobs for Sidekiq's workers, each queued once. A message's value is the array of arguments for `perform`.
 *
 *   store.queue<[string]>('emails').forward(sidekiq({ url, jobClass: 'SendEmail' }));
 */
import { randomBytes } from 'node:crypto';
import type { Destination } from 'spillway';
import { redisList } from 'spillway/redis';

interface Options {
  url: string;
  jobClass: string;
  /** Sidekiq's web page lists only the queues that are in its set: run `SADD queues NAME` once. */
  queue?: string;
  /** Sidekiq 8 counts milliseconds, and earlier ones seconds. */
  timeUnit?: 'seconds' | 'milliseconds';
}

export function sidekiq({ url, jobClass, queue = 'default', timeUnit = 'seconds' }: Options): Destination<unknown[]> {
  const unitMs = timeUnit === 'seconds' ? 1000 : 1;
  return redisList({
    url,
    key: `queue:${queue}`,
    command: 'LPUSH',
    encode(message) {
      if (!Array.isArray(message.data)) throw new TypeError('The message must be an array of arguments.');
      return JSON.stringify({
        class: jobClass,
        args: message.data,
        jid: randomBytes(12).toString('hex'),
        queue,
        retry: true,
        created_at: message.enqueuedAt / unitMs,
        enqueued_at: Date.now() / unitMs,
      });
    },
  });
}
