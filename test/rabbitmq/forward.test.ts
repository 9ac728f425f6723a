import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { inspect } from 'node:util';
import { rabbitmq } from 'spillway/rabbitmq';
import { describe, expect, test } from 'vitest';
import { startScript } from '../support/script.js';
import { openStore, range, statsOf, tempFolder } from '../support/store.js';
import { MAX_MESSAGE_BYTES, sharedBroker } from './broker.js';
import { confirmOnlyFirstAndThird } from './partial-confirms.js';

const { server, admin, newName, newQueue, newExchange, depth, take, takeValues, watch, newProxy, raiseAlarm } =
  await sharedBroker();
const { url } = server;
const distinct = (values) => [...new Set(values)];

async function openOutbox(path) {
  const opened = await openStore({ path });
  const stats = () => statsOf(opened.store, 'out');
  const forwarder = async () => (await stats())?.forwarder;
  const reaches = (state, text = '') =>
    expect.poll(forwarder).toMatchObject({ state, lastError: expect.stringContaining(text) });
  return { ...opened, out: opened.store.queue('out'), stats, reaches };
}

/** Every value in the queue, with repeats left out after checking that each kept its id. */
async function takeDistinct(queue, ids) {
  const taken = await take(queue);
  const values = taken.map(({ content }) => JSON.parse(content));
  expect(taken.map(({ properties }) => properties.messageId)).toEqual(values.map((value) => ids[value]));
  return distinct(values);
}

describe('outages', () => {
  test('with the broker down, deadlines, a close and a reopen cost nothing', async () => {
    const queue = await newQueue();
    await server.stop();
    const first = await openOutbox();
    const ids = first.out.pushMany(range(1000));
    first.out.forward(rabbitmq({ url, queue }), { timeoutMs: 20 });
    await first.reaches('down');
    await sleep(300);
    expect(await first.store.close({ timeoutMs: 100 })).toEqual({ remaining: 1000 });

    const { out, stats, reaches, events } = await openOutbox(first.path);
    out.forward(rabbitmq({ url, queue }));
    await reaches('down', 'ECONNREFUSED');
    await server.start();
    await out.onEmpty();
    expect((await take(queue)).map(({ properties }) => properties.messageId)).toEqual(ids);
    expect(await stats()).toMatchObject({ dead: 0, dropped: 0, totals: { delivered: 1000 } });
    await expect.poll(() => events.up.length).toBe(1);
  });

  test('a broker that is killed in the middle of a drain gets every message, classic or quorum', async () => {
    const { store } = await openStore();
    const queues = [await newQueue(), await newQueue({ arguments: { 'x-queue-type': 'quorum' } })];
    // RabbitMQ 3.10 does not recover a quorum queue that was declared moments before a kill.
    await server.restart();
    const ids = queues.map((queue) => store.queue(queue).pushMany(range(3000)));
    for (const queue of queues) store.queue(queue).forward(rabbitmq({ url, queue }), { maxPerSecond: 1000 });
    for (const queue of queues) {
      await expect.poll(async () => (await statsOf(store, queue)).totals.delivered).toBeGreaterThan(200);
    }
    await server.kill();
    expect((await statsOf(store, queues[0])).totals.delivered).toBeLessThan(3000);
    await server.start();
    for (const [index, queue] of queues.entries()) {
      await store.queue(queue).onEmpty();
      const arrived = await watch(queue);
      await expect.poll(() => distinct(arrived.map(({ properties }) => properties.messageId))).toEqual(ids[index]);
    }
  });

  test('an application that is killed in the middle of a drain loses nothing', async () => {
    const [path, queue] = [tempFolder(), await newQueue()];
    const script = startScript(
      `import { open } from 'spillway';
       import { rabbitmq } from 'spillway/rabbitmq';
       const { path, url, queue } = JSON.parse(process.env.INPUT);
       const out = (await open({ path })).queue('out');
       for (let n = 0; n < 2000; n++) out.push(n);
       out.forward(rabbitmq({ url, queue }), { maxPerSecond: 500 });`,
      { path, url, queue },
    );
    await expect.poll(() => depth(queue)).toBeGreaterThan(100);
    await script.kill();
    const { out } = await openOutbox(path);
    out.forward(rabbitmq({ url, queue }));
    await out.onEmpty();
    expect(distinct(await takeValues(queue))).toEqual(range(2000));
  });

  test.each([
    ['a connection that goes silent', (proxy) => proxy.swallowReplies()],
    ['a connection that is cut before the confirms', (proxy) => proxy.cutReplyTo(() => true)],
  ])('%s is replaced, and the batch is sent again with the same ids', async (_, breakLink) => {
    const [proxy, queue] = [await newProxy(), await newQueue()];
    const { out, reaches, stats } = await openOutbox();
    out.forward(rabbitmq({ url: proxy.url, queue }), { timeoutMs: 1000 });
    const ids = [out.push(0)];
    await out.onEmpty();
    breakLink(proxy);
    ids.push(...out.pushMany(range(99, 1)));
    await reaches('down');
    expect((await stats()).totals.delivered).toBe(1);
    proxy.restore();
    await out.onEmpty();
    expect(await takeDistinct(queue, ids)).toEqual(range(100));
    expect(proxy.accepted).toBeGreaterThan(1);
    await expect.poll(() => proxy.openConnections).toBe(1);
  });

  test('of three messages, the one whose confirm never came is the one sent again', async () => {
    const queue = await newQueue();
    const relay = await confirmOnlyFirstAndThird(server.port);
    const { out } = await openOutbox();
    out.pushMany([1, 2, 3]);
    out.forward(rabbitmq({ url: server.urlAt(relay), queue }));
    await out.onEmpty();
    expect(await takeValues(queue)).toEqual([1, 2, 3, 2]);
  });

  test('an alarm shows as blocked and outlasts the deadline; close returns and keeps what is unconfirmed', async () => {
    const [proxy, queue] = [await newProxy(), await newQueue()];
    const endAlarm = await raiseAlarm();
    const first = await openOutbox();
    const ids = first.out.pushMany(range(50));
    first.out.forward(rabbitmq({ url: proxy.url, queue }), { timeoutMs: 1000 });
    await first.reaches('blocked', 'low on memory');
    const connections = proxy.accepted;
    await sleep(1500);
    expect(proxy.accepted).toBe(connections);
    expect(await first.store.close({ timeoutMs: 100 })).toEqual({ remaining: 50 });

    const { out, reaches, stats } = await openOutbox(first.path);
    out.forward(rabbitmq({ url, queue }));
    await reaches('blocked', 'low on memory');
    await endAlarm();
    await out.onEmpty();
    expect(await takeDistinct(queue, ids)).toEqual(range(50));
    await expect.poll(stats).toMatchObject({ dead: 0, forwarder: { state: 'live' } });
  });
});

describe('refusals', () => {
  test('a queue that is deleted during a drain blocks it, and only what it took counts as delivered', async () => {
    const queue = await newQueue();
    const { out, reaches, stats } = await openOutbox();
    out.pushMany(range(1000));
    const forwarder = out.forward(rabbitmq({ url, queue }), { maxPerSecond: 500 });
    await expect.poll(() => depth(queue)).toBeGreaterThan(50);
    forwarder.pause();
    await expect.poll(stats).toMatchObject({ active: 0 });
    const { messageCount } = await (await admin()).deleteQueue(queue);
    forwarder.resume();
    await reaches('blocked', queue);
    expect(await stats()).toMatchObject({ dead: 0, totals: { delivered: messageCount } });

    await newQueue({}, queue);
    await out.onEmpty();
    expect(await takeValues(queue)).toEqual(range(1000 - messageCount, messageCount));
  });

  test.each([
    ['has a bad header', 50, { headers: { CC: 'not a list' } }, 'unacceptable_type_in_header'],
    ['is too large', 'x'.repeat(MAX_MESSAGE_BYTES), {}, 'larger than'],
  ])('a message that %s closes the channel and is set aside; the other 99 arrive', async (_, value, options, text) => {
    const queue = await newQueue();
    const { out } = await openOutbox();
    const ids = range(100).map((n) => (n === 50 ? out.push(value, options) : out.push(n)));
    out.forward(rabbitmq({ url, queue }));
    await out.onEmpty();
    expect(await takeDistinct(queue, ids)).toEqual(range(100).filter((n) => n !== 50));
    expect(await out.deadLetters()).toMatchObject([{ id: ids[50], error: { message: expect.stringContaining(text) } }]);
  });

  test('messages that each fit but together fill many batches all arrive', async () => {
    const queue = await newQueue();
    const { out } = await openOutbox();
    const ids = range(40).map(() => out.push(Buffer.alloc(MAX_MESSAGE_BYTES)));
    out.forward(rabbitmq({ url, queue }));
    await out.onEmpty();
    expect((await take(queue)).map(({ properties }) => properties.messageId)).toEqual(ids);
  });

  test('unroutable messages become dead letters, the others arrive once, and a retry delivers them', async () => {
    const queue = await newQueue();
    const exchange = await newExchange({ good: queue });
    const isStray = (n) => n % 33 === 0;
    const { out } = await openOutbox();
    out.pushMany(range(300));
    out.forward(rabbitmq({ url, exchange, routingKey: ({ data }) => (isStray(data) ? 'stray' : 'good') }));
    await out.onEmpty();
    expect(await takeValues(queue)).toEqual(range(300).filter((n) => !isStray(n)));
    expect((await out.deadLetters()).map(({ data }) => data)).toEqual(range(300).filter(isStray));

    await (await admin()).bindQueue(queue, exchange, 'stray');
    await out.retryDead();
    await out.onEmpty();
    expect(await takeValues(queue)).toEqual(range(300).filter(isStray));
  });

  test('a lone unroutable message does not hold up the one pushed after it', async () => {
    const queue = await newQueue();
    const { out, reaches } = await openOutbox();
    out.forward(rabbitmq({ url, exchange: await newExchange({ good: queue }), routingKey: ({ data }) => data }));
    out.push('stray');
    await reaches('blocked', 'stray');
    out.push('good');
    await out.onEmpty();
    expect(await takeValues(queue)).toEqual(['good']);
    expect(await out.deadLetters()).toMatchObject([{ data: 'stray' }]);
  });

  test('a queue that takes 90 of 100 gets the other 10 later, and nothing twice', async () => {
    const queue = await newQueue({ maxLength: 90, overflow: 'reject-publish' });
    const { out, reaches, stats } = await openOutbox();
    out.pushMany(range(100));
    out.forward(rabbitmq({ url, queue }));
    await reaches('blocked', 'nacked');
    expect(await stats()).toMatchObject({ dead: 0, totals: { delivered: 90 } });
    const arrived = await watch(queue);
    await out.onEmpty();
    await expect.poll(() => arrived.map(({ value }) => value).sort((a, b) => a - b)).toEqual(range(100));
  });

  test('a slow consumer behind a short queue gets everything, with no dead letters', async () => {
    const queue = await newQueue({ maxLength: 60, overflow: 'reject-publish' });
    const { out, stats } = await openOutbox();
    out.pushMany(range(400));
    out.forward(rabbitmq({ url, queue }));
    const values = [];
    const consume = async () => values.push(...(await takeValues(queue)));
    await expect.poll(consume, { timeout: 50_000 }).toBe(400);
    expect(values.sort((a, b) => a - b)).toEqual(range(400));
    expect((await stats()).dead).toBe(0);
  });

  test('a message that its queue can never hold is set aside, and the backlog behind it arrives once', async () => {
    const queue = await newQueue({ overflow: 'reject-publish', arguments: { 'x-max-length-bytes': 10_000 } });
    const { out } = await openOutbox();
    const id = out.push('x'.repeat(20_000));
    out.pushMany(range(600));
    // It is given up once several batches have passed it. Without a ramp, two would hold all of these.
    out.forward(rabbitmq({ url, queue }), { batchSize: 100 });
    await out.onEmpty();
    expect(await takeValues(queue)).toEqual(range(600));
    expect(await out.deadLetters()).toMatchObject([{ id, error: { message: expect.stringContaining('nacks it') } }]);
  });

  test('a wrong password keeps everything until it is mended, and no password is shown or stored', async () => {
    const queue = await newQueue();
    const wrong = 'not-the-right-one';
    let password = wrong;
    const { store, path, out, reaches, events } = await openOutbox();
    out.pushMany(range(10));
    out.push(10, { headers: { CC: 1 } });
    out.forward(rabbitmq({ url, connection: () => ({ password }), queue }));
    await reaches('blocked', 'password');
    const whileBlocked = [await store.stats(), await store.metrics()];
    password = server.password;
    await out.onEmpty();
    expect(distinct(await takeValues(queue))).toEqual(range(10));

    const shown = inspect([whileBlocked, events, await store.stats(), await out.deadLetters()], { depth: null });
    expect(shown).toContain('ACCESS-REFUSED');
    await store.close();
    const files = readdirSync(path, { recursive: true, withFileTypes: true }).filter((entry) => entry.isFile());
    const contents = [shown, ...files.map((file) => readFileSync(join(file.parentPath, file.name)))];
    expect(contents.filter((each) => each.includes('unacceptable_type')).length).toBeGreaterThan(1);
    expect(contents.some((each) => each.includes(wrong) || each.includes(server.password))).toBe(false);
  });
});

describe('options of push and forward', () => {
  test('by default a delayed message waits here, an urgent one goes first, and an expired one stays behind', async () => {
    const queue = await newQueue();
    const arrived = await watch(queue);
    const { out, stats } = await openOutbox();
    const pushedAt = Date.now();
    out.push('in an hour', { delayMs: 3_600_000 });
    out.push('soon', { delayMs: 1000, priority: 2 });
    out.push('expired', { ttlMs: 1 });
    out.push('last', { priority: 1 });
    out.push('plain', { ttlMs: 3_600_000 });
    out.push('urgent', { priority: -2 });
    await sleep(20);
    out.forward(rabbitmq({ url, queue }));
    await expect.poll(() => arrived.map(({ value }) => value)).toEqual(['urgent', 'plain', 'last', 'soon']);
    expect(arrived[0].properties.priority).toBe(2);
    expect(Number(arrived[1].properties.expiration)).toBeGreaterThan(3_500_000);
    expect(arrived[3].at).toBeGreaterThanOrEqual(pushedAt + 1000);
    await expect.poll(stats).toMatchObject({ delayed: 1, dropped: 1, totals: { delivered: 4 } });
  });

  test("with delay: 'ttl', a delayed message leaves at once and arrives though the store is closed", async () => {
    const queue = await newQueue();
    const arrived = await watch(queue);
    const { store, out } = await openOutbox();
    const pushedAt = Date.now();
    out.push('in an hour', { delayMs: 3_600_000 });
    out.forward(rabbitmq({ url, queue, delay: 'ttl' }));
    out.push('soon', { delayMs: 1000 });
    await out.onEmpty();
    expect(await store.close()).toEqual({ remaining: 0 });
    await expect.poll(() => arrived.map(({ value }) => value)).toEqual(['soon']);
    expect(arrived[0].at).toBeGreaterThanOrEqual(pushedAt + 1000);
  });

  test('maxRemoteDepth holds back what would overfill the queue', async () => {
    const queue = await newQueue();
    const { out } = await openOutbox();
    out.pushMany(range(100));
    out.forward(rabbitmq({ url, queue }), { maxRemoteDepth: 30 });
    await expect.poll(() => depth(queue)).toBe(30);
    await sleep(400);
    expect(await depth(queue)).toBe(30);
    const arrived = await watch(queue);
    await expect.poll(() => arrived.map(({ value }) => value)).toEqual(range(100));
  });

  test('a script that pushes, forwards and closes delivers and exits', async () => {
    const queue = newName();
    const script = startScript(
      `import { open } from 'spillway';
       import { rabbitmq } from 'spillway/rabbitmq';
       const { path, url, queue } = JSON.parse(process.env.INPUT);
       const store = await open({ path });
       store.queue('out').forward(rabbitmq({ url, queue, setup: (channel) => channel.assertQueue(queue) }));
       store.queue('out').push('hello');
       await store.close({ timeoutMs: 20_000 });`,
      { path: tempFolder(), url, queue },
    );
    expect({ ...(await script.ended), stderr: script.stderr }).toEqual({ code: 0, signal: null, stderr: '' });
    expect(await takeValues(queue)).toEqual(['hello']);
  });
});
