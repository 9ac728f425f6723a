import { createRequire } from 'node:module';
import { listQueues, SpillwayAdapter } from 'spillway/bull-board';
import { recordingDestination } from 'spillway/testing';
import { expect, test } from 'vitest';
import { summaryOf } from '../../dist/integrations/bull-board/summary.js';
import { openStore, range } from '../support/store.js';
import { openBoard, pushActive, pushDead } from './support.js';

const HOUR_MS = 3_600_000;
const dataIn = ({ jobs }) => jobs.map(({ data }) => data);

/** One message in each state, and a schedule. The waiting one stands before the active one. */
async function fill(store) {
  const queue = store.queue('q');
  const [dead] = await pushDead(queue, ['dead'], new Error('Outer.', { cause: new Error('Inner.') }));
  const active = await pushActive(queue, 'active');
  const waiting = queue.push('waiting', { name: 'urgent', priority: -1, headers: { a: 1 }, group: 'g' });
  const delayed = queue.push('delayed', { delayMs: HOUR_MS });
  await queue.schedule('yearly', { cron: '0 7 1 1 *', timezone: 'Asia/Tokyo' }, 'tick');
  return { queue, dead, active, waiting, delayed };
}

test('it shows the jobs of each state, and the schedules', async () => {
  const { store, view, call } = await openBoard();
  const { queue, dead, active, waiting } = await fill(store);
  const latest = await view('q');
  expect(latest).toMatchObject({ counts: { active: 1, waiting: 1, failed: 1, delayed: 1 }, jobSchedulerCount: 1 });
  expect(dataIn(latest)).toEqual(['active', 'waiting', 'dead', 'delayed']);
  expect((await view('q', 'active')).jobs).toMatchObject([{ id: active.id, processedBy: `process ${process.pid}` }]);
  const opts = { priority: -1, headers: { a: 1 }, group: 'g' };
  expect((await view('q', 'waiting')).jobs).toMatchObject([{ id: waiting, name: 'urgent', opts }]);
  expect((await view('q', 'delayed')).jobs).toMatchObject([{ delay: HOUR_MS }]);
  expect((await view('q', 'completed')).jobs).toEqual([]);
  expect((await call('GET', `queues/q/${dead}`)).body).toMatchObject({
    status: 'failed',
    job: { attempts: 1, stacktrace: [expect.stringMatching(/Outer.*Inner[\s\S]*adapter.test[\s\S]*Failed at 2/)] },
  });
  expect((await call('GET', 'queues/q/no-such-id')).status).toBe(404);
  const [{ nextAt }] = await queue.schedules();
  expect((await call('GET', 'job-schedulers')).body.schedulers).toMatchObject([
    { id: 'yearly', pattern: '0 7 1 1 *', tz: 'Asia/Tokyo', next: nextAt, template: { data: 'tick' } },
  ]);
});

test("it shows a forwarder's state, reason and backlog, and a queue that nothing reads", async () => {
  const { store, view } = await openBoard();
  const queue = store.queue('q');
  queue.pushMany(range(1200));
  expect(await view('q')).toMatchObject({ hasWorkers: false });
  const broker = recordingDestination();
  broker.fail(new Error('No route.'));
  queue.forward(broker, { initialPerSecond: Infinity });
  const description = expect.stringMatching(/^Backlog 1,200, oldest .* Forwarder down: .*No route/);
  await expect.poll(() => view('q')).toMatchObject({ displayName: 'q (down)', description, hasWorkers: null });
  broker.recover();
  await expect
    .poll(() => view('q'))
    .toMatchObject({ displayName: 'q', description: 'Forwarder live · 0 B stored · 1,200 delivered' });
});

test('it retries, promotes, cancels, adds, pauses, purges and removes', async () => {
  const { store, view, call } = await openBoard();
  const { queue, dead, active, waiting, delayed } = await fill(store);
  const put = async (path) => expect((await call('PUT', `queues/q/${path}`)).status).toBeLessThan(300);
  for (const path of ['pause', `${dead}/retry`, `${delayed}/promote`, `${waiting}/clean`]) await put(path);
  expect(await view('q', 'waiting')).toMatchObject({ isPaused: true, jobs: [{ id: dead }, { id: delayed }] });
  expect((await call('PUT', 'queues/q/clean/active')).status).toBe(500);
  expect((await call('PUT', `queues/q/${active.id}/clean`)).status).toBe(409);
  expect(await queue.cancel(active.id)).toBe(true);

  await put('empty');
  const add = (options) => call('POST', 'queues/q/add', { name: 'by hand', data: { n: 1 }, options });
  const { id } = (await add({ delay: HOUR_MS, priority: 2 })).body.job;
  expect((await add({ lifo: true })).body.message).toContain('lifo');
  expect((await call('PATCH', `queues/q/${id}/update-data`, { jobData: {} })).body.message).toContain('cannot be');
  expect(await queue.peek()).toMatchObject([{ id, name: 'by hand', data: { n: 1 }, priority: 2, state: 'delayed' }]);
  await put('promote');
  await add({ delay: HOUR_MS });
  for (const path of ['clean/delayed', 'job-schedulers/yearly/remove', 'resume']) await put(path);
  expect(await queue.stats()).toMatchObject({ waiting: 1, delayed: 0, schedules: 0, paused: false });

  store.queue('old').push(1);
  await call('PUT', 'queues/old/pause');
  await call('PUT', 'queues/old/obliterate', {});
  expect(await store.queue('old').stats()).toMatchObject({ waiting: 0, totals: { pushed: 0 } });
});

test('"Retry all" gives every dead letter one more run, also when they fail again at once', async () => {
  const { store, call } = await openBoard();
  const queue = store.queue('q');
  await pushDead(queue, range(2050));
  const runs = [];
  queue.consume(({ data }) => Promise.reject(runs.push(data)), { attempts: 1, concurrency: 100 });
  expect((await call('PUT', 'queues/q/retry/failed')).body).toEqual({ retried: 2050, skipped: 0 });
  await queue.onEmpty();
  expect(runs).toEqual(range(2050));
});

test('in read-only mode the server refuses every change', async () => {
  const { store, view, call } = await openBoard({ readOnlyMode: true });
  const { dead, active, delayed } = await fill(store);
  const before = await view('q');
  const onQueue = ['pause', 'resume', 'empty', 'obliterate', 'promote', 'retry/failed', 'clean/failed'];
  const onJob = [`${dead}/retry`, `${active.id}/clean`, `${delayed}/promote`, 'job-schedulers/yearly/remove'];
  for (const path of [...onQueue, ...onJob]) expect((await call('PUT', `queues/q/${path}`, {})).status).toBe(405);
  expect((await call('POST', 'queues/q/add', { data: 1 })).status).toBe(405);
  await call('PUT', 'queues/pause');
  expect(await view('q')).toEqual({ ...before, readOnlyMode: true, description: expect.any(String) });

  for (const wrong of [{ readOnly: true }, { readOnlyMode: 'true' }]) {
    expect(() => listQueues(store, wrong)).toThrow('readOnlyMode');
    expect(() => new SpillwayAdapter(store.queue('q'), wrong)).toThrow('readOnlyMode');
  }
});

test('without allowRetries the server refuses them', async () => {
  const { store, call } = await openBoard({ allowRetries: false });
  const [id] = await pushDead(store.queue('q'), [1]);
  for (const path of [`${id}/retry`, 'retry/failed'])
    expect((await call('PUT', `queues/q/${path}`)).body.message).toContain('turned off');
  expect(await store.queue('q').stats()).toMatchObject({ dead: 1 });
});

test('binary, undecodable, deep and large messages get a stand-in, which cannot be added', async () => {
  const { store, view, call } = await openBoard();
  const queue = store.queue('q');
  queue.push(Buffer.from([0xff, 0, 1]));
  queue.pushEncoded(
    ['{"a":', '['.repeat(8000) + ']'.repeat(8000)].map((text) => ({ bytes: Buffer.from(text), codec: 'json' })),
  );
  store.queue('q', { codec: 'msgpack' }).push({ big: 2n ** 63n, at: new Date(0) });
  const large = queue.push('é'.repeat(2 ** 23 - 1));
  const data = dataIn(await view('q', 'waiting'));
  expect(data).toEqual([
    { $spillway: '3 B of bytes', base64: '/wAB' },
    { $spillway: '5 B of json that cannot be decoded', text: '{"a":' },
    { $spillway: '15.6 KiB of json, too deeply nested to show', text: expect.any(String) },
    { big: '9223372036854775808n', at: '1970-01-01T00:00:00.000Z' },
    { $spillway: '16 MiB of json, too large to show whole', text: `"${'é'.repeat(8191)}` },
  ]);
  expect((await call('GET', `queues/q/${large}`)).body.job.data.text).toHaveLength(128 * 1024);
  expect((await call('POST', 'queues/q/add', { data: data[0] })).body.message).toContain('only describes a message');
});

test('what a formatter hides is in no excerpt and no schedule', async () => {
  const onAdapter = (adapter) => adapter.setFormatter('data', ({ user }) => ({ name: user.name }));
  const { store, view, call } = await openBoard({ onAdapter });
  const user = { password: 'secret', name: 'Ada' };
  store.queue('q').pushMany([{ user }, { user, more: 'x'.repeat(20_000) }]);
  await store.queue('q').schedule('s', { everyMs: HOUR_MS }, { user });
  expect(dataIn(await view('q'))).toEqual([{ name: 'Ada' }, { $spillway: expect.stringContaining('too large') }]);
  expect((await call('GET', 'job-schedulers')).body.schedulers[0].template.data).toEqual({ name: 'Ada' });
});

test('queues come and go, up to maxQueues, and any other opens by its address', async () => {
  const own = (store) => [new SpillwayAdapter(store.queue('q0'), { readOnlyMode: true })];
  const { store, list, view, call } = await openBoard({ maxQueues: 3 }, own);
  const names = async () => (await list()).map(({ name }) => name).sort();
  expect(await names()).toEqual(['q0']);
  for (const n of range(20)) store.queue(`q${n}`).push('x'.repeat(100 * (20 - n)));
  expect(await names()).toEqual(['q0', 'q1', 'q2']);
  expect(await view('q0')).toMatchObject({ readOnlyMode: true });
  expect(await view('q19')).toMatchObject({ counts: { waiting: 1 } });
  await store.queue('q1').remove();
  expect(await names()).toEqual(['q0', 'q2', 'q3']);
  expect((await call('PUT', 'queues/q18/pause')).status).toBe(200);
  for (const name of ['missing', '%0a']) expect((await call('PUT', `queues/${name}/pause`)).status).toBe(404);
});

test('a far page of a large backlog holds the right jobs', async () => {
  const { store, view } = await openBoard();
  const queue = store.queue('q');
  await pushActive(queue, 'active', { priority: 1 });
  for (const part of range(10)) queue.pushMany(range(100_000, part * 100_000));
  for (const page of [1, 2, 54_321, 100_000])
    expect(dataIn(await view('q', 'waiting', { page }))).toEqual(range(10, (page - 1) * 10));
  expect(await view('q', 'waiting', { page: 100_001 })).toMatchObject({ jobs: [], pagination: { pageCount: 100_000 } });
});

test('the CommonJS copy, which Jest loads, makes a working adapter', async () => {
  const require = createRequire(import.meta.url);
  const copy = require(`../../${require('../../package.json').exports['./bull-board'].require.default}`);
  const { store, view } = await openBoard({}, (store) => [
    new copy.SpillwayAdapter(store.queue('q'), { prefix: 'p:' }),
  ]);
  store.queue('q').push(1);
  expect(dataIn(await view('p:q'))).toEqual([1]);
});

test('an error is shown only while it lasts', () => {
  const stats = { waiting: 5, active: 0, usedBytes: 1, oldestAgeMs: 0, totals: { delivered: 0, refused: 0 } };
  const lineFor = (state) => summaryOf({ ...stats, forwarder: { state, lastError: 'No route.' } });
  for (const state of ['down', 'blocked']) expect(lineFor(state)).toContain('No route');
  for (const state of ['live', 'catching-up', 'paused']) expect(lineFor(state)).not.toContain('No route');
});

test('a queue that is down is listed first, however many larger ones are in use', async () => {
  const { store, list } = await openBoard({ maxQueues: 3 });
  for (const n of range(10)) {
    store.queue(`q${n}`).consume(() => {});
    store.queue(`q${n}`).push('x'.repeat(5000), { delayMs: HOUR_MS });
  }
  const broker = recordingDestination();
  broker.fail();
  store.queue('small').push(1);
  store.queue('small').forward(broker);
  await expect.poll(async () => (await list())[0].displayName).toBe('small (down)');
  expect(await list()).toHaveLength(3);
});

test('"Pause all" refuses a store with too many queues, and says so', async () => {
  const { store, call } = await openBoard();
  for (const n of range(5001)) store.queue(`q${n}`).push(1);
  expect(await call('PUT', 'queues/pause')).toMatchObject({
    status: 400,
    body: { message: expect.stringContaining('Nothing was paused') },
  });
  expect(Object.values((await store.stats()).queues).filter(({ paused }) => paused)).toEqual([]);
});

test('a job is added in the codec that other processes use, or refused if that is unknown', async () => {
  const fixed = (store) => [new SpillwayAdapter(store.unlistedQueue('fixed'))];
  const { store, call } = await openBoard({}, fixed);
  const elsewhere = (await openStore({ path: store.path })).store;
  const add = (name, data, options) => call('POST', `queues/${name}/add`, { data, options });
  const lastIn = async (name) => (await elsewhere.queue(name).peek()).at(-1);
  for (const [name, codec] of [
    ['raw', 'raw'],
    ['packed', 'msgpack'],
    ['fixed', 'raw'],
  ]) {
    elsewhere.queue(name, { codec }).push('first');
    await add(name, 'second');
    expect(await lastIn(name)).toMatchObject({ codec, data: 'second' });
  }
  expect((await add('raw', { a: 1 })).body.message).toContain('cannot be encoded as raw');

  await elsewhere.queue('raw').purge({ state: 'waiting' });
  expect((await add('raw', 'third')).body.message).toContain('cannot tell how this queue is encoded');
  await add('raw', 'third', { codec: 'raw' });
  expect(await lastIn('raw')).toMatchObject({ codec: 'raw', data: 'third' });

  store.queue('here', { codec: 'raw' });
  await add('here', 'fourth');
  expect(await lastIn('here')).toMatchObject({ codec: 'raw', data: 'fourth' });
});

test('a copy that would differ from its original is refused', async () => {
  const onAdapter = (adapter) => adapter.setFormatter('data', (data) => ({ ...data, card: '****' }));
  const { store, view, call } = await openBoard({ onAdapter });
  const queue = store.queue('q');
  const id = queue.push({ card: '4242', cents: 1 });
  const [{ name, data, opts }] = (await view('q')).jobs;
  const add = async (changes) =>
    (await call('POST', 'queues/q/add', { name, data, options: opts, ...changes })).body.message;
  expect(await add({ data: { ...data, cents: 2 } })).toContain('only be copied unchanged');
  expect(await add({ name: 'other' })).toContain('only be copied unchanged');
  expect(await add({ data: { n: 2 ** 53 }, options: {} })).toContain('rounds integers');
  expect(await add({ options: { delay: 5, delayMs: 6 } })).toContain('not both');
  await queue.cancel(id);
  expect(await add({})).toContain('the original is not in this queue');
  expect(await queue.peek()).toEqual([]);
});

test('a job that starts between the look at it and its removal is left alone', async () => {
  const { store } = await openStore();
  const queue = store.queue('q');
  const id = queue.push('work');
  const job = await new SpillwayAdapter(queue).getJob(id);
  const { signal } = await new Promise((started) => queue.consume((running) => new Promise(() => started(running))));
  await expect(job.remove()).rejects.toThrow('has started');
  expect([await job.getState(), (await queue.get(id)).state, signal.aborted]).toEqual(['active', 'active', false]);
});

test("a job's progress and a parent's counts of children are shown", async () => {
  const { store, view, call } = await openBoard();
  const [running, parents, parts] = ['running', 'parents', 'parts'].map((name) => store.queue(name));
  const reports = [40, { progress: 5, step: 'upload' }, 'halfway', [1, 2], null];
  running.pushMany(reports);
  const jobs = running.pull();
  for (const _ of reports) await jobs.next().then(({ value: job }) => job.progress(job.data));
  const progressIn = async (name) => (await view(name)).jobs.map(({ progress }) => progress);
  await expect
    .poll(() => progressIn('running'))
    .toEqual([...reports.slice(0, 3), { progress: [1, 2] }, { progress: null }]);

  const id = parents.push('import', { children: range(4).map((value) => ({ queue: parts, value })) });
  const children = parts.pull();
  (await children.next()).value.ack();
  (await children.next()).value.bury();
  const shown = { progress: 50, children: { total: 4, completed: 1, dead: 1, gone: 0 } };
  await expect.poll(() => progressIn('parents')).toEqual([shown]);
  expect((await call('GET', `queues/parents/${id}`)).body.job.progress).toEqual(shown);
  expect((await call('GET', `queues/parents/${id}/flow`)).status).toBe(200);
});
