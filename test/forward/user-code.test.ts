import { AsyncLocalStorage } from 'node:async_hooks';
import { Queue } from 'bullmq';
import { beanstalkd } from 'spillway/beanstalkd';
import { bullmq } from 'spillway/bullmq';
import { rabbitmq } from 'spillway/rabbitmq';
import { redisList, redisSortedSet } from 'spillway/redis';
import { recordingDestination } from 'spillway/testing';
import { afterAll, expect, onTestFinished, test } from 'vitest';
import { sharedBroker } from '../rabbitmq/broker.js';
import { startBeanstalkd } from '../support/beanstalkd.js';
import { startRedis } from '../support/redis.js';
import { openStore, range } from '../support/store.js';

const { server: rabbit, newQueue, newExchange } = await sharedBroker();
const [redis, beans] = await Promise.all([startRedis(), startBeanstalkd()]);
afterAll(() => Promise.all([redis.dispose(), beans.dispose()]));
const at = ({ host, port }) => ({ host, port });

function bullmqQueue() {
  const queue = new Queue('q', { connection: at(redis) });
  onTestFinished(() => queue.close());
  return queue;
}

/** `spy(name, call)` notes the context that the call starts in, and then spoils it, at once and after an await. */
function contextSpies() {
  const als = new AsyncLocalStorage();
  const seen = {};
  const spy =
    (name, call) =>
    (...args) => {
      seen[name] = [...new Set([...(seen[name] ?? []), als.getStore()])];
      als.enterWith(name);
      void Promise.resolve().then(() => als.enterWith(`${name}, later`));
      return call(...args);
    };
  return { als, seen, spy };
}

const allFrom = (context, ...names) => Object.fromEntries(names.map((name) => [name, [context]]));
const bytesOf = ({ bytes }) => bytes;

test("each call into the user's destination starts from the context of forward", async () => {
  const { als, seen, spy } = contextSpies();
  const { store } = await als.run('open', openStore);
  const queue = store.queue('q');
  let sendCount = 0;
  const destination = () => ({
    send: spy('send', async (_, { signal }) => {
      if (++sendCount === 2) await new Promise((resolve) => signal.addEventListener('abort', spy('abort', resolve)));
    }),
    prepare: spy('prepare', () => Promise.reject(new Error('ignored'))),
    depth: spy('depth', async () => 0),
    close: spy('close', () => {}),
  });
  for (const options of [{}, { maxRemoteDepth: 100 }]) {
    queue.pushMany(range(20));
    await store.stats();
    const settings = { ...options, batchSize: 2, timeoutMs: 100, initialPerSecond: Infinity };
    const forwarder = als.run('forward', () => queue.forward(destination(), settings));
    await queue.onEmpty();
    await als.run('closer', () => forwarder.close());
  }
  expect(seen).toEqual(allFrom('forward', 'send', 'abort', 'prepare', 'depth', 'close'));
});

test.each([
  [
    'connection encode score',
    (spy) =>
      redisSortedSet({
        key: 'set',
        connection: spy('connection', async () => at(redis)),
        encode: spy('encode', bytesOf),
        score: spy('score', () => 1),
      }),
  ],
  [
    'connection setup encode routingKey properties',
    async (spy) =>
      rabbitmq({
        exchange: await newExchange({ key: await newQueue() }),
        connection: spy('connection', () => rabbit.url),
        setup: spy('setup', async () => {}),
        encode: spy('encode', bytesOf),
        routingKey: spy('routingKey', () => 'key'),
        properties: spy('properties', () => ({})),
      }),
  ],
  [
    'connection encode',
    (spy) => beanstalkd({ tube: 'q', connection: spy('connection', () => at(beans)), encode: spy('encode', bytesOf) }),
  ],
  ['encode', (spy) => bullmq(bullmqQueue(), { encode: spy('encode', ({ data }) => data) })],
])('%s start from the context of forward (%#)', async (names, create) => {
  const { als, seen, spy } = contextSpies();
  const queue = (await als.run('open', openStore)).store.queue('q');
  const destination = await create(spy);
  queue.pushMany(range(600));
  als.run('forward', () => queue.forward(destination, { batchSize: 250, initialPerSecond: Infinity }));
  await queue.onEmpty();
  expect(seen).toEqual(allFrom('forward', ...names.split(' ')));
});

function refusing(matches) {
  const destination = recordingDestination();
  destination.reject(matches);
  return destination;
}

// Vitest fails the run on an unhandled rejection.
test.each([
  ['encode', (encode) => redisList({ url: redis.url, key: 'list', command: 'RPUSH', encode })],
  ['score', (score) => redisSortedSet({ url: redis.url, key: 'set', score })],
  ['encode', (encode) => beanstalkd({ url: beans.url, tube: 'q', encode })],
  ['encode', (encode) => bullmq(bullmqQueue(), { encode })],
  ['encode', (encode) => rabbitmq({ url: rabbit.url, queue: 'q', encode })],
  ['routingKey', (routingKey) => rabbitmq({ url: rabbit.url, exchange: '', routingKey })],
  ['properties', (properties) => rabbitmq({ url: rabbit.url, queue: 'q', properties })],
])('a promise from %s makes a dead letter that says so (%#)', async (name, create) => {
  const queue = (await openStore()).store.queue('q');
  const results = [
    () => Promise.reject(new Error('no')),
    async () => 'yes',
    // biome-ignore lint/suspicious/noThenProperty: a thenable is the point.
    () => ({ then: (resolve) => resolve('yes') }),
  ];
  queue.pushMany(range(results.length));
  queue.forward(create(({ data }) => results[data]()));
  await queue.onEmpty();
  const reason = expect.stringContaining(`${name} must return its result, not a promise`);
  expect((await queue.deadLetters()).map(({ error }) => error.message)).toEqual([reason, reason, reason]);
});

test('an async matcher of the recording destination is reported, and refuses nothing', async () => {
  const { store, events } = await openStore();
  store.queue('q').push(1);
  store.queue('q').forward(refusing(async () => false));
  await expect.poll(() => events).toMatchObject({ down: [{ reason: expect.stringContaining('promise') }], dead: [] });
});
