import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { open } from 'spillway';
import { expect, test } from 'vitest';
import { freezeOwner } from '../support/freeze.js';
import { startScript } from '../support/script.js';
import { openStore, range, statsOf, tempFolder } from '../support/store.js';

/** A message that takes exactly `sizeBytes` of the store. */
const sized = (sizeBytes, fill = 0) => Buffer.alloc(sizeBytes - 40, fill);
const full = expect.objectContaining({ code: 'ERR_STORE_FULL' });

test.each([
  [10_239, 9],
  [10_240, 10],
  [10_241, 10],
])('a store of %d bytes takes %d messages of 1 KiB, and again after a drain', async (maxBytes, count) => {
  const { store, events } = await openStore({ maxBytes });
  const queue = store.queue('q');
  queue.push(0);
  await queue.purge({ state: 'waiting' });
  for (const round of range(2)) {
    for (const _ of range(count)) queue.push(sized(1024));
    expect(() => queue.push(sized(1024))).toThrow(full);
    expect(queue.tryPush(sized(1024))).toBeUndefined();
    await store.stats();
    expect(store.health()).toEqual({ accepting: false, reason: expect.stringContaining('maxBytes') });
    expect(await store.stats()).toMatchObject({ usedBytes: count * 1024, maxBytes });
    const consumer = queue.consume(() => {});
    await queue.onEmpty();
    await consumer.close();
    expect(store.health()).toEqual({ accepting: true });
    expect(events.pressure).toHaveLength(round + 1);
  }
});

test('one thread never overshoots maxBytes, however fast it pushes', async () => {
  const { store } = await openStore({ maxBytes: 3_000_000 });
  const queue = store.queue('q');
  let accepted = 0;
  for (const _ of range(200_000)) if (queue.tryPush(sized(128))) accepted++;
  const { usedBytes, queues } = await store.stats();
  expect(queues.q.waiting).toBe(accepted);
  expect(usedBytes).toBeGreaterThan(2_999_000);
  expect(usedBytes).toBeLessThanOrEqual(3_000_000);
});

test('what can never fit is refused at once, and pushMany is all or nothing', async () => {
  const { store } = await openStore({ maxBytes: 10_240 });
  const queue = store.queue('q');
  expect(() => queue.push(sized(10_248))).toThrow(expect.objectContaining({ code: 'ERR_MESSAGE_TOO_LARGE' }));
  queue.pushMany(range(6).map(() => sized(1024)));
  expect(() => queue.pushMany(range(6).map(() => sized(1024)))).toThrow(full);
  expect((await statsOf(store, 'q')).waiting).toBe(6);
});

test('limits are stored, and an opening without them keeps them', async () => {
  const { store, path } = await openStore({ maxBytes: 2048, overflow: 'drop-oldest' });
  await store.close();
  const again = (await openStore({ path })).store;
  for (const fill of range(5)) again.queue('q').push(sized(1024, fill));
  expect(await again.stats()).toMatchObject({ maxBytes: 2048, queues: { q: { waiting: 2, dropped: 3 } } });
});

test('drop-oldest levels the queues, takes the oldest of any priority, and counts each', async () => {
  const { store, events } = await openStore({ maxBytes: 100_000, overflow: 'drop-oldest', maxWaitMs: 30_000 });
  const queues = ['a', 'b', 'c'].map((name) => store.queue(name));
  const queueOf = (n) => ((n * n) % 7) % 3;
  for (const n of range(30_000)) queues[queueOf(n)].push(n, { priority: n % 5 === 0 ? 1 : 0 });
  const stats = await store.stats();
  const kept = [];
  for (const [index, queue] of queues.entries()) {
    const own = (await queue.peek({ limit: Infinity })).map(({ data }) => data).sort((left, right) => left - right);
    const pushed = range(30_000).filter((n) => queueOf(n) === index);
    expect(own).toEqual(pushed.slice(-own.length));
    expect(stats.queues[queue.name].usedBytes).toBeGreaterThan(33_000);
    kept.push(...own);
  }
  expect(stats.usedBytes).toBeGreaterThan(99_900);
  expect(stats.usedBytes).toBeLessThanOrEqual(100_000);
  expect(events.drop.reduce((sum, { count }) => sum + count, 0)).toBe(30_000 - kept.length);
  expect(new Set(events.drop.map(({ reason }) => reason))).toEqual(new Set(['overflow']));
});

test('messages expire where they wait, with nobody reading, and free their space', async () => {
  const { store, events } = await openStore();
  const queue = store.queue('q');
  for (const n of range(3000)) queue.push(n, n % 3 === 0 ? { ttlMs: 20 + (n % 50) } : undefined);
  await expect.poll(() => statsOf(store, 'q')).toMatchObject({ waiting: 2000, dropped: 1000, usedBytes: 2000 * 48 });
  expect((await queue.peek({ limit: 4 })).map(({ data }) => data)).toEqual([1, 2, 4, 5]);
  expect(events.drop.reduce((sum, { count }) => sum + count, 0)).toBe(1000);
});

test('purge takes one state of one queue, however large', async () => {
  const { store } = await openStore({ maxWaitMs: 30_000 });
  const queue = store.queue('q');
  store.queue('other').push(1);
  for (const n of range(300_000)) queue.push(n);
  for (const n of range(1500)) queue.push(n, { delayMs: 60_000 + n });
  await expect(queue.purge()).rejects.toThrow(/state is required/);
  expect(await queue.purge({ state: 'waiting' })).toBe(300_000);
  expect(await statsOf(store, 'q')).toMatchObject({ waiting: 0, delayed: 1500 });
  expect(await queue.purge({ state: 'delayed' })).toBe(1500);
  expect(await store.stats()).toMatchObject({
    usedBytes: 48,
    queues: { q: { dropped: 301_500 }, other: { waiting: 1 } },
  });
});

test('onEmpty waits for delayed messages, and can be aborted', async () => {
  const { store } = await openStore();
  const queue = store.queue('q');
  await queue.onEmpty();
  queue.push(1, { delayMs: 60_000 });
  await expect(queue.onEmpty({ signal: AbortSignal.timeout(50) })).rejects.toMatchObject({ name: 'TimeoutError' });
  const empty = queue.onEmpty();
  await queue.purge({ state: 'delayed' });
  await empty;
});

test('stats tell the age of the oldest message', async () => {
  const { store } = await openStore();
  store.queue('q').push(1, { priority: 9 });
  await sleep(60);
  store.queue('q').push(2);
  store.queue('unused');
  const { queues } = await store.stats();
  expect(queues.q.oldestAgeMs).toBeGreaterThanOrEqual(50);
  expect(queues.unused).toMatchObject({ waiting: 0, oldestAgeMs: 0 });
});

test('a full lane blocks push for maxWaitMs once, then fails at once until there is room', async () => {
  const path = tempFolder();
  const owner = startScript(
    `import { open } from 'spillway';
     await open(JSON.parse(process.env.INPUT));
     console.log('ready');
     setInterval(() => {}, 1000);`,
    { path },
  );
  await owner.printed('ready');
  const { store } = await openStore({ path, laneBytes: 65_536, maxWaitMs: 300 });
  const queue = store.queue('q');
  const frozen = freezeOwner(path);
  await sleep(100);
  let accepted = 0;
  while (queue.tryPush(sized(128))) accepted++;
  const startMs = performance.now();
  for (const _ of range(1000))
    expect(() => queue.push(sized(128))).toThrow(expect.objectContaining({ code: 'ERR_RING_FULL' }));
  expect(performance.now() - startMs).toBeGreaterThanOrEqual(300);
  expect(store.health()).toEqual({ accepting: false, reason: expect.stringContaining('lane') });
  frozen.thaw();
  await store.stats();
  queue.push(sized(128));
  expect(store.health().accepting).toBe(true);
  expect((await statsOf(store, 'q')).waiting).toBe(accepted + 1);
});

test('trouble that nobody listens for is a process warning', async () => {
  await using store = await open({ path: tempFolder() });
  const warned = once(process, 'warning');
  store.queue('q').push(1, { ttlMs: 1 });
  expect((await warned)[0]).toMatchObject({
    name: 'SpillwayWarning',
    message: expect.stringContaining('"q" dropped 1'),
  });
});

test('the same trouble on a thousand queues is ten warnings', async () => {
  const script = startScript(
    `import { open } from 'spillway';
     const store = await open(JSON.parse(process.env.INPUT));
     for (let index = 0; index < 1000; index++) store.queue('q' + index).push(1, { ttlMs: 1 });
     while ((await store.stats()).messages.waiting > 0);
     await store.close();`,
    { path: tempFolder() },
  );
  expect(await script.ended).toMatchObject({ code: 0 });
  expect(script.stderr.match(/SPILLWAY_DROP/g)).toHaveLength(10);
});

test.each([
  [true, 0],
  [false, 1],
])('with a listener on the main thread: %s, three workers make %d warnings', async (listens, count) => {
  const script = startScript(
    `import { once } from 'node:events';
     import { Worker } from 'node:worker_threads';
     import { open } from 'spillway';
     const { path, listens } = JSON.parse(process.env.INPUT);
     const store = await open({ path });
     if (listens) store.on('drop', () => {});
     const source = \`import('spillway').then(async ({ open }) => {
       const { parentPort, workerData } = await import('node:worker_threads');
       const store = await open(workerData);
       parentPort.postMessage(await store.stats());
       parentPort.once('message', () => store.close());
     });\`;
     const workers = [1, 2, 3].map(() => new Worker(source, { eval: true, workerData: { path } }));
     await Promise.all(workers.map((worker) => once(worker, 'message')));
     store.queue('q').push(1, { ttlMs: 1 });
     await store.queue('q').onEmpty();
     for (const worker of workers) worker.postMessage('close');`,
    { path: tempFolder(), listens },
  );
  expect(await script.ended, script.stderr).toMatchObject({ code: 0 });
  expect(script.stderr.split('SpillwayWarning').length - 1).toBe(count);
});

test('a store is healthy again soon after a refusal, if smaller pushes are accepted', async () => {
  const { store } = await openStore({ maxBytes: 3_000_000 });
  const queue = store.queue('q');
  queue.push(sized(1_500_000));
  await store.stats();
  queue.push(0);
  expect(queue.tryPush(sized(2_000_000))).toBeUndefined();
  expect(store.health().accepting).toBe(false);
  for (const _ of range(80)) queue.push(sized(1024));
  expect(store.health()).toEqual({ accepting: true });
});
