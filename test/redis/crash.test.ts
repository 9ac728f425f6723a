import { readdirSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import fc from 'fast-check';
import { redisList } from 'spillway/redis';
import { expect, test } from 'vitest';
import { startScript } from '../support/script.js';
import { openStore, range, statsOf, tempFolder } from '../support/store.js';
import { downRedis, isBatch, proxyTo } from './support.js';

const PRODUCER = new URL('fixtures/producer.mjs', import.meta.url);
const RUNS = 5;
const THREADS = 3;

const FAULTS = {
  down: async () => {},
  up: ({ server }) => server.start(),
  async flapping({ server, proxy, pauseMs }) {
    await server.start();
    proxy.restore();
    await sleep(pauseMs);
    await server.kill();
    await server.start();
    proxy.cut();
  },
  async 'losing replies'({ server, proxy }) {
    await server.start();
    const before = proxy.swallowed;
    proxy.cutReplyTo(isBatch);
    await expect.poll(() => proxy.swallowed).toBeGreaterThan(before);
  },
};

test.each(Object.keys(FAULTS))(
  'producers killed with Redis %s: all that was accepted arrives once, in order',
  async (fault) => {
    const server = await downRedis();
    const proxy = await proxyTo(server);
    const [path, ledgers] = [tempFolder(), tempFolder()];
    if (fault !== 'down') await server.start();

    const pauses = fc.sample(fc.noBias(fc.integer({ min: 0, max: 250 })), { seed: fault.length, numRuns: RUNS });
    for (const [run, pauseMs] of pauses.entries()) {
      const producer = startScript(PRODUCER, { path, ledgers, url: proxy.url, run });
      await expect.poll(() => readdirSync(ledgers).length).toBe(THREADS * (run + 1));
      await FAULTS[fault]({ server, proxy, pauseMs });
      await sleep(pauseMs);
      expect(await producer.kill(), producer.stderr).toEqual({ code: null, signal: 'SIGKILL' });
      proxy.restore();
    }

    await server.start();
    const { store } = await openStore({ path });
    const queue = store.queue('jobs');
    queue.forward(redisList({ url: server.url, key: 'jobs', command: 'RPUSH' }), { initialPerSecond: 100_000 });
    await queue.onEmpty();

    const arrived = (await server.client().lrange('jobs', 0, -1)).map((entry) => entry.split(':').map(Number));
    const runs = arrived.map(([run]) => run);
    expect(runs).toEqual(runs.toSorted());
    for (const name of readdirSync(ledgers)) {
      const numbers = arrived.filter(([run, thread]) => `${run}:${thread}` === name).map((entry) => entry[2]);
      expect(numbers, name).toEqual(range(numbers.length));
      // The kill may come between a push and its entry in the ledger.
      expect([0, 1], name).toContain(numbers.length - statSync(join(ledgers, name)).size);
    }
    expect(await statsOf(store, 'jobs')).toMatchObject({ dead: 0, dropped: 0 });
  },
  120_000,
);
