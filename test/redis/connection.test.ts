import { join } from 'node:path';
import { inspect } from 'node:util';
import { Redis } from 'ioredis';
import { redisList, redisSortedSet, redisStream } from 'spillway/redis';
import { expect, test } from 'vitest';
import { failureOf } from '../support/hand-made.js';
import { downRedis, expectToEndByItself, numbersIn, proxyTo, sender, upRedis } from './support.js';

const SECRET = 'hunter2secret';
const list = (options) => redisList({ key: 'jobs', command: 'RPUSH', ...options });
const fullText = (error) => inspect(error, { depth: null, showHidden: true });

test('tries while Redis is down store nothing, then or later', async () => {
  const server = await downRedis();
  const send = sender(list({ url: server.url }));
  for (let number = 0; number < 5; number++) {
    const error = await failureOf(send([1], { number }));
    expect(error).toMatchObject({ code: 'ERR_UNREACHABLE', nothingSent: true });
    expect(error.message).toMatch(/ECONNREFUSED/);
  }
  await server.start();
  await send([1], { number: 5 });
  expect(await numbersIn(server.client())).toEqual([1]);
});

test('connects on first use, keeps one connection, and replaces one that Redis has closed', async () => {
  const server = await upRedis();
  const proxy = await proxyTo(server);
  const destination = list({ url: proxy.url });
  const send = sender(destination);
  await server.client().ping();
  expect(proxy.accepted).toBe(0);
  await Promise.all([send([1]), sender(destination)([1])]);
  await send([2]);
  expect(proxy.accepted).toBe(1);
  await server.restart();
  await send([3]);
  expect(await numbersIn(server.client())).toEqual([1, 1, 2, 3]);
  destination.close();
  await expect.poll(() => proxy.openConnections).toBe(0);
});

test('an abort drops a stalled socket, and its batch counts once though it arrives after the resend', async () => {
  const server = await upRedis();
  const proxy = await proxyTo(server);
  let url = proxy.url;
  const send = sender(list({ connection: () => ({ host: server.host, port: Number(new URL(url).port) }) }));
  await send([1], { number: 0 });
  proxy.stall();
  const error = await failureOf(send([2], { number: 1, signal: AbortSignal.timeout(100) }));
  expect(error).toMatchObject({ code: 'ERR_UNREACHABLE', nothingSent: false });
  url = server.url;
  await send([2], { number: 1 });
  await send([3], { number: 2 });
  proxy.restore();
  await expect.poll(() => proxy.openConnections).toBe(0);
  const client = server.client();
  expect(await client.info('commandstats')).toMatch(/cmdstat_eval:calls=4,/);
  expect(await numbersIn(client)).toEqual([1, 2, 3]);
});

test('an abort ends the wait for a silent server or a stuck connection function', async () => {
  const server = await upRedis();
  const proxy = await proxyTo(server);
  proxy.stall();
  for (const address of [{ url: proxy.url }, { connection: () => new Promise(() => {}) }]) {
    const error = await failureOf(sender(list(address))([1], { signal: AbortSignal.timeout(100) }));
    expect(error).toMatchObject({ code: 'ERR_UNREACHABLE', nothingSent: true });
  }
  proxy.restore();
  await expect.poll(() => proxy.openConnections).toBe(0);
  expect(await server.client().dbsize()).toBe(0);
});

test('a destination that is left open does not keep the process alive', async () => {
  const server = await upRedis();
  await expectToEndByItself({ host: server.host, port: server.port });
  expect(await numbersIn(server.client())).toEqual([1]);
});

test('a wrong password blocks without being shown, and a new one is picked up', async () => {
  const server = await upRedis({ args: ['--requirepass', 'right'] });
  let password = SECRET;
  const viaFunction = sender(list({ connection: async () => ({ host: server.host, port: server.port, password }) }));
  const viaUrl = sender(list({ url: `redis://:${SECRET}@${server.host}:${server.port}` }));
  const viaResp2 = sender(list({ url: server.url, connection: { password, protocol: 2 } }));
  const withNone = sender(list({ url: server.url }));
  for (const send of [viaFunction, viaUrl, viaResp2, withNone]) {
    const error = await failureOf(send([1]));
    expect(error).toMatchObject({ code: 'ERR_BLOCKED', nothingSent: true });
    expect(error.message).toMatch(/Check the user name and password/);
    expect(fullText(error)).not.toContain(SECRET);
  }
  password = 'right';
  await viaFunction([1]);
  expect(await numbersIn(server.client({ password }))).toEqual([1]);
});

test('a password is not shown where Redis or the connection function quotes it', async () => {
  const server = await upRedis({ config: ['rename-command AUTH ""'] });
  const quoted = await failureOf(sender(list({ url: server.url, connection: { password: SECRET, protocol: 2 } }))([1]));
  const thrown = await failureOf(sender(list({ connection: () => JSON.parse(SECRET) }))([1]));
  expect(quoted.message).toMatch(/unknown command/);
  expect(thrown.message).toMatch(/connection function threw SyntaxError/);
  expect(fullText([quoted, thrown])).not.toContain(SECRET);
});

test('a db that the server lacks blocks, and nothing lands in db 0', async () => {
  const server = await upRedis();
  const error = await failureOf(sender(list({ url: `${server.url}/99` }))([1]));
  expect(error).toMatchObject({ code: 'ERR_BLOCKED', nothingSent: true });
  await sender(list({ url: `${server.url}/3` }))([2]);
  expect(await server.client().dbsize()).toBe(0);
  expect(await numbersIn(server.client({ db: 3 }))).toEqual([2]);
});

test('reaches Redis over a Unix socket', async () => {
  const server = await upRedis({ args: ['--unixsocket', 'redis.sock'] });
  const path = join(server.folder, 'redis.sock');
  await sender(list({ url: path }))([1]);
  await sender(list({ connection: { path } }))([2]);
  expect(await numbersIn(server.client())).toEqual([1, 2]);
});

test.each([
  ['rpush', 'llen', (options) => list(options)],
  ['xadd', 'xlen', (options) => redisStream({ key: 'jobs', ...options })],
  ['zadd', 'zcard', (options) => redisSortedSet({ key: 'jobs', score: () => 0, ...options })],
])(
  'the documented ACL is enough for %s, and with any part missing nothing is stored',
  async (write, length, create) => {
    const server = await upRedis();
    const admin = server.client();
    const needed = [
      '~jobs',
      '~jobs:spillway*',
      '+eval',
      '+time',
      '+hget',
      '+hset',
      '+hrandfield',
      '+hdel',
      `+${write}`,
    ];
    const grant = (rules) => admin.acl('SETUSER', 'app', 'reset', 'on', `>${SECRET}`, `+${length}`, ...rules);
    const destination = create({ url: `redis://app:${SECRET}@${server.host}:${server.port}` });
    const send = sender(destination);
    for (const missing of needed) {
      await grant(needed.filter((rule) => rule !== missing));
      expect(await failureOf(send([1], { number: 0 })), missing).toMatchObject({
        code: 'ERR_BLOCKED',
        nothingSent: true,
      });
      expect(await admin.exists('jobs')).toBe(0);
    }
    await grant(needed);
    await send([1], { number: 0 });
    expect(await destination.depth({ signal: new AbortController().signal })).toBe(1);
  },
);

test.each([
  [{}, /give url, or a connection/],
  [{ connection: { hots: 'redis' } }, /give url, or a connection/],
  [{ connection: new Redis({ lazyConnect: true }) }, /not a client/],
  [{ connection: { sentinels: [{ host: '127.0.0.1', port: 1 }] } }, /master's name/],
  [{ connection: { cluster: [] } }, /cluster must be/],
  [{ connection: { cluster: [{ host: '127.0.0.1', port: 1 }], password: SECRET } }, /unknown option "password"/],
  [{ url: `amqp://user:${SECRET}@127.0.0.1` }, /url must be/],
  [{ url: `redis://:${SECRET}@127.0.0.1:port` }, /url cannot be parsed/],
  [{ url: `redis://user:1#${SECRET}@127.0.0.1` }, /url cannot be parsed/],
  [{ url: `redis://:${SECRET}@127.0.0.1:1/jobs` }, /db must be/],
  [{ url: 'redis://127.0.0.1:1', command: undefined }, /command is required/],
  [{ url: 'redis://127.0.0.1:1', key: '' }, /key must be/],
  [{ url: 'redis://127.0.0.1:1', password: SECRET }, /unknown option "password"/],
])('refuses bad options at once (%#)', async (options, wording) => {
  const error = await failureOf((async () => list(options))());
  expect(error).toMatchObject({ code: 'ERR_INVALID_OPTION', message: expect.stringMatching(wording) });
  expect(fullText(error)).not.toContain(SECRET);
});
