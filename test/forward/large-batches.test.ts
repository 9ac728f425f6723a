import { http } from 'spillway/http';
import { memcached } from 'spillway/memcached';
import { redisList } from 'spillway/redis';
import { afterAll, expect, test } from 'vitest';
import { startReceiver } from '../http/support.js';
import { startMemcached } from '../support/memcached.js';
import { startRedis } from '../support/redis.js';
import { openStore, range } from '../support/store.js';
import { fast } from './support.js';

const redis = await startRedis();
const cache = await startMemcached();
afterAll(() => Promise.all([redis.dispose(), cache.dispose()]));
const { url } = redis;

/** Enough for many large batches. */
const COUNT = 20_000;
const valueAt = (n) => ({ n, text: String(n).padEnd(400, '.') });
const wrongIn = (values) => range(COUNT).filter((n) => JSON.stringify(values[n]) !== JSON.stringify(valueAt(n))).length;

const drain = (...destinations) => drainWith({}, destinations);

async function drainWith(options, destinations) {
  const { store } = await openStore();
  const queues = destinations.map((_, index) => store.queue(`q${index}`));
  for (const queue of queues) for (const n of range(COUNT)) queue.push(valueAt(n));
  await store.stats();
  for (const [index, queue] of queues.entries()) queue.forward(destinations[index], { ...fast, ...options });
  await Promise.all(queues.map((queue) => queue.onEmpty()));
}

test('queues that drain at once, through refusals, each deliver their own messages', async () => {
  let answerCount = 0;
  const receivers = [await startReceiver(), await startReceiver(() => (++answerCount % 3 === 0 ? 503 : 204))];
  const list = redisList({ url, key: 'own', command: 'RPUSH' });
  const hooks = receivers.map((receiver) => http({ url: receiver.url, batch: 'array', concurrency: 1 }));
  await drain(list, memcached({ url: cache.url, key: 'own' }), ...hooks);
  const listed = (await redis.client().lrange('own', 0, -1)).map((text) => JSON.parse(text));
  const arrivals = [listed, await cache.takeValues('own'), ...receivers.map((receiver) => receiver.numbers())];
  expect(arrivals.map((values) => [values.length, wrongIn(values)])).toEqual(arrivals.map(() => [COUNT, 0]));
});

test('the largest batches arrive whole', async () => {
  const list = redisList({ url, key: 'large', command: 'RPUSH' });
  await drainWith({ batchBytes: 2 ** 23, batchSize: 100_000 }, [list, memcached({ url: cache.url, key: 'large' })]);
  const listed = (await redis.client().lrange('large', 0, -1)).map((text) => JSON.parse(text));
  for (const values of [listed, await cache.takeValues('large')]) {
    expect([values.length, wrongIn(values)]).toEqual([COUNT, 0]);
  }
});

test.each([undefined, 10_000, 3 * 2 ** 20])(
  'requests fill a batchBytes of %s, and stay within it',
  async (batchBytes) => {
    const receiver = await startReceiver();
    const { store } = await openStore();
    const queue = store.queue('q');
    const values = range(70_000).map((n) => String(n).padEnd(118, '.'));
    for (const value of values) queue.push(value);
    await store.stats();
    queue.forward(http({ url: receiver.url, batch: 'array' }), { ...fast, batchBytes, batchSize: 100_000 });
    await queue.onEmpty();
    const largest = Math.max(...receiver.requests.map(({ bytes }) => bytes.length));
    expect(largest).toBeLessThanOrEqual(batchBytes ?? 2 ** 20);
    expect(largest).toBeGreaterThan(0.9 * (batchBytes ?? 2 ** 20));
    expect(receiver.requests.flatMap(({ text }) => JSON.parse(text)).join() === values.join()).toBe(true);
  },
);
