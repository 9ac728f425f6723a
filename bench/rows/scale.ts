/** Work that must cost the same however far it is spread: over due times, and over queues. */
import { readdirSync, rmSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { open } from 'spillway';
import { openStore, QUEUE } from '../contenders/spillway.js';
import { cpuMs, formatNumber, heapBytes, rateOf } from '../harness/figures.js';
import { Arrivals, checkCount, inTurns, sms } from '../harness/messages.js';
import { startRemote } from '../harness/remote.js';
import { aiming, type Contender, type Row, scaled } from '../harness/row.js';
import { keeps, within } from '../harness/targets.js';

const MONTH_MS = 30 * 86_400_000;
/** So that none comes due while it is counted. */
const FIRST_DUE_MS = 600_000;
/** A little longer than the engine keeps an unused queue in memory. */
const UNLOADED_AFTER_MS = 7000;
const IDLE_MS = 1000;

function folderBytes(path: string): number {
  const names = readdirSync(path, { recursive: true, encoding: 'utf8' });
  return names.reduce((sum, name) => sum + statSync(join(path, name)).size, 0);
}

/** `push` throws if it is refused, which fails the round. */
function delaying(name: string, count: number, spreadMs: number): Contender {
  return {
    name,
    guarantee: 'synced to disk',
    count,
    async setUp({ folder, count }) {
      const path = join(folder, 'store');
      return async () => {
        const store = await open({ path });
        const queue = store.queue(QUEUE);
        const figures = await rateOf(count, async () => {
          const delayMs = (): number => FIRST_DUE_MS + Math.floor(Math.random() * spreadMs);
          await inTurns(count, (index) => queue.push(sms(index), { delayMs: delayMs() }));
          await store.stats();
        });
        checkCount('Delayed messages', (await queue.stats()).delayed, count);
        const folder = folderBytes(path);
        await store.close();
        rmSync(path, { recursive: true });
        return { ...figures, folder };
      };
    },
  };
}

function delaysRow(id: string, count: number): Row {
  return {
    id,
    title: `${formatNumber(count)} delayed messages, pushed`,
    contenders: [
      delaying('Spillway, one fixed delay', count, 0),
      aiming(delaying('Spillway, due at random over 30 days', count, MONTH_MS), keeps(1 / 3)),
    ],
  };
}

/** Leaves queues that have each had a message, and have been out of use since. */
export async function idler(path: string): Promise<(count: number) => Promise<void>> {
  return async (count) => {
    const store = (await open({ path, maxWaitMs: 60_000 })).on('drop', () => {});
    await inTurns(count, (index) => store.queue(`tenant-${index}`).push(index, { ttlMs: 1 }));
    await store.stats();
    if (count > 0) await sleep(UNLOADED_AFTER_MS);
    await store.close();
  };
}

function besideIdle(name: string, idleCount: number): Contender {
  return {
    name,
    guarantee: 'every queue keeps its totals',
    count: 200_000,
    async setUp(context) {
      const { count } = context;
      const idle = idleCount && scaled(idleCount, context.scale);
      const remote = await startRemote('process', import.meta.url, idler, context.folder);
      await remote.call(idle).finally(() => remote.close());
      const store = await openStore(context);
      const queue = store.queue(QUEUE);
      return async () => {
        const arrivals = new Arrivals(count);
        const consumer = queue.consume(async (job) => arrivals.add(job.data));
        const startMs = cpuMs();
        await inTurns(count, (index) => queue.push(sms(index)));
        await queue.onEmpty();
        const jobCpu = (cpuMs() - startMs) / count;
        arrivals.check();
        await sleep(IDLE_MS / 2);
        const restMs = cpuMs();
        await sleep(IDLE_MS);
        const cpu = (cpuMs() - restMs) / IDLE_MS;
        await consumer.close();
        checkCount('Queues', (await store.stats()).queueCount, idle + 1);
        return { jobCpu, cpu, heap: heapBytes(), metrics: Buffer.byteLength(await store.metrics()) };
      };
    },
  };
}

const AS_WITH_NONE = (['jobCpu', 'cpu', 'heap', 'metrics'] as const).map((metric) => within(metric, 1.5));

export const SCALE_ROWS: Row[] = [
  delaysRow('delays', 50_000),
  delaysRow('delays-tenfold', 500_000),
  {
    id: 'many-queues',
    title: 'Jobs, then rest, beside idle queues',
    contenders: [
      besideIdle('Spillway, no idle queues', 0),
      aiming(besideIdle('Spillway, 10,000 idle queues', 10_000), ...AS_WITH_NONE),
      aiming(besideIdle('Spillway, 100,000 idle queues', 100_000), ...AS_WITH_NONE),
    ],
  },
];
