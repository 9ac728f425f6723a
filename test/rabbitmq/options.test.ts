import fc from 'fast-check';
import { rabbitmq } from 'spillway/rabbitmq';
import { expect, test } from 'vitest';
import { toAddress } from '../../dist/destinations/rabbitmq/address.js';
import { queueTtlFor, TTL_DELAY_MAX_MS } from '../../dist/destinations/rabbitmq/delay-queues.js';
import { DelayRouter } from '../../dist/destinations/rabbitmq/delay-router.js';
import { countNacks } from '../../dist/destinations/rabbitmq/nacks.js';

const url = 'amqp://127.0.0.1:1';

test.each([
  [{ queue: 'q' }, 'give url, or connection'],
  [{ url }, 'either queue or exchange'],
  [{ url, queue: 'q', exchange: 'e' }, 'either queue or exchange'],
  [{ url, queue: 'q', routingKey: 'k' }, 'routingKey goes with exchange'],
  [{ url, queue: 'q', depthQueue: 'q' }, 'depthQueue goes with exchange'],
  [{ url, exchange: '' }, 'needs a routingKey'],
  [{ url, queue: '' }, 'queue must be'],
  [{ url, queue: 'é'.repeat(128) }, 'queue must be'],
  [{ url, queue: 'q', durable: true }, 'unknown option "durable"'],
  [{ url, queue: 'q', delay: 'plugin' }, 'x-delayed-message'],
  [{ url, queue: 'q'.repeat(201), delay: 'ttl' }, 'at most 200 bytes'],
  [{ url, queue: 'q', basePriority: 256 }, 'basePriority must be'],
  [{ connection: { host: '127.0.0.1' }, queue: 'q' }, 'with a hostname'],
  [{ url, connection: { tls: {} }, queue: 'q' }, 'would ignore tls'],
  [{ url: 'redis://app:secret@127.0.0.1', queue: 'q' }, 'url must be'],
  [{ url: 'amqp://app:a@secret/b@127.0.0.1', queue: 'q' }, 'percent-encoded'],
  [{ url: 'amqp://app:12#secret@127.0.0.1', queue: 'q' }, 'percent-encoded'],
  [{ connection: 'amqp://app:secret@127.0.0.1', queue: 'q' }, 'connection must be'],
])('%j is refused', (options, text) => {
  const create = () => rabbitmq(options);
  expect(create).toThrow(expect.objectContaining({ code: 'ERR_INVALID_OPTION' }));
  expect(create).toThrow(text);
  expect(create).not.toThrow('secret');
});

test('a URL is decoded, and connection is laid over it', () => {
  expect(toAddress('amqps://m%C3%A5ns:p%40ss%2F@[::1]/a%2Fb?heartbeat=5&signal=1', { port: 1, ca: 'pem' })).toEqual({
    protocol: 'amqps',
    username: 'måns',
    password: 'p@ss/',
    hostname: '::1',
    port: 1,
    vhost: 'a%2Fb',
    heartbeat: '5',
    ca: 'pem',
  });
});

test('a delay queue holds a message for at least its delay, and at most an eighth or 128 ms more', () => {
  const anyDelay = fc
    .double({ min: 0, max: Math.log2(TTL_DELAY_MAX_MS), noNaN: true })
    .map((bits) => Math.floor(2 ** bits));
  fc.assert(
    fc.property(anyDelay, (delayMs) => {
      expect(queueTtlFor(delayMs)).toBeGreaterThanOrEqual(delayMs);
      expect(queueTtlFor(delayMs) - delayMs).toBeLessThan(Math.max(128, delayMs / 8));
    }),
    { seed: 1, numRuns: 2000 },
  );
});

test('a nacked message is not held to be too large when messages of its own size pass it', () => {
  const answered = (id, answer, bytes) => ({ id, answer, exchange: '', routingKey: 'q', body: Buffer.alloc(bytes) });
  const passedBy = (bytes) => [answered('a', 'nacked', 100), answered('b', 'confirmed', bytes)];
  expect(countNacks(passedBy(90), new Map([['a', 1]]))).toEqual(new Map([['a', 1]]));
  expect(countNacks(passedBy(10), new Map([['a', 1]]))).toEqual(new Map([['a', 2]]));
});

test('the number of delay queues is bounded', () => {
  const queuesUpTo = (maxMs) => {
    let count = 0;
    for (let ttlMs = 0; ttlMs < maxMs; ttlMs = queueTtlFor(ttlMs + 1)) count++;
    return count;
  };
  expect([60_000, 3_600_000, 86_400_000, TTL_DELAY_MAX_MS].map(queuesUpTo)).toEqual([55, 102, 139, 233]);
});

test('so is the number of delay queues for single routing keys, over all connections', async () => {
  const channel = new Proxy({}, { get: () => async () => {} });
  const options = { exchange: 'e', delayQueueNames: new Set() };
  const route = (key) =>
    new DelayRouter(channel, options, '3.10.8').route([{ routingKey: `${key}`, delayQueueTtlMs: 128, properties: {} }]);
  for (let key = 0; key < 1000; key++) await route(key);
  await expect(route(1000)).rejects.toMatchObject({ code: 'ERR_BLOCKED' });
  expect((await route(0)).size).toBe(1);
});
