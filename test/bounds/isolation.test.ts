import { statSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { queueKeyOf } from '../../src/ring/envelope.js';
import { resume, suspend } from '../support/freeze.js';
import { ownerPid } from '../support/owner.js';
import { startScript } from '../support/script.js';
import { openStore, range } from '../support/store.js';
import { folderBytes, MiB } from './world.js';

const line = 'x'.repeat(200);
const full = (message) => expect.objectContaining({ code: 'ERR_STORE_FULL', message: expect.stringMatching(message) });

/** Pushes until the store or the queue refuses, or until `maxCount`. */
async function flood(store, queue, maxCount, value = line) {
  let count = 0;
  for (let refusals = 0; count < maxCount && refusals < 2; ) {
    if (queue.tryPush(value)) count++;
    else await store.stats().then(() => refusals++);
  }
  await store.stats();
  return count;
}

describe.each(['reject', 'drop-oldest'])('under %s', (overflow) => {
  test.each(['before', 'after'])('a flood costs no order of a queue that is first used %s it', async (when) => {
    const { store } = await openStore({ maxBytes: 8 * MiB, overflow });
    const [logs, orders] = [store.queue('logs'), store.queue('orders')];
    const ran = [];
    const consume = () => orders.consume(({ data }) => void ran.push(data));
    if (when === 'before') consume();
    await flood(store, logs, 60_000);
    expect((await logs.stats()).usedBytes).toBeGreaterThan(8 * MiB - 300);
    if (when === 'after') consume();
    for (const order of range(200)) {
      for (const _ of range(100)) logs.tryPush(line);
      orders.push(order, { headers: { padding: line.repeat(10) } });
    }
    await orders.onEmpty();
    expect(ran).toEqual(range(200));
    expect((await store.stats()).usedBytes).toBeLessThanOrEqual(8 * MiB);
  });

  test('jobs that all fail alike grow by a few dozen bytes, and cost another queue nothing', async () => {
    const { store } = await openStore({ maxBytes: MiB, overflow });
    const [jobs, other] = [store.queue('jobs'), store.queue('other')];
    other.pushMany(range(1000));
    const count = await flood(store, jobs, 14_000, 'x'.repeat(22));
    jobs.consume(() => Promise.reject(new Error('the database is away')), {
      attempts: 2,
      backoff: () => 0,
      concurrency: 500,
    });
    await jobs.onEmpty();
    const stats = await store.stats();
    expect(stats.queues).toMatchObject({ jobs: { dead: count, dropped: 0 }, other: { waiting: 1000, dropped: 0 } });
    expect(stats.queues.jobs.usedBytes / count).toBeLessThan(64 + 49);
    expect(stats.usageRatio).toBeGreaterThan(1.4);
    expect(() => jobs.push(1)).toThrow(full(/"jobs", mostly with dead letters/));
    other.push('more');
    expect(await other.stats()).toMatchObject({ waiting: 1001, dropped: 0 });
    const [{ error }] = await jobs.deadLetters({ limit: 1 });
    expect(error.stack).toMatch(/^Error: the database is away\n +at /);
    await jobs.purge({ state: 'dead' });
    expect((await jobs.stats()).usedBytes).toBe(0);
  });

  test('three hundred floods leave room for a queue that is being drained', async () => {
    const { store } = await openStore({ maxBytes: 4 * MiB, overflow });
    for (const index of range(300)) await flood(store, store.queue(`flood-${index}`), index === 0 ? 20_000 : 200);
    const orders = store.queue('orders');
    orders.consume(() => {});
    for (const _ of range(200)) orders.push(line);
    await orders.onEmpty();
    expect((await orders.stats()).totals).toMatchObject({ delivered: 200, dropped: 0 });
    expect((await store.stats()).usageRatio).toBeLessThanOrEqual(overflow === 'reject' ? 1.25 : 1);
  });
});

test('drop-oldest takes from the flood, not from an older queue that nobody reads', async () => {
  const { store, events } = await openStore({ maxBytes: 2 * MiB, overflow: 'drop-oldest' });
  await flood(store, store.queue('kept'), 2000);
  await flood(store, store.queue('logs'), 30_000);
  await flood(store, store.queue('late'), 2000);
  expect(new Set(events.drop.map(({ queue }) => queue))).toEqual(new Set(['logs']));
});

test('a queue that rejects grows at the cost of a larger one that drops, until they are level', async () => {
  const { store } = await openStore({ maxBytes: 16 * MiB });
  await flood(store, store.queue('logs', { overflow: 'drop-oldest' }), 80_000);
  const mail = store.queue('mail');
  while ((await flood(store, mail, 100_000)) > 0);
  const { queues, usedBytes } = await store.stats();
  expect(queues.mail.dropped).toBe(0);
  expect(queues.mail.usedBytes / queues.logs.usedBytes).toBeCloseTo(1, 1);
  expect(usedBytes).toBeLessThanOrEqual(16 * MiB + 1000);
});

test('the error at the cap names the queue and the state that fill the store', async () => {
  const { store } = await openStore({ maxBytes: 100_000 });
  const reminders = store.queue('reminders');
  const fill = (queue, options) => () => {
    for (;;) queue.push(line, options);
  };
  expect(fill(reminders, { delayMs: 60_000 })).toThrow(full(/"reminders", mostly with delayed messages/));
  await store.stats();
  expect(fill(store.queue('other'))).toThrow(full(/"reminders", mostly with delayed messages/));
  expect(store.health().reason).toMatch(/"reminders", mostly with delayed/);
});

test('threads count what the others have pushed before the engine does', async () => {
  const { store, path } = await openStore({ maxBytes: 2 * MiB });
  const source = `import { open } from 'spillway';
    const queue = (await open(JSON.parse(process.env.INPUT))).queue('q');
    console.log('ready');
    process.stdin.once('data', () => { while (queue.tryPush('x'.repeat(200))); process.exit(); });`;
  const scripts = range(4).map(() => startScript(source, { path }));
  for (const script of scripts) await script.printed('ready');
  const owner = ownerPid(path);
  suspend(owner);
  try {
    for (const script of scripts) script.child.stdin.write('go');
    for (const script of scripts) await script.ended;
  } finally {
    resume(owner);
  }
  const { usedBytes } = await store.stats();
  expect(usedBytes).toBeGreaterThan(2 * MiB - 1000);
  expect(usedBytes).toBeLessThanOrEqual(2 * MiB + 4 * 65_536);
});

test('queues that never end their jobs leave cells for the others', async () => {
  const { store } = await openStore();
  const heldCounts = range(4).map(() => 0);
  for (const index of range(4)) {
    const hoarder = store.queue(`hoarder-${index}`);
    hoarder.pushMany(range(20_000));
    void (async () => {
      for await (const _ of hoarder.pull()) heldCounts[index]++;
    })();
    if (index === 0) await expect.poll(() => heldCounts[0], { timeout: 50_000 }).toBe(16_384);
  }
  await expect.poll(() => heldCounts[1] + heldCounts[2] + heldCounts[3]).toBeGreaterThan(3000);
  const other = store.queue('other');
  other.consume(() => {}, { concurrency: 10 });
  other.pushMany(range(1000));
  await other.onEmpty();
  expect(heldCounts[0]).toBe(16_384);
});

test('one survivor in a hundred does not keep its block', async () => {
  const { store, path } = await openStore({ maxBytes: 4 * MiB, maxWaitMs: 30_000 });
  const queue = store.queue('q');
  for (let n = 0; n < 500_000; ) {
    if (queue.tryPush(n, n % 100 === 0 ? undefined : { ttlMs: 1, name: 'x'.repeat(100) })) n++;
    else await store.stats();
  }
  await expect.poll(() => queue.stats()).toMatchObject({ waiting: 5000 });
  expect(statSync(join(path, 'data.mdb')).size).toBeLessThan(20 * MiB);
  expect(folderBytes(path)).toBeLessThan(28 * MiB);
  expect((await queue.peek({ limit: Infinity })).map(({ data }) => data)).toEqual(range(5000).map((n) => n * 100));
});

test('scattered delays take no more room than one, and are listed and promoted in order', async () => {
  const { store, path } = await openStore({ maxWaitMs: 30_000 });
  const queue = store.queue('q');
  for (const n of range(100_000)) {
    queue.push(n, { delayMs: 86_400_000 + ((n * 7919) % 100_003) * 25_000 });
    if (n % 100 === 0) await store.stats();
  }
  expect(statSync(join(path, 'data.mdb')).size).toBeLessThan(2 * (await queue.stats()).usedBytes + 4 * MiB);
  const listed = await queue.peek({ limit: Infinity });
  expect(listed.map(({ dueAt }) => dueAt)).toEqual(
    listed.map(({ dueAt }) => dueAt).sort((left, right) => left - right),
  );
  expect(new Set(listed.map(({ data }) => data)).size).toBe(100_000);
  expect(await queue.promoteDelayed()).toBe(100_000);
  expect((await queue.peek({ limit: Infinity })).map(({ data }) => data)).toEqual(listed.map(({ data }) => data));
});

test('errors that all differ keep their message and stack', async () => {
  const { store } = await openStore();
  const queue = store.queue('q');
  queue.pushMany(range(2000));
  queue.consume(({ data }) => Promise.reject(Object.assign(new RangeError(`no user ${data} $&`), { code: 'E' })), {
    attempts: 1,
  });
  await queue.onEmpty();
  for (const { data, error } of await queue.deadLetters({ limit: Infinity })) {
    expect(error).toMatchObject({ name: 'RangeError', code: 'E', message: `no user ${data} $&` });
    expect(error.stack.startsWith(`RangeError: no user ${data} $&\n    at `)).toBe(true);
  }
  expect((await queue.stats()).usedBytes / 2000).toBeLessThan(300);
});

test('errors that would fill the store give way, and the letters stay', async () => {
  const { store } = await openStore({ maxBytes: MiB });
  const queue = store.queue('q');
  queue.pushMany(range(3000));
  queue.consume(({ data }) => Promise.reject(new Error(`${data}`.padEnd(1500))), { attempts: 1, concurrency: 100 });
  await queue.onEmpty();
  const names = (await queue.deadLetters({ limit: Infinity })).map(({ error }) => error.name);
  expect([names.length, names[0], names.at(-1)]).toEqual([3000, 'Error', 'ErrorNotKept']);
  expect((await store.stats()).usageRatio).toBeLessThan(1);
});

test('a thread learns a cap that had no slot as soon as the engine has seen the queue', async () => {
  // One more than the slots that they share.
  const names = range(50_000)
    .map((n) => `q${n}`)
    .filter((name) => (queueKeyOf(name) & 0x3ff0) === 0)
    .slice(0, 17);
  const first = await openStore();
  for (const name of names) first.store.queue(name, { maxBytes: 200_000 }).push(0);
  await first.store.close();
  const { store, path } = await openStore({ path: first.path });
  expect(names).toHaveLength(17);
  for (const queue of names.map((name) => store.queue(name))) {
    await store.queue('other').peek();
    queue.push(0);
    queue.push(0);
    await queue.peek();
    suspend(ownerPid(path));
    const acceptedCount = range(2000).filter(() => queue.tryPush(line)).length;
    resume(ownerPid(path));
    expect(acceptedCount * line.length).toBeLessThan(200_000);
  }
});
