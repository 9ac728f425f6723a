/** Job queues behind one interface. */
import type { PushOptions } from 'spillway';
import { inBatches, inTurns, type Visit } from '../harness/messages.js';
import type { Contender, Context } from '../harness/row.js';
import { KEY, openBullmq, openPlainjob, SILENT } from './peers.js';
import { openQueue } from './spillway.js';

export interface OpenJobQueue {
  add(value: unknown, options?: Pick<PushOptions, 'priority' | 'delayMs'>): unknown;
  /** By the fastest means. */
  addAll(values: unknown[]): Promise<unknown>;
  /** Runs `handle` on each job until `until`, then waits for the outcomes to be recorded. */
  work(handle: Visit, until: Promise<unknown>): Promise<void>;
  /** Stops the worker and forgets finished jobs. */
  reset(): Promise<unknown>;
}

export interface JobQueue extends Pick<Contender, 'name' | 'guarantee' | 'needs'> {
  open(context: Context): Promise<OpenJobQueue>;
}

type Closable = { close(): Promise<unknown> } | undefined;

export const spillwayJobs: JobQueue = {
  name: 'Spillway `consume`',
  guarantee: 'at least once; outcomes synced to disk',
  async open(context) {
    const { store, queue } = await openQueue(context);
    let consumer: Closable;
    return {
      add: (value, options) => queue.push(value, options),
      addAll: (values) => inTurns(values.length, (index) => queue.push(values[index])).then(() => store.stats()),
      async work(handle, until) {
        consumer = queue.consume(async (job) => handle(job.data));
        await until;
        await queue.onEmpty();
      },
      reset: async () => consumer?.close(),
    };
  },
};

export const plainjobJobs: JobQueue = {
  name: 'plainjob worker',
  guarantee: 'at least once; power loss can undo the latest; no priorities',
  needs: ['sqlite'],
  async open(context) {
    const { defineWorker } = await import('plainjob');
    const { queue, takeAll } = await openPlainjob(context);
    return {
      add: (value, options) => queue.add(KEY, value, { delay: options?.delayMs }),
      addAll: async (values) => queue.addMany(KEY, values),
      async work(handle, until) {
        // By default it would sleep for a second whenever no job is due.
        const worker = defineWorker(KEY, async (job) => handle(job.data), { queue, logger: SILENT, pollIntervall: 1 });
        await Promise.all([worker.start(), until.then(() => worker.stop())]);
      },
      reset: () => takeAll(() => {}),
    };
  },
};

export const bullmqJobs: JobQueue = {
  name: 'BullMQ worker',
  guarantee: "at least once; in Redis's memory",
  needs: ['redis'],
  async open(context) {
    const { Worker } = await import('bullmq');
    const { queue, connection } = await openBullmq(context);
    const toJob = (data: unknown) => ({ name: KEY, data });
    let worker: Closable;
    return {
      add: (value, options) => queue.add(KEY, value, { priority: options?.priority, delay: options?.delayMs }),
      addAll: (values) => inBatches(values.map(toJob), 1000, (jobs) => queue.addBulk(jobs)),
      async work(handle, until) {
        worker = new Worker(KEY, async (job) => handle(job.data), { connection, concurrency: 100 });
        await until;
        while ((await queue.getActiveCount()) > 0);
      },
      reset: async () => worker?.close(),
    };
  },
};
