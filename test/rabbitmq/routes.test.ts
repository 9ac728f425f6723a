import { setTimeout as sleep } from 'node:timers/promises';
import { rabbitmq } from 'spillway/rabbitmq';
import { expect, test } from 'vitest';
import { openStore, range } from '../support/store.js';
import { sharedBroker } from './broker.js';

const { server, admin, newQueue, newExchange, depth, takeValues, watch } = await sharedBroker();
const { url } = server;
const FULL = { maxLength: 0, overflow: 'reject-publish' };
const openQueue = async () => (await openStore()).store.queue('out');
const byName = ({ name }) => name;

async function addUser(name, ...permissions) {
  await server.control('add_user', name, server.password);
  await server.control('set_permissions', name, ...permissions);
  return url.replace(server.username, name);
}

test.each([
  [50, 2500],
  [0, 1],
])(
  'a foreign userId on message %i makes one dead letter and no repeat, in batches of %i',
  async (foreign, batchSize) => {
    const [out, queue] = [await openQueue(), await newQueue()];
    const ids = out.pushMany(range(100));
    const properties = ({ data }) => ({ userId: data === foreign ? 'other' : server.username });
    out.forward(rabbitmq({ url, queue, properties }), { batchSize });
    await out.onEmpty();
    expect(await takeValues(queue)).toEqual(range(100).filter((n) => n !== foreign));
    const error = { message: expect.stringContaining('userId') };
    expect(await out.deadLetters()).toMatchObject([{ id: ids[foreign], error }]);
  },
);

test('so does a topic that the user may not write', async () => {
  const [out, queue] = [await openQueue(), await newQueue()];
  const exchange = await newExchange({ '#': queue }, 'topic');
  const limited = await addUser('limited', '.*', '.*', '.*');
  await server.control('set_topic_permissions', 'limited', exchange, '^open', '.*');
  const ids = out.pushMany(range(20));
  out.forward(rabbitmq({ url: limited, exchange, routingKey: ({ data }) => (data === 10 ? 'secret' : 'open') }));
  await out.onEmpty();
  expect([...new Set(await takeValues(queue))]).toEqual(range(20).filter((n) => n !== 10));
  expect(await out.deadLetters()).toMatchObject([{ id: ids[10] }]);
});

test('an unroutable message in batches of one holds up no other', async () => {
  const [out, queue] = [await openQueue(), await newQueue()];
  const exchange = await newExchange({ good: queue });
  out.push('lost', { name: 'stray' });
  out.pushMany(range(5), { name: 'good' });
  out.forward(rabbitmq({ url, exchange, routingKey: byName }), { batchSize: 1 });
  await out.onEmpty();
  expect(await takeValues(queue)).toEqual(range(5));
  expect(await out.deadLetters()).toMatchObject([{ data: 'lost' }]);
});

test('whole batches for a full queue hold up no other, and arrive once when there is room', async () => {
  const [out, full, good] = [await openQueue(), await newQueue(FULL), await newQueue()];
  const exchange = await newExchange({ full, good });
  out.pushMany(range(100), { name: 'full' });
  out.pushMany(range(5), { name: 'good' });
  out.forward(rabbitmq({ url, exchange, routingKey: byName }), { batchSize: 10 });
  await expect.poll(() => depth(good)).toBe(5);
  const roomy = await newQueue();
  await (await admin()).bindQueue(roomy, exchange, 'full');
  await (await admin()).deleteQueue(full);
  await out.onEmpty();
  // The probe that came between the two calls above was nacked by one queue and stored by the other.
  expect([...new Set(await takeValues(roomy))].sort((a, b) => a - b)).toEqual(range(100));
  expect((await out.stats()).dead).toBe(0);
});

test('with one route for all, nothing steps aside', async () => {
  const [out, queue] = [await openQueue(), await newQueue(FULL)];
  out.pushMany(range(30));
  out.forward(rabbitmq({ url, queue }), { batchSize: 10 });
  await expect.poll(async () => (await out.stats()).forwarder?.state).toBe('blocked');
  await sleep(2500);
  expect(await out.stats()).toMatchObject({ totals: { retried: 0 } });
});

test('a user who may only publish gets through, or is told of the permission', async () => {
  const queue = await newQueue();
  const exchange = await newExchange({ '': queue });
  const publisher = await addUser('publisher', '^$', `^${exchange}$`, '^$');
  const { store } = await openStore();
  const outcomeOf = async (name) => {
    const { totals, forwarder } = await store.queue(name).stats();
    return totals.delivered > 0 ? 'delivered' : String(forwarder?.lastError);
  };
  store.queue('depth').push(0);
  store.queue('depth').forward(rabbitmq({ url: publisher, exchange, depthQueue: queue }), { maxRemoteDepth: 9 });
  store.queue('ttl').push(0, { delayMs: 60_000 });
  store.queue('ttl').forward(rabbitmq({ url: publisher, exchange, delay: 'ttl' }));
  await expect.poll(() => outcomeOf('depth')).toMatch(/^delivered$|maxRemoteDepth need one of the three/);
  await expect.poll(() => outcomeOf('ttl')).toMatch(/configure, read and write on spillway\.delay/);
});

test("with delay: 'ttl', a later urgent message does not keep an earlier one from expiring", async () => {
  const [out, queue] = [await openQueue(), await newQueue()];
  const arrived = await watch(queue);
  out.forward(rabbitmq({ url, queue, delay: 'ttl' }));
  out.push('declares the delay queues', { delayMs: 4090 });
  await out.onEmpty();
  const dueAt = Date.now() + 4090;
  out.push('plain', { delayMs: 4090 });
  await sleep(3000);
  out.push('urgent', { delayMs: 4090, priority: -9 });
  await expect.poll(() => arrived.length).toBe(3);
  expect(arrived.map(({ value }) => value).slice(1)).toEqual(['plain', 'urgent']);
  expect(arrived[1].at).toBeGreaterThanOrEqual(dueAt);
});
