/** Groups, dedupe keys, and finding one job among many. */
import type { PushOptions } from 'spillway';
import { KEY, openBullmq } from '../contenders/peers.js';
import { openQueue, openStore, QUEUE, ROOMY } from '../contenders/spillway.js';
import { bullmqJobs, groupmqJobs, spillwayJobs } from '../contenders/workers.js';
import { heapBytes, percentilesOf, rateOf } from '../harness/figures.js';
import { Arrivals, checkCount, inBatches, inTurns, listOf, sms, smsBytes, type Visit } from '../harness/messages.js';
import { aiming, type Contender, type Context, type Row, scaled } from '../harness/row.js';
import { addsUnder, beatenBy, keeps, within } from '../harness/targets.js';

const GROUP_COUNT = 1000;
const CONCURRENCY = 100;
const groupOf = (index: number): string => `customer ${index % GROUP_COUNT}`;
const keyOf = (index: number): string => `reindex ${index}`;

/** Adds `count` jobs by the fastest means, runs them, and returns the worker once their outcomes are recorded. */
type Run = (count: number, handle: Visit, until: Promise<void>) => Promise<{ close(): Promise<unknown> }>;

function addedAndProcessed(contender: Omit<Contender, 'setUp'>, open: (context: Context) => Promise<Run>): Contender {
  return {
    ...contender,
    async setUp(context) {
      const run = await open(context);
      return async () => {
        const arrivals = new Arrivals(context.count);
        let worker: Awaited<ReturnType<Run>> | undefined;
        const figures = await rateOf(context.count, async () => {
          worker = await run(context.count, arrivals.add, arrivals.all);
        });
        await worker?.close();
        arrivals.check();
        return figures;
      };
    },
  };
}

/** `blockedCount` jobs of another group wait behind one that is not due. */
function spillway(name: string, optionsOf: (index: number) => PushOptions, blockedCount = 0): Contender {
  return addedAndProcessed({ name, guarantee: spillwayJobs.guarantee, count: 100_000 }, async (context) => {
    const { store, queue } = await openQueue(context);
    const blocked = blockedCount && scaled(blockedCount, context.scale);
    await inTurns(blocked, (index) => queue.push(sms(0), { group: 'blocked', delayMs: index === 0 ? 86_400_000 : 0 }));
    await store.stats();
    return async (count, handle, until) => {
      await inTurns(count, (index) => queue.push(sms(index), optionsOf(index)));
      const consumer = queue.consume(async (job) => handle(job.data), { concurrency: CONCURRENCY });
      await until;
      let stats = await queue.stats();
      while (stats.active > 0 || stats.waiting + stats.delayed > blocked) stats = await queue.stats();
      checkCount('Jobs left', stats.waiting + stats.delayed, blocked);
      return consumer;
    };
  });
}

const batchingGroupmq = groupmqJobs({ autoBatch: true });

const groupmq = addedAndProcessed({ ...batchingGroupmq, count: 10_000, targets: [beatenBy(5)] }, async (context) => {
  const queue = await batchingGroupmq.open(context);
  const add = (index: number): unknown => queue.add(sms(index), { group: groupOf(index) });
  return async (count, handle, until) => {
    await inBatches(listOf(count, Number), 1000, (indexes) => Promise.all(indexes.map(add)));
    await queue.work(handle, until, CONCURRENCY);
    return { close: queue.reset };
  };
});

const bullmq = addedAndProcessed(
  { ...bullmqJobs, name: 'BullMQ `deduplication`', count: 8000, targets: [beatenBy(10)] },
  async (context) => {
    const { Worker } = await import('bullmq');
    const { queue, connection } = await openBullmq(context);
    return async (count, handle, until) => {
      const jobs = listOf(count, (index) => ({
        name: KEY,
        data: sms(index),
        opts: { deduplication: { id: keyOf(index) } },
      }));
      await inBatches(jobs, 1000, (batch) => queue.addBulk(batch));
      const worker = new Worker(KEY, async (job) => handle(job.data), { connection, concurrency: CONCURRENCY });
      await until;
      while ((await queue.getActiveCount()) > 0);
      return worker;
    };
  },
);

const CALLS = 100;

/** Each round asks for other jobs, from all over the backlog. A cancelled one is replaced. */
function among(call: 'get' | 'cancel', name: string, storedCount: number): Contender {
  return {
    name,
    guarantee: call === 'cancel' ? 'synced to disk' : 'as of the last commit',
    count: CALLS,
    async setUp(context) {
      const stored = Math.max(1000, scaled(storedCount, context.scale));
      const queue = (await openStore(context, ROOMY)).queue(QUEUE);
      const message = smsBytes(0);
      const step = Math.floor(stored / 1000);
      const ids: string[] = [];
      await inTurns(stored, (index) => {
        const id = queue.push(message);
        if (index % step === 0) ids.push(id);
      });
      await queue.stats();
      let place = 0;
      return async () => {
        const samples: number[] = [];
        for (let left = CALLS; left > 0; left--) {
          place = (place + 617) % 1000;
          const startMs = performance.now();
          checkCount('Jobs found', Number(!!(await queue[call](ids[place]))), 1);
          samples.push(performance.now() - startMs);
          if (call === 'get') continue;
          ids[place] = queue.push(message);
          await queue.stats();
        }
        const { p50, p99 } = percentilesOf(samples);
        return { p50, p99, heap: heapBytes() };
      };
    },
  };
}

function atTwoSizes(call: 'get' | 'cancel'): Row {
  const large = among(call, 'Spillway, ten million stored', 10_000_000);
  return {
    id: `jobs-${call}`,
    title: `\`${call}\` of one job`,
    contenders: [
      among(call, 'Spillway, a thousand stored', 1000),
      aiming(large, within('p50', 2), addsUnder('heap', 64e6)),
    ],
  };
}

const inGroups = (index: number): PushOptions => ({ group: groupOf(index) });

export const JOB_KEY_ROWS: Row[] = [
  {
    id: 'jobs-groups',
    title: 'Jobs in 1,000 groups, added and processed',
    contenders: [
      spillway('Spillway `group`', inGroups),
      aiming(spillway('Spillway, beside a million of a blocked group', inGroups, 1_000_000), keeps(0.8)),
      groupmq,
    ],
  },
  {
    id: 'jobs-dedupe',
    title: 'Jobs with dedupe keys, added and processed',
    contenders: [spillway('Spillway `dedupeKey`', (index) => ({ dedupeKey: keyOf(index) })), bullmq],
  },
  atTwoSizes('get'),
  atTwoSizes('cancel'),
];
