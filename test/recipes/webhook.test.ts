import { once } from 'node:events';
import { createServer } from 'node:http';
import { json } from 'node:stream/consumers';
import { expect, onTestFinished, test } from 'vitest';
import { webhook } from '../../examples/webhook.js';
import { freePort, LOOPBACK } from '../support/ports.js';
import { openStore, range, statsOf } from '../support/store.js';

/** Forwards 25 numbers to a receiver that is not listening yet. `answer` gives a status, or nothing to hang. */
async function setUp(answer, options) {
  const requests = [];
  const receiver = createServer(async (request, response) => {
    const value = await json(request).catch(() => undefined);
    requests.push({ value, key: request.headers['idempotency-key'], token: request.headers.authorization });
    const status = answer(value);
    if (status) response.writeHead(status, { location: '/elsewhere' }).end();
  });
  onTestFinished(() => receiver.close().closeAllConnections());
  const port = await freePort();
  const { store } = await openStore();
  const queue = store.queue('events');
  const ids = queue.pushMany(range(25));
  queue.forward(webhook(`http://${LOOPBACK}:${port}/hook`, { authorization: 'Bearer t0ken' }), options);
  const listen = () => once(receiver.listen(port, LOOPBACK), 'listening');
  return { queue, ids, requests, listen, stats: () => statsOf(store, 'events') };
}

test('after an outage each message is posted once, in order, and a refused one is set aside', async () => {
  const { queue, ids, requests, listen, stats } = await setUp((value) => (value === 13 ? 422 : 204));
  const lastError = 'The webhook cannot be reached: ECONNREFUSED.';
  await expect.poll(stats).toMatchObject({ forwarder: { state: 'down', lastError } });
  await listen();
  await queue.onEmpty();
  expect(requests).toEqual(ids.map((key, value) => ({ value, key, token: 'Bearer t0ken' })));
  expect(await queue.deadLetters()).toMatchObject([{ data: 13, error: { message: 'The webhook answered 422.' } }]);
});

test.each([
  [503, 'down'],
  [429, 'down'],
  [401, 'blocked'],
  [302, 'blocked'],
])('an answer of %i keeps the message and repeats none before it', async (status, state) => {
  let isMended = false;
  const { queue, requests, listen, stats } = await setUp((value) => (value === 13 && !isMended ? status : 200));
  await listen();
  const forwarder = { state, lastError: expect.stringContaining(`answered ${status}`) };
  await expect.poll(stats).toMatchObject({ forwarder, totals: { delivered: 13 } });
  isMended = true;
  await queue.onEmpty();
  expect(requests.map(({ value }) => value).filter((value) => value !== 13)).toEqual(range(25).toSpliced(13, 1));
  expect(await stats()).toMatchObject({ dead: 0, totals: { delivered: 25 } });
});

test('a request that gets no answer is posted again with the same key', async () => {
  let hangs = 1;
  const answer = (value) => (value === 13 && hangs-- > 0 ? undefined : 200);
  const { queue, ids, requests, listen } = await setUp(answer, { timeoutMs: 1000 });
  await listen();
  await queue.onEmpty();
  expect(requests.filter(({ key }) => key === ids[13]).length).toBeGreaterThan(1);
  expect([...new Set(requests.map(({ key }) => key))]).toEqual(ids);
});
