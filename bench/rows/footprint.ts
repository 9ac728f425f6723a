/** What a store costs to start, to keep idle, and in memory. */
import { execFile } from 'node:child_process';
import { mkdtempSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { open } from 'spillway';
import { listDestination } from '../contenders/brokers.js';
import { drainer } from '../contenders/drainer.js';
import { KEY, openRedis, openRedisList } from '../contenders/peers.js';
import { fill, openQueue, openStore, QUEUE, stock } from '../contenders/spillway.js';
import { anonymousBytes, cpuMs, type Figures } from '../harness/figures.js';
import { checkCount, checkHeld, MESSAGE_BYTES } from '../harness/messages.js';
import { startRemote } from '../harness/remote.js';
import { aiming, type Contender, type Context, type Row, scaled } from '../harness/row.js';
import { addsUnder, under, within } from '../harness/targets.js';
import { ONCE } from './drain.js';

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

const SCRIPT = fileURLToPath(new URL('../contenders/first-push.js', import.meta.url));

/** `prepare` returns what gives each round's folder. */
function starting(name: string, prepare: (context: Context) => Promise<() => string>): Contender {
  return {
    name,
    guarantee: 'survives a kill at once',
    count: 1,
    async setUp(context) {
      const nextFolder = await prepare(context);
      return async () => {
        const folder = nextFolder();
        const startedAt = performance.now();
        const { stdout } = await promisify(execFile)(process.execPath, [SCRIPT, folder]);
        return { firstPush: Number(stdout), life: performance.now() - startedAt };
      };
    },
  };
}

const asOwner = starting('Spillway, as the owner', async ({ folder }) => stock(folder, 0).then(() => () => folder));
const joining = starting('Spillway, joining an owner', (context) =>
  openStore(context).then(() => () => context.folder),
);
const creating = starting(
  'Spillway, making the store',
  async ({ folder }) =>
    () =>
      mkdtempSync(join(folder, 'new-')),
);

/** Here `count` is in milliseconds. */
const idle: Contender = {
  name: 'Spillway, a forwarder and a consumer',
  guarantee: 'wakes on a push',
  count: 10_000,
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
      // V8 collects once, about eight seconds after a process falls idle.
      await sleep(context.count * 1.2);
      const beforeMs = cpuMs();
      await sleep(context.count);
      return { cpu: (cpuMs() - beforeMs) / context.count };
    };
  },
};

const DRAINER_MODULE = new URL('../contenders/drainer.js', import.meta.url).href;

const draining: Contender = {
  name: 'Spillway `forward`',
  guarantee: ONCE,
  count: Math.ceil(2 ** 30 / MESSAGE_BYTES),
  needs: ['redis'],
  async setUp(context) {
    const redis = await openRedis(context);
    await stock(context.folder, context.count);
    return async () => {
      const remote = await startRemote('process', DRAINER_MODULE, drainer, context.folder);
      const figures = await remote.call(context.redisUrl).finally(() => remote.close());
      checkCount('Entries in Redis', await redis.llen(KEY), context.count);
      return figures;
    };
  },
};

export const FOOTPRINT_ROWS: Row[] = [
  {
    id: 'start',
    title: 'From `import` to the first push, in a new process',
    contenders: [aiming(asOwner, under('firstPush', 62)), joining, creating],
  },
  {
    id: 'open',
    title: 'Open, in a new process',
    contenders: [
      opening('Spillway, empty', 0),
      aiming(opening('Spillway, 10 million stored', 10_000_000), within('open', 2), addsUnder('memory', 50e6)),
    ],
  },
  {
    id: 'memory',
    title: 'Peak memory, draining 1 GiB to Redis',
    isOnce: true,
    contenders: [aiming(draining, under('memory', 100 * 2 ** 20))],
  },
  { id: 'idle', title: 'Idle', isOnce: true, contenders: [aiming(idle, under('cpu', 0.001))] },
];
