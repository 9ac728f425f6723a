import { laravel } from 'spillway/laravel';
import { expect, test } from 'vitest';
import { sender, upRedis } from '../redis/support.js';
import { failureOf, message } from '../support/hand-made.js';
import { freePort } from '../support/ports.js';
import { range } from '../support/store.js';

const JOB = { prefix: '', job: 'App\\Jobs\\Text@handle' };
const KEY = 'queues:default';
/** More than one blob, of which the first holds only delayed jobs. */
const mixed = () => range(1500).map((n) => message(n, { delayMs: n < 1200 ? 60_000 : 0 }));
const countsOf = async (redis, key) => [
  await redis.llen(key),
  await redis.llen(`${key}:notify`),
  await redis.zcard(`${key}:delayed`),
];

test.each(['', ':notify', ':delayed'])('a wrong type at the key "%s" stores no part of a batch', async (suffix) => {
  const server = await upRedis();
  const redis = server.client();
  await redis.set(KEY + suffix, 'in the way');
  const send = sender(laravel({ url: server.url, ...JOB }));
  const batch = mixed();
  expect(await failureOf(send(batch, { number: 1 }))).toMatchObject({ code: 'ERR_BLOCKED', nothingSent: true });
  await redis.del(KEY + suffix);
  for (const _ of range(2)) await send(batch, { number: 1 });
  expect(await countsOf(redis, KEY)).toEqual([300, 300, 1200]);
  expect(new Set((await redis.lrange(KEY, 0, -1)).map((payload) => JSON.parse(payload).uuid)).size).toBe(300);
});

async function upCluster() {
  const server = await upRedis({ config: ['cluster-enabled yes', `cluster-port ${await freePort()}`] });
  const redis = server.client();
  await redis.call('CLUSTER', 'ADDSLOTSRANGE', 0, 16_383);
  await expect.poll(() => redis.cluster('INFO')).toContain('cluster_state:ok');
  return { redis, connection: { cluster: [{ host: server.host, port: server.port }] } };
}

test.each([
  [{ queue: 'default' }, 'queues:{default}'],
  [{ queue: '{default}' }, 'queues:{default}'],
  [{ prefix: '{shop}_', queue: '{default}' }, '{shop}_queues:{default}'],
  [{ prefix: '{shop}_', addsBraces: true }, '{shop}_queues:{default}'],
  [{ prefix: '{shop}_', addsBraces: false }, '{shop}_queues:default'],
])('on a Cluster, %j has its keys under %s', async (options, key) => {
  const { redis, connection } = await upCluster();
  await sender(laravel({ connection: () => connection, ...JOB, ...options }))(mixed());
  expect(await countsOf(redis, key)).toEqual([300, 300, 1200]);
});

test('a hash tag in the prefix alone is refused on a Cluster, where the key depends on the version', async () => {
  const { redis, connection } = await upCluster();
  const options = { ...JOB, prefix: '{shop}_' };
  expect(() => laravel({ connection, ...options })).toThrow(/addsBraces/);
  expect(await failureOf(sender(laravel({ connection: () => connection, ...options }))([message(1)]))).toMatchObject({
    code: 'ERR_BLOCKED',
    message: expect.stringContaining('addsBraces'),
  });
  expect(await redis.keys('*')).toEqual([]);
  const lone = await upRedis();
  await sender(laravel({ url: lone.url, ...options }))([message(1)]);
  expect(await lone.client().llen('{shop}_queues:default')).toBe(1);
});

test("a job's limits are queued in Laravel's units, and its data may be given", async () => {
  const server = await upRedis();
  const limits = { maxTries: 3, maxExceptions: 2, failOnTimeout: true };
  const job = ({ data }) => ({
    name: JOB.job,
    data: [data, new Date(0)],
    backoffMs: 1500,
    timeoutMs: 60_000,
    ...limits,
  });
  const sent = message(7);
  await sender(laravel({ url: server.url, prefix: '', job }))([sent]);
  const data = [7, '1970-01-01T00:00:00.000Z'];
  const payload = JSON.parse(await server.client().lpop(KEY));
  expect(payload).toMatchObject({ id: sent.id, attempts: 0, backoff: 2, timeout: 60, data, ...limits });
});

test.each([
  [{ prefix: undefined }, /prefix is required/],
  [{ job: 'App\\Jobs\\Send::class' }, /name must be a PHP class's full name/],
  [{ job: { name: 'Send', tries: 3 } }, /unknown option "tries"/],
  [{ key: 'jobs' }, /unknown option "key"/],
])('%j is refused at once', (options, reason) => {
  expect(() => laravel({ url: 'redis://127.0.0.1:1', ...JOB, ...options })).toThrow(reason);
});
