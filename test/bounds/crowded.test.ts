/** A queue that is being drained, in stores that are full in awkward ways. */
import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test } from 'vitest';
import { ownerPid, parentPid } from '../support/owner.js';
import { startScript } from '../support/script.js';
import { openStore, range, tempFolder } from '../support/store.js';
import { MiB } from './world.js';

const KB = 'x'.repeat(1000);
const TOMORROW = { delayMs: 86_400_000 };

async function fill(store, name, count, options) {
  const queue = store.queue(name);
  for (let index = 0; index < count && queue.tryPush(KB, options); index++) if (index % 500 === 0) await store.stats();
  await store.stats();
}

function consumeOrders(store) {
  const ran = [];
  store.queue('orders').consume(({ data }) => void ran.push(data));
  return ran;
}

async function expectOrdersToRun(store, ran) {
  const orders = store.queue('orders');
  for (const order of range(100)) {
    orders.push(order, { headers: { padding: KB } });
    await sleep(5);
  }
  await expect.poll(() => ran.splice(0, ran.length === 100 ? 100 : 0)).toEqual(range(100));
}

describe.each(['reject', 'drop-oldest'])('under %s', (overflow) => {
  test('its own scheduled messages do not count against it', async () => {
    const { store } = await openStore({ maxBytes: 32 * MiB, overflow });
    const ran = consumeOrders(store);
    await fill(store, 'orders', 7000, TOMORROW);
    for (const index of range(5)) await fill(store, `log-${index}`, 10_000);
    await expectOrdersToRun(store, ran);
  });

  test('failures that ended before the store filled do not count against it', async () => {
    const { store } = await openStore({ maxBytes: 8 * MiB, overflow });
    const orders = store.queue('orders');
    const failing = orders.consume(() => Promise.reject(new Error('away')), { attempts: 1, concurrency: 20 });
    await fill(store, 'orders', 600);
    await orders.onEmpty();
    await failing.close();
    const ran = consumeOrders(store);
    await fill(store, 'logs', 10_000, TOMORROW);
    await expect.poll(() => orders.tryPush('probe', { headers: { padding: KB } })).toBeTruthy();
    await expect.poll(() => ran.splice(0)).toEqual(['probe']);
    await expectOrdersToRun(store, ran);
  });
});

test('it can go on scheduling, however much it has scheduled', async () => {
  const { store } = await openStore({ maxBytes: 8 * MiB });
  consumeOrders(store);
  await fill(store, 'orders', 3000, TOMORROW);
  await fill(store, 'logs', 10_000);
  expect(store.queue('orders').pushMany(new Array(300).fill(KB), TOMORROW)).toHaveLength(300);
});

test('it has room beside a queue that is drained, but leaves a dead letter for every fourth job', async () => {
  const { store } = await openStore({ maxBytes: 2 * MiB });
  const ran = consumeOrders(store);
  const mails = store.queue('mails');
  let count = 0;
  mails.consume(() => count++ % 4 === 0 && Promise.reject(new Error('no')), { attempts: 1 });
  await fill(store, 'logs', 10_000);
  for (const _ of range(150)) {
    for (const _ of range(40)) mails.tryPush(KB);
    await mails.onEmpty();
  }
  expect(store.queue('orders').pushMany(new Array(100).fill(KB))).toHaveLength(100);
  await expect.poll(() => ran.length).toBe(100);
});

test('it has room when the largest queue has nothing that may be dropped', async () => {
  const { store } = await openStore({ maxBytes: 32 * MiB, overflow: 'drop-oldest' });
  const ran = consumeOrders(store);
  await fill(store, 'reminders', 16_500, TOMORROW);
  await fill(store, 'logs', 20_000);
  await expectOrdersToRun(store, ran);
  await fill(store, 'mails', 20_000, TOMORROW);
  await expectOrdersToRun(store, ran);
});

test('it loses nothing to a queue that has a reader, and fills the store with scheduled messages', async () => {
  const { store } = await openStore({ maxBytes: 8 * MiB, overflow: 'drop-oldest' });
  const reminders = store.queue('reminders');
  reminders.consume(() => new Promise(() => {}));
  reminders.pushMany(range(2000));
  await fill(store, 'reminders', 10_000, TOMORROW);
  const orders = store.queue('orders');
  orders.consume(() => new Promise(() => {}));
  orders.pushMany(new Array(300).fill(KB));
  expect(await orders.stats()).toMatchObject({ dropped: 0 });
  await store.close({ timeoutMs: 0 });
});

test('it keeps its room while another engine takes over', async () => {
  const path = tempFolder();
  const first = startScript(
    `import { open } from 'spillway';
     const store = await open(JSON.parse(process.env.INPUT));
     console.log('ready');
     process.stdin.once('data', () => store.close());`,
    { path, maxBytes: 8 * MiB, overflow: 'drop-oldest' },
  );
  await first.printed('ready');
  const { store } = await openStore({ path });
  const ran = consumeOrders(store);
  await fill(store, 'orders', 600, TOMORROW);
  await fill(store, 'flood', 10_000, TOMORROW);
  first.child.stdin.end('close');
  await expectOrdersToRun(store, ran);
  await expect.poll(() => parentPid(ownerPid(path))).toBe(process.pid);
});

test('large groups into queues that drop do not add up past the cap', async () => {
  const { store } = await openStore({ maxBytes: 20 * MiB, overflow: 'drop-oldest' });
  await fill(store, 'reminders', 11_000, TOMORROW);
  for (const index of range(16)) {
    store.queue(`import-${index >> 1}`).pushMany(new Array(7600).fill(KB));
    await store.stats();
  }
  await expect.poll(async () => (await store.stats()).usageRatio).toBeLessThan(1.25);
});

test('queues that are only given limits cannot fill the store', async () => {
  const { store, events } = await openStore({ maxBytes: 2 * MiB });
  for (const index of range(20_000)) {
    store.queue(`tenant-${index}`, { maxBytes: MiB });
    if (index % 1000 === 0) await store.stats();
  }
  await expectOrdersToRun(store, consumeOrders(store));
  expect(events.error[0]).toMatchObject({ code: 'ERR_STORE_FULL', message: expect.stringContaining('given limits') });
  expect(store.health().accepting).toBe(true);
});

test("a job that has to run alone does not hold up another queue's", async () => {
  const { store, path } = await openStore();
  store.queue('video').push(1);
  store.queue('orders').pushMany(range(100));
  await store.stats();
  const crash = `import { open } from 'spillway';
    const store = await open(JSON.parse(process.env.INPUT));
    let count = 0;
    for (const name of ['video', 'orders'])
      store.queue(name).consume(() => new Promise(() => ++count === 2 && process.kill(process.pid, 'SIGKILL')));
    setTimeout(() => process.kill(process.pid, 'SIGKILL'), 3000);`;
  for (const _ of range(2)) await startScript(crash, { path }).ended;
  const videos = [];
  store.queue('video').consume(() => new Promise((resolve) => videos.push(resolve)));
  await expect.poll(() => videos).toHaveLength(1);
  const ran = consumeOrders(store);
  await expect.poll(() => ran.length).toBeGreaterThanOrEqual(99);
  videos[0]();
  await expect.poll(() => ran.length).toBe(100);
});
