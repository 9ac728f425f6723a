/** Workers and engines are killed while orders go through their steps and imports through their chunks. */
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { workplace } from '../jobs/support.js';
import { seededRandom } from '../recovery/support.js';
import { ownerPid } from '../support/owner.js';
import { startScript } from '../support/script.js';
import { openStore, range } from '../support/store.js';
import { childrenIn } from './support.js';

/** Until `isDone`, kills a worker, or the engine, a moment after the worker has started on its jobs. */
async function withKills(source, input, isDone) {
  const random = seededRandom(7);
  let killCount = 0;
  for (; !(await isDone()); killCount++) {
    const worker = startScript(source, { ...input, isSteady: killCount >= 6 });
    if (killCount >= 6) await expect.poll(isDone, { timeout: 50_000 }).toBe(true);
    else await worker.printed('at work');
    await sleep(random() * 30);
    const engine = ownerPid(input.path);
    if (engine && killCount % 2) process.kill(engine, 'SIGKILL');
    await worker.kill();
  }
  return killCount;
}

const WORKER = `import { setTimeout as sleep } from 'node:timers/promises';
  import { open } from 'spillway';
  const { path, isSteady } = JSON.parse(process.env.INPUT);
  const store = await open({ path });
  const options = { concurrency: 8, attempts: 100 };
  const work = () => (console.log('at work'), isSteady || sleep(5));`;

test('a kill between pushing the next step and returning does not run the rest of an order twice', async () => {
  const { input, path } = workplace();
  const { store } = await openStore({ path });
  const ids = store.queue('orders').pushMany(range(500));
  const source = `${WORKER}
    store.queue('orders').consume(async (job) => {
      job.push('shipments', job.data);
      job.push('invoices', job.data);
      await work();
    }, options);`;
  const isDone = async () => (await store.queue('orders').stats()).totals.delivered === ids.length;
  expect(await withKills(source, input, isDone)).toBeGreaterThan(3);
  expect((await store.queue('orders').stats()).totals.retried).toBeGreaterThan(0);
  for (const name of ['shipments', 'invoices']) {
    const numbers = (await store.queue(name).peek({ limit: Infinity })).map(({ data }) => data);
    expect(numbers.sort((left, right) => left - right)).toEqual(range(ids.length));
  }
});

test('an import of 1,000 chunks runs its last step once, with every result, through kills', async () => {
  const { input, path } = workplace();
  const { store } = await openStore({ path });
  store.queue('imports').push('file', { children: childrenIn('chunks', 1000) });
  const source = `${WORKER}
    store.queue('chunks').consume(async (job) => (await work(), 2 * job.data), options);
    store.queue('imports').consume(async (job) => job.push('reports', await job.children()), options);`;
  const isDone = async () => (await store.queue('imports').stats()).totals.delivered === 1;
  expect(await withKills(source, input, isDone)).toBeGreaterThan(3);
  const reports = await store.queue('reports').peek();
  expect(reports.map(({ data }) => data.map(({ result }) => result))).toEqual([range(1000).map((n) => 2 * n)]);
});
