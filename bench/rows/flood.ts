/** What a flood of groups or dedupe keys costs a healthy queue beside it. */
import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises';
import type { PushOptions, Queue } from 'spillway';
import { open } from 'spillway';
import { openStore, QUEUE } from '../contenders/spillway.js';
import { percentilesOf } from '../harness/figures.js';
import { checkCount, sms } from '../harness/messages.js';
import { startRemote } from '../harness/remote.js';
import type { Contender, Row } from '../harness/row.js';
import { under } from '../harness/targets.js';

const MiB = 2 ** 20;
const PUSHES_PER_TURN = 500;
const JOB_EVERY_MS = 20;

const KINDS = {
  dedupeKey: (index: number): PushOptions => ({ dedupeKey: `key ${index}` }),
  group: (index: number): PushOptions => ({ group: `group ${index}` }),
  replace: (index: number): PushOptions => ({ dedupeKey: `key ${index}`, replace: true, delayMs: 3_600_000 }),
};

type Flood = Readonly<{ path: string; laneBytes: number; kind: keyof typeof KINDS; count: number }>;

/** As fast as the lane takes them, without blocking the thread. `between` comes first whenever there may be new room. */
async function pour(queue: Queue, { kind, count }: Flood, between = (): void => {}): Promise<void> {
  for (let index = 0; index < count; ) {
    between();
    const end = Math.min(count, index + PUSHES_PER_TURN);
    while (index < end && queue.tryPush(sms(index), KINDS[kind](index))) index++;
    await (index < end ? sleep(1) : nextTurn());
  }
  const { waiting, delayed } = await queue.stats();
  checkCount('Messages of the flood', waiting + delayed, count);
}

export async function flooder(flood: Flood): Promise<() => Promise<void>> {
  const store = await open({ path: flood.path, laneBytes: flood.laneBytes });
  return () => pour(store.queue(QUEUE), flood).finally(() => store.close());
}

function beside(name: string, kind: Flood['kind'], laneBytes = 4 * MiB, from: 'here' | 'thread' = 'here'): Contender {
  return {
    name: `Spillway, beside ${name}`,
    guarantee: 'the flood keeps its order, and loses nothing',
    count: 500_000,
    targets: [under('p50', 100)],
    async setUp(context) {
      const flood: Flood = { path: context.folder, laneBytes, kind, count: context.count };
      const store = await openStore(context, { laneBytes });
      const healthy = store.queue<number>('healthy');
      const waitsMs: number[] = [];
      healthy.consume(({ data }) => void waitsMs.push(performance.now() - data), { concurrency: 10 });
      await store.stats();
      const remote = from === 'thread' ? await startRemote(from, import.meta.url, flooder, flood) : undefined;
      context.defer(() => remote?.close());
      return async () => {
        let pushedCount = 0;
        let dueAtMs = performance.now();
        // A job's wait counts from when it was to be pushed, so it includes any wait for room in the lane.
        const pushIfDue = (): void => {
          if (performance.now() < dueAtMs || !healthy.tryPush(dueAtMs)) return;
          pushedCount++;
          dueAtMs = performance.now() + JOB_EVERY_MS;
        };
        pushIfDue();
        const timer = setInterval(pushIfDue, 1);
        await (remote ? remote.call(undefined) : pour(store.queue(QUEUE), flood, pushIfDue));
        clearInterval(timer);
        await healthy.onEmpty();
        checkCount('Healthy jobs', waitsMs.length, pushedCount);
        const { p50, p99 } = percentilesOf(waitsMs);
        return { p50, p99 };
      };
    },
  };
}

export const FLOOD_ROW: Row = {
  id: 'flood',
  title: 'From push to start, beside a flood of 500,000',
  isOnce: true,
  contenders: [
    beside('distinct dedupe keys', 'dedupeKey'),
    beside('distinct groups', 'group'),
    beside('`replace` with delays', 'replace'),
    beside('dedupe keys in a 32 MiB lane', 'dedupeKey', 32 * MiB),
    beside('dedupe keys from another thread', 'dedupeKey', 4 * MiB, 'thread'),
  ],
};
