import { expect, onTestFinished, test } from 'vitest';
import { Rig, statsCall } from '../model/rig.js';
import { startScript } from '../support/script.js';
import { openStore, range, tempFolder } from '../support/store.js';
import { folderBytes, MiB } from './world.js';

async function startRig(maxBytes) {
  const rig = await Rig.start();
  onTestFinished(() => rig.stop());
  rig.turn(['configure', { maxBytes }]);
  const rest = (forMs = 0) => {
    for (const stepMs of [forMs, forMs]) {
      rig.steadyMs += stepMs + 200;
      while (rig.engine.runTurn() === 'busy') rig.steadyMs++;
    }
  };
  return { rig, client: rig.connect(1, 4 * MiB), rest };
}

/** How many rows the engine reads during `work`, which is what its time and memory follow. */
function countReads(rig, work) {
  const { rows } = rig;
  const { get, keys } = Object.getPrototypeOf(rows);
  let count = 0;
  rows.get = (key) => ++count && get.call(rows, key);
  rows.keys = (...range) => {
    const found = keys.apply(rows, range);
    count += found.length;
    return found;
  };
  work();
  delete rows.get;
  delete rows.keys;
  return count;
}

test('idle queues are not read by a turn, a push or a start', async () => {
  const { rig, client, rest } = await startRig(2 ** 30);
  for (const index of range(10_000)) rig.push(client, `idle-${index}`, 10, index % 2 ? { ttlMs: 1 } : { delayMs: 9e9 });
  rig.wallMs += 10;
  rest(6000);
  const reads = countReads(rig, () => {
    rig.restart();
    rest();
    rig.push(client, 'busy', 10);
    rest();
  });
  expect(reads).toBeLessThan(20);
  expect(rig.turn(statsCall('idle-0', 'idle-1'))[0]).toMatchObject({
    queueCount: 10_001,
    messages: { waiting: 1, delayed: 5000 },
    queues: [
      ['idle-0', { delayed: 1 }],
      ['idle-1', { waiting: 0, totals: { pushed: 1, dropped: 1 } }],
    ],
  });

  rig.wallMs += 9e9;
  rest(6000);
  expect(rig.turn(statsCall())[0].messages).toEqual({ waiting: 5001, delayed: 0, dead: 0 });
  expect(rig.verify().problems).toEqual([]);
});

test('a reader that waits on an empty queue is not asked until the queue changes', async () => {
  const { rig, client, rest } = await startRig(2 ** 30);
  let askedCount = 0;
  const granted = [];
  for (const index of range(100)) {
    const request = {
      queue: `q${index}`,
      consumer: 1,
      holder: client.holder,
      pid: 1,
      count: 1,
      attempts: 1,
      maxPerSecond: Infinity,
    };
    Object.defineProperty(request, 'concurrency', { get: () => ++askedCount && 1 });
    rig.engine.submit({ name: 'takeJobs', request, reply: () => granted.push(index) });
  }
  rest(6000);
  askedCount = 0;
  rig.push(client, 'q7', 10);
  rest(6000);
  expect([granted, askedCount]).toEqual([[7], 1]);
});

test('a small store forgets the totals of idle queues before they outgrow it, and keeps those with limits', async () => {
  const { rig, client, rest } = await startRig(2 * MiB);
  client.pusherOf('limited').queue.configure({ maxBytes: 5000 });
  for (const round of range(30)) {
    for (const index of range(1000)) expect(rig.push(client, `${round}-${index}`, 10, { ttlMs: 1 })).toBeDefined();
    rig.wallMs += 10;
    rest(round % 3 === 0 ? 6000 : 0);
    expect(folderBytes(rig.folder)).toBeLessThan(24 * MiB);
  }
  rest(6000);
  for (const index of range(1000)) rig.push(client, `0-${index}`, 10);
  const [{ queues, queueCount }] = rig
    .turn(['stats', { names: ['limited'], queueLimit: Infinity, idleLimit: 0 }], ['flush', {}])
    .slice(0, 1);
  expect(queueCount).toBeLessThan(4000);
  expect(queues[0][1].maxBytes).toBe(5000);
  expect(
    queues
      .slice(1)
      .map(([name]) => name)
      .sort(),
  ).toEqual(
    range(1000)
      .map((index) => `0-${index}`)
      .sort(),
  );
  expect(rig.verify().problems).toEqual([]);
});

test('a great many tiny queues count for the disk that they take', async () => {
  const { rig, client, rest } = await startRig(8 * MiB);
  let acceptedCount = 0;
  for (const _ of range(20)) {
    for (let left = 40_000; left > 0 && rig.push(client, `tenant-${acceptedCount}`, 1); left--) acceptedCount++;
    rest();
    expect(folderBytes(rig.folder)).toBeLessThan(36 * MiB);
  }
  expect(acceptedCount).toBeGreaterThan(10_000);
});

test('stats list every queue that holds messages, and few of the idle ones unless asked', async () => {
  const { store, path } = await openStore();
  for (const index of range(7000)) store.queue(`q${index}`).push(index, index % 2 ? { ttlMs: 1 } : undefined);
  await expect.poll(async () => (await store.stats()).messages.waiting).toBe(3500);
  await store.close();

  const again = (await openStore({ path })).store;
  const { queues, queueCount } = await again.stats();
  expect([queueCount, Object.keys(queues).length]).toEqual([7000, 3600]);
  expect(Object.values(queues).filter(({ waiting, oldestAgeMs }) => waiting === 1 && oldestAgeMs > 0)).toHaveLength(
    3500,
  );
  expect(Object.keys((await again.stats({ includeIdle: true })).queues)).toHaveLength(7000);
  const listedIn = (metrics) => metrics.match(/^spillway_pushed_total/gm).length;
  expect(listedIn(await again.metrics())).toBe(1000);
  expect(listedIn(await again.metrics({ maxQueues: 5000 }))).toBe(3500);
  expect(listedIn(await again.metrics({ maxQueues: Infinity }))).toBe(7000);
  expect(await again.metrics({ maxQueues: 0 })).toContain('spillway_buffer_messages{state="waiting"} 3500\n');
  expect((await again.queue('q1').stats()).totals).toMatchObject({ pushed: 1, dropped: 1 });
  expect(await again.close()).toEqual({ remaining: 3500 });
});

test("the application's heap does not grow with the queues that it has used", async () => {
  const script = startScript(
    `import { open } from 'spillway';
     const store = await open(JSON.parse(process.env.INPUT));
     for (let round = 0; round < 2; round++) {
       for (let first = 0; first < 5000; first += 100) {
         await Promise.all(Array.from({ length: 100 }, async (_, index) => {
           const queue = store.queue(round + '-' + (first + index));
           const consumer = queue.consume(() => {});
           queue.push(1);
           await queue.onEmpty();
           await consumer.close();
         }));
       }
       gc();
       console.log(process.memoryUsage().heapUsed);
     }`,
    { path: tempFolder() },
    { flags: ['--expose-gc', '--max-old-space-size=48'] },
  );
  expect(await script.ended, script.stderr).toMatchObject({ code: 0 });
  expect(script.lines[1] - script.lines[0]).toBeLessThan(500_000);
});
