import { spawn } from 'node:child_process';
import { join } from 'node:path';
import { beanstalkd } from 'spillway/beanstalkd';
import { afterAll, expect, onTestFinished, test, vi } from 'vitest';
import { startBeanstalkd } from '../support/beanstalkd.js';
import { failureOf, message, numbered, send } from '../support/hand-made.js';
import { startProxy } from '../support/proxy.js';
import { startRedis } from '../support/redis.js';
import { range, tempFolder } from '../support/store.js';

const server = await startBeanstalkd();
afterAll(() => server.dispose());
const { url } = server;

function destination(options) {
  const created = beanstalkd(options.connection ? options : { url, ...options });
  onTestFinished(() => created.close());
  return created;
}

test.each([
  [{ tube: 'a' }, 'either url or connection'],
  [{ url, connection: { host: '127.0.0.1' }, tube: 'a' }, 'either url or connection'],
  [{ url }, 'tube is required'],
  [{ url, tube: 'two words' }, 'tube must be'],
  [{ url, tube: 'a\r\nquit' }, 'tube must be'],
  [{ url, tube: 'a'.repeat(201) }, 'tube must be'],
  [{ url: `${url}/tube`, tube: 'a' }, 'url must be'],
  [{ connection: { hostname: '127.0.0.1' }, tube: 'a' }, 'connection must be'],
  [{ url, tube: 'a', ttr: 5 }, 'unknown option "ttr"'],
])('bad options are refused: %#', (options, text) => {
  expect(() => beanstalkd(options)).toThrow(text);
});

test('a batch arrives in order over one connection, and its depth can be read', async () => {
  const tube = 'a'.repeat(200);
  const connection = vi.fn(async () => ({ host: server.host, port: server.port }));
  const to = destination({ connection, tube });
  const context = { signal: AbortSignal.timeout(30_000) };
  expect(await to.depth(context)).toBe(0);
  await send(to, numbered(0, 300));
  expect(await to.depth(context)).toBe(300);
  expect(await server.takeValues(tube)).toEqual(range(300));
  expect(connection).toHaveBeenCalledOnce();
  to.close();
  await expect.poll(() => server.connections()).toBe(0);
});

test('any bytes arrive unchanged', async () => {
  const bodies = [Buffer.alloc(0), Buffer.from('å\r\nquit\r\n'), Buffer.from(range(256)), Buffer.alloc(60_000, 1)];
  await send(
    destination({ tube: 'bytes' }),
    bodies.map((bytes) => message(0, { bytes })),
  );
  expect((await server.take('bytes')).map(({ body }) => body)).toEqual(bodies);
});

test('priority, time to run and encode reach the job', async () => {
  const to = destination({ tube: 'urgent', basePriority: 10, timeToRunMs: 1500, encode: ({ data }) => `é${data}` });
  await send(
    to,
    [5, 0, -128].map((priority) => message(priority, { priority })),
  );
  const jobs = (await server.take('urgent')).map(({ body, priority, ttr }) => [String(body), priority, ttr]);
  expect(jobs).toEqual([
    ['é-128', 0, 2],
    ['é0', 10, 2],
    ['é5', 15, 2],
  ]);
});

test('a delay is rounded up, so no job is early', async () => {
  const soon = message(1, { delayMs: 1200 });
  await send(destination({ tube: 'later' }), [message(0, { delayMs: 600_000 }), soon]);
  await expect.poll(() => server.count('later', 'ready')).toBe(1);
  expect(Date.now()).toBeGreaterThanOrEqual(soon.dueAt);
  expect(await server.count('later', 'delayed')).toBe(1);
});

test.each([
  ['too large', message('x'.repeat(70_000)), '-z'],
  ['not encodable', message(null), 'encode must return'],
  ['delayed too long', message('x', { delayMs: 2 ** 43 }), 'delay is too long'],
])('a message that is %s is named, and the others arrive', async (_, bad, text) => {
  const [first, last] = [message('1'), message('2')];
  const error = await failureOf(send(destination({ tube: 'mixed', encode: ({ data }) => data }), [first, bad, last]));
  expect(error).toMatchObject({ code: 'ERR_REJECTED', ids: [bad.id], delivered: [first.id, last.id] });
  expect(error.message).toContain(text);
  expect(await server.takeValues('mixed')).toEqual([1, 2]);
});

test('a draining or dead server keeps everything here, and a restarted one takes it', async () => {
  const to = destination({ tube: 'outage' });
  await send(to, numbered(0, 2));
  await server.drain();
  const messages = numbered(2, 4);
  const kept = (text) => ({ code: 'ERR_UNREACHABLE', delivered: [], message: expect.stringContaining(text) });
  expect(await failureOf(send(to, messages))).toMatchObject(kept('DRAINING'));
  await server.kill();
  expect(await failureOf(send(to, messages))).toMatchObject(kept('ECONNREFUSED'));
  await server.start();
  await send(to, messages);
  expect(await server.takeValues('outage')).toEqual([0, 1, 2, 3]);
});

test('an abort destroys the socket, and the next send uses the tube again', async () => {
  const proxy = await startProxy(server.port);
  onTestFinished(() => proxy.close());
  const to = destination({ connection: { host: proxy.host, port: proxy.port }, tube: 'abort' });
  await send(to, numbered(0, 1));
  proxy.swallowReplies();
  const controller = new AbortController();
  const failure = failureOf(send(to, numbered(1, 2), { signal: controller.signal }));
  await expect.poll(() => proxy.swallowed).toBeGreaterThan(0);
  controller.abort();
  expect(await failure).toMatchObject({ code: 'ERR_UNREACHABLE', delivered: [] });
  await expect.poll(() => proxy.openConnections).toBe(0);
  proxy.restore();
  await send(to, numbered(2, 3));
  expect(await server.takeValues('abort')).toEqual([0, 1, 2]);
});

test('the port of another kind of server blocks', async () => {
  const redis = await startRedis();
  onTestFinished(() => redis.dispose());
  const to = destination({ connection: { host: redis.host, port: redis.port }, tube: 'a' });
  await expect(send(to, numbered(0, 1))).rejects.toMatchObject({ code: 'ERR_BLOCKED' });
});

test('a Unix socket works', async () => {
  const path = join(tempFolder(), 'socket');
  const local = spawn('beanstalkd', ['-l', `unix:${path}`], { stdio: 'ignore' });
  onTestFinished(() => void local.kill('SIGKILL'));
  const to = destination({ connection: { path }, tube: 'a' });
  await vi.waitFor(() => send(to, numbered(0, 3)), { timeout: 20_000 });
  expect(await to.depth({ signal: AbortSignal.timeout(30_000) })).toBe(3);
});
