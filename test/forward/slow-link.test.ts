import { setTimeout as sleep } from 'node:timers/promises';
import { RejectedError } from 'spillway';
import { http } from 'spillway/http';
import { redisList } from 'spillway/redis';
import { afterAll, describe, expect, onTestFinished, test } from 'vitest';
import { LinkGauge } from '../../dist/client/forwarder/link-gauge.js';
import { startReceiver } from '../http/support.js';
import { startProxy } from '../support/proxy.js';
import { startRedis } from '../support/redis.js';
import { openStore, range } from '../support/store.js';
import { fast, sink } from './support.js';

const redis = await startRedis();
afterAll(() => redis.dispose());

const KIB = 1024;
const idsOf = (messages) => messages.map(({ id }) => id);
const valuesOf = (count, sizeBytes) => range(count).map((n) => String(n).padEnd(sizeBytes));

async function throttled(port, bytesPerSecond) {
  const proxy = await startProxy(port);
  onTestFinished(() => proxy.close());
  proxy.throttle(bytesPerSecond);
  return proxy;
}

test('a backlog crosses a slow link to Redis with no timeout', async () => {
  const proxy = await throttled(redis.port, 400 * KIB);
  const { store, events } = await openStore();
  const [queue, values] = [store.queue('q'), valuesOf(700, KIB)];
  queue.pushMany(values);
  queue.forward(redisList({ url: `redis://${proxy.host}:${proxy.port}`, key: 'q', command: 'RPUSH' }), {
    ...fast,
    timeoutMs: 1500,
  });
  await queue.onEmpty();
  expect((await redis.client().lrange('q', 0, -1)).map((text) => JSON.parse(text))).toEqual(values);
  expect(events.down).toEqual([]);
});

test('messages that each outlast timeoutMs reach an HTTP server, and only the first times out', async () => {
  const receiver = await startReceiver();
  const proxy = await throttled(receiver.port, 200 * KIB);
  const { store, events } = await openStore();
  const [queue, values] = [store.queue('q'), valuesOf(3, 100 * KIB)];
  queue.pushMany(values);
  queue.forward(http({ url: `http://${proxy.host}:${proxy.port}` }), { timeoutMs: 400 });
  await expect.poll(() => receiver.requests.length).toBe(3);
  expect(receiver.numbers()).toEqual(values);
  expect(events.down).toHaveLength(1);
});

test('when the link slows down, the batch in doubt goes again as it is, and those read ahead are cut', async () => {
  const queue = (await openStore()).store.queue('q');
  const values = valuesOf(2500, 200);
  queue.pushMany(values);
  const SLOW_FROM = 1500;
  const cross = (messages, { signal }) =>
    Number(messages[0].data) < SLOW_FROM ? undefined : sleep(messages.length, 0, { signal });
  const destination = sink(cross, { onceOnly: true });
  queue.forward(destination, { ...fast, batchSize: 500, timeoutMs: 300 });
  await expect.poll(() => destination.got.length).toBe(values.length);
  expect(destination.got).toEqual(values);
  const [first, again, next] = destination.calls.filter(({ data }) => Number(data[0]) >= SLOW_FROM);
  expect(first.data).toHaveLength(500);
  expect(again).toEqual(first);
  expect(next.data.length).toBeLessThan(150);
});

test('a burst that is taken straight from the lanes is sized too', async () => {
  const { store } = await openStore({ syncIntervalMs: 1000 });
  const queue = store.queue('q');
  const destination = sink();
  queue.forward(destination, fast);
  // The first message comes from the store. Another epoch is that of a tap.
  const isTapped = () => destination.calls.at(-1)?.epoch !== destination.calls[0]?.epoch;
  queue.push('first');
  await store.flush();
  while (!isTapped()) {
    queue.push('next');
    await sleep(20);
  }
  const before = destination.calls.length;
  for (const value of valuesOf(10, 10 * KIB)) queue.push(value);
  await queue.onEmpty();
  expect(destination.calls.slice(before).map(({ data }) => data.length)).toEqual([6, 4]);
});

test.each([
  ['steps aside', ([{ id }], { retryLater }) => retryLater([id], { delayMs: 3_600_000 })],
  [
    'is refused',
    (messages) => Promise.reject(new RejectedError([messages[0].id], 'no', { delivered: idsOf(messages.slice(1)) })),
  ],
])('batches grow though one message of each %s', async (_, fault) => {
  const { store } = await openStore();
  const queue = store.queue('q');
  queue.pushMany(valuesOf(1000, KIB));
  await store.stats();
  const destination = sink(fault);
  queue.forward(destination, fast);
  await expect.poll(() => Math.max(...destination.calls.map(({ data }) => data.length))).toBeGreaterThan(200);
});

describe('over a model of a link', () => {
  const TIMEOUT_MS = 30_000;
  const FULL_BYTES = 1024 * KIB;

  /** Sends batches of a backlog. `timeOf` gives the milliseconds that so many bytes take. */
  function drain(gauge, sendCount, messageBytes, timeOf) {
    return range(sendCount).map(() => {
      const count = Math.max(1, Math.floor(Math.min(FULL_BYTES, gauge.maxBytes) / messageBytes));
      const sizeBytes = count * messageBytes;
      const [tookMs, deadlineMs] = [timeOf(sizeBytes), gauge.deadlineMs(sizeBytes)];
      const timedOut = tookMs > deadlineMs;
      if (timedOut) gauge.timedOut(sizeBytes, deadlineMs);
      else gauge.carried(sizeBytes, count, tookMs, tookMs);
      return { sizeBytes, tookMs, deadlineMs, timedOut };
    });
  }
  const timeoutsIn = (sends) => sends.filter(({ timedOut }) => timedOut).length;

  test('a fast link has full batches from the third send, and no more than timeoutMs', () => {
    const gauge = new LinkGauge(TIMEOUT_MS);
    expect(drain(gauge, 3, KIB, () => 1).map(({ sizeBytes }) => sizeBytes / KIB)).toEqual([64, 256, 1024]);
    expect(gauge.deadlineMs(64 * FULL_BYTES)).toBe(TIMEOUT_MS);
  });

  test.each([64, 1024, 20_000])('at 64 kbit/s, batches of messages of %i bytes stay well within the time', (size) => {
    const sends = drain(new LinkGauge(TIMEOUT_MS), 200, size, (sizeBytes) => 100 + sizeBytes / 8);
    expect(Math.max(...sends.map(({ tookMs }) => tookMs))).toBeLessThan(0.65 * TIMEOUT_MS);
  });

  test('a link that slows down by degrees causes no timeout', () => {
    let bytesPerMs = 200;
    const timeOf = (sizeBytes) => {
      bytesPerMs *= 0.9;
      return sizeBytes / bytesPerMs;
    };
    expect(timeoutsIn(drain(new LinkGauge(TIMEOUT_MS), 35, KIB, timeOf))).toBe(0);
  });

  test.each([
    [600, KIB],
    [10_000, KIB],
    [22_000, KIB],
    [22_000, 128 * KIB],
  ])('a latency of %i ms does not starve messages of %i bytes, however it begins', (latencyMs, size) => {
    for (const earlierMs of [latencyMs, 1, Infinity]) {
      const gauge = new LinkGauge(TIMEOUT_MS);
      drain(gauge, 10, size, () => earlierMs);
      const sends = drain(gauge, 70, size, () => latencyMs);
      expect([timeoutsIn(sends), sends.at(-1).sizeBytes]).toEqual([0, FULL_BYTES]);
    }
  });

  test('a send that is long but answered all along causes no cut', () => {
    const gauge = new LinkGauge(TIMEOUT_MS);
    gauge.carried(64 * KIB, 64, 3 * TIMEOUT_MS, TIMEOUT_MS / 2);
    expect(gauge.maxBytes).toBe(64 * KIB);
  });

  test('in a long silence the deadline grows only as far as the size can explain', () => {
    const deadlinesOf = (size) =>
      drain(new LinkGauge(TIMEOUT_MS), 20, size, () => Infinity).map(({ deadlineMs }) => deadlineMs);
    expect(Math.max(...deadlinesOf(100))).toBe(2 * TIMEOUT_MS);
    expect([...new Set(deadlinesOf(FULL_BYTES))]).toEqual([30_000, 240_000, FULL_BYTES]);
  });
});
