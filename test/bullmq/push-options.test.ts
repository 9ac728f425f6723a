import { Worker } from 'bullmq';
import { bullmq } from 'spillway/bullmq';
import { expect, onTestFinished, test } from 'vitest';
import { sender, upRedis } from '../redis/support.js';
import { idsOf, message } from '../support/hand-made.js';
import { pushJson } from '../support/push-json.js';
import { openStore } from '../support/store.js';
import { queueOn, waitingData, workOn } from './support.js';

async function setUp() {
  const server = await upRedis();
  const remote = queueOn(server);
  const local = (await openStore()).store.queue('q');
  local.forward(bullmq(remote));
  const handOver = (value, options) => local.push(value, options) && local.onEmpty();
  function work(run) {
    const worker = new Worker('emails', run, { connection: { host: server.host, port: server.port } });
    worker.on('error', () => {});
    onTestFinished(() => worker.close(true));
  }
  // As from another folder, since this store would itself discard a push within `dedupeMs`.
  const send = sender(bullmq(remote));
  const add = (value, options) => send([message(value, options)]);
  return { remote, local, handOver, add, work };
}

test('a job that fails runs as often as its push asked', async () => {
  const { remote, handOver, work } = await setUp();
  await handOver(1, { attempts: 5 });
  work(() => Promise.reject(new Error('no')));
  await expect.poll(() => remote.getFailed()).toMatchObject([{ attemptsMade: 5 }]);
});

test('a key holds after the hand-over', async () => {
  const { remote, handOver } = await setUp();
  await handOver('first', { dedupeKey: 'a' });
  await handOver('second', { dedupeKey: 'a', replace: true });
  await handOver('third', { dedupeKey: 'a' });
  expect(await remote.getWaiting()).toMatchObject([{ data: 'second', deduplicationId: 'a' }]);
});

test.each([
  [{}, ['old']],
  [{ priority: 3 }, ['old']],
  [{ replace: true }, ['new']],
  [{ replace: true, dedupeMs: 600_000 }, ['new']],
])('of two pushes with one key and %j, BullMQ holds %j', async (options, held) => {
  const { remote, add } = await setUp();
  for (const value of ['old', 'new']) await add(value, { dedupeKey: 'user:42', ...options });
  expect((await remote.getJobs()).map(({ data }) => data)).toEqual(held);
});

test.each([
  [{}, ['new']],
  [{ replace: true }, ['new']],
  [{ dedupeMs: 600_000 }, []],
  [{ dedupeMs: 600_000, replace: true }, []],
])('while a job with %j runs, a push with its key leaves %j waiting', async (options, waiting) => {
  const { remote, add, work } = await setUp();
  await add('old', { dedupeKey: 'k', ...options });
  work(() => new Promise(() => {}));
  await expect.poll(() => remote.getActiveCount()).toBe(1);
  for (const _ of [1, 2]) await add('new', { dedupeKey: 'k', ...options });
  expect(await waitingData(remote)).toEqual(waiting);
});

test('dedupeMs counts from the push, and outlasts a job that is removed when done', async () => {
  const server = await upRedis();
  const remote = queueOn(server, { defaultJobOptions: { removeOnComplete: true } });
  const send = sender(bullmq(remote));
  const enqueuedAt = Date.now() - 600_000;
  const pair = (value) => [
    message(`${value} within`, { dedupeKey: 'a', dedupeMs: 900_000, enqueuedAt, dueAt: enqueuedAt }),
    message(`${value} beyond`, { dedupeKey: 'b', dedupeMs: 300_000, enqueuedAt, dueAt: enqueuedAt }),
  ];
  const jobs = workOn(server);
  for (const value of ['old', 'new']) {
    await send(pair(value));
    await expect.poll(() => remote.getJobCountByTypes('waiting', 'active')).toBe(0);
  }
  expect(jobs.map(({ data }) => data)).toEqual(['old within', 'old beyond', 'new beyond']);
});

test('a repeat of a batch does not bring back the job that was replaced', async () => {
  const remote = queueOn(await upRedis());
  const batch = ['old', 'new'].map((value) => message(value, { dedupeKey: 'k', replace: true }));
  for (const _ of [1, 2]) await sender(bullmq(remote))(batch);
  expect(await waitingData(remote)).toEqual(['new']);
});

test('a number that BullMQ would round makes a dead letter, and the rest arrive', async () => {
  const { remote, local } = await setUp();
  const ids = pushJson(local, '{"n":1234567890123456789}', '[0.1234567890123456789]', '["1234567890123456789",1e21]');
  await local.onEmpty();
  const dead = await local.deadLetters();
  expect(idsOf(dead)).toEqual(ids.slice(0, 2));
  for (const { error } of dead) expect(error.message).toContain('would round');
  expect(await waitingData(remote)).toEqual([['1234567890123456789', 1e21]]);
});
