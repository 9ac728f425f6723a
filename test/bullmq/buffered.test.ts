import { Job, Queue } from 'bullmq';
import { buffered, bullmq } from 'spillway/bullmq';
import { expect, test } from 'vitest';
import { downRedis, upRedis } from '../redis/support.js';
import { failureOf } from '../support/hand-made.js';
import { openStore, range, statsOf } from '../support/store.js';
import { queueOn, waitingData, workOn } from './support.js';

const NAME = 'bull:emails';

test('add and addBulk resolve with Redis down, and after a restart a Worker gets the jobs with their options', async () => {
  const server = await downRedis();
  const options = { prefix: '{app}', defaultJobOptions: { attempts: 4, removeOnFail: 10 } };
  const first = await openStore();
  const emails = buffered(first.store, queueOn(server, options));
  const backoff = { type: 'exponential', delay: 100 };
  const added = [
    await emails.add('welcome', { to: 'é' }, { attempts: 7, backoff }),
    ...(await emails.addBulk([
      { name: 'own id', data: [1], opts: { jobId: 'order-1' } },
      { name: 'no data', data: undefined },
      { name: 'prioritized', data: null, opts: { priority: 100_000 } },
    ])),
  ];
  expect(added[0]).toBeInstanceOf(Job);
  expect(added[1].id).toBe('order-1');
  await emails.close();
  await first.store.close();

  await server.start();
  buffered((await openStore({ path: first.path })).store, queueOn(server, options));
  const jobs = workOn(server, { prefix: '{app}' });
  await expect.poll(() => jobs.map(({ id }) => id)).toEqual(added.map(({ id }) => id));
  expect(jobs).toMatchObject([
    { name: 'welcome', data: { to: 'é' }, opts: { attempts: 7, backoff, removeOnFail: 10 } },
    { name: 'own id', data: [1], opts: { attempts: 4 } },
    { name: 'no data', data: {} },
    { name: 'prioritized', data: null, opts: { priority: 100_000 } },
  ]);
});

test('jobs keep their order through a restart of Redis, and each runs once', async () => {
  const server = await upRedis();
  const emails = buffered((await openStore()).store, queueOn(server));
  for (const value of range(300)) {
    if (value === 100) await expect.poll(() => emails.count()).toBeGreaterThan(0);
    if (value === 150) await server.kill();
    if (value === 250) await server.start();
    await emails.add('count', value);
  }
  const jobs = workOn(server);
  await expect.poll(() => jobs.map(({ data }) => data)).toEqual(range(300));
});

test('delays and deduplication act as in BullMQ', async () => {
  const server = await downRedis();
  const { store } = await openStore();
  const emails = buffered(store, queueOn(server));
  const dueAt = Date.now() + 3_600_000;
  const delayed = await emails.add('later', 0, { delay: 3_600_000 });
  for (const value of [1, 2]) await emails.add('first wins', value, { deduplication: { id: 'a' } });
  for (const value of [3, 4])
    await emails.add('last wins', value, { delay: 1, deduplication: { id: 'b', replace: true } });
  await server.start();
  await store.queue(NAME).onEmpty();

  const job = await emails.getJob(delayed.id);
  expect(job.timestamp + job.delay).toBeGreaterThanOrEqual(dueAt);
  expect(await waitingData(emails)).toEqual([1]);
  expect((await emails.getDelayed()).map(({ data }) => data)).toEqual([4, 0]);
  expect(await store.queue(NAME).deadLetters({ limit: 1 })).toEqual([]);
});

test('a bad job is refused at the call, and with it the rest of its addBulk', async () => {
  const { store } = await openStore();
  const emails = buffered(store, queueOn(await downRedis()));
  const badOptions = [
    [{ atempts: 3 }, /unknown option "atempts"/],
    [{ delay: '5' }, /delay must be/],
    [{ priority: -1 }, /priority must be/],
    [{ jobId: '123' }, /integers/],
    [{ jobId: 'a:b' }, /cannot contain :/],
    [{ jobId: 'meta' }, /keeps this jobId/],
    [{ sizeLimit: 3 }, /exceeds the limit/],
    [{ deduplication: {} }, /deduplication must be/],
  ];
  for (const [opts, wording] of badOptions) {
    const error = await failureOf(
      emails.addBulk([
        { name: 'good', data: 1 },
        { name: 'bad', data: 'text', opts },
      ]),
    );
    expect(error).toMatchObject({ code: 'ERR_INVALID_OPTION', message: expect.stringMatching(wording) });
  }
  for (const data of [1n, () => {}]) expect((await failureOf(emails.add('bad', data))).code).toBe('ERR_ENCODE');
  expect((await failureOf(emails.add({ to: 'no name' }))).code).toBe('ERR_INVALID_OPTION');
  expect(await emails.addBulk([])).toEqual([]);
  expect(await store.queue(NAME).peek({ limit: 1 })).toEqual([]);
});

test('the result is still the queue, and close delivers what it can', async () => {
  const server = await upRedis();
  const { store } = await openStore();
  const emails = buffered(store, queueOn(server));
  expect(emails).toBeInstanceOf(Queue);
  expect(emails.name).toBe('emails');
  expect(() => bullmq(emails)).toThrow(/not already buffered/);
  const job = await emails.add('a', 1);
  await expect.poll(() => job.getState()).toBe('waiting');
  await emails.add('a', 2);
  await emails.close();
  expect(await waitingData(queueOn(server))).toEqual([1, 2]);
  expect((await failureOf(emails.add('a', 3))).code).toBe('ERR_CLOSED');
});

test('queues of one name on two servers are not mixed up', async () => {
  const [one, other] = [await upRedis(), await upRedis()];
  const { store } = await openStore();
  const first = buffered(store, queueOn(one));
  const again = buffered(store, queueOn(one));
  expect(() => buffered(store, queueOn(other))).toThrow(/another server/);
  const second = buffered(store, queueOn(other), { name: 'other' });
  await first.add('a', 1);
  await again.add('a', 2);
  await second.add('a', 3);
  await expect.poll(() => Promise.all([first, second].map(waitingData))).toEqual([[1, 2], [3]]);
});

test('a pushed message reaches BullMQ at once with its delay, and an expired one never', async () => {
  const server = await downRedis();
  const { store } = await openStore();
  const target = queueOn(server);
  const queue = store.queue('jobs');
  queue.forward(bullmq(target));
  queue.push('expired', { ttlMs: 200 });
  const id = queue.push('later', { delayMs: 3_600_000, priority: 3, name: 'remind' });
  await expect.poll(async () => (await statsOf(store, 'jobs')).dropped).toBe(1);
  await server.start();
  await queue.onEmpty();
  expect(await target.getJobs()).toMatchObject([{ id, name: 'remind', data: 'later', opts: { priority: 3 } }]);
  expect((await target.getJob(id)).delay).toBeGreaterThan(3_500_000);
  expect((await target.getJob(id)).delay).toBeLessThanOrEqual(3_600_000 - 200);
});
