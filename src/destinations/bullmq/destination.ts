import type { Queue } from 'bullmq';
import type { Message } from '../../base/message.js';
import { callable, checkOptions, checkValue, rule } from '../../base/options.js';
import type { Destination } from '../contract.js';
import { prepareEach } from '../prepare.js';
import { JobAdder } from './adder.js';
import { clientOf, QueueClient } from './client.js';
import { checkJob, toJob } from './job.js';

export interface BullmqOptions<T = unknown> {
  /** The job's data, in place of the message's value. If it throws, that message becomes a dead letter. */
  encode?(message: Message<T>): unknown;
}

// biome-ignore lint/suspicious/noExplicitAny: a Queue's types are invariant, so only `any` admits them all.
export type AnyQueue = Queue<any, any, any, any, any, any>;

/** What `buffered` has returned. Forwarding to one of these would push each job back into the store. */
export const bufferedQueues = new WeakSet<object>();

export const BATCH_SIZE = 2000;

const BULLMQ_QUEUE = rule('a BullMQ Queue on Redis that is not already buffered', (value) => {
  const queue = value as Queue | undefined;
  return typeof queue?.addBulk === 'function' && !!clientOf(queue) && !bufferedQueues.has(queue);
});

/** Adds each message to a BullMQ queue as a job with the message's id, at least once. The queue stays yours to close. */
export function bullmq<T = unknown>(queue: AnyQueue, options: BullmqOptions<T> = {}): Destination<T> {
  checkQueue('bullmq', queue);
  checkOptions('bullmq', options, { encode: callable });
  const client = new QueueClient(queue);
  const adder = new JobAdder(queue);
  /** Ids added by a call that ended after the forwarder had stopped waiting for it. */
  const addedLate = new Set<string>();

  async function send(messages: readonly Message<T>[], signal: AbortSignal): Promise<void> {
    await client.use(signal, async () => {
      const unsent = messages.filter(({ id }) => !addedLate.has(id));
      await adder.add(
        unsent,
        prepareEach(unsent, (message) => toJob(queue, message, options.encode)),
      );
      for (const { id } of messages) addedLate.add(id);
    });
    // The forwarder has seen this call succeed, so it will not send these again.
    for (const { id } of messages) addedLate.delete(id);
  }

  return client.guard({
    sendEarly: true,
    batchSize: BATCH_SIZE,
    send: (messages, { signal }) => send(messages, signal),
    depth: ({ signal }) => client.use(signal, () => queue.getJobCountByTypes('waiting', 'prioritized')),
  });
}

export function checkQueue(call: string, queue: AnyQueue): void {
  checkValue(call, 'queue', queue, BULLMQ_QUEUE);
  // Bad default options would otherwise fail every message.
  checkJob(call, queue, { name: queue.name, data: 0 });
}
