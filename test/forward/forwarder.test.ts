import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { BlockedError, RejectedError, UnreachableError } from 'spillway';
import { expect, test } from 'vitest';
import { dataPath } from '../../dist/folder/folder.js';
import { startScript } from '../support/script.js';
import { openStore, range, statsOf, tempFolder } from '../support/store.js';
import { backlog, fast, never, sink } from './support.js';

const SLEEPER = new Int32Array(new SharedArrayBuffer(4));

test('a backlog and live traffic arrive once, in order', async () => {
  const { store, queue } = await backlog(50_000);
  const destination = sink();
  queue.forward(destination, { ...fast, batchSize: 700 });
  for (const n of range(200, 50_000)) {
    queue.push(n);
    if (n % 20 === 0) await sleep(1);
  }
  await queue.onEmpty();
  expect(destination.got).toEqual(range(50_200));
  expect(Math.max(...destination.calls.map(({ data }) => data.length))).toBe(700);
  expect(await store.stats()).toMatchObject({
    usedBytes: 0,
    queues: { q: { totals: { delivered: 50_200 }, forwarder: { state: 'live' } } },
  });
});

test.each([1, 3])('1 in %i pushes, forwarded in whole blocks, have their wait counted', async (every) => {
  const { store, path } = await openStore();
  const [queue, other] = [store.queue('q'), store.queue('other')];
  const done = join(tempFolder(), 'done');
  const forwarder = startScript(
    `import { writeFileSync } from 'node:fs';
    import { setTimeout as sleep } from 'node:timers/promises';
    import { open } from 'spillway';
    const { path, done, count } = JSON.parse(process.env.INPUT);
    const queue = (await open({ path })).queue('q');
    console.log('open');
    while ((await queue.stats()).waiting < count) await sleep(5);
    await sleep(100);
    queue.forward({ async send() {} }, { initialPerSecond: Infinity });
    await queue.onEmpty();
    writeFileSync(done, '');`,
    { path, done, count: 6000 / every },
  );
  await forwarder.printed('open');
  const startedAt = Date.now();
  const ids = range(6000)
    .map((n) => (n % every === 0 ? queue : other).push(n))
    .filter((_, n) => n % every === 0);
  while (!existsSync(done) && Date.now() < startedAt + 20_000) Atomics.wait(SLEEPER, 0, 0, 5);
  const { delivered, residenceMs } = (await statsOf(store, 'q')).totals;
  expect(delivered).toBe(ids.length);
  expect(residenceMs / delivered).toBeGreaterThan(90);
  expect(residenceMs / delivered).toBeLessThanOrEqual(Date.now() - startedAt);
});

test('an outage is reported once, keeps everything and uses no attempts', async () => {
  const { store, queue, events } = await backlog(500);
  let failure = () => new Error('connection refused');
  const destination = sink(() => failure && Promise.reject(failure()));
  queue.forward(destination);
  await expect.poll(() => destination.calls.length).toBeGreaterThan(3);
  expect((await statsOf(store, 'q')).forwarder).toMatchObject({ state: 'down', lastError: 'connection refused' });
  expect(store.health().accepting).toBe(true);
  failure = () => new BlockedError('wrong password');
  await expect.poll(() => events.blocked).toEqual([{ queue: 'q', reason: 'wrong password' }]);
  failure = undefined;
  await queue.onEmpty();
  expect(destination.got).toEqual(range(500));
  expect(events).toMatchObject({
    down: [{ queue: 'q', reason: 'connection refused' }],
    up: [{ queue: 'q' }],
    dead: [],
  });
});

test('close with a send pending is bounded, and everything arrives after reopening', async () => {
  const { store, queue, path } = await backlog(1000);
  const [signals, closes] = [[], []];
  queue.forward(sink((_, { signal }) => signals.push(signal) && never(), { close: () => closes.push(1) }));
  await expect.poll(() => signals).toHaveLength(1);
  expect(await store.close({ timeoutMs: 50 })).toEqual({ remaining: 1000 });
  expect([signals[0].aborted, closes.length]).toEqual([true, 1]);

  const again = (await openStore({ path })).store;
  const destination = sink();
  again.queue('q').forward(destination);
  expect(await again.close({ timeoutMs: 30_000 })).toEqual({ remaining: 0 });
  expect(destination.got).toEqual(range(1000));
});

test('a closing store keeps its own time limit, although the forwarder was given longer', async () => {
  const { store, queue } = await backlog(1);
  const destination = sink(never);
  const forwarder = queue.forward(destination, { timeoutMs: 3_600_000 });
  await expect.poll(() => destination.calls).toHaveLength(1);
  const closing = forwarder.close({ timeoutMs: Infinity });
  expect(await store.close({ timeoutMs: 10 })).toEqual({ remaining: 1 });
  await closing;
});

test('named messages become dead letters, and only the unconfirmed are sent again', async () => {
  const { queue, ids, events } = await backlog(100);
  const destination = sink((_, __, call) => {
    if (call === 1) throw new RejectedError(ids.slice(0, 10), 'too rude', { delivered: ids.slice(10, 95) });
    if (call === 2) throw new UnreachableError('cut', { delivered: [ids[95], ids[97]] });
  });
  queue.forward(destination);
  await queue.onEmpty();
  expect(destination.calls.slice(1).map(({ data }) => data)).toEqual([range(5, 95), [96, 98, 99]]);
  const dead = await queue.deadLetters();
  expect(dead.map(({ id, error }) => [id, error.message])).toEqual(ids.slice(0, 10).map((id) => [id, 'too rude']));
  expect(events.dead).toHaveLength(10);
  expect(await queue.retryDead()).toBe(10);
  await queue.onEmpty();
  expect(destination.got.slice(3)).toEqual(range(10));
});

test('a culprit that the destination cannot name is isolated, and the rest keep their order', async () => {
  const { queue } = await backlog(100);
  const destination = sink((messages) => {
    if (messages.some(({ data }) => data === 37 || data === 38)) throw new RejectedError([], 'channel closed');
  });
  queue.forward(destination, fast);
  await queue.onEmpty();
  expect(destination.got).toEqual(range(100).filter((n) => n !== 37 && n !== 38));
  expect((await queue.deadLetters()).map(({ data }) => data)).toEqual([37, 38]);
});

test('batches are split by size, and a message larger than a batch goes alone', async () => {
  const { store } = await openStore();
  const queue = store.queue('q');
  for (const size of [400_000, 400_000, 400_000, 400_000, 3_000_000, 10]) queue.push(Buffer.alloc(size));
  await store.stats();
  const destination = sink();
  queue.forward(destination);
  await queue.onEmpty();
  expect(destination.calls.map(({ data }) => data.length)).toEqual([1, 2, 1, 1, 1]);
});

test('a destination too slow for a whole batch gets smaller ones, and drains', async () => {
  const { queue } = await backlog(60);
  const destination = sink((messages, { signal }) => messages.length > 10 && sleep(60_000, 0, { signal }));
  queue.forward(destination, { timeoutMs: 50 });
  await queue.onEmpty();
  expect(destination.got).toEqual(range(60));
});

test('a blocked broker suspends the deadline', async () => {
  const { queue, events } = await backlog(5);
  const destination = sink(async (_, context) => {
    context.blocked('low on memory');
    await sleep(300);
    context.unblocked();
  });
  queue.forward(destination, { timeoutMs: 100 });
  await queue.onEmpty();
  expect(destination.calls).toHaveLength(1);
  await expect.poll(() => events).toMatchObject({ blocked: [{ reason: 'low on memory' }], up: [{}], down: [] });
});

test('a once-only batch in doubt is safe from expiry and purge, and keeps its name across a restart', async () => {
  const { store, path } = await openStore();
  store.queue('q').pushMany(range(10), { ttlMs: 1500 });
  const first = sink(() => Promise.reject(new Error('reply lost')), { onceOnly: true });
  store.queue('q').forward(first, { batchSize: 4 });
  await expect.poll(() => first.calls.length).toBeGreaterThan(1);
  await store.close({ timeoutMs: 0 });
  await sleep(1500);

  const queue = (await openStore({ path })).store.queue('q');
  await queue.purge({ state: 'waiting' });
  queue.push('new');
  const second = sink(undefined, { onceOnly: true });
  queue.forward(second);
  await queue.onEmpty();
  expect(first.calls[1]).toEqual(first.calls[0]);
  expect(second.calls[0]).toEqual({ ...first.calls[0], data: range(4) });
  expect(second.calls[1].data).toEqual(['new']);
  expect(second.calls[1].epoch).not.toBe(first.calls[0].epoch);
});

test.each([
  ['the rest of its batch', 2],
  ['the next batch', 1],
])('a once-only refusal is stored before %s goes, or a crash would pass it off as applied', async (_, batchSize) => {
  const { store, queue, ids, events } = await backlog(2);
  await store.stats();
  const deadAtSend = [];
  const refuseFirst = async (_, __, call) => {
    deadAtSend.push(events.dead.length);
    await sleep(20); // For the prefetch to arrive.
    if (call === 1) throw new RejectedError([ids[0]], 'cannot encode', { nothingSent: true });
  };
  queue.forward(sink(refuseFirst, { onceOnly: true }), { ...fast, batchSize });
  await queue.onEmpty();
  expect(deadAtSend).toEqual([0, 1]);
});

test('a batch in doubt that is wholly lost to damage does not hold up the rest', async () => {
  const { store, path } = await openStore();
  store.queue('q').pushMany(['doomed', 'sound']);
  const first = sink(never, { onceOnly: true });
  store.queue('q').forward(first, { batchSize: 1 });
  await expect.poll(() => first.calls).toHaveLength(1);
  await store.close({ timeoutMs: 0 });
  writeFileSync(dataPath(path), readFileSync(dataPath(path), 'latin1').replaceAll('doomed', 'DOOMED'), 'latin1');

  const { store: again, events } = await openStore({ path });
  const second = sink(undefined, { onceOnly: true });
  again.queue('q').forward(second);
  await expect.poll(() => [second.got, events.down]).toEqual([['sound'], []]);
  expect(second.calls).toHaveLength(1);
});

test('messages that were never sent expire during an outage', async () => {
  const { store } = await openStore();
  store.queue('q').pushMany(range(10), { ttlMs: 200 });
  const refuse = () => Promise.reject(new UnreachableError('refused', { nothingSent: true }));
  store.queue('q').forward(sink(refuse, { onceOnly: true }));
  await store.queue('q').onEmpty();
  expect(await statsOf(store, 'q')).toMatchObject({ dropped: 10, totals: { delivered: 0 } });
});

test('priority sets the order of sending, and delays are held unless the broker does them', async () => {
  const { store } = await openStore();
  const lateness = { held: [], early: [] };
  for (const name of ['held', 'early']) {
    const queue = store.queue(name);
    queue.push('delayed', { delayMs: name === 'held' ? 1000 : 60_000 });
    queue.push('low', { priority: 1 });
    queue.push('urgent', { priority: -1 });
    await store.stats();
    const note = (messages) => lateness[name].push(...messages.map(({ dueAt }) => Date.now() >= dueAt));
    const destination = sink(note, { sendEarly: name === 'early' });
    queue.forward(destination);
    await queue.onEmpty();
    expect(destination.got.filter((data) => data !== 'delayed')).toEqual(['urgent', 'low']);
  }
  expect(lateness).toEqual({ held: [true, true, true], early: [true, false, true] });
});

test('a second forwarder stands by, through a pause, until the first closes', async () => {
  const { store, queue, events } = await backlog(10);
  const [first, second] = [sink(), sink()];
  const active = queue.forward(first);
  queue.forward(second);
  await queue.onEmpty();
  expect(events.error).toMatchObject([{ code: 'ERR_QUEUE_MODE', message: expect.stringContaining('store.fanOut') }]);
  active.pause();
  queue.push(10);
  await expect.poll(() => statsOf(store, 'q')).toMatchObject({ waiting: 1, forwarder: { state: 'paused' } });
  active.resume();
  await queue.onEmpty();
  await active.close();
  queue.push(11);
  await queue.onEmpty();
  expect([first.got, second.got]).toEqual([range(11), [11]]);
});

test('the same destination again, or a successor to a forwarder that is closing, is no error', async () => {
  const { queue, events } = await backlog(1);
  const first = sink();
  for (const forwarder of [queue.forward(first), queue.forward(first)]) void forwarder.close();
  queue.forward(sink());
  await queue.onEmpty();
  expect(events.error).toEqual([]);
});

test('forwarding and consuming one queue at once is refused, as are bad options', async () => {
  const { queue } = await backlog(0);
  expect(() => queue.forward({})).toThrow(/destination.send/);
  expect(() => queue.forward(sink(), { maxPerSecond: 0 })).toThrow(/maxPerSecond/);
  expect(() => queue.forward(sink(), { maxRemoteDepth: 5 })).toThrow(/depth/);
  const forwarder = queue.forward(sink());
  expect(() => queue.consume(() => {})).toThrow(expect.objectContaining({ code: 'ERR_QUEUE_MODE' }));
  await forwarder.close();
  queue.consume(() => {});
  expect(() => queue.forward(sink())).toThrow(expect.objectContaining({ code: 'ERR_QUEUE_MODE' }));
});

test('maxRemoteDepth is never exceeded, and the queue drains as the remote one does', async () => {
  const { queue } = await backlog(200);
  let [depth, deepest] = [30, 0];
  const note = (messages) => {
    depth += messages.length;
    deepest = Math.max(deepest, depth);
  };
  const destination = sink(note, { depth: async () => depth });
  queue.forward(destination, { maxRemoteDepth: 50 });
  await expect.poll(() => depth).toBe(50);
  const timer = setInterval(() => {
    depth = Math.max(0, depth - 35);
  }, 20);
  await queue.onEmpty();
  clearInterval(timer);
  expect([deepest, destination.got]).toEqual([50, range(200)]);
});
