import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import fc from 'fast-check';
import { laravel } from 'spillway/laravel';
import { expect, test } from 'vitest';
import { upRedis } from '../redis/support.js';
import { run } from '../support/run.js';
import { openStore, range, tempFolder } from '../support/store.js';
import { ranIn, startWorker } from '../support/worker.js';

const ARTISAN = fileURLToPath(new URL('app/artisan', import.meta.url));
const prefix = 'shop_database_';
const KEY = `${prefix}queues:default`;
const TEXT = 'App\\Jobs\\Text@handle';

async function setUp(options, { codec = 'json', blockFor = 0 } = {}) {
  const server = await upRedis();
  const folder = tempFolder();
  for (const each of ['bootstrap/cache', 'config']) mkdirSync(join(folder, each), { recursive: true });
  writeFileSync(join(folder, 'config/app.php'), '<?php return [];');
  const env = { APP_STORAGE: folder, REDIS_PORT: String(server.port), BLOCK_FOR: String(blockFor) };
  const queue = (await openStore()).store.queue('jobs', { codec });
  queue.forward(laravel({ url: server.url, prefix, ...options }));
  return {
    queue,
    redis: server.client(),
    artisan: (...args) => run('php', [ARTISAN, ...args], { env }),
    work: (...args) => startWorker('php', [ARTISAN, 'queue:work', '--sleep=0.05', ...args], { env }),
  };
}

const nested = (depth) => range(depth).reduce((inner) => [inner], 1);
/** PHP has one kind of array, so an empty object, or one with the keys 0, 1 and so on, comes back as a list. */
const { value } = fc.letrec((tie) => ({
  value: fc.oneof(
    { maxDepth: 3 },
    fc.string({ unit: 'binary' }),
    fc.constantFrom(null, true, false, '";}O:8:"stdClass":0:{}', '","job":"Other', '\0', 0.1 + 0.2, 1e-300),
    fc.integer(),
    fc.array(tie('value'), { maxLength: 3 }),
    fc.dictionary(
      fc.string({ unit: 'binary' }).map((key) => `k${key}`),
      tie('value'),
      { minKeys: 1, maxKeys: 3, noNullPrototype: true },
    ),
  ),
}));
const values = [...fc.sample(value, { seed: 1, numRuns: 100 }), nested(499)];

test('a string job gets any value as it was, in order, and leaves nothing behind', async () => {
  const { queue, redis, work } = await setUp({ job: TEXT, queue: 'mail' });
  queue.pushMany(values);
  const lines = work('--queue=mail');
  await expect.poll(() => ranIn(lines).length, { message: lines }).toBe(values.length);
  expect(ranIn(lines)).toEqual(values);
  await expect.poll(() => redis.keys('*')).toEqual([expect.stringContaining(':spillway')]);
});

test.each(['Send', 'Bare'])('the object job %s gets its public, protected and private properties', async (name) => {
  const { queue, work } = await setUp({ job: `App\\Jobs\\${name}` });
  const jobs = values.map((each) => ({ to: each, subject: 'zoë 😀', body: each }));
  queue.pushMany(jobs);
  const lines = work();
  await expect.poll(() => ranIn(lines).length).toBe(jobs.length);
  expect(ranIn(lines)).toEqual(jobs);
});

test('what Laravel would drop, loop on, round or run as code is a dead letter, and the rest go on', async () => {
  const job = ({ name }) => (name === 'object' ? 'App\\Jobs\\Send' : (name ?? TEXT));
  const { queue, work } = await setUp({ job });
  const cases = [
    [{ text: 'half \ud83d' }, undefined, 'lone surrogate'],
    [{ '\udc00': 1 }, undefined, 'lone surrogate'],
    [{ to: ['\ud83d'] }, 'object', 'lone surrogate'],
    [nested(600), undefined, 'nested more than 500'],
    [{ to: nested(600) }, 'object', 'nested more than 500'],
    [{ id: 123_456_789_012_345 }, undefined, 'would round'],
    [{ chained: ['O:8:"stdClass":0:{}'] }, 'object', "Laravel's own"],
    [{ job: 'plumber' }, 'object', "Laravel's own"],
    [{ '\0*\0chained': [] }, 'object', 'NUL'],
    [['no properties'], 'object', 'must be an object'],
    [Buffer.from([255]), undefined, 'holds bytes'],
    [{}, 'Send":0:{}', "PHP class's full name"],
  ];
  for (const [data, name] of cases) queue.push(data, { name });
  const encoded = ['1,"job":"Other"', '1e999', '[1234567890123456789]', '[0.12345678901234567891]'];
  queue.pushEncoded(encoded.map((text) => ({ codec: 'json', bytes: Buffer.from(text) })));
  queue.push('last');
  const lines = work();
  await expect.poll(() => ranIn(lines)).toEqual(['last']);
  const reasons = (await queue.deadLetters()).map(({ error }) => error.message);
  const expected = [...cases.map(([, , reason]) => reason), 'JSON', 'would round', 'would round', 'would round'];
  expect(reasons).toEqual(expected.map((reason) => expect.stringContaining(reason)));
});

test('a delayed job waits in Redis, and does not run early', async () => {
  const { queue, redis, work } = await setUp({ job: TEXT });
  const pushedAt = Date.now();
  for (const delayMs of [86_400_000, 1200, 1200, 0]) queue.push(delayMs, { delayMs });
  await queue.onEmpty();
  const lines = work();
  await expect.poll(() => ranIn(lines)).toContain(1200);
  expect(Date.now()).toBeGreaterThanOrEqual(pushedAt + 1200);
  await expect.poll(() => ranIn(lines)).toEqual([0, 1200, 1200]);
  expect(await redis.zcard(`${KEY}:delayed`)).toBe(1);
});

test('a blocking worker is woken', async () => {
  const { queue, redis, work } = await setUp({ job: TEXT }, { blockFor: 50 });
  const lines = work();
  await expect.poll(() => redis.info('clients')).toContain('blocked_clients:1');
  queue.pushMany([1, 2]);
  await expect.poll(() => ranIn(lines)).toEqual([1, 2]);
});

test('a job that fails is tried as often as asked, is recorded, and can be retried', async () => {
  const job = { name: 'App\\Jobs\\Flaky', maxTries: 2, backoffMs: 0, timeoutMs: 30_000 };
  const { queue, artisan, work } = await setUp({ job }, { codec: 'msgpack' });
  const accounts = [2n ** 63n - 1n, 123_456_789_012_345];
  for (const account of accounts) queue.push({ account });
  const lines = work();
  const tries = accounts.flatMap((account) => [1, 2].map((attempt) => [String(account), attempt]));
  await expect.poll(() => ranIn(lines).sort()).toEqual(tries.sort());
  await expect.poll(async () => (await artisan('queue:failed')).stdout.match(/App\\Jobs\\Flaky/g)).toHaveLength(2);
  expect(await artisan('queue:retry', 'all')).toMatchObject({ code: 0 });
  await expect.poll(() => ranIn(lines).sort()).toEqual([...tries, ...tries].sort());
});

test("an object job gets a long number exactly, and the push's attempts override the job's", async () => {
  const { queue, artisan, work } = await setUp({ job: { name: 'App\\Jobs\\Flaky', maxTries: 1, backoffMs: 0 } });
  const accounts = ['1234567890123456789', '1234567890123456800'];
  const bodies = accounts.map((account) => Buffer.from(`{"account":${account}}`));
  queue.pushEncoded(bodies.map((bytes) => ({ codec: 'json', bytes, maxAttempts: 3 })));
  const lines = work();
  await expect.poll(async () => (await artisan('queue:failed')).stdout.match(/App\\Jobs\\Flaky/g)).toHaveLength(2);
  expect(ranIn(lines).sort()).toEqual(accounts.flatMap((account) => [1, 2, 3].map((attempt) => [account, attempt])));
});
