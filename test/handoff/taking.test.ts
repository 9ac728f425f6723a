import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { UnrecoverableError } from 'spillway';
import { directory } from 'spillway/handoff';
import { expect, test } from 'vitest';
import { spillwayJson } from '../cli/support.js';
import { valuesIn } from '../process/support.js';
import { openStore, range, tempFolder } from '../support/store.js';
import { emptied, handOver, intercepted, namesIn, tempPlace } from './support.js';

const HOUR_MS = 3_600_000;
const everything = (queue) =>
  Promise.all(['waiting', 'delayed', 'dead'].map((state) => queue.peek({ state, limit: Infinity })));

async function taker(handoff, options = {}) {
  const opened = await openStore({ ...options, handoff });
  await emptied(handoff);
  return opened;
}

async function drained(queue, options = {}) {
  const jobs = [];
  const consumer = queue.consume((job) => void jobs.push(job.data), options);
  await queue.onEmpty();
  await consumer.close();
  return jobs;
}

test('messages are the same in the next store, and in the one after that', async () => {
  const handoff = tempPlace();
  const before = await handOver(handoff, async (store) => {
    const queue = store.queue('q');
    const fail = ({ data }) => {
      throw data === 'dead' ? new UnrecoverableError('for good') : Object.assign(new Error('for now'), { code: 'E1' });
    };
    const consumer = queue.consume(fail, { attempts: 5, backoff: () => HOUR_MS });
    queue.pushMany(['dead', 'retried', 'dead']);
    await expect.poll(() => queue.stats()).toMatchObject({ dead: 2, delayed: 1 });
    await consumer.close();
    queue.pushMany(range(2000));
    queue.push('urgent', { priority: -1, name: 'n', headers: { a: 'ü' }, ttlMs: HOUR_MS, attempts: 7 });
    queue.push('later', { delayMs: 2 * HOUR_MS, dedupeKey: 'k' });
    queue.push(Buffer.from([0, 255]));
    store.queue('q', { codec: 'msgpack' }).push(new Date(5));
    return everything(queue);
  });
  expect(before.map(({ length }) => length)).toEqual([2003, 2, 2]);
  for (const _ of range(2)) {
    const { store, path } = await taker(handoff);
    expect(await everything(store.queue('q'))).toEqual(before);
    expect(await spillwayJson(['verify', path])).toMatchObject({ problems: [] });
    expect(await store.close()).toEqual({ remaining: 0, handedOff: 2007 });
  }
});

test('every call finds a message by its old id, although the store has used that ticket itself', async () => {
  const handoff = tempPlace();
  const fill = (store) => {
    const queue = store.queue('q');
    return [queue.push('a'), queue.push('b', { delayMs: HOUR_MS }), queue.push('c', { keepResultsMs: 500 })];
  };
  const { store: first, path } = await openStore();
  const own = fill(first);
  await first.close();
  const [plain, delayed, asked] = await handOver(handoff, fill);
  expect(own[0].slice(0, 11)).toBe(plain.slice(0, 11));
  const { store } = await taker(handoff, { path });
  const queue = store.queue('q');
  expect(await queue.get(plain)).toMatchObject({ id: plain, state: 'waiting' });
  expect(await queue.promote(delayed)).toBe(true);
  expect(await queue.get(own[1])).toMatchObject({ state: 'delayed' });
  expect(await queue.cancel(delayed)).toBe(true);
  expect(await queue.cancel(own[1])).toBe(true);
  const result = queue.result(asked);
  let isFailing = true;
  const consumer = queue.consume(({ id }) => (id === plain && isFailing ? Promise.reject(new Error('no')) : id), {
    attempts: 1,
  });
  expect(await result).toBe(asked);
  expect(await queue.get(asked)).toMatchObject({ state: 'completed', result: asked });
  await queue.onEmpty();
  isFailing = false;
  expect(await queue.retryDead([plain])).toBe(1);
  await queue.onEmpty();
  await consumer.close();
  await expect.poll(async () => (await store.stats()).usedBytes).toBe(0);
});

test('a group keeps its order through retries, delays and revived dead letters, however little fits at once', async () => {
  const handoff = tempPlace();
  await handOver(handoff, async (store) => {
    const queue = store.queue('q');
    const push = (group, number, options) => queue.push({ group, number, pad: 'x'.repeat(500) }, { group, ...options });
    for (const group of 'ab') push(group, 100);
    const burying = queue.consume(() => Promise.reject(new Error('no')), { attempts: 1 });
    await queue.onEmpty();
    await burying.close();
    for (const number of range(100))
      for (const group of 'ab') push(group, number, { delayMs: number % 10 === 0 ? 1500 - 10 * number : 0 });
    await queue.retryDead();
    for (const group of 'ab') push(group, 101, { priority: -5 });
  });
  const { store } = await openStore({ handoff, maxBytes: 32_768 });
  const seen = { a: [], b: [] };
  store.queue('q').consume(({ data }) => void seen[data.group].push(data.number), { concurrency: 4 });
  await expect.poll(() => seen).toEqual({ a: range(102), b: range(102) });
});

test('keys go on absorbing, and two messages with one key both stay', async () => {
  const handoff = tempPlace();
  await handOver(handoff, async (store) => {
    const queue = store.queue('q');
    queue.push('done', { dedupeKey: 'taken', dedupeMs: HOUR_MS });
    await drained(queue);
    queue.push('waits', { dedupeKey: 'live', dedupeMs: HOUR_MS });
    queue.push('theirs', { dedupeKey: 'both' });
  });
  const { store: first, path } = await openStore();
  first.queue('q').push('ours', { dedupeKey: 'both' });
  await first.close();
  const queue = (await taker(handoff, { path })).store.queue('q');
  for (const dedupeKey of ['taken', 'live', 'both']) queue.push('duplicate', { dedupeKey });
  expect(await drained(queue)).toEqual(['ours', 'waits', 'theirs']);
  queue.push('duplicate', { dedupeKey: 'live' });
  expect(await valuesIn(queue)).toEqual([]);
});

test('a schedule goes over unless the store has one of that name, or has removed it', async () => {
  const handoff = tempPlace();
  await handOver(handoff, async (store) => {
    for (const name of ['declared', 'removed', 'only here'])
      await store.queue('q').schedule(name, { everyMs: HOUR_MS }, 'old');
  });
  let letIn = () => {};
  const ready = new Promise((resolve) => {
    letIn = resolve;
  });
  const { store } = await openStore({ handoff: intercepted(handoff, (_method, _name, call) => ready.then(call)) });
  await store.queue('q').schedule('declared', { everyMs: HOUR_MS }, 'new');
  await store.queue('q').unschedule('removed');
  letIn();
  await emptied(handoff);
  const schedules = await store.queue('q').schedules();
  expect(schedules.map(({ name, data }) => [name, data]).sort()).toEqual([
    ['declared', 'new'],
    ['only here', 'old'],
  ]);
});

test('a backlog that does not fit leaves room for pushes, shows in the stats, and passes on in order', async () => {
  const handoff = tempPlace();
  const values = range(3000).map((number) => `${number}`.padEnd(200));
  await handOver(handoff, (store) => store.queue('q').pushMany(values));
  const maxBytes = 2 ** 18;
  for (const _ of range(3)) {
    const { store, events } = await openStore({ handoff, maxBytes });
    await expect.poll(async () => (await store.stats()).usageRatio).toBeGreaterThan(0.7);
    const total = async () => {
      const { messages, handoff } = await store.stats();
      return messages.waiting + handoff.messages;
    };
    await expect.poll(total).toBe(3000);
    expect((await store.stats()).usageRatio).toBeLessThan(0.8);
    expect(store.health()).toEqual({ accepting: true });
    expect(await store.metrics()).toMatch(/^spillway_handoff_messages 2\d{3}$/m);
    expect(await store.close()).toMatchObject({ remaining: 0 });
    expect(events.error).toEqual([]);
  }
  const rivals = await Promise.all(range(3).map(() => openStore({ handoff, maxBytes })));
  const seen = rivals.map(({ store }) => {
    const jobs = [];
    store.queue('q').consume(({ data }) => void jobs.push(data));
    return jobs;
  });
  await expect.poll(() => seen.flat().length).toBe(3000);
  expect(seen.filter(({ length }) => length > 0)).toEqual([values]);
  await emptied(handoff);
});

test('a queue that is full holds up no other, in its backlog or in the next', async () => {
  const handoff = tempPlace();
  for (const first of [0, 1000])
    await handOver(
      intercepted(handoff, (method, _, call) => (method === 'list' && first > 0 ? hide(call) : call())),
      (store) => {
        store.queue('full').pushMany(range(1000, first));
        store.queue('roomy').pushMany(range(2000, 2 * first));
      },
    );
  const { store: first, path } = await openStore();
  first.queue('full', { maxBytes: 8192 });
  await first.close();
  const { store } = await openStore({ path, handoff });
  await expect.poll(() => valuesIn(store.queue('roomy'))).toEqual(range(4000));
  expect((await store.queue('full').stats()).usedBytes).toBeLessThan(8192);
  const jobs = [];
  store.queue('full').consume(({ data }) => void jobs.push(data));
  await expect.poll(() => jobs).toEqual(range(2000));
  await emptied(handoff);
});

/** A listing without the first backlog, so that a second store does not take that in. */
async function hide(list) {
  const names = (await list()).sort();
  return names.filter((name) => !name.startsWith(names[0].split('.')[0]));
}

test('a message that is larger than the store waits, and is reported', async () => {
  const handoff = tempPlace();
  await handOver(handoff, (store) => {
    store.queue('large').push(Buffer.alloc(200_000));
    store.queue('q').pushMany([1, 2]);
  });
  const small = await openStore({ handoff, maxBytes: 100_000 });
  await expect.poll(() => valuesIn(small.store.queue('q'))).toEqual([1, 2]);
  expect(small.events.error.map(({ message }) => message)).toEqual([expect.stringMatching(/"large".*maxBytes/)]);
  await small.store.close();
  expect((await (await taker(handoff)).store.stats()).messages.waiting).toBe(3);
});

test('damaged, foreign and newer objects are left where they are and reported once, and the rest is taken in', async () => {
  const folder = join(tempFolder(), 'place');
  const handoff = directory(folder);
  const known = new Set();
  const blind = intercepted(handoff, async (method, _, call) =>
    method === 'list' ? (await call()).filter((name) => !known.has(name)) : call(),
  );
  const spoiled = [];
  for (const [ending, at] of [
    ['0.part', 100],
    ['.manifest', 30],
    ['.manifest', 8],
  ]) {
    await handOver(blind, (store) => range(6).map(() => store.queue('q').push(Buffer.alloc(2 ** 20))));
    const names = (await namesIn(handoff)).filter((name) => !known.has(name));
    for (const name of names) known.add(name);
    const name = names.find((each) => each.endsWith(ending));
    const file = join(folder, name, 'spillway-object');
    const bytes = readFileSync(file);
    bytes[at]++;
    writeFileSync(file, bytes);
    spoiled.push({ name, file, bytes });
  }
  writeFileSync(join(folder, 'notes\u001b.txt'), 'Not ours.');
  const { store, events } = await openStore({ handoff });
  await expect.poll(async () => (await store.stats()).handoff).toMatchObject({ unreadable: 4, lastError: null });
  expect(await store.queue('q').stats()).toMatchObject({ waiting: 2 });
  const reported = events.error.map(({ message }) => message).sort();
  expect(reported).toEqual([
    expect.stringMatching(`${spoiled[0].name}.* is damaged`),
    expect.stringMatching(`${spoiled[1].name}.* is damaged`),
    expect.stringMatching(`${spoiled[2].name}.* newer release`),
    expect.stringMatching(/^"notes\\u001b.txt".* not Spillway's/),
  ]);
  expect(await store.close()).toEqual({ remaining: 0, handedOff: 2 });
  for (const { file, bytes } of spoiled) expect(readFileSync(file).equals(bytes)).toBe(true);
});

test('a place that cannot be reached is reported once, shows in the stats, and is tried again', async () => {
  const place = tempPlace();
  await handOver(place, (store) => store.queue('q').push(1));
  let failureCount = 0;
  let isDown = true;
  const handoff = intercepted(place, (_method, _name, call) =>
    isDown ? Promise.reject(new Error(`No route ${++failureCount}.`)) : call(),
  );
  const { store, events } = await openStore({ handoff });
  await expect.poll(async () => (await store.stats()).handoff?.lastError).toMatch(/No route [2-9]/);
  expect(await store.metrics()).toMatch(/^spillway_handoff_up 0$/m);
  isDown = false;
  await expect.poll(() => valuesIn(store.queue('q'))).toEqual([1]);
  expect(events.error).toMatchObject([{ code: 'ERR_HANDOFF' }]);
});

test('a backlog of format 3 is taken in whole', async () => {
  const { ids, objects } = JSON.parse(readFileSync(new URL('golden-3.json', import.meta.url), 'utf8'));
  const handoff = tempPlace();
  for (const [name, bytes] of Object.entries(objects))
    await handoff.create(name, Buffer.from(bytes, 'base64'), new AbortController().signal);
  const queue = (await taker(handoff)).store.queue('q');
  queue.push('duplicate', { dedupeKey: 'taken' });
  expect(await everything(queue)).toMatchObject([
    [
      { id: ids[1], data: 'plain' },
      { id: ids[2], data: 'first', group: 'g', name: 'n' },
      { id: ids[3], data: 'second', group: 'g' },
    ],
    [{ id: ids[4], data: 'later' }],
    [{ id: ids[0], data: 'dead', attempts: 1, error: { message: 'no' } }],
  ]);
  expect(await queue.schedules()).toMatchObject([{ name: 'yearly', data: 'tick' }]);
});
