/** What only a distributed queue has: other machines, plain BullMQ beside it, and what it refuses. */
import { setTimeout as sleep } from 'node:timers/promises';
import { Queue, Worker } from 'bullmq';
import { Cluster } from 'ioredis';
import { distributed } from 'spillway/bullmq';
import { expect, onTestFinished, test } from 'vitest';
import { AT_ONCE, latch } from '../../jobs/support.js';
import { freePort } from '../../support/ports.js';
import { openStore, range } from '../../support/store.js';
import { queueOn } from '../support.js';
import { aborted, fleetOn, ownRedis, sharedRedis } from './support.js';

const redis = sharedRedis();

test('keys, cancels and results hold between machines, and a consumer needs no folder', async () => {
  const fleet = fleetOn(redis.server);
  const queues = (await Promise.all(range(3).map(() => fleet.machine()))).map(({ queue }) => queue);
  const consumer = fleet.withoutFolder();
  for (const [index, queue] of queues.entries()) {
    queue.push(`once ${index}`, { dedupeKey: 'once' });
    queue.push(`edit ${index}`, { dedupeKey: 'draft', replace: true, delayMs: 60_000 });
    await queue.get({ dedupeKey: 'draft' });
  }
  const log = [];
  consumer.consume(
    async ({ data, signal }) => log.push(data) && (data === 'hang' ? log.push(await aborted(signal)) : data),
  );
  expect(await consumer.promoteDelayed()).toBe(1);
  await consumer.onEmpty();
  expect(log.splice(0).sort()).toEqual(['edit 2', 'once 0']);

  const hanging = queues[0].push('hang');
  const next = queues[0].push('next', { keepResultsMs: 60_000 });
  await expect.poll(() => log).toEqual(['hang']);
  await queues[0].get(next);
  const result = queues[2].result(next);
  expect(await queues[1].cancel(hanging)).toBe(true);
  expect(await result).toBe('next');
  expect(log).toEqual(['hang', 'ERR_JOB_CANCELLED', 'next']);
  expect(() => consumer.push(1)).toThrow('push: pushing needs a store');
});

test('machines that push one key at once, while its job runs, leave one job', async () => {
  const fleet = fleetOn(redis.server);
  const queues = (await Promise.all(range(3).map(() => fleet.machine()))).map(({ queue }) => queue);
  const keys = range(30).map(String);
  queues[0].consume(({ signal }) => aborted(signal), { concurrency: keys.length });
  queues[0].pushMany(keys, (dedupeKey) => ({ dedupeKey }));
  await expect.poll(() => queues[0].stats()).toMatchObject({ active: keys.length });
  for (const dedupeKey of keys) {
    for (const queue of queues) queue.push(1, { dedupeKey, replace: true, delayMs: 60_000 });
    await sleep(5);
  }
  await expect
    .poll(() => Promise.all(queues.map((queue) => queue.stats())))
    .toMatchObject(Array(3).fill({ waiting: 0, delayed: keys.length }));
});

test('a call by key finds a push that an earlier process left in the folder', async () => {
  const { store } = await openStore();
  const earlier = distributed(store, queueOn({ host: redis.server.host, port: await freePort() }));
  earlier.pushMany(range(1500));
  earlier.push('unwanted', { dedupeKey: 'key' });
  await earlier.close({ timeoutMs: 0 });
  const queue = distributed(store, fleetOn(redis.server).bull(earlier.name));
  expect(await queue.cancel({ dedupeKey: 'key' })).toBe(true);
});

test('a debounce that is pushed by name, as an outbox does, holds between machines', async () => {
  const fleet = fleetOn(redis.server);
  const machines = await Promise.all(range(2).map(() => fleet.machine()));
  for (const [index, { store, queue }] of machines.entries()) {
    store.queue('jobs').push('grouped', { group: 'a', delayMs: 60_000 });
    for (const value of ['stale', index])
      store.queue('jobs').push(value, { dedupeKey: 'draft', replace: true, delayMs: 60_000 });
    expect(await queue.get({ dedupeKey: 'draft' })).toMatchObject({ data: index, state: 'delayed' });
  }
  expect(await machines[0].queue.peek()).toMatchObject([{ data: 1 }]);
  expect(await machines[0].queue.deadLetters()).toMatchObject([{ data: 'grouped' }]);
});

test('a plain worker gets plain data, and its results and errors come back', async () => {
  const fleet = fleetOn(redis.server);
  const { queue } = await fleet.machine();
  const { host, port } = redis.server;
  const process = async ({ id, name, data }) => (data.fails ? Promise.reject(new Error('No.')) : { id, name, data });
  const options = { connection: { host, port }, prefix: fleet.prefix, removeOnComplete: { count: 0 } };
  const worker = new Worker('jobs', process, options);
  onTestFinished(() => worker.close(true));
  for (const index of range(20))
    expect(await queue.request({ index }, { name: 'hello' })).toMatchObject({ name: 'hello', data: { index } });
  await expect(queue.request({ fails: true }, { attempts: 2 })).rejects.toMatchObject({ message: 'No.' });
  expect(await queue.deadLetters()).toMatchObject([{ attempts: 2, error: { name: 'Error', message: 'No.' } }]);
});

test("a plain producer's jobs run with their own options, and are kept as it said", async () => {
  const fleet = fleetOn(redis.server);
  const plain = fleet.bull();
  const queue = fleet.withoutFolder();
  const runs = [];
  const jobs = await plain.addBulk([
    { name: 'kept', data: { to: 'ada' } },
    { name: 'removed', data: {}, opts: { removeOnComplete: true } },
    { name: 'failing', data: {}, opts: { attempts: 2, backoff: 1, removeOnFail: true } },
  ]);
  queue.consume(({ name, data }) => (runs.push(name) && name === 'failing' ? Promise.reject(new Error('No.')) : data), {
    backoff: { type: 'fixed', delayMs: 60_000 },
  });
  await queue.onEmpty();
  expect(runs).toEqual(['kept', 'removed', 'failing', 'failing']);
  expect(await Promise.all(jobs.map((job) => job.getState()))).toEqual(['completed', 'unknown', 'unknown']);
  expect((await plain.getJob(jobs[0].id)).returnvalue).toEqual({ to: 'ada' });
  expect(await queue.result(jobs[0].id)).toEqual({ to: 'ada' });
});

test("a local queue's backlog follows it to Redis, but for what cannot keep its promise there", async () => {
  const { store } = await openStore();
  const local = store.queue('jobs');
  const id = local.push('kept', { name: 'label', attempts: 2, keepResultsMs: 60_000 });
  const grouped = local.push('grouped', { group: 'a' });
  await local.schedule('hourly', { everyMs: 3_600_000 }, 1);
  // A client in place of its options, as many applications give it.
  const client = redis.server.client({ lazyConnect: false, maxRetriesPerRequest: 3 });
  const queue = distributed(store, new Queue('jobs', { connection: client }));
  queue.consume(({ name, attempt }) => (attempt === 1 ? Promise.reject(new Error('Once.')) : name), {
    attempts: 1,
    backoff: AT_ONCE,
  });
  expect(await queue.result(id)).toBe('label');
  expect(await queue.deadLetters()).toMatchObject([
    { id: grouped, error: { message: expect.stringContaining('group is not available') } },
  ]);
  await queue.schedule('hourly', { everyMs: 3_600_000 }, 1);
  expect([await local.schedules(), (await queue.schedules()).length]).toEqual([[], 1]);
  await store.close();
  expect(await client.ping()).toBe('PONG');
});

test('a run that loses its lock is aborted and uses no attempt, until the sixth makes a dead letter', async () => {
  const { queue } = await fleetOn(redis.server).machine({ stallMs: 200 });
  const client = redis.server.client();
  const runs = [];
  queue.consume(async ({ id, attempt, signal }) => {
    const abort = aborted(signal);
    await client.del(queue.bullmq.toKey(`${id}:lock`));
    runs.push([attempt, await abort]);
  });
  await expect(queue.request(1)).rejects.toMatchObject({ name: 'ConsumerDied' });
  expect(runs).toEqual(Array(6).fill([1, 'ERR_JOB_CANCELLED']));
});

test('a tick that has stalled too often is a dead letter too, with an event', async () => {
  const { queue, events } = await fleetOn(redis.server).machine();
  await queue.schedule('hourly', { everyMs: 3_600_000 }, 1);
  const [tick] = await queue.bullmq.getDelayed();
  await redis.server.client().hset(queue.bullmq.toKey(tick.id), 'stc', 6);
  await tick.promote();
  queue.consume(() => 'ran');
  await expect(queue.result(tick.id)).rejects.toMatchObject({ name: 'ConsumerDied' });
  await expect.poll(() => events.dead).toMatchObject([{ id: tick.id }]);
});

test('a run keeps its lock when an earlier run of its job returns', async () => {
  const { queue } = await fleetOn(redis.server).machine({ stallMs: 1000 });
  const second = latch();
  let runs = 0;
  queue.consume(
    async ({ postpone }) => {
      if (++runs === 1) return postpone(0) && second.opened;
      second.open();
      return sleep(1500, runs);
    },
    { concurrency: 2 },
  );
  expect(await queue.request(1)).toBe(2);
});

test('it works on a Redis Cluster', async () => {
  const config = [
    'cluster-enabled yes',
    `cluster-port ${await freePort()}`,
    `cluster-announce-ip ${redis.server.host}`,
  ];
  const server = await ownRedis({ persist: false, config });
  const admin = server.client();
  await admin.cluster('ADDSLOTSRANGE', 0, 16_383);
  await expect.poll(() => admin.cluster('INFO')).toMatch('cluster_state:ok');
  const connection = new Cluster([{ host: server.host, port: server.port }]);
  onTestFinished(() => connection.disconnect());
  const { store } = await openStore();
  const queue = distributed(store, new Queue('jobs', { connection, prefix: '{app}' }));
  const unwanted = queue.push('unwanted', { dedupeKey: 'key', delayMs: 60_000 });
  queue.consume(async ({ data, children }) => [data, ...(await children()).map(({ result }) => result)], {
    maxConcurrency: 2,
  });
  expect(await queue.request('parent', { children: [{ queue, value: 'child' }] })).toEqual(['parent', ['child']]);
  expect(await queue.cancel(unwanted)).toBe(true);
  await store.close();
  expect(await connection.ping()).toBe('PONG');
});

test('what BullMQ cannot keep is refused by name', async () => {
  const fleet = fleetOn(redis.server);
  const { queue, store } = await fleet.machine();
  const refusal = (name) => `${name} is not available on a distributed queue`;
  const child = (options) => ({ children: [{ queue, value: 1, options }] });
  expect(() => queue.push(1, { group: 'a' })).toThrow(refusal('push: group'));
  expect(() => queue.pushMany([1, 2], (value) => ({ group: value === 2 ? 'a' : undefined }))).toThrow(refusal('group'));
  expect(() => queue.push(1, child({ group: 'a' }))).toThrow(refusal('group'));
  expect(() => queue.push(1, child({ dedupeKey: 'a' }))).toThrow(refusal('dedupeKey'));
  expect(() => queue.push(1, { ...child(), dedupeKey: 'a' })).toThrow(refusal('dedupeKey'));
  expect(() => queue.push(1, { children: [{ queue: store.queue('local'), value: 1 }] })).toThrow(
    'must be a distributed queue',
  );
  expect(() => queue.push(Buffer.from('a'))).toThrow('Bytes are not available');
  expect(() => queue.pushMany([1, Buffer.from('a')])).toThrow('Bytes are not available');
  for (const call of ['bury', 'consumeBatch', 'forward', 'history', 'pull', 'pushEncoded', 'remove'])
    expect(() => queue[call]()).toThrow(refusal(call));
  for (const options of [{ group: 'a' }, { dedupeKey: 'a' }, { delayMs: 1 }])
    await expect(queue.schedule('a', { everyMs: 1000 }, 1, options)).rejects.toThrow(refusal(Object.keys(options)[0]));
  await expect(queue.schedule('a:b', { everyMs: 1000 }, 1)).rejects.toThrow(refusal("':'"));
  expect(() => distributed(store, fleet.bull('other'), { codec: 'msgpack' })).toThrow('unknown option "codec"');
  expect(() => distributed(store, fleet.bull())).toThrow('has this queue already');
  expect(await queue.stats()).toMatchObject({ waiting: 0, delayed: 0, dead: 0, schedules: 0 });
  queue.consume((job) => job.push(queue, 2), { attempts: 1 });
  await expect(queue.request(1)).rejects.toThrow(refusal('job.push'));

  // A method that a local queue gains must be kept or refused.
  const missing = Object.getOwnPropertyNames(Object.getPrototypeOf(store.queue('local'))).filter(
    (name) => !(name in queue),
  );
  expect(missing).toEqual(['pushEncodedAt']);
});
