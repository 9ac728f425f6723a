import { http } from 'spillway/http';
import { laravel } from 'spillway/laravel';
import { memcached } from 'spillway/memcached';
import { redisList, redisSortedSet } from 'spillway/redis';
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

/** Enough for many large batches, each of which could be given the memory of an earlier one. */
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

function wrapping(inner, name, keep) {
  const call = (messages, context) => {
    for (const message of messages) keep(message);
    return inner[name](messages, context);
  };
  return { ...inner, [name]: call };
}

test.each([
  ["a wrapper of a list's send", (keep) => wrapping(redisList({ url, key: 'a', command: 'RPUSH' }), 'send', keep)],
  [
    "a wrapper of a list's prepare",
    (keep) => wrapping(redisList({ url, key: 'b', command: 'RPUSH' }), 'prepare', keep),
  ],
  ["a list's encode", (keep) => redisList({ url, key: 'c', command: 'RPUSH', encode: (each) => keep(each, 'x') })],
  ["a sorted set's score", (keep) => redisSortedSet({ url, key: 'd', score: (each) => keep(each, 1) })],
  ["Laravel's job", (keep) => laravel({ url, prefix: '', job: (each) => keep(each, 'Job@handle') })],
  ["memcached's encode", (keep) => memcached({ url: cache.url, key: 'e', encode: (each) => keep(each, 'x') })],
  ["HTTP's url", (keep, hook) => http({ url: (each) => keep(each, hook), batch: 'array' })],
  ["HTTP's encode", (keep, hook) => http({ url: hook, batch: 'array', encode: (each) => keep(each, '1') })],
  ["HTTP's headers", (keep, hook) => http({ url: hook, batch: 'array', headers: (each) => keep(each, {}) })],
])('a message that %s has kept stays as it was', async (_, destinationOf) => {
  const receiver = await startReceiver();
  const kept = [];
  const keep = (message, result) => {
    kept.push([message, String(message.bytes)]);
    return result;
  };
  await drain(destinationOf(keep, receiver.url));
  expect(kept.length).toBeGreaterThan(5);
  expect(kept.filter(([{ bytes }, text]) => String(bytes) !== text).length).toBe(0);
});

test("a request's body that the headers function has kept stays as it was", async () => {
  const receiver = await startReceiver();
  const bodies = [];
  await drain(http({ url: receiver.url, batch: 'array', headers: (_, body) => ({ 'x-count': bodies.push(body) }) }));
  expect(wrongIn(bodies.flatMap((body) => JSON.parse(String(body))))).toBe(0);
});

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
    const values = range(40_000).map((n) => String(n).padEnd(118, '.'));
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
