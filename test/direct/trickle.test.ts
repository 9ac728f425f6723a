import { setTimeout as sleep } from 'node:timers/promises';
import { expect, onTestFinished, test } from 'vitest';
import { readSeal } from '../../dist/wal/seal.js';
import { startPeer } from '../process/support.js';
import { resume, suspend } from '../support/freeze.js';
import { ownerPid } from '../support/owner.js';
import { openStore, range, tempFolder } from '../support/store.js';
import { commitOf, lengthOf, NEVER, onceOnly, warmUp } from './support.js';

const READERS = {
  consume: (queue, got) => queue.consume(({ data }) => got.push(data)),
  consumeBatch: (queue, got) => queue.consumeBatch((jobs) => got.push(...jobs.map(({ data }) => data))),
  async pull(queue, got) {
    for await (const job of queue.pull()) job.ack(got.push(job.data));
  },
  'a once-only forwarder': (queue, got) => queue.forward(onceOnly(got)),
  'another forwarder': (queue, got) => queue.forward({ ...onceOnly(got), onceOnly: false }),
};
const OPTIONS = [undefined, { name: 'n', headers: { a: 1 } }, { ttlMs: 600_000 }, { priority: -3 }, { attempts: 2 }];

async function tapped(start, options = NEVER) {
  const { store, path, events } = await openStore(options);
  const [queue, got] = [store.queue('q'), []];
  start(queue, got);
  await warmUp(queue);
  got.length = 0;
  return { store, path, events, queue, got };
}

function freezeEngine(path) {
  const pid = ownerPid(path);
  suspend(pid);
  onTestFinished(() => resume(pid));
  return () => resume(pid);
}

test.each(Object.keys(READERS))(
  'a trickle reaches %s past a frozen engine, and is counted afterwards',
  async (name) => {
    const { path, queue, got } = await tapped(READERS[name]);
    const thaw = freezeEngine(path);
    for (const number of range(200)) {
      queue.push(number, OPTIONS[number % OPTIONS.length]);
      await lengthOf(got, number + 1);
    }
    thaw();
    expect(got).toEqual(range(200));
    expect(await queue.stats()).toMatchObject({ waiting: 0, active: 0, totals: { pushed: 201, delivered: 201 } });
    expect(got).toHaveLength(200);
  },
);

test.each(['consume', 'a once-only forwarder'])(
  'pushes of other threads and processes reach %s in their order, with no commit',
  async (name) => {
    const { path, queue, got } = await tapped(READERS[name]);
    const peers = await Promise.all(['worker', 'process', 'process'].map((kind) => startPeer(kind).open({ path })));
    for (const peer of peers) await peer.run(({ queue }) => queue.push('declared'));
    await warmUp(queue);
    got.length = 0;
    const before = commitOf(path);
    for (const number of range(90)) {
      await peers[number % 3].run(({ queue }, number) => queue.push(number), number);
      if (number % 10 === 9) await lengthOf(got, number + 1);
    }
    expect(got).toEqual(range(90));
    // The history is saved once, and a pusher that loses its processor in mid-push costs two more.
    expect(commitOf(path) - before).toBeLessThan(10);
  },
);

test('what nobody takes is stored once in each syncIntervalMs, which is kept with the store', async () => {
  const path = tempFolder();
  await (await openStore({ path, ...NEVER })).store.close();
  const { store } = await openStore({ path });
  const queue = store.queue('q');
  await store.stats();
  queue.push(0);
  await queue.stats();
  for (const number of range(30)) await sleep(10, queue.push(number));
  expect(readSeal(path).messageCount).toBe(1);

  await openStore({ path, syncIntervalMs: 200 });
  await expect.poll(() => readSeal(path).messageCount).toBe(31);
  const [before, startMs] = [commitOf(path), performance.now()];
  for (const number of range(100)) await sleep(5, queue.push(number));
  await expect.poll(() => readSeal(path).messageCount).toBe(131);
  expect(commitOf(path) - before).toBeLessThanOrEqual((performance.now() - startMs) / 170 + 2);
});

test.each([0, 1.5, 60_001, '100'])('a syncIntervalMs of %j is refused', async (syncIntervalMs) => {
  await expect(openStore({ syncIntervalMs })).rejects.toThrow(/syncIntervalMs must be/);
});

test('a job whose thread is blocked is stored unasked, and goes to another consumer', async () => {
  const path = tempFolder();
  const blocked = await startPeer('process').open({ path });
  await blocked.run(async ({ queue }) => {
    queue.consume(() => {});
    queue.push('first');
    await queue.onEmpty();
  });
  const { store } = await openStore({ path, ...NEVER });
  const got = [];
  READERS.consume(store.queue('q'), got);
  await store.stats();
  blocked.run(({ queue }) => queue.push('second') && Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0));
  await expect.poll(() => got).toEqual(['second']);
});

test('a consumer with no free slot leaves the next job to another at once', async () => {
  const started = [];
  const hold = (name) => (job) => job.data === 'first' || new Promise(() => started.push(name));
  const { queue } = await tapped((queue) => ['a', 'b'].map((name) => queue.consume(hold(name))));
  queue.push(1);
  queue.push(2);
  await lengthOf(started, 2);
  expect(started.sort()).toEqual(['a', 'b']);
});

test('an urgent message overtakes one that is still in the lane, and one that has expired there is dropped', async () => {
  const { queue, got, events } = await tapped(READERS.consume);
  queue.push('plain');
  queue.push('urgent', { priority: -1 });
  await lengthOf(got, 2);
  await queue.stats();
  queue.push('expired', { ttlMs: 1 });
  for (const untilMs = Date.now() + 3; Date.now() < untilMs; );
  await expect.poll(() => events.drop).toEqual([{ queue: 'q', count: 1, reason: 'expired' }]);
  expect(got).toEqual(['urgent', 'plain']);
});

test('get, stats, purge, pause and cancel see a job that started from the lane, and one that waits there', async () => {
  const jobs = [];
  const { queue } = await tapped((queue) =>
    queue.consume((job) => job.data === 'first' || new Promise(() => jobs.push(job))),
  );
  const running = queue.push('running');
  await lengthOf(jobs, 1);
  const waiting = queue.push('waiting');
  expect(await queue.get(running)).toMatchObject({ state: 'active', pid: process.pid });
  expect(await queue.get(waiting)).toMatchObject({ state: 'waiting' });
  expect(await queue.stats()).toMatchObject({ waiting: 1, active: 1 });
  expect(await queue.purge({ state: 'waiting' })).toBe(1);
  expect(await queue.cancel(running)).toBe(true);
  await expect.poll(() => jobs[0].signal.reason?.code).toBe('ERR_JOB_CANCELLED');
});

test('a paused queue gives nothing from the lanes', async () => {
  const { queue, got } = await tapped(READERS.consume);
  await queue.pause();
  queue.push(1);
  await sleep(50);
  expect(got).toEqual([]);
  await queue.resume();
  await expect.poll(() => got).toEqual([1]);
});

test('the history and the totals tell when a job ended, however much later it is counted', async () => {
  const { queue, got } = await tapped(READERS.consume);
  const before = (await queue.stats()).totals.residenceMs;
  const id = queue.push(1);
  await lengthOf(got, 1);
  const endedAt = Date.now();
  await sleep(100);
  const [outcome] = await queue.history();
  expect(outcome).toMatchObject({ id, outcome: 'completed', attempt: 1 });
  expect(outcome.finishedAt).toBeLessThanOrEqual(endedAt);
  expect((await queue.stats()).totals.residenceMs - before).toBe(outcome.finishedAt - outcome.enqueuedAt);
});

test('a message that was forwarded from the lane keeps the outcome that its push asked for', async () => {
  const { queue, got } = await tapped(READERS['another forwarder']);
  const id = queue.push(1, { keepResultsMs: 60_000 });
  await lengthOf(got, 1);
  expect(await queue.get(id)).toMatchObject({ state: 'completed' });
});

test.each([
  ['lane', { laneBytes: 65_536 }],
  ['store', { maxBytes: 20_000 }],
])('delivered messages do not fill a small %s', async (_, options) => {
  const { queue, got } = await tapped(READERS.consume, { ...NEVER, ...options });
  for (const number of range(100)) {
    queue.push('x'.repeat(2000));
    await lengthOf(got, number + 1);
  }
  expect((await queue.stats()).totals).toMatchObject({ delivered: 101, refused: 0 });
});

test('more jobs at once than a tap has cells, and more queues than there are taps, all run once', async () => {
  const { store } = await openStore(NEVER);
  const got = [];
  const queues = range(140).map((number) => store.queue(`q${number}`));
  const all = new Promise((resolve) => {
    for (const queue of queues)
      queue.consume(({ data }) => data === 'first' || (got.push(data) === 240 ? resolve() : all), { concurrency: 200 });
  });
  await Promise.all(queues.map(warmUp));
  for (const number of range(240)) queues[Math.max(0, number - 100)].push(number);
  await all;
  await Promise.all(queues.map((queue) => queue.onEmpty()));
  expect(got.sort((left, right) => left - right)).toEqual(range(240));
});

test('the taps of readers that have gone are used again', async () => {
  const { store, path } = await openStore(NEVER);
  const queue = store.queue('q');
  for (const _ of range(140)) {
    const consumer = queue.consume(() => {});
    await queue.stats();
    await consumer.close();
  }
  const got = [];
  READERS.consume(queue, got);
  await warmUp(queue);
  freezeEngine(path);
  queue.push(1);
  await expect.poll(() => got).toEqual(['first', 1]);
});

test('a burst keeps to the batch sizes that it would have had from the store', async () => {
  const sizes = [];
  const { store, queue } = await tapped((queue) =>
    queue.consumeBatch((jobs) => sizes.push(jobs.length), { batchSize: 500 }),
  );
  for (const number of range(500)) queue.push(number);
  await lengthOf(sizes, 2);
  expect(sizes).toEqual([1, 500]);

  const [path, counts] = [tempFolder(), []];
  const large = (await openStore({ path, laneBytes: 2 ** 25, ...NEVER })).store.queue('q');
  large.forward({ send: async (messages) => counts.push(messages.length) });
  await Promise.all([warmUp(large), store.close()]);
  for (const _ of range(15)) large.push('x'.repeat(100_000));
  await expect.poll(() => counts.reduce((sum, count) => sum + count)).toBe(16);
  expect(Math.max(...counts)).toBeLessThanOrEqual(10);
});

test('the largest message for a lane fits it beside delivered ones, without waiting', async () => {
  const { queue, got } = await tapped(READERS.consume, { ...NEVER, laneBytes: 2 ** 20 });
  queue.push('x'.repeat(470_000));
  await queue.onEmpty();
  queue.push('x'.repeat(60_000));
  await lengthOf(got, 2);
  expect(queue.tryPush('x'.repeat(520_000))).toBeDefined();
});

test("near a queue's own limit, a push is stored at once, so that other threads count it", async () => {
  const { store, path } = await openStore(NEVER);
  const queue = store.queue('q', { maxBytes: 100_000 });
  queue.push(0);
  await queue.stats();
  queue.push(1);
  await expect.poll(() => readSeal(path).messageCount).toBe(2);
});
