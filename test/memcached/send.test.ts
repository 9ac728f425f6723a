import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { memcached } from 'spillway/memcached';
import { expect, onTestFinished, test } from 'vitest';
import { proxyTo } from '../redis/support.js';
import { failureOf, idsOf, message, numbered, send } from '../support/hand-made.js';
import { startListener } from '../support/listener.js';
import { startMemcached } from '../support/memcached.js';
import { openStore, range, statsOf, tempFolder } from '../support/store.js';

async function up(args?) {
  const server = await startMemcached(args);
  onTestFinished(() => server.dispose());
  return server;
}

function to({ host, port }, options = {}) {
  const destination = memcached({ connection: { host, port }, key: 'jobs', ...options });
  onTestFinished(() => destination.close());
  return destination;
}

test('values of any bytes arrive as they are, in order, and are counted', async () => {
  const server = await up();
  const bodies = ['', 'a\r\nflush_all\r\n', 'zoë', 'END\r\n'].map((text) => Buffer.from(text));
  bodies.push(Buffer.from(range(256)), Buffer.alloc(500_000, 13));
  const destination = to(server);
  await send(
    destination,
    bodies.map((bytes) => message(0, { bytes })),
  );
  expect(await destination.depth({ signal: new AbortController().signal })).toBe(bodies.length);
  expect((await server.take('jobs')).map((value) => value.toString('hex'))).toEqual(
    bodies.map((value) => value.toString('hex')),
  );
});

test('after two cuts, a batch too large for a proxy goes in parts', async () => {
  const server = await up();
  const proxy = await proxyTo(server);
  proxy.limitRequests(20_000);
  const destination = to(proxy);
  const batch = range(40).map((n) => message(String(n).padEnd(1000)));
  for (const _ of range(2)) {
    expect(await failureOf(send(destination, batch))).toMatchObject({ code: 'ERR_UNREACHABLE' });
    // Spares the wait for it to expire.
    await server.ask(['delete jobs:lock']);
  }
  await send(destination, batch);
  expect(await server.takeValues('jobs')).toEqual(batch.map(({ data }) => data));
});

test.each([
  [[], /evicts.*-M/],
  [['-M', '-C'], /without -C/],
])('a server started with %j gets nothing', async (args, reason) => {
  const server = await up(args);
  const failure = await failureOf(send(to(server), numbered(0, 3)));
  expect(failure).toMatchObject({ code: 'ERR_BLOCKED', message: expect.stringMatching(reason) });
  expect(await server.ask(['stats'])).toContain('STAT total_items 0\r');
});

test('another kind of server gets nothing', async () => {
  const listener = await startListener(() => 'ERROR\r\n');
  expect(await failureOf(send(to(listener), numbered(0, 3)))).toMatchObject({ code: 'ERR_BLOCKED' });
  expect(listener.heard.join('')).toBe('stats settings\r\n');
});

test('a counter that is no number blocks, and is left as it is', async () => {
  const server = await up();
  await server.set('jobsw', 'a session');
  const failure = await failureOf(send(to(server), numbered(0, 3)));
  expect(failure).toMatchObject({ code: 'ERR_BLOCKED', message: expect.stringContaining('jobsw is not a counter') });
  expect([await server.get('jobsw'), await server.get('jobs1')]).toEqual(['a session', undefined]);
});

test('the size limit is met exactly: one byte more is refused, with nothing sent', async () => {
  const server = await up();
  const sized = (length) => message(0, { bytes: Buffer.alloc(length, 'x') });
  const destination = to(server);
  const batch = [message(1), sized(2 ** 20)];
  const failure = await failureOf(send(destination, batch));
  expect(failure).toMatchObject({ code: 'ERR_REJECTED', ids: [batch[1].id] });
  const limitBytes = Number(/\d+/.exec(failure.message)[0]);
  await send(destination, [sized(limitBytes)]);
  expect((await server.take('jobs')).map(({ length }) => length)).toEqual([limitBytes]);
});

test.each([
  ['small', 40_000, (n) => n],
  ['mixed', 6000, (n) => [n, 'x'.repeat((n % 3) * 900)]],
])('a full server holds back %s messages, and gets each once and in order as it is emptied', async (_, count, make) => {
  const server = await up(['-M', '-m', '2']);
  const { store } = await openStore();
  const queue = store.queue('jobs');
  const values = range(count).map(make);
  queue.pushMany(values);
  queue.forward(to(server), { initialPerSecond: Infinity });
  const forwarder = { state: 'down', lastError: expect.stringContaining('memcached is full') };
  await expect.poll(() => statsOf(store, 'jobs')).toMatchObject({ forwarder });
  const taken = [];
  await expect.poll(async () => taken.push(...(await server.takeValues('jobs')))).toBeGreaterThanOrEqual(count);
  expect(taken).toEqual(values);
});

test('a batch that takes the last room in the server still becomes readable', async () => {
  const server = await up(['-M', '-m', '2']);
  await server.ask(range(40_000).map((n) => `set cache${n} 0 0 1 noreply\r\nx`));
  await server.ask(range(50).map((n) => `delete cache${n}`));
  const confirmed = [];
  const batch = numbered(0, 100);
  await failureOf(send(to(server), batch, { confirm: (ids) => confirmed.push(...ids) }));
  expect(confirmed.length).toBeGreaterThan(40);
  expect(confirmed).toEqual(idsOf(batch).slice(0, confirmed.length));
  expect(await server.takeValues('jobs')).toEqual(range(confirmed.length));
});

test('three producers lose and repeat nothing, and each keeps its order', async () => {
  const server = await up();
  const sendFrom = async (first) => {
    const destination = to(server);
    for (const n of range(30)) await send(destination, numbered(first + n * 20, first + n * 20 + 20));
  };
  await Promise.all([0, 600, 1200].map(sendFrom));
  const taken = await server.takeValues('jobs');
  expect(taken.toSorted((one, other) => Math.floor(one / 600) - Math.floor(other / 600))).toEqual(range(1800));
});

test('calls that share a destination take turns, and do not poll for the lock', async () => {
  const server = await up();
  const destination = to(server);
  const warnings = [];
  const onWarning = (warning) => warnings.push(warning);
  process.on('warning', onWarning);
  onTestFinished(() => void process.off('warning', onWarning));
  await Promise.all(range(50).map((n) => send(destination, numbered(n, n + 1))));
  expect(await server.takeValues('jobs')).toEqual(range(50));
  expect(warnings).toEqual([]);
});

test('values that a broken try left unreadable are not stored twice', async () => {
  const server = await up();
  const proxy = await proxyTo(server);
  const [destination, batch] = [to(proxy), numbered(0, 100)];
  proxy.cutReplyTo((chunk) => chunk.includes('add jobs1 '));
  expect(await failureOf(send(destination, batch))).toMatchObject({ code: 'ERR_UNREACHABLE' });
  expect([await server.get('jobs1'), await server.takeValues('jobs')]).toEqual(['0', []]);
  proxy.restore();
  await send(destination, batch);
  expect(await server.takeValues('jobs')).toEqual(range(100));
});

test("another producer's values are not overwritten, and go first", async () => {
  const server = await up();
  for (const slot of [1, 2]) await server.set(`jobs${slot}`, `"theirs"`);
  await send(to(server), numbered(0, 4));
  expect(await server.takeValues('jobs')).toEqual(['theirs', 'theirs', 0, 1, 2, 3]);
});

test.each([
  ['a producer that takes no lock', 'incr jobsw 1', /Another program changed/],
  ['a consumer that runs ahead', 'incr jobsr 1', /A consumer raised/],
])('a batch is not confirmed if %s moves a counter under it', async (_, command, reason) => {
  const server = await up();
  const proxy = await proxyTo(server);
  const destination = to(proxy);
  // Holds the reply to the lock back until the counter has moved.
  let moved: Promise<unknown> | undefined;
  proxy.cutReplyTo((chunk) => {
    if (!moved && chunk.includes('add jobs:lock')) {
      proxy.stall();
      moved = expect.poll(() => server.get('jobs:lock')).toBe('1');
      moved = moved.then(() => server.ask([command])).then(() => proxy.restore());
    }
    return false;
  });
  for (const counter of ['jobsw', 'jobsr']) await server.set(counter, '0');
  expect((await failureOf(send(destination, numbered(0, 3)))).message).toMatch(reason);
  await moved;
});

test('slots that a consumer has passed are not used', async () => {
  const server = await up();
  await server.set('jobsr', '7');
  await send(to(server), numbered(0, 3));
  expect(await server.takeValues('jobs')).toEqual(range(3));
});

test('a password is given only to a server that asks for it', async () => {
  const file = join(tempFolder(), 'users');
  writeFileSync(file, 'ada:p@ss-w0rd\n');
  const [closed, open] = [await up(['-M', '-Y', file]), await up()];
  closed.credentials = 'ada p@ss-w0rd';
  for (const server of [closed, open]) {
    const url = server.url.replace('//', '//ada:p%40ss-w0rd@');
    await send(to(server, { url, connection: undefined }), numbered(0, 2));
    expect(await server.takeValues('jobs')).toEqual([0, 1]);
  }
  expect(await open.get('auth')).toBeUndefined();
  expect(await failureOf(send(to(closed), numbered(0, 2)))).toMatchObject({ code: 'ERR_BLOCKED' });
});

test.each([
  [{ key: 'two words' }, /key must be/],
  [{ key: 'jobs\r\nflush_all' }, /key must be/],
  [{ key: 'jobs1' }, /no digit at the end/],
  [{ url: undefined }, /give url, or a connection/],
  [{ url: 'redis://127.0.0.1' }, /url must be/],
  [{ connection: { tls: true } }, /unknown option "tls"/],
])('%j is refused at once', (options, reason) => {
  expect(() => memcached({ url: 'memcached://127.0.0.1:1', key: 'jobs', ...options })).toThrow(reason);
});
