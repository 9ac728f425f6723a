import { beanstalkd } from 'spillway/beanstalkd';
import { afterAll, expect, test } from 'vitest';
import { startBeanstalkd } from '../support/beanstalkd.js';
import { openStore, range, statsOf } from '../support/store.js';

const server = await startBeanstalkd();
afterAll(() => server.dispose());
const { url } = server;

test('every message arrives through a kill of the server, except one too large, which is set aside', async () => {
  const { store } = await openStore();
  const out = store.queue('out');
  const large = out.push('x'.repeat(70_000));
  out.pushMany(range(600));
  out.forward(beanstalkd({ url, tube: 'kill' }), { maxPerSecond: 400 });
  await expect.poll(() => server.count('kill', 'ready')).toBeGreaterThan(50);
  await server.kill();
  await expect.poll(() => statsOf(store, 'out')).toMatchObject({ forwarder: { state: 'down' } });
  await server.start();
  await out.onEmpty();
  expect([...new Set(await server.takeValues('kill'))]).toEqual(range(600));
  expect(await out.deadLetters()).toMatchObject([{ id: large }]);
  await store.close();
  await expect.poll(() => server.connections()).toBe(0);
});

test.each([
  ['broker', { there: 1, here: 0 }],
  ['local', { there: 0, here: 1 }],
])('with delay: %j, a delayed message waits in one place', async (delay, { there, here }) => {
  const { store } = await openStore();
  const out = store.queue('out');
  out.push('later', { delayMs: 3_600_000 });
  out.push('plain');
  out.push('urgent', { priority: -1 });
  out.forward(beanstalkd({ url, tube: delay, delay }));
  await expect.poll(() => statsOf(store, 'out')).toMatchObject({ delayed: here, totals: { delivered: 2 + there } });
  expect(await server.count(delay, 'delayed')).toBe(there);
  expect(await server.takeValues(delay)).toEqual(['urgent', 'plain']);
});
