import fc from 'fast-check';
import { pack, unpack } from 'msgpackr';
import { redisList, redisSortedSet, redisStream } from 'spillway/redis';
import { afterAll, beforeEach, describe, expect, test } from 'vitest';
import { failureOf, message } from '../support/hand-made.js';
import { startRedis } from '../support/redis.js';
import { range } from '../support/store.js';
import { isBatch, numbersIn, proxyTo, sender } from './support.js';

const MARKS = 'jobs:spillway:{jobs}';
const server = await startRedis({ persist: false });
const client = server.client();

afterAll(() => server.dispose());
beforeEach(async () => {
  await client.config('SET', 'maxmemory', '0');
  await client.flushall();
});

const list = (options = {}) => redisList({ url: server.url, key: 'jobs', command: 'RPUSH', ...options });
const stream = (options = {}) => redisStream({ url: server.url, key: 'jobs', ...options });
const sortedSet = (options = {}) =>
  redisSortedSet({ url: server.url, key: 'jobs', score: (each) => each.priority, ...options });

describe.each([
  { type: 'list', create: list, read: () => numbersIn(client) },
  {
    type: 'stream',
    create: stream,
    read: async () => (await client.xrange('jobs', '-', '+')).map(([, fields]) => Number(fields[3])),
  },
  {
    type: 'sorted set',
    create: sortedSet,
    read: async () => (await client.zrange('jobs', 0, -1)).map((member) => JSON.parse(member).data),
  },
])('a $type', ({ create, read }) => {
  test('takes a batch larger than the Lua stack, in order, and reports its depth', async () => {
    const destination = create();
    await sender(destination)(range(10_001));
    expect(await read()).toEqual(range(10_001));
    expect(await destination.depth({ signal: new AbortController().signal })).toBe(10_001);
  });

  test('does not get a batch again whose reply was lost, though a consumer has taken it', async () => {
    const proxy = await proxyTo(server);
    const send = sender(create({ url: proxy.url }));
    proxy.cutReplyTo(isBatch);
    expect(await failureOf(send([1, 2], { number: 5 }))).toMatchObject({ code: 'ERR_UNREACHABLE', nothingSent: false });
    expect(await read()).toEqual([1, 2]);
    await client.del('jobs');
    proxy.restore();
    await send([1, 2], { number: 5 });
    await send([3], { number: 9 });
    expect(await read()).toEqual([3]);
  });

  test('blocks on a key of the wrong type, and takes the same batch once that is gone', async () => {
    const send = sender(create());
    await client.set('jobs', 'in the way');
    const error = await failureOf(send([1, 2], { number: 0 }));
    expect(error).toMatchObject({
      code: 'ERR_BLOCKED',
      nothingSent: true,
      message: expect.stringMatching(/WRONGTYPE/),
    });
    await client.del('jobs');
    await send([1, 2], { number: 0 });
    expect(await read()).toEqual([1, 2]);
  });

  test('stores nothing where the mark cannot be written', async () => {
    await client.set(MARKS, 'in the way');
    expect(await failureOf(sender(create())([1]))).toMatchObject({ code: 'ERR_BLOCKED', nothingSent: true });
    expect(await read()).toEqual([]);
  });

  test('takes a batch wholly or not at all as memory runs out', async () => {
    const send = sender(create());
    const used = Number(/used_memory:(\d+)/.exec(await client.info('memory'))[1]);
    await client.config('SET', 'maxmemory', String(used + 500_000));
    let number = 0;
    const fill = async () => {
      for (; ; number++) await send(range(5000, number * 5000), { number });
    };
    const error = await failureOf(fill());
    expect(error).toMatchObject({ code: 'ERR_BLOCKED', nothingSent: true, message: expect.stringMatching(/OOM/) });
    await client.config('SET', 'maxmemory', '0');
    expect(await read()).toEqual(range(number * 5000));
    await send(range(5000, number * 5000), { number });
    expect(await read()).toEqual(range(number * 5000 + 5000));
  });

  test('names the messages that encode fails on, and sends none of the batch', async () => {
    const encode = ({ data }) => (data === 1 ? JSON.parse('{') : data === 2 ? undefined : 'fine');
    const messages = range(4).map((value) => message(value));
    const error = await failureOf(sender(create({ encode }))(messages));
    expect(error).toMatchObject({ code: 'ERR_REJECTED', ids: [messages[1].id, messages[2].id], nothingSent: true });
    expect(await client.dbsize()).toBe(0);
  });
});

test('any bytes and any text arrive unchanged', async () => {
  const send = sender(list({ encode: (each) => each.body }));
  const body = fc.oneof(fc.uint8Array({ maxLength: 300, size: 'max' }), fc.string({ unit: 'binary' }));
  const property = fc.asyncProperty(fc.array(body, { minLength: 1 }), async (bodies) => {
    await client.del('jobs');
    await send(bodies.map((each) => message(0, { body: each })));
    expect(await client.lrangeBuffer('jobs', 0, -1)).toEqual(bodies.map((each) => Buffer.from(each)));
  });
  await fc.assert(property, { seed: 1, numRuns: 50 });
});

test('a message of 16 MiB arrives unchanged', async () => {
  const bytes = Buffer.alloc(16 * 2 ** 20, 'spillway');
  await sender(list())([message(0, { bytes })]);
  expect((await client.lindexBuffer('jobs', 0)).equals(bytes)).toBe(true);
});

test('LPUSH gives a consumer that pops from the right the order of pushing', async () => {
  await sender(list({ command: 'LPUSH' }))(range(4500));
  expect((await client.rpop('jobs', 4500)).map(Number)).toEqual(range(4500));
});

test('a stream entry has name and headers only where they are set', async () => {
  const headers = { trace: 'é', hops: 2 };
  const messages = [{}, { name: 'a' }, { headers }, { name: 'b', headers }].map((fields) => message(7, fields));
  await sender(stream())(messages);
  const entries = (await client.xrange('jobs', '-', '+')).map(([, fields]) => fields);
  const json = JSON.stringify(headers);
  const rest = [[], ['name', 'a'], ['headers', json], ['name', 'b', 'headers', json]];
  expect(entries).toEqual(messages.map(({ id }, index) => ['id', id, 'data', '7', ...rest[index]]));
});

test('a sorted set keeps equal values apart, whatever their codec', async () => {
  const messages = [
    message({ a: 'é' }),
    message({ a: 'é' }),
    message(0, { codec: 'raw', bytes: Buffer.from('say "é"') }),
    message(0, { codec: 'bytes', bytes: Buffer.from([255, 0]) }),
    message(0, { codec: 'msgpack', bytes: pack({ at: new Date(5) }), priority: 1 }),
  ].map((each, index) => ({ ...each, id: `id-${index}` }));
  await sender(sortedSet())(messages);
  const members = await client.zrangeBuffer('jobs', 0, -1);
  const decoded = members.map((member, index) => (index < 4 ? JSON.parse(member) : unpack(member)));
  const data = [{ a: 'é' }, { a: 'é' }, 'say "é"', '/wA=', { at: new Date(5) }];
  expect(decoded).toEqual(messages.map(({ id }, index) => ({ id, data: data[index] })));
});

test('every finite score is kept exactly, and any other rejects its message', async () => {
  const send = sender(sortedSet({ score: (each) => each.score }));
  const scores = [-Number.MAX_VALUE, -1.5, 0, Number.MIN_VALUE, 1798867794.123, 2 ** 53, 1e21];
  await send(scores.map((score) => message(0, { score })));
  const stored = await client.zrange('jobs', 0, -1);
  expect((await client.zmscore('jobs', stored)).map(Number)).toEqual(scores);

  const bad = [Number.NaN, Number.POSITIVE_INFINITY, '1', undefined].map((score) => message(0, { score }));
  expect((await failureOf(send([message(0, { score: 1 }), ...bad]))).ids).toEqual(bad.map(({ id }) => id));
});

describe('marks', () => {
  test('skip a number at or below the last, within one epoch only', async () => {
    const send = sender(list());
    await send([1], { epoch: 'aa', number: 0 });
    await send([-1], { epoch: 'aa', number: 0 });
    await send([2], { epoch: 'aa', number: 2 ** 53 - 2 });
    await send([3], { epoch: 'bb', number: 1 });
    await send([-2], { epoch: 'aa', number: 7 });
    await send([4], { epoch: 'aa', number: 2 ** 53 - 1 });
    expect(await numbersIn(client)).toEqual([1, 2, 3, 4]);
  });

  test('never expire, and go only after 90 days without use', async () => {
    const daysAgo = (days) => `4 ${Math.floor(Date.now() / 1000) - days * 86_400}`;
    await client.hset(MARKS, { a1: daysAgo(91), a2: daysAgo(400), b1: daysAgo(89), c1: daysAgo(91) });
    const send = sender(list());
    await send([-1], { epoch: 'c1', number: 4 });
    await send([1], { epoch: 'd1' });
    await send([-2], { epoch: 'b1', number: 4 });
    expect((await client.hkeys(MARKS)).sort()).toEqual(['b1', 'c1', 'd1']);
    expect(await client.ttl(MARKS)).toBe(-1);
    expect(await numbersIn(client)).toEqual([1]);
  });

  test.each([
    ['{a}jobs', {}, ['{a}jobs', '{a}jobs:spillway']],
    ['jobs', { keyPrefix: 'app:' }, ['app:jobs', 'app:jobs:spillway:{app:jobs}']],
    ['a{}b', {}, ['a{}b', 'a{}b:spillway:702']],
  ])('of %s keep their name', async (key, connection, keys) => {
    await sender(list({ key, connection }))([1]);
    expect((await client.keys('*')).sort()).toEqual(keys);
  });
});
