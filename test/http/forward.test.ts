import { text } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { http } from 'spillway/http';
import { expect, test } from 'vitest';
import { openStore, range, statsOf } from '../support/store.js';
import { listen, startReceiver } from './support.js';

async function forward(values, options, forwardOptions?) {
  const { store, events } = await openStore();
  const queue = store.queue('events');
  const ids = queue.pushMany(values);
  queue.forward(http(options), { initialPerSecond: Infinity, ...forwardOptions });
  return { queue, ids, events, stats: () => statsOf(store, 'events') };
}

test('a slow receiver gets each message once, though the batch outlasts the deadline, and urgent ones get in', async () => {
  const { url, requests, numbers } = await startReceiver(() => sleep(200, 200));
  const { queue, events } = await forward(range(32), { url }, { timeoutMs: 2000 });
  await expect.poll(() => requests.length).toBeGreaterThan(0);
  queue.push(-1, { priority: -1 });
  await queue.onEmpty();
  expect(requests.length).toBe(33);
  expect(numbers().filter((n) => n >= 0)).toEqual(range(32));
  expect([numbers().at(-1), events.down]).toEqual([31, []]);
});

test.each([undefined, 50])('a rate limit is waited out, and is no outage (retryLaterMs: %s)', async (retryLaterMs) => {
  const { url, requests, numbers } = await startReceiver(() =>
    requests.length === 6 ? [429, { 'retry-after': 1 }] : 200,
  );
  const { queue, events } = await forward(range(10), { url, retryLaterMs });
  await queue.onEmpty();
  expect(requests[6].at - requests[5].at).toBeGreaterThan(990);
  expect([numbers(), events.down]).toEqual([range(10), []]);
});

test.each([302, 307])('a %i to a login page delivers nothing and loses nothing', async (status) => {
  let hasMoved = true;
  const { url, requests, numbers } = await startReceiver(({ url }) =>
    hasMoved && url !== '/login' ? [status, { location: '/login' }] : 200,
  );
  const { queue, stats } = await forward(range(3), { url });
  const forwarder = { state: 'blocked', lastError: expect.stringContaining('Redirects are not followed') };
  await expect.poll(stats).toMatchObject({ forwarder, totals: { delivered: 0 } });
  hasMoved = false;
  await queue.onEmpty();
  expect([numbers(), new Set(requests.map(({ url }) => url))]).toEqual([range(3), new Set(['/hook'])]);
});

test.each([
  ['cut off', (response) => void response.destroy()],
  ['left unanswered', () => {}],
])('a request that is %s is sent again under its key, and no other is', async (_, fail) => {
  let failureCount = 3;
  const { url, requests, numbers } = await startReceiver(({ text }, response) =>
    text === '5' && failureCount-- > 0 ? fail(response) : 200,
  );
  const { queue, ids } = await forward(range(10), { url }, { timeoutMs: 700 });
  await queue.onEmpty();
  expect(numbers()).toEqual(range(10));
  expect(requests.map(({ headers }) => headers['idempotency-key'])).toEqual(
    ids.toSpliced(5, 0, ids[5], ids[5], ids[5]),
  );
});

test('a kept-alive socket that the server drops is no outage', async () => {
  const { url, requests, numbers } = await startReceiver((_, response) =>
    requests.length === 2 ? void response.destroy() : 200,
  );
  const { queue, events } = await forward([0], { url });
  await queue.onEmpty();
  queue.push(1);
  await queue.onEmpty();
  expect([numbers(), events.down]).toEqual([[0, 1], []]);
});

test('a 200 counts, also when its body never ends or is cut off', async () => {
  const { url, requests } = await startReceiver(({ text }, response) => {
    response.write('and so on', () => text === '1' && response.destroy());
  });
  const { queue } = await forward(range(3), { url });
  await queue.onEmpty();
  expect(requests.map(({ text }) => text)).toEqual(['0', '1', '2']);
});

test('a receiver that answers before it reads still gets a large body whole', async () => {
  const lengths = [];
  const { url } = await listen(async (request, response) => {
    response.flushHeaders();
    await sleep(600);
    lengths.push((await text(request).catch(() => '')).length);
    response.end();
  });
  await forward([0], { url, encode: () => Buffer.alloc(20_000_000, 'x') });
  await expect.poll(() => lengths).toEqual([20_000_000]);
});

test('one refused message in a batch is found, and the others arrive once and in order', async () => {
  const { url, numbers } = await startReceiver(({ text }) => (JSON.parse(text).includes(613) ? 422 : 200));
  const { queue } = await forward(range(1500), { url, batch: 'array' });
  await queue.onEmpty();
  expect(numbers()).toEqual(range(1500).toSpliced(613, 1));
  expect(await queue.deadLetters()).toMatchObject([{ data: 613, error: { message: 'The HTTP server answered 422.' } }]);
});

test('a server that answers 413 above a size is seldom sent more than that', async () => {
  const { url, requests, numbers } = await startReceiver(({ bytes }) => (bytes.length > 1000 ? 413 : 200));
  const { queue } = await forward(range(20_000), { url, batch: 'array' });
  await queue.onEmpty();
  expect(numbers()).toEqual(range(20_000));
  expect(requests.filter(({ status }) => status === 413).length).toBeLessThan(requests.length / 4);
});

test('a server that hangs up above a size gets smaller batches', async () => {
  const { url, numbers } = await startReceiver(({ bytes }, response) =>
    bytes.length > 1000 ? void response.destroy() : 200,
  );
  const { queue } = await forward(range(1500), { url, batch: 'array' });
  await queue.onEmpty();
  expect(numbers()).toEqual(range(1500));
});

test('a message is a dead letter if the server answers 413 and hangs up while it is being written', async () => {
  const { url } = await listen((request, response) => {
    if (Number(request.headers['content-length']) < 1000) return response.end();
    const { socket } = request;
    // The reset that unread bytes cause can overtake the answer.
    if (socket.bytesRead > 1000) socket.resetAndDestroy();
    else response.writeHead(413, { connection: 'close' }).end();
  });
  const { queue, stats } = await forward(['x'.repeat(200_000), 'small'], { url });
  await expect.poll(stats).toMatchObject({ dead: 1, totals: { delivered: 1 } });
  expect(await queue.deadLetters()).toMatchObject([{ error: { message: 'The HTTP server answered 413.' } }]);
});

test('concurrency bounds the open requests, and a failure repeats none of the others', async () => {
  let [open, mostOpen, failureCount] = [0, 0, 1];
  const { url, numbers } = await startReceiver(async ({ text }) => {
    if (text === '20' && failureCount-- > 0) return 503;
    mostOpen = Math.max(mostOpen, ++open);
    await sleep(50);
    open--;
    return 200;
  });
  const { queue } = await forward(range(60), { url, concurrency: 8 });
  await queue.onEmpty();
  expect([numbers().sort((one, other) => one - other), mostOpen]).toEqual([range(60), 8]);
});

test.each([500, 404, undefined])('with retryLaterMs, an answer of %s for one URL holds up no other', async (status) => {
  let isMended = false;
  const { url, numbers } = await startReceiver((request) => (request.url === '/hook/2' && !isMended ? status : 200));
  await forward(range(5), { url: ({ data }) => `${url}/${data}`, retryLaterMs: 500 }, { timeoutMs: 700 });
  await expect.poll(numbers).toEqual([0, 1, 3, 4]);
  isMended = true;
  await expect.poll(numbers).toEqual([0, 1, 3, 4, 2]);
});
