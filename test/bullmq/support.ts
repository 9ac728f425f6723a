import { Queue, Worker } from 'bullmq';
import { onTestFinished } from 'vitest';

/** A Queue as an application would make it, but quicker to reconnect. */
export function queueOn({ host, port }, { name = 'emails', connection = {}, ...options } = {}) {
  const queue = new Queue(name, { connection: { host, port, retryStrategy: () => 30, ...connection }, ...options });
  queue.on('error', () => {});
  onTestFinished(() => (queue.backend ?? queue.connection).close(true));
  return queue;
}

/** A real Worker. Returns the list of the jobs that it has run so far. */
export function workOn({ host, port }, { name = 'emails', ...options } = {}) {
  const jobs = [];
  const run = async (job) => void jobs.push(job);
  const worker = new Worker(name, run, { connection: { host, port, retryStrategy: () => 30 }, ...options });
  worker.on('error', () => {});
  onTestFinished(() => worker.close(true));
  return jobs;
}

export const waitingData = async (queue) => (await queue.getWaiting()).map((job) => job.data);
