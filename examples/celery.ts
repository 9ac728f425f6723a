/**
 * Tasks for Celery's workers on Redis, each queued once. A message's value is the array of the task's arguments.
 *
 *   store.queue<[string]>('emails').forward(celery({ url, task: 'tasks.send_email' }));
 */
import { randomUUID } from 'node:crypto';
import type { Destination } from 'spillway';
import { redisList } from 'spillway/redis';

interface Options {
  url: string;
  task: string;
  queue?: string;
}

export function celery({ url, task, queue = 'celery' }: Options): Destination<unknown[]> {
  return redisList({
    url,
    key: queue,
    command: 'LPUSH',
    encode(message) {
      if (!Array.isArray(message.data)) throw new TypeError('The message must be an array of arguments.');
      return JSON.stringify({
        // Positional arguments, keyword arguments, and what is to run afterwards.
        body: Buffer.from(JSON.stringify([message.data, {}, {}])).toString('base64'),
        'content-type': 'application/json',
        'content-encoding': 'utf-8',
        headers: { lang: 'py', task, id: message.id },
        properties: {
          correlation_id: message.id,
          // Workers keep what they have not acknowledged in one hash, under this tag.
          delivery_tag: randomUUID(),
          body_encoding: 'base64',
          // Where a worker that stops puts the task back.
          delivery_info: { exchange: '', routing_key: queue },
        },
      });
    },
  });
}
