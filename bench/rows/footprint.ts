/** What a store costs when no message moves. */
import { setTimeout as sleep } from 'node:timers/promises';
import { open } from 'spillway';
import { listDestination } from '../contenders/brokers.js';
import { openRedisList } from '../contenders/peers.js';
import { fill, openQueue, QUEUE, stock } from '../contenders/spillway.js';
import { anonymousBytes, cpuMs, type Figures } from '../harness/figures.js';
import { checkCount, checkHeld } from '../harness/messages.js';
import { startRemote } from '../harness/remote.js';
import { aiming, type Contender, type Row, scaled } from '../harness/row.js';
import { addsUnder, under, within } from '../harness/targets.js';

/** The clock runs until the first `stats()`, so that work which `open` leaves to the engine counts. */
export async function opener(path: string): Promise<(stored: number) => Promise<Figures>> {
  return async (stored) => {
    const startedAt = performance.now();
    const store = await open({ path });
    const { queues } = await store.stats();
    const figures = { open: performance.now() - startedAt, memory: anonymousBytes() };
    checkCount('Stored messages', queues[QUEUE]?.waiting ?? 0, stored);
    await store.close();
    return figures;
  };
}

function opening(name: string, storedCount: number): Contender {
  return {
    name,
    guarantee: 'ready to push and to report',
    count: 1,
    async setUp({ folder, scale }) {
      const stored = storedCount && scaled(storedCount, scale);
      await stock(folder, stored);
      return async () => {
        const remote = await startRemote('process', import.meta.url, opener, folder);
        return remote.call(stored).finally(() => remote.close());
      };
    },
  };
}

/** Here `count` is in milliseconds. */
const idle: Contender = {
  name: 'Spillway, a forwarder and a consumer',
  guarantee: 'wakes on a push',
  count: 5000,
  needs: ['redis'],
  async setUp(context) {
    const list = await openRedisList(context);
    const opened = await openQueue(context);
    opened.queue.forward(await listDestination(context.redisUrl));
    opened.store.queue('jobs').consume(() => {});
    return async () => {
      await fill(opened, 100);
      await opened.queue.onEmpty();
      await checkHeld(list, 100);
      await sleep(context.count / 5);
      const beforeMs = cpuMs();
      await sleep(context.count);
      return { cpu: (cpuMs() - beforeMs) / context.count };
    };
  },
};

export const FOOTPRINT_ROWS: Row[] = [
  {
    id: 'open',
    title: 'Open, in a new process',
    contenders: [
      opening('Spillway, empty', 0),
      aiming(opening('Spillway, 10 million stored', 10_000_000), within('open', 2), addsUnder('memory', 50e6)),
    ],
  },
  { id: 'idle', title: 'Idle', isOnce: true, contenders: [aiming(idle, under('cpu', 0.01))] },
];
