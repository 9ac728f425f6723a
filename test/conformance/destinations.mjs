import { Queue } from 'bullmq';
import { bullmq } from 'spillway/bullmq';
import { redisSortedSet } from 'spillway/redis';

export const sortedSet = (options) => redisSortedSet({ ...options, score: ({ data }) => data.n ?? 0 });

export function bullmqQueue({ name, connection }) {
  const queue = new Queue(name, { connection: { ...connection, retryStrategy: () => 30 } });
  queue.on('error', () => {});
  return bullmq(queue, { encode: ({ data }) => (data === 'poison' ? { tooBig: 1n } : data) });
}
