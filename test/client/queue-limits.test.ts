import { expect, test } from 'vitest';
import { startScript } from '../support/script.js';
import { openStore, range } from '../support/store.js';

const KiB = Buffer.alloc(1024 - 40);
const countAccepted = (queue, count) => range(count).filter(() => queue.tryPush(KiB)).length;

test("a queue's own cap holds at once, harms no other queue, and is stored", async () => {
  const { store, path } = await openStore();
  const logs = store.queue('logs', { maxBytes: 200 * 1024 });
  expect(countAccepted(logs, 1000)).toBe(200);
  expect(() => logs.push(KiB)).toThrow(/The queue "logs" has reached its maxBytes of 204800/);
  expect(countAccepted(store.queue('logs', { codec: 'raw' }), 10)).toBe(0);
  expect(countAccepted(store.queue('other'), 1000)).toBe(1000);
  expect(store.health()).toEqual({ accepting: true });
  await logs.purge({ state: 'waiting' });
  expect(() => logs.push(Buffer.alloc(300_000))).toThrow(/the queue's maxBytes is 204800/);
  await store.close();

  const again = (await openStore({ path })).store;
  expect(countAccepted(again.queue('logs'), 1000)).toBe(200);
  expect(await again.queue('logs').stats()).toMatchObject({ maxBytes: 204_800, waiting: 200 });
  expect(countAccepted(again.queue('logs', { maxBytes: Infinity }), 1000)).toBe(1000);
  expect((await again.queue('logs').stats()).maxBytes).toBeUndefined();
});

test('limits that a killed process gave, without pushing, hold for the others', async () => {
  const { store, path } = await openStore();
  const logs = store.queue('logs');
  logs.push(KiB);
  const script = startScript(
    `import { open } from 'spillway';
     (await open(JSON.parse(process.env.INPUT))).queue('logs', { maxBytes: 10_240 });
     process.kill(process.pid, 'SIGKILL');`,
    { path },
  );
  await script.ended;
  await store.stats();
  expect(countAccepted(logs, 100)).toBe(9);
});

test('each queue follows its own policy, whatever the store says', async () => {
  const { store } = await openStore({ overflow: 'drop-oldest' });
  const mail = store.queue('mail', { maxBytes: 10_240, overflow: 'reject' });
  const logs = store.queue('logs', { maxBytes: 10_240 });
  expect([countAccepted(mail, 50), countAccepted(logs, 50)]).toEqual([10, 50]);
  expect(await logs.stats()).toMatchObject({ waiting: 10, dropped: 40 });
  store.queue('mail', { overflow: 'drop-oldest' });
  store.queue('mail', { maxBytes: 4096 });
  expect(await mail.stats()).toMatchObject({ waiting: 4, dropped: 6, overflow: 'drop-oldest' });
  expect(range(20).filter(() => logs.tryPush(Buffer.alloc(1024 - 72), { delayMs: 60_000 })).length).toBe(10);
});

test.each([{ maxBytes: 10 }, { maxBytes: '1' }, { overflow: 'drop' }])('%o is refused by name', async (options) => {
  const { store } = await openStore();
  expect(() => store.queue('q', options)).toThrow(new RegExp(`^queue: ${Object.keys(options)} must be`));
});

test('remove deletes messages, limits, totals and history, and the name can be used again', async () => {
  const { store, path, events } = await openStore();
  const queue = store.queue('q', { maxBytes: 100_000 });
  queue.pushMany(['dead', 'done']);
  const consumer = queue.consume(({ data }) => data === 'dead' && Promise.reject(new Error('no')), { attempts: 1 });
  await queue.onEmpty();
  const refused = { code: 'ERR_IN_USE', message: expect.stringContaining('"q"') };
  await expect(queue.remove()).rejects.toMatchObject(refused);
  consumer.pause();
  await expect(queue.remove()).rejects.toMatchObject(refused);
  await consumer.close();
  queue.pushMany(range(10));
  queue.push('later', { delayMs: 60_000 });
  await queue.pause();

  await queue.remove();
  expect(events.drop.reduce((sum, { count }) => sum + count, 0)).toBe(12);
  expect(await queue.history()).toEqual([]);
  expect(await store.stats()).toMatchObject({ usedBytes: 0, queueCount: 0 });
  expect(countAccepted(queue, 200)).toBe(200);
  await store.close();
  const { queues } = await (await openStore({ path })).store.stats();
  expect(queues).toEqual({ q: expect.objectContaining({ waiting: 200, paused: false, dropped: 0 }) });
});

test('remove is refused for a reader in another process, and deletes nothing', async () => {
  const { store, path } = await openStore();
  const queue = store.queue('q');
  queue.push(1, { delayMs: 60_000 });
  queue.push(2);
  const script = startScript(
    `import { open } from 'spillway';
     (await open(JSON.parse(process.env.INPUT))).queue('q').consume(() => console.log('ran'));`,
    { path },
  );
  await script.printed('ran');
  await expect(queue.remove()).rejects.toMatchObject({ code: 'ERR_IN_USE' });
  expect((await queue.stats()).delayed).toBe(1);
  await script.kill();
  await expect.poll(() => queue.remove().then(() => 'removed', String)).toBe('removed');
});
