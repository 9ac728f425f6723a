import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { inspect } from 'node:util';
import { redisList, redisSortedSet, redisStream } from 'spillway/redis';
import { expect, test } from 'vitest';
import { openStore, range, statsOf } from '../support/store.js';
import { downRedis, isBatch, numbersIn, proxyTo, upRedis } from './support.js';

const list = (url, options = {}) => redisList({ url, key: 'jobs', command: 'RPUSH', ...options });

async function openQueue(path?) {
  const opened = await openStore({ path });
  const stats = () => statsOf(opened.store, 'jobs');
  const stateOf = async () => (await stats()).forwarder?.state;
  return { ...opened, stats, stateOf, queue: opened.store.queue('jobs') };
}

test.each(['down', 'silent'])('closing with Redis %s is bounded, and the next run delivers all once', async (fault) => {
  const server = await upRedis();
  const proxy = await proxyTo(server);
  const first = await openQueue();
  first.queue.forward(list(proxy.url));
  first.queue.push(0);
  await first.queue.onEmpty();
  if (fault === 'down') proxy.refuse();
  else proxy.swallowReplies();
  first.queue.pushMany(range(1000, 1));
  await expect.poll(async () => proxy.swallowed > 0 || (await first.stateOf()) === 'down').toBe(true);
  expect(await first.store.close({ timeoutMs: 100 })).toEqual({ remaining: 1000 });
  await expect.poll(() => proxy.openConnections).toBe(0);

  const { queue, stats } = await openQueue(first.path);
  queue.forward(list(server.url));
  await queue.onEmpty();
  expect(await numbersIn(server.client())).toEqual(range(1001));
  expect((await stats()).dead).toBe(0);
});

test('many failed tries use up nothing, and leave one copy of each message', async () => {
  const server = await downRedis();
  const { queue, events, stats } = await openQueue();
  let tries = 0;
  const connection = () => {
    tries++;
    return {};
  };
  queue.forward(list(server.url, { connection }));
  queue.pushMany(range(500));
  await expect.poll(() => tries).toBeGreaterThanOrEqual(5);
  await server.start();
  await queue.onEmpty();
  expect(await numbersIn(server.client())).toEqual(range(500));
  expect(await stats()).toMatchObject({ dead: 0, dropped: 0 });
  await expect.poll(() => [events.down.length, events.up.length]).toEqual([1, 1]);
});

test('every other reply is cut after Redis applied the batch, and nothing repeats', async () => {
  const server = await upRedis();
  const proxy = await proxyTo(server);
  let batches = 0;
  proxy.cutReplyTo((chunk) => isBatch(chunk) && batches++ % 2 === 0);
  const { queue } = await openQueue();
  queue.pushMany(range(300));
  queue.forward(list(proxy.url), { batchSize: 60 });
  await queue.onEmpty();
  expect(proxy.swallowed).toBeGreaterThanOrEqual(5);
  expect(await numbersIn(server.client())).toEqual(range(300));
});

test('a batch of unknown outcome stays as it is through refusals, new pushes and its own expiry', async () => {
  const server = await upRedis();
  const proxy = await proxyTo(server);
  const { queue, stateOf, stats } = await openQueue();
  queue.forward(list(proxy.url));
  queue.push(0);
  await queue.onEmpty();
  proxy.swallowReplies();
  queue.pushMany([1, 2], { ttlMs: 1500 });
  await expect.poll(() => proxy.swallowed).toBe(1);
  proxy.refuse();
  await expect.poll(stateOf).toBe('down');
  queue.push(3, { priority: -1 });
  queue.push(4);
  await sleep(1600);
  proxy.restore();
  await queue.onEmpty();
  expect(await numbersIn(server.client())).toEqual(range(5));
  expect((await stats()).dropped).toBe(0);
});

test('a socket that stalls mid-batch times out, and the batch goes over a new one', async () => {
  const server = await upRedis();
  const stalling = await proxyTo(server);
  const front = await proxyTo(stalling);
  const { queue } = await openQueue();
  queue.forward(list(front.url), { timeoutMs: 1000 });
  queue.push(0);
  await queue.onEmpty();
  stalling.stall();
  front.targetPort = server.port;
  queue.pushMany(range(50, 1));
  await queue.onEmpty();
  stalling.restore();
  await expect.poll(() => stalling.openConnections).toBe(0);
  expect(await numbersIn(server.client())).toEqual(range(51));
});

test('a server that turns read-only is left for a new connection, with no dead letters', async () => {
  const [demoted, promoted] = [await upRedis(), await upRedis()];
  const proxy = await proxyTo(demoted);
  const { queue, stats } = await openQueue();
  queue.forward(list(proxy.url));
  queue.push(-1);
  await queue.onEmpty();
  await demoted.client().replicaof(demoted.host, (await downRedis()).port);
  proxy.targetPort = promoted.port;
  queue.pushMany(range(100));
  await queue.onEmpty();
  expect(await numbersIn(promoted.client())).toEqual(range(100));
  expect((await stats()).dead).toBe(0);
});

const SECRET = 'hunter2secret';

test.each([
  ['WRONGTYPE', ['SET', 'jobs', 'in the way'], ['DEL', 'jobs']],
  ['WRONGPASS', ['CONFIG', 'SET', 'requirepass', 'another'], ['CONFIG', 'SET', 'requirepass', SECRET]],
  ['OOM', ['CONFIG', 'SET', 'maxmemory', '1'], ['CONFIG', 'SET', 'maxmemory', '0']],
])('%s blocks, keeps every message and shows no password', async (reply, cause, cure) => {
  const server = await upRedis({ args: ['--requirepass', SECRET] });
  const admin = server.client({ password: SECRET });
  await admin.call(...cause);
  const { store, path, queue, events, stateOf, stats } = await openQueue();
  queue.forward(list(`redis://:${SECRET}@${server.host}:${server.port}`));
  queue.pushMany(range(300));
  await expect.poll(stateOf).toBe('blocked');
  await expect.poll(() => events.blocked.length).toBe(1);

  const blocked = await stats();
  expect(blocked.waiting + blocked.active).toBe(300);
  expect(inspect(blocked.forwarder.lastError)).toContain(reply);
  expect(inspect([events, blocked, await store.metrics()], { depth: null, maxStringLength: null })).not.toContain(
    SECRET,
  );

  await admin.call(...cure);
  await queue.onEmpty();
  expect(await numbersIn(admin)).toEqual(range(300));
  expect(await stats()).toMatchObject({ dead: 0, dropped: 0 });
  await store.close();
  const kept = readdirSync(path, { recursive: true, withFileTypes: true }).filter((entry) => entry.isFile());
  expect(kept.length).toBeGreaterThan(1);
  expect(kept.filter((file) => readFileSync(join(file.parentPath, file.name)).includes(SECRET))).toEqual([]);
});

test('a message that encode fails on becomes a dead letter, and the others arrive in order', async () => {
  const server = await upRedis();
  const { queue } = await openQueue();
  const encode = ({ data }) => {
    if (data === 50) throw new Error('not this one');
    return String(data);
  };
  queue.pushMany(range(100));
  queue.forward(list(server.url, { encode }));
  await queue.onEmpty();
  expect(await numbersIn(server.client())).toEqual(range(100).filter((value) => value !== 50));
  const dead = await queue.deadLetters({ limit: 10 });
  expect(dead.map(({ data }) => data)).toEqual([50]);
  expect(inspect(dead, { depth: null })).toContain('not this one');
});

test('an encode that reuses its buffer sends each body, and each refusal keeps its own reason', async () => {
  const server = await upRedis();
  const { queue } = await openQueue();
  const scratch = Buffer.alloc(1);
  const encode = ({ data }) => {
    if (data > 6) throw new Error(`not ${data}`);
    return scratch.fill(String(data));
  };
  queue.pushMany([1, 7, 2, 8, 3]);
  queue.forward(list(server.url, { encode }));
  await queue.onEmpty();
  expect(await numbersIn(server.client())).toEqual([1, 2, 3]);
  expect((await queue.deadLetters()).map(({ error }) => error.message)).toEqual(['not 7', 'not 8']);
});

test('an encode that starts to fail on a batch of unknown outcome repeats and loses nothing', async () => {
  const server = await upRedis();
  const proxy = await proxyTo(server);
  const { queue } = await openQueue();
  const encode = ({ data }) => {
    if (data === 1 && proxy.swallowed > 0) throw new Error('not any more');
    return String(data);
  };
  proxy.cutReplyTo((chunk) => isBatch(chunk) && proxy.swallowed === 0);
  queue.pushMany(range(3));
  queue.forward(list(proxy.url, { encode }));
  await expect.poll(() => proxy.swallowed).toBe(1);
  queue.pushMany([3, 4]);
  await queue.onEmpty();
  expect(await numbersIn(server.client())).toEqual(range(5));
});

test('messages that together exceed what Redis takes arrive, and only one that is too large alone does not', async () => {
  const server = await upRedis({ persist: false, args: ['--proto-max-bulk-len', '1mb'] });
  const { queue } = await openQueue();
  const sizes = [400_000, 400_000, 400_000, 1, 3_000_000, 400_000, 2];
  queue.pushMany(sizes);
  queue.forward(list(server.url, { encode: ({ data }) => Buffer.alloc(data) }));
  await queue.onEmpty();
  const arrived = await server.client().lrangeBuffer('jobs', 0, -1);
  expect(arrived.map(({ length }) => length)).toEqual(sizes.toSpliced(4, 1));
  const error = { message: expect.stringMatching(/proto-max-bulk-len of 1048576/) };
  expect(await queue.deadLetters()).toMatchObject([{ data: 3_000_000, error }]);
});

test.each([
  ['that CONFIG shows', []],
  ['that is hidden', ['--rename-command', 'CONFIG', '']],
])('a limit on a request %s wedges nothing, and a lost reply still repeats nothing', async (_, args) => {
  const server = await upRedis({ persist: false, args: ['--client-query-buffer-limit', '1mb', ...args] });
  const proxy = await proxyTo(server);
  let cutCount = 0;
  proxy.cutReplyTo((chunk) => chunk.includes('partCount') && ++cutCount === 1);
  const { queue } = await openQueue();
  const bodies = range(250).map((n) => Buffer.alloc(10_000, n));
  queue.pushMany(bodies);
  queue.forward(list(proxy.url, { encode: ({ bytes }) => bytes.toString('base64') }));
  await queue.onEmpty();
  const client = server.client();
  expect((await client.lrange('jobs', 0, -1)).join() === bodies.map((body) => body.toString('base64')).join()).toBe(
    true,
  );
  expect([cutCount > 1, await client.hlen('jobs:spillway:{jobs}')]).toEqual([true, 1]);
});

test('a stream with maxLength keeps the newest entries', async () => {
  const server = await upRedis();
  const { queue } = await openQueue();
  queue.pushMany(range(1203), { name: 'n' });
  queue.forward(redisStream({ url: server.url, key: 'jobs', maxLength: 7 }), { initialPerSecond: Infinity });
  await queue.onEmpty();
  const entries = await server.client().xrange('jobs', '-', '+');
  expect(entries.map(([, fields]) => Number(fields[3]))).toEqual(range(7, 1196));
  expect(() => redisStream({ url: server.url, key: 'jobs', maxLength: 0 })).toThrow(/maxLength/);
});

test('maxRemoteDepth holds messages back until a consumer makes room', async () => {
  const server = await upRedis();
  const client = server.client();
  const { queue } = await openQueue();
  queue.pushMany(range(200));
  queue.forward(list(server.url), { maxRemoteDepth: 50, batchSize: 10 });
  await expect.poll(() => client.llen('jobs')).toBeGreaterThanOrEqual(50);
  await sleep(300);
  expect(await client.llen('jobs')).toBeLessThanOrEqual(60);
  const taken = [];
  const take = async () => taken.push(...((await client.lpop('jobs', 100)) ?? []).map(Number));
  await expect.poll(take).toBe(200);
  expect(taken).toEqual(range(200));
});

test('priority orders the sending, a delay is held here, and an expired message is dropped', async () => {
  const server = await downRedis();
  const { queue, stats, stateOf } = await openQueue();
  queue.push('expired', { ttlMs: 300 });
  queue.push('low', { priority: 5 });
  queue.forward(redisStream({ url: server.url, key: 'jobs' }));
  await expect.poll(stateOf).toBe('down');
  const id = queue.push('plain', { name: 'welcome', headers: { trace: 1 } });
  queue.push('urgent', { priority: -5 });
  await sleep(400);
  await server.start();
  await queue.onEmpty();
  const dueAt = Date.now() + 500;
  queue.push('delayed', { delayMs: 500 });
  await queue.onEmpty();

  const entries = await server.client().xrange('jobs', '-', '+');
  expect(entries.map(([, fields]) => JSON.parse(fields[3]))).toEqual(['urgent', 'plain', 'low', 'delayed']);
  expect(entries[1][1]).toEqual(['id', id, 'data', '"plain"', 'name', 'welcome', 'headers', '{"trace":1}']);
  expect(Number.parseInt(entries[3][0], 10)).toBeGreaterThanOrEqual(dueAt);
  expect((await stats()).dropped).toBe(1);
});

test.each([true, false])('a sorted set with sendEarly %s', async (sendEarly) => {
  const server = await upRedis();
  const client = server.client();
  const { queue, stats } = await openQueue();
  const pushedAt = Date.now() / 1000;
  const later = { id: queue.push('later', { delayMs: 3_600_000 }), data: 'later' };
  const now = { id: queue.push('now'), data: 'now' };
  queue.forward(redisSortedSet({ url: server.url, key: 'jobs', score: ({ dueAt }) => dueAt / 1000, sendEarly }));
  await expect.poll(stats).toMatchObject({ waiting: 0, active: 0, delayed: sendEarly ? 0 : 1 });
  const between = async (min, max) => (await client.zrangebyscore('jobs', min, max)).map((text) => JSON.parse(text));
  expect(await between(pushedAt - 1, pushedAt + 60)).toEqual([now]);
  expect(await between(pushedAt + 3599, pushedAt + 3660)).toEqual(sendEarly ? [later] : []);
});
