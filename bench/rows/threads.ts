/** Handlers that run outside the consumer's thread. Threads and processes are started in the round that warms up. */
import { KEY, openBullmq } from '../contenders/peers.js';
import { openQueue } from '../contenders/spillway.js';
import { bullmqJobs, spillwayJobs } from '../contenders/workers.js';
import { rateOf } from '../harness/figures.js';
import { Arrivals, inBatches, listOf, sms } from '../harness/messages.js';
import type { Contender, Row } from '../harness/row.js';
import { beatenBy } from '../harness/targets.js';

const HANDLER = new URL('../contenders/echo-handler.js', import.meta.url);
const CONCURRENCY = 8;

const inThreads: Contender = {
  name: 'Spillway `consume(url)`',
  guarantee: spillwayJobs.guarantee,
  count: 10_000,
  async setUp(context) {
    const { count } = context;
    const { queue } = await openQueue(context);
    const consumer = queue.consume(HANDLER, { concurrency: CONCURRENCY });
    return async () => {
      const arrivals = new Arrivals(count);
      consumer.removeAllListeners('completed').on('completed', (_, value) => arrivals.add(value));
      await queue.pause();
      queue.pushMany(listOf(count, sms));
      await queue.stats();
      const figures = await rateOf(count, async () => {
        await queue.resume();
        await arrivals.all;
        await queue.onEmpty();
      });
      arrivals.check();
      return figures;
    };
  },
};

function sandboxed(name: string, useWorkerThreads: boolean): Contender {
  return {
    name,
    guarantee: bullmqJobs.guarantee,
    needs: bullmqJobs.needs,
    count: 2500,
    targets: [beatenBy(2)],
    async setUp(context) {
      const { count } = context;
      const { Worker } = await import('bullmq');
      const { queue, connection } = await openBullmq(context);
      // It would pass on this process's --expose-gc, which a thread refuses.
      const sandbox = { useWorkerThreads, workerThreadsOptions: { execArgv: [] } };
      const worker = new Worker(KEY, HANDLER, { connection, concurrency: CONCURRENCY, ...sandbox });
      context.defer(() => worker.close());
      const jobs = listOf(count, (index) => ({ name: KEY, data: sms(index) }));
      return async () => {
        const arrivals = new Arrivals(count);
        worker.removeAllListeners('completed').on('completed', (_, value) => arrivals.add(value));
        await queue.pause();
        await inBatches(jobs, 1000, (batch) => queue.addBulk(batch));
        const figures = await rateOf(count, async () => {
          await queue.resume();
          await arrivals.all;
        });
        arrivals.check();
        return figures;
      };
    },
  };
}

export const THREADS_ROW: Row = {
  id: 'jobs-threads',
  title: 'Jobs in threads, processed',
  contenders: [
    inThreads,
    sandboxed('BullMQ sandboxed processor, worker threads', true),
    sandboxed('BullMQ sandboxed processor, child processes', false),
  ],
};
