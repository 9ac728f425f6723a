import { execFile, execFileSync } from 'node:child_process';
import { mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { inspect, promisify } from 'node:util';
import { rabbitmq } from 'spillway/rabbitmq';
import { afterAll, describe, expect, onTestFinished, test, vi } from 'vitest';
import { delayQueueFor } from '../../dist/destinations/rabbitmq/delay-queues.js';
import { failureOf, idsOf, message, numbered, send } from '../support/hand-made.js';
import { isTlsHandshake, startListener } from '../support/listener.js';
import { freePort, LOOPBACK } from '../support/ports.js';
import { range } from '../support/store.js';
import { MAX_MESSAGE_BYTES, sharedBroker } from './broker.js';

const tlsFolder = mkdtempSync(join(tmpdir(), 'spillway-tls-'));
const [certificate, key] = [join(tlsFolder, 'cert.pem'), join(tlsFolder, 'key.pem')];
const request = `req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:${LOOPBACK}`;
execFileSync('openssl', [...request.split(' '), '-out', certificate, '-keyout', key], { stdio: 'ignore' });
afterAll(() => rmSync(tlsFolder, { recursive: true }));
const tlsPort = await freePort();

const { server, admin, newName, newQueue, newExchange, depth, take, takeValues, watch, newProxy, raiseAlarm } =
  await sharedBroker([
    `listeners.ssl.1 = ${LOOPBACK}:${tlsPort}`,
    `ssl_options.certfile = ${certificate}`,
    `ssl_options.keyfile = ${key}`,
  ]);
const { username, password } = server;
const QUORUM = { arguments: { 'x-queue-type': 'quorum' } };
const holding = (maxLength) => ({ maxLength, overflow: 'reject-publish' });

function destination(options) {
  const created = rabbitmq(options.connection ? options : { url: server.url, ...options });
  onTestFinished(() => created.close());
  return created;
}

describe('what arrives', () => {
  test.each([
    ['classic', {}],
    ['quorum', QUORUM],
  ])('a %s queue gets a batch in order, and its depth can be read', async (_, options) => {
    const queue = await newQueue(options);
    const to = destination({ queue });
    await send(to, numbered(0, 450));
    await expect.poll(() => to.depth({ signal: AbortSignal.timeout(10_000) })).toBe(450);
    const arrived = await watch(queue);
    await expect.poll(() => arrived.map(({ value }) => value)).toEqual(range(450));
  });

  test('the body is the stored bytes, and the rest travels as properties', async () => {
    const queue = await newQueue();
    const headers = { tenant: 'åland', attempt: 2, ratio: 0.5, urgent: true };
    const full = message({ to: 'ü' }, { name: 'welcome', headers, expiresAt: Date.now() + 600_000 });
    const binary = message(0, { bytes: Buffer.from([0, 255, 13, 10]), codec: 'bytes' });
    await send(destination({ queue }), [full, binary, message(0, { bytes: Buffer.alloc(0), codec: 'raw' })]);

    const [first, second, third] = await take(queue);
    expect([first.content, second.content, third.content]).toEqual([full.bytes, binary.bytes, Buffer.alloc(0)]);
    expect(first.properties).toMatchObject({
      messageId: full.id,
      deliveryMode: 2,
      contentType: 'application/json',
      type: 'welcome',
      headers,
      timestamp: Math.floor(full.enqueuedAt / 1000),
      priority: 0,
    });
    expect(Number(first.properties.expiration)).toBeGreaterThan(500_000);
    expect(Number(first.properties.expiration)).toBeLessThanOrEqual(600_000);
    expect(second.properties).toMatchObject({ contentType: undefined, expiration: undefined });
  });

  test('routingKey, properties and encode are asked for each message', async () => {
    const [even, odd] = [await newQueue(), await newQueue()];
    const scratch = new Uint8Array(1);
    const to = destination({
      exchange: await newExchange({ even, odd }),
      routingKey: ({ data }) => (data % 2 ? 'odd' : 'even'),
      properties: ({ data }) => ({ correlationId: `c${data}`, headers: { added: 1 }, persistent: false }),
      encode: ({ data }) => scratch.fill(48 + data),
      depthQueue: odd,
    });
    await send(to, [...numbered(0, 4), message(5, { headers: { own: 1 } })]);
    expect(await to.depth({ signal: AbortSignal.timeout(10_000) })).toBe(3);
    expect(await takeValues(even)).toEqual([0, 2]);
    const { properties } = (await take(odd))[2];
    expect(properties).toMatchObject({ correlationId: 'c5', headers: { own: 1, added: 1 }, deliveryMode: 1 });
    expect(properties.contentType).toBeUndefined();
  });

  test('properties may reuse its objects, arrays and buffers', async () => {
    const queue = await newQueue();
    const headers = { list: [], bytes: Buffer.alloc(1) };
    const properties = ({ data }) => {
      headers.n = headers.list[0] = headers.bytes[0] = data;
      return { headers };
    };
    await send(destination({ queue, properties }), numbered(0, 2));
    expect((await take(queue)).map((each) => each.properties.headers)).toEqual(
      [0, 1].map((n) => ({ n, list: [n], bytes: Buffer.of(n) })),
    );
  });

  test.each([
    [undefined, [-9, -1, 2, 0]],
    [3, [-9, -1, 0, 2]],
  ])('with basePriority %s, a priority queue hands out %j', async (basePriority, order) => {
    const queue = await newQueue({ maxPriority: 5 });
    const messages = [2, 0, -1, -9].map((priority) => message(priority, { priority }));
    await send(destination({ queue, basePriority }), messages);
    expect(await takeValues(queue)).toEqual(order);
  });

  test('priority 0 is sent, since a quorum queue counts a missing one as 4', async () => {
    const queue = await newQueue(QUORUM);
    const messages = [-5, -3, -1, 0, 2].map((priority) => message(priority, { priority }));
    await send(destination({ queue }), messages);
    expect((await take(queue)).map(({ properties }) => properties.priority)).toEqual([5, 3, 1, 0, 0]);
  });
});

describe('connecting', () => {
  test('it connects on first use, once, and anew after a cut', async () => {
    const proxy = await newProxy();
    const queue = newName();
    const connection = vi.fn(async () => ({ hostname: LOOPBACK, port: proxy.port, username, password }));
    const setup = vi.fn((channel) => channel.assertQueue(queue));
    const to = destination({ connection, queue, setup });
    expect(connection).not.toHaveBeenCalled();
    await send(to, numbered(0, 1));
    await send(to, numbered(1, 2));
    expect([connection.mock.calls.length, setup.mock.calls.length]).toEqual([1, 1]);

    proxy.cut();
    await vi.waitFor(() => send(to, numbered(2, 3)));
    expect([connection.mock.calls.length, setup.mock.calls.length]).toEqual([2, 2]);
    expect(await takeValues(queue)).toEqual([0, 1, 2]);
    to.close();
    await expect.poll(() => proxy.openConnections).toBe(0);
  });

  test('TLS works with a private CA, and is blocked without it', async () => {
    const queue = await newQueue();
    const connection = { protocol: 'amqps', hostname: LOOPBACK, port: tlsPort, username, password };
    await expect(send(destination({ connection, queue }), numbered(0, 1))).rejects.toMatchObject({
      code: 'ERR_BLOCKED',
      message: expect.stringContaining('TLS'),
    });
    await send(destination({ connection: { ...connection, ca: readFileSync(certificate) }, queue }), numbered(1, 2));
    expect(await takeValues(queue)).toEqual([1]);
  });

  test.each([
    ['protocol: undefined', (url) => ({ url, connection: { protocol: undefined } })],
    ["protocol: 'amqp'", (url) => ({ url, connection: async () => ({ protocol: 'amqp' }) })],
    ['a plain URL from a function', (url) => ({ url, connection: () => url.replace('amqps', 'amqp') })],
    ['upper case', (url) => ({ url: url.replace('amqps', 'AMQPS') })],
    [
      'a plain URL beside ca',
      (url) => ({ url: url.replace('amqps', 'amqp'), connection: { ca: readFileSync(certificate) } }),
    ],
  ])('TLS that was asked for is not undone by %s', async (_, options) => {
    const { port, heard } = await startListener();
    const url = server.urlAt(port).replace('amqp', 'amqps');
    await failureOf(send(destination({ ...options(url), queue: 'q' }), numbered(0, 1)));
    expect(heard.map(isTlsHandshake)).toEqual([true]);
  });

  test('the error of setup is quoted without credentials', async () => {
    const setup = () => Promise.reject(new Error(`no ${password}, no token=s3cret`, { cause: server.url }));
    const error = await failureOf(send(destination({ setup, queue: 'q' }), numbered(0, 1)));
    expect(error.message).toBe('RabbitMQ: setup failed: no ***, no token=***');
    expect(inspect(error, { depth: null })).not.toContain(password);
  });

  test('the error of a connection function is not quoted', async () => {
    const error = await failureOf(send(destination({ connection: () => JSON.parse('s3cret'), queue: 'q' }), []));
    expect(error).toMatchObject({ code: 'ERR_UNREACHABLE', message: expect.stringContaining('SyntaxError') });
    expect(inspect(error, { depth: null })).not.toContain('s3cret');
  });

  test('a server that is down is unreachable', async () => {
    const error = await failureOf(
      send(destination({ url: server.urlAt(await freePort()), queue: 'q' }), numbered(0, 1)),
    );
    expect(error).toMatchObject({ code: 'ERR_UNREACHABLE', delivered: [] });
    expect(inspect(error, { depth: null })).not.toContain(password);
  });

  test.each([
    ['the handshake', false],
    ['the wait for confirms', true],
  ])('an abort during %s destroys the socket, and the next send works', async (_, warm) => {
    const proxy = await newProxy();
    const to = destination({ url: proxy.url, queue: await newQueue() });
    if (warm) await send(to, numbered(0, 1));
    proxy.swallowReplies();
    const controller = new AbortController();
    const failure = failureOf(send(to, numbered(1, 4), { signal: controller.signal }));
    await expect.poll(() => proxy.swallowed).toBeGreaterThan(0);
    controller.abort();
    expect(await failure).toMatchObject({ code: 'ERR_UNREACHABLE', delivered: [] });
    await expect.poll(() => proxy.openConnections).toBe(0);
    proxy.restore();
    await send(to, numbered(1, 4));
  });

  test.each(['setup', 'connection'])('a %s that hangs once does not hold up later sends', async (option) => {
    const queue = await newQueue();
    const hangsOnce = vi.fn(async () => server.url).mockReturnValueOnce(new Promise(() => {}));
    const to = destination({ queue, [option]: hangsOnce });
    const controller = new AbortController();
    const failure = failureOf(send(to, numbered(0, 1), { signal: controller.signal }));
    await expect.poll(() => hangsOnce).toHaveBeenCalled();
    controller.abort();
    await failure;
    await send(to, numbered(0, 1));
    expect(await takeValues(queue)).toEqual([0]);
  });

  test('a memory alarm is reported, and the batch is confirmed after it with no repeat', async () => {
    const queue = await newQueue();
    const endAlarm = await raiseAlarm();
    const context = { blocked: vi.fn(), unblocked: vi.fn() };
    const sending = send(destination({ queue }), numbered(0, 50), context);
    await expect.poll(() => context.blocked).toHaveBeenCalledWith(expect.stringContaining('low on memory'));
    expect(context.unblocked).not.toHaveBeenCalled();
    await endAlarm();
    await sending;
    await expect.poll(() => context.unblocked).toHaveBeenCalled();
    expect(await takeValues(queue)).toEqual(range(50));
  });

  test('a process ends once it closes the destination, though the broker has gone silent', async () => {
    const proxy = await newProxy();
    const script = new URL('close-on-input.mjs', import.meta.url).pathname;
    const run = promisify(execFile)(process.execPath, [script, proxy.url, await newQueue()], { timeout: 25_000 });
    run.child.stdout.once('data', () => {
      proxy.stall();
      run.child.stdin.end();
    });
    expect(await run).toEqual({ stdout: 'connected\nERR_UNREACHABLE\n', stderr: '' });
  });

  test('two callers can share it, and a bad message of one is not blamed on the other', async () => {
    const queue = await newQueue();
    const to = destination({ queue });
    const results = await Promise.allSettled([
      send(to, [message(9, { headers: { CC: 1 } })]),
      send(to, numbered(0, 1)),
    ]);
    expect(results.map(({ status }) => status)).toEqual(['rejected', 'fulfilled']);
    expect(await takeValues(queue)).toEqual([0]);
  });
});

describe('a fault of configuration blocks, and rejects no message', () => {
  test.each([
    ['a missing queue', () => ({ queue: 'missing' }), 'queue "missing"'],
    ['a missing exchange', () => ({ exchange: 'missing' }), "no exchange 'missing'"],
    ['no binding', () => ({ exchange: 'amq.direct', routingKey: ({ id }) => id }), 'exchange "amq.direct"'],
    ['a wrong password', (queue) => ({ queue, url: server.url.replace('@', 'x@') }), 'user name and password'],
    ['a missing vhost', (queue) => ({ queue, url: `${server.url}/missing` }), 'vhost'],
    ['an internal exchange', () => ({ exchange: 'amq.rabbitmq.trace' }), 'ACCESS_REFUSED'],
    ['a wrong userId', (queue) => ({ queue, properties: () => ({ userId: 'other' }) }), 'userId'],
    ['a clashing setup', (queue) => ({ queue, setup: (on) => on.assertQueue(queue, QUORUM) }), 'inequivalent arg'],
    ['a setup that throws', (queue) => ({ queue, setup: () => JSON.parse('{') }), 'setup failed'],
    ['a connection that returns nothing', (queue) => ({ queue, connection() {} }), 'the result of connection'],
    [
      'mandatory left undefined',
      () => ({ queue: 'missing', properties: () => ({ mandatory: undefined }) }),
      'returned',
    ],
    ['an id of its own', () => ({ queue: 'missing', properties: () => ({ messageId: '\ud800' }) }), 'returned'],
  ])('%s', async (_, options, text) => {
    const error = await failureOf(send(destination(options(await newQueue())), numbered(0, 250)));
    expect(error).toMatchObject({ code: 'ERR_BLOCKED', delivered: [], message: expect.stringContaining(text) });
    expect(inspect(error, { depth: null })).not.toContain(password);
  });

  test('the depth of a missing queue', async () => {
    const asking = destination({ queue: 'missing' }).depth({ signal: AbortSignal.timeout(10_000) });
    await expect(asking).rejects.toMatchObject({ code: 'ERR_BLOCKED' });
  });

  test('setup brings a deleted queue back', async () => {
    const queue = newName();
    const to = destination({ queue, setup: (channel) => channel.assertQueue(queue) });
    await send(to, numbered(0, 1));
    await (await admin()).deleteQueue(queue);
    await send(to, numbered(1, 4));
    expect(await takeValues(queue)).toEqual([1, 2, 3]);
  });
});

describe('one message is refused', () => {
  test('an unroutable message is rejected only once a later one was routed', async () => {
    const queue = await newQueue();
    const to = destination({ exchange: await newExchange({ good: queue }), routingKey: ({ data }) => data });
    const [before, stray, after] = ['good', 'stray', 'good'].map((data) => message(data));
    expect(await failureOf(send(to, [before, stray]))).toMatchObject({ code: 'ERR_BLOCKED', delivered: [before.id] });
    expect(await failureOf(send(to, [stray, after]))).toMatchObject({
      code: 'ERR_REJECTED',
      ids: [stray.id],
      delivered: [after.id],
      message: expect.stringContaining('"stray"'),
    });
    expect(await depth(queue)).toBe(2);
  });

  test('a full queue keeps the nacked messages, which follow in order when there is room', async () => {
    const queue = await newQueue(holding(4));
    const to = destination({ queue });
    const messages = numbered(0, 8);
    const delivered = idsOf(messages.slice(0, 4));
    expect(await failureOf(send(to, messages))).toMatchObject({ code: 'ERR_BLOCKED', delivered });
    for (const _ of range(5)) {
      expect(await failureOf(send(to, messages.slice(4)))).toMatchObject({ code: 'ERR_BLOCKED', delivered: [] });
    }
    expect(await takeValues(queue)).toEqual([0, 1, 2, 3]);
    await send(to, messages.slice(4));
    expect(await takeValues(queue)).toEqual([4, 5, 6, 7]);
  });

  test('behind a fanout with one full queue, a retry repeats one message and not the batch', async () => {
    const [full, roomy] = [await newQueue(holding(0)), await newQueue()];
    const to = destination({ exchange: await newExchange({ full, roomy }, 'fanout') });
    const messages = numbered(0, 50);
    for (const _ of range(4)) await expect(send(to, messages)).rejects.toMatchObject({ code: 'ERR_BLOCKED' });
    await expect.poll(() => depth(roomy)).toBe(53);
  });

  test('a message that can never fit its queue is rejected after others have passed it three times', async () => {
    const queue = await newQueue({ overflow: 'reject-publish', arguments: { 'x-max-length-bytes': 100 } });
    const to = destination({ queue });
    const large = message('x'.repeat(200));
    const errors = [];
    for (const n of range(4)) errors.push(await failureOf(send(to, [large, message(n)])));
    expect(errors.map(({ code }) => code)).toEqual(['ERR_BLOCKED', 'ERR_BLOCKED', 'ERR_BLOCKED', 'ERR_REJECTED']);
    expect(errors[3].ids).toEqual([large.id]);
    expect(await takeValues(queue)).toEqual([0, 1, 2, 3]);
  });

  test("a message above the broker's size limit is named", async () => {
    const large = message('x'.repeat(MAX_MESSAGE_BYTES));
    const error = await failureOf(send(destination({ queue: await newQueue() }), [message(0), large, message(1)]));
    expect(error).toMatchObject({ code: 'ERR_REJECTED', ids: [large.id] });
  });

  test.each([
    ['the channel', '', { CC: 'not a list' }],
    ['the connection', '?frameMax=8192', { long: 'x'.repeat(10_000) }],
  ])('a message that closes %s is left for the forwarder to find', async (_, query, headers) => {
    const to = destination({ url: server.url + query, queue: await newQueue() });
    const messages = [message(0, { headers }), ...numbered(1, 300)];
    expect(await failureOf(send(to, messages))).toMatchObject({ code: 'ERR_REJECTED', ids: [], delivered: [] });
    await send(to, messages.slice(1));
  });

  const onlyFor1 = (bad, good) => (each) => (each.data === 1 ? bad() : good(each));
  test.each([
    [
      'encode throws',
      {
        encode: onlyFor1(
          () => JSON.parse('{'),
          ({ bytes }) => bytes,
        ),
      },
      'JSON',
    ],
    [
      'encode returns an object',
      {
        encode: onlyFor1(
          () => [1],
          ({ bytes }) => bytes,
        ),
      },
      'encode must return',
    ],
    [
      'the key is too long',
      {
        routingKey: onlyFor1(
          () => 'k'.repeat(256),
          () => 'good',
        ),
      },
      'the result of routingKey',
    ],
    [
      'properties is async',
      {
        properties: onlyFor1(
          async () => ({}),
          () => undefined,
        ),
      },
      'not a promise',
    ],
    [
      'amqplib would send a header as an empty table',
      {
        properties: onlyFor1(
          () => ({ headers: { at: new Date() } }),
          () => ({}),
        ),
      },
      'AMQP has no form',
    ],
    [
      'UTF-8 would alter the body',
      {
        encode: onlyFor1(
          () => 'half \ud83d',
          ({ bytes }) => bytes,
        ),
      },
      'lone surrogate',
    ],
    [
      'amqplib cannot encode it',
      {
        properties: onlyFor1(
          () => ({ type: 't'.repeat(256) }),
          () => ({}),
        ),
      },
      'published',
    ],
  ])('%s: that message is named and the others arrive', async (_, options, text) => {
    const queue = await newQueue();
    const to = destination({ exchange: await newExchange({ good: queue }), routingKey: 'good', ...options });
    const [first, bad, last] = numbered(0, 3);
    expect(await failureOf(send(to, [first, bad, last]))).toMatchObject({
      code: 'ERR_REJECTED',
      ids: [bad.id],
      delivered: [first.id, last.id],
      message: expect.stringContaining(text),
    });
    expect(await takeValues(queue)).toEqual([0, 2]);
  });
});

describe("delay: 'ttl'", () => {
  const delayed = (delayMs) => message(delayMs, { delayMs });

  test('no message is early, and a short delay does not wait behind a long one', async () => {
    const queue = await newQueue();
    const arrived = await watch(queue);
    const messages = [3.15e10, 600_000, 1500, 1480, 700, 0].map(delayed);
    await send(destination({ queue, delay: 'ttl' }), messages);
    await expect.poll(() => arrived.map(({ value }) => value).sort((a, b) => a - b)).toEqual([0, 700, 1480, 1500]);
    for (const { at, properties } of arrived) {
      expect(at).toBeGreaterThanOrEqual(messages.find(({ id }) => id === properties.messageId).dueAt);
      expect(properties.expiration).toBeUndefined();
    }
  });

  test('a message keeps its routing key and properties on the way', async () => {
    const queue = await newQueue();
    const arrived = await watch(queue);
    const exchange = await newExchange({ 'sms.uk': queue }, 'topic');
    const sent = message(1, { delayMs: 1000, headers: { tenant: 'a' }, name: 'text' });
    await send(destination({ exchange, routingKey: () => 'sms.uk', delay: 'ttl' }), [sent]);
    await expect.poll(() => arrived.length).toBe(1);
    expect(arrived[0].fields).toMatchObject({ exchange, routingKey: 'sms.uk' });
    expect(arrived[0].properties).toMatchObject({ messageId: sent.id, type: 'text', deliveryMode: 2 });
    expect(arrived[0].properties.headers).toMatchObject({ tenant: 'a', 'x-first-death-reason': 'expired' });
  });

  test('a missing target blocks, and a deleted delay queue is declared again', async () => {
    const queue = newName();
    const to = destination({ queue, delay: 'ttl' });
    await expect(send(to, [delayed(3_600_000)])).rejects.toMatchObject({ code: 'ERR_BLOCKED', delivered: [] });
    await newQueue({}, queue);
    await send(to, [delayed(3_600_000)]);
    const delayQueue = delayQueueFor({ queue }, 3_670_016, queue).name;
    await (await admin()).deleteQueue(delayQueue);
    await send(to, [delayed(3_600_000)]);
    await expect.poll(() => depth(delayQueue)).toBe(1);
  });

  test('a message that comes due while its target is gone stays in the broker', async () => {
    const queue = await newQueue();
    const to = destination({ queue, delay: 'ttl' });
    await send(to, [delayed(3000)]);
    await (await admin()).deleteQueue(queue);
    const held = () => server.control('list_queues', '--quiet', 'name', 'messages_ready', 'messages');
    await expect.poll(held, { interval: 1000, timeout: 40_000 }).toMatch(new RegExp(`\\.${queue}\\t0\\t1\\n`));
  });

  test('a delay beyond what RabbitMQ can hold is rejected', async () => {
    const tooLong = delayed(4e11);
    const to = destination({ queue: await newQueue(), delay: 'ttl' });
    await expect(send(to, [tooLong])).rejects.toMatchObject({ code: 'ERR_REJECTED', ids: [tooLong.id] });
  });
});

// Debian does not package the plugin, so an ordinary exchange shows what is published.
test("delay: 'plugin' sets x-delay, and leaves only undelayed messages mandatory", async () => {
  const queue = await newQueue();
  const exchange = await newExchange({ bound: queue });
  const to = destination({ exchange, routingKey: ({ data }) => data, delay: 'plugin' });
  await send(to, [message('bound', { delayMs: 600_000, headers: { own: 1 } }), message('bound')]);
  const [later, now] = (await take(queue)).map(({ properties }) => properties.headers);
  expect(later).toEqual({ own: 1, 'x-delay': expect.toSatisfy((ms) => ms > 500_000 && ms <= 600_000) });
  expect(now).toEqual({});

  await send(to, [message('unbound', { delayMs: 600_000 })]);
  await expect(send(to, [message('unbound')])).rejects.toMatchObject({ code: 'ERR_BLOCKED' });
  await expect(send(to, [message('bound', { delayMs: 2 ** 33 })])).rejects.toMatchObject({ code: 'ERR_REJECTED' });
});
