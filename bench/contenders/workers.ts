/** Job queues behind one interface. */
import type { PushOptions } from 'spillway';
import { inBatches, inTurns, type Visit } from '../harness/messages.js';
import type { Contender, Site } from '../harness/row.js';
import { KEY, openBullmq, openPlainjob, openRedis, SILENT } from './peers.js';
import { openQueue } from './spillway.js';

/** A peer ignores those that it lacks. */
export type JobOptions = Pick<PushOptions, 'priority' | 'delayMs' | 'dedupeKey' | 'group'>;

export interface OpenJobQueue {
  add(value: unknown, options?: JobOptions): unknown;
  /** By the fastest means. */
  addAll(values: unknown[]): Promise<unknown>;
  /** Runs `handle` on each job until `until`, then waits for the outcomes to be recorded. */
  work(handle: Visit, until: Promise<unknown>, concurrency?: number): Promise<void>;
  /** Stops the worker and forgets finished jobs. */
  reset(): Promise<unknown>;
}

export interface JobQueue extends Pick<Contender, 'name' | 'guarantee' | 'needs'> {
  open(context: Site): Promise<OpenJobQueue>;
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
      async work(handle, until, concurrency) {
        consumer = queue.consume(async (job) => handle(job.data), { concurrency });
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
      add: (value, options) =>
        queue.add(KEY, value, {
          priority: options?.priority,
          delay: options?.delayMs,
          ...(options?.dedupeKey && { deduplication: { id: options.dedupeKey } }),
        }),
      addAll: (values) => inBatches(values.map(toJob), 1000, (jobs) => queue.addBulk(jobs)),
      async work(handle, until, concurrency = 100) {
        worker = new Worker(KEY, async (job) => handle(job.data), { connection, concurrency });
        await until;
        while ((await queue.getActiveCount()) > 0);
      },
      reset: async () => worker?.close(),
    };
  },
};

/** `autoBatch` makes it faster flat out, and holds a lone job back. */
export function groupmqJobs({ autoBatch }: { autoBatch: boolean }): JobQueue {
  return {
    ...bullmqJobs,
    name: 'GroupMQ worker',
    async open(context) {
      const { Queue, Worker } = await import('groupmq');
      // It is typed against its own version of ioredis.
      const queue = new Queue({ redis: (await openRedis(context)) as never, namespace: KEY, autoBatch });
      const add: OpenJobQueue['add'] = (data, options) => queue.add({ groupId: options?.group ?? KEY, data });
      let worker: Closable;
      return {
        add,
        addAll: (values) => Promise.all(values.map((value) => add(value))),
        async work(handle, until, concurrency = 100) {
          const started = new Worker({ queue, handler: async (job) => handle(job.data), concurrency });
          worker = started;
          void started.run();
          await until;
          while ((await queue.getActiveCount()) > 0);
        },
        reset: async () => worker?.close(),
      };
    },
  };
}
