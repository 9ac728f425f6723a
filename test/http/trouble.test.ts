/** One receiver's or one message's trouble stays its own, and trouble for all of them shows. */
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { http } from 'spillway/http';
import { expect, test } from 'vitest';
import { LOOPBACK } from '../support/ports.js';
import { openStore, range } from '../support/store.js';
import { startReceiver } from './support.js';

test.each([
  ['fails', 404, false],
  ['times out', undefined, false],
  ['closes', undefined, true],
])("a queue that %s leaves another's request on the same destination alone", async (_, status, closes) => {
  const { url, requests } = await startReceiver((request) => (request.url === '/hook/bad' ? status : sleep(1000, 200)));
  const { store } = await openStore();
  const destination = http({ url: ({ data }) => `${url}/${data}`, retryLaterMs: false });
  const [good, bad] = [store.queue('good'), store.queue('bad')];
  good.push('good');
  good.forward(destination);
  await expect.poll(() => requests.length).toBe(1);
  bad.push('bad');
  const forwarder = bad.forward(destination, { timeoutMs: 200 });
  await expect.poll(() => requests.length).toBeGreaterThan(1);
  if (closes) await forwarder.close({ timeoutMs: 0 });
  await expect.poll(async () => (await good.stats()).totals.delivered).toBe(1);
  expect(requests.filter((request) => request.url === '/hook/good')).toHaveLength(1);
  expect((await good.stats()).forwarder.lastError).toBeNull();
});

test('a request that times out loses its socket, and a closed destination all of them', async () => {
  const { url, server, requests } = await startReceiver(() => (requests.length > 1 ? 200 : undefined));
  const sockets = [];
  server.on('connection', (socket) => sockets.push(socket));
  const queue = (await openStore()).store.queue('q');
  queue.push(0);
  const forwarder = queue.forward(http({ url }), { timeoutMs: 500 });
  await queue.onEmpty();
  await expect.poll(() => sockets[0].closed).toBe(true);
  await forwarder.close();
  await expect.poll(() => sockets.every(({ closed }) => closed), { timeout: 3000 }).toBe(true);
});

test.each([
  [500, 'down'],
  [401, 'blocked'],
])('with retryLaterMs, an answer of %d to every request shows as %s, until one is taken', async (status, state) => {
  let isMended = false;
  const { url } = await startReceiver(() => (isMended ? 200 : status));
  const { store, events } = await openStore();
  const queue = store.queue('q');
  queue.pushMany(range(3));
  queue.forward(http({ url, retryLaterMs: 100 }), { attempts: 1000 });
  await expect.poll(async () => (await queue.stats()).forwarder?.state).toBe(state);
  await sleep(300);
  expect([events[state].length, events.up.length]).toEqual([1, 0]);
  isMended = true;
  await queue.onEmpty();
  await expect.poll(() => events.up.length).toBe(1);
});

test('with retryLaterMs, one failing URL among busy ones is no outage', async () => {
  const { url } = await startReceiver((request) => (request.url === '/hook/bad' ? 500 : 200));
  const { store, events } = await openStore();
  const queue = store.queue('q');
  queue.push('bad');
  queue.forward(http({ url: ({ data }) => `${url}/${data}`, retryLaterMs: 50 }));
  for (const n of range(12)) {
    queue.push(n);
    await sleep(250);
  }
  expect((await queue.stats()).totals.retried).toBeGreaterThan(0);
  expect(events.down).toEqual([]);
});

test('with retryLaterMs and one URL, nothing steps aside for a server that cannot be reached', async () => {
  const { url, server, port, numbers } = await startReceiver();
  await once(server.close(), 'close');
  const { store, events } = await openStore();
  const queue = store.queue('q');
  queue.pushMany(range(20));
  queue.forward(http({ url, retryLaterMs: 3_600_000 }));
  await expect.poll(() => events.down.length).toBe(1);
  server.listen(port, LOOPBACK);
  await expect.poll(numbers).toEqual(range(20));
});

test('with retryLaterMs, a server that hangs up above a size gets smaller batches', async () => {
  const { url, numbers } = await startReceiver(({ bytes }, response) =>
    bytes.length > 1000 ? void response.destroy() : 200,
  );
  const queue = (await openStore()).store.queue('q');
  queue.pushMany(range(1500));
  queue.forward(http({ url, batch: 'array', retryLaterMs: 50 }), { initialPerSecond: Infinity });
  await expect.poll(() => numbers().sort((one, other) => one - other)).toEqual(range(1500));
});

test('with retryLaterMs, a message that fails its batch ends up alone, while new ones keep coming', async () => {
  let next = 64;
  const { url, numbers } = await startReceiver(({ text }) => {
    if (!JSON.parse(text).includes(21)) return 200;
    queue.pushMany(
      range(64).map(() => next++),
      { delayMs: 50 },
    );
    return 500;
  });
  const queue = (await openStore()).store.queue('q');
  queue.pushMany(range(64));
  queue.forward(http({ url, batch: 'array', retryLaterMs: 50 }), { initialPerSecond: Infinity });
  await expect.poll(() => numbers().filter((n) => n < 64).length).toBe(63);
});

test.each([403, undefined])('of a batch that draws %s for one message, only that one steps aside', async (status) => {
  const { url, numbers } = await startReceiver(({ text }) => (JSON.parse(text).includes(5) ? status : 200));
  const queue = (await openStore()).store.queue('q');
  queue.pushMany(range(16));
  queue.forward(http({ url, batch: 'array', retryLaterMs: 3_600_000 }), { timeoutMs: 500 });
  await expect.poll(numbers).toEqual(range(16).toSpliced(5, 1));
  expect(await queue.peek({ state: 'delayed' })).toMatchObject([{ data: 5 }]);
});
