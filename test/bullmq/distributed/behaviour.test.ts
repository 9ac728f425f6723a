/** What a queue does, whether it is local or distributed. No test here knows which it has. */
import { AsyncLocalStorage } from 'node:async_hooks';
import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { open, UnrecoverableError } from 'spillway';
import { distributed } from 'spillway/bullmq';
import { afterAll, describe, expect, onTestFinished, test } from 'vitest';
import { z } from 'zod';
import { AT_ONCE, latch } from '../../jobs/support.js';
import { openStore, range } from '../../support/store.js';
import { queueOn } from '../support.js';
import { aborted, sharedRedis } from './support.js';

const redis = sharedRedis();

const KINDS = {
  local: (store, name, options) => store.queue(name, options),
  distributed(store, name, options) {
    const queue = distributed(store, queueOn(redis.server, { name }), options);
    onTestFinished(() => queue.close({ timeoutMs: 0 }));
    return queue;
  },
};

// Opening a store takes longer than most of these tests, so they share one and each has queues of its own.
const path = mkdtempSync(join(tmpdir(), 'spillway-'));
const sharedStore = await open({ path });
sharedStore.on('dead', () => {}).on('drop', () => {});
afterAll(() => sharedStore.close({ timeoutMs: 0 }).then(() => rmSync(path, { recursive: true })));
let queueCount = 0;

function collect(queue, options) {
  const seen = [];
  queue.consume(({ data }) => void seen.push(data), options);
  return seen;
}

const stateOf = async (queue, id) => (await queue.get(id))?.state;

describe.each(Object.entries(KINDS))('a %s queue', (_, make) => {
  function start(store = sharedStore) {
    const queueOf = (options) => make(store, `jobs${queueCount++}`, options);
    return { store, queueOf, queue: queueOf() };
  }

  test('gives the handler each job as it was pushed, in order', async () => {
    const { queue } = start();
    const before = Date.now();
    const labels = { name: 'welcome', headers: { trace: 'a', 'spillway-labels': 1 } };
    const ids = [queue.push({ to: 'ada' }, labels), queue.tryPush(null), ...queue.pushMany([0, ''], { name: 'many' })];
    const after = Date.now();
    const jobs = [];
    queue.consume((job) => void jobs.push({ ...job }));
    await queue.onEmpty();
    const enqueuedAt = expect.toSatisfy((at) => at >= before && at <= after);
    expect(jobs).toEqual([
      { id: ids[0], data: { to: 'ada' }, ...labels, attempt: 1, enqueuedAt },
      { id: ids[1], data: null, attempt: 1, enqueuedAt },
      { id: ids[2], data: 0, name: 'many', attempt: 1, enqueuedAt },
      { id: ids[3], data: '', name: 'many', attempt: 1, enqueuedAt },
    ]);
    expect(await queue.get(ids[0])).toBeUndefined();
  });

  test('refuses a bad push, and stores nothing of it', async () => {
    const { queueOf } = start();
    const queue = queueOf({ schema: z.number() });
    expect(() => queue.push('one')).toThrow(expect.objectContaining({ code: 'ERR_SCHEMA' }));
    expect(() => queue.push(1, { dedupeKey: 'a', delay: 5 })).toThrow('unknown option "delay"');
    expect(() => queue.pushMany([1, 2], { dedupeKey: 'a' })).toThrow('one dedupeKey for all');
    expect(() => queue.pushMany([1, 2], async () => ({}))).toThrow('not a promise');
    await expect(queue.schedule('a', { everyMs: 1000 }, 'one')).rejects.toMatchObject({ code: 'ERR_SCHEMA' });
    expect(await queue.stats()).toMatchObject({ waiting: 0, delayed: 0, schedules: 0 });
  });

  test("runs a job for the consumer's attempts or its own, and then keeps it as a dead letter", async () => {
    const { queue, store } = start();
    const dead = [];
    store.on('dead', ({ queue: name, id }) => name === queue.name && dead.push(id));
    const runs = [];
    const ids = [queue.push('default'), queue.push('five', { attempts: 5 }), queue.push('hopeless')];
    queue.consume(
      ({ data, attempt }) => {
        runs.push(`${data} ${attempt}`);
        if (data === 'hopeless') throw new UnrecoverableError('Never.');
        throw Object.assign(new TypeError('Busy', { cause: new Error('reset') }), { code: 'EBUSY' });
      },
      { backoff: AT_ONCE },
    );
    await queue.onEmpty();
    const upTo = (data, count) => range(count, 1).map((attempt) => `${data} ${attempt}`);
    expect(runs.sort()).toEqual([...upTo('default', 3), ...upTo('five', 5), 'hopeless 1']);
    const error = { name: 'TypeError', message: 'Busy: reset', code: 'EBUSY', stack: expect.stringMatching(/[\d)>]$/) };
    expect((await queue.deadLetters()).sort((left, right) => (left.id < right.id ? -1 : 1))).toMatchObject([
      { id: ids[0], data: 'default', state: 'dead', attempts: 3, error, failedAt: expect.any(Number) },
      { id: ids[1], attempts: 5, maxAttempts: 5 },
      { id: ids[2], attempts: 1, error: { name: 'UnrecoverableError', code: 'ERR_UNRECOVERABLE' } },
    ]);
    await expect.poll(() => dead.sort()).toEqual(ids);
  });

  test('waits out the backoff, and shows the retry with its error', async () => {
    const { queue } = start();
    const asked = [];
    const times = [];
    const backoff = (attempt, error) => (asked.push([attempt, error.message]) === 1 ? 150 : 60_000);
    const id = queue.push(1);
    queue.consume(({ attempt }) => Promise.reject(new Error(`run ${times.push(Date.now()) && attempt}`)), { backoff });
    await expect
      .poll(() => queue.get(id))
      .toMatchObject({ state: 'delayed', attempts: 2, error: { message: 'run 2' } });
    expect(times[1] - times[0]).toBeGreaterThanOrEqual(149);
    expect(asked).toEqual([
      [1, 'run 1'],
      [2, 'run 2'],
    ]);
    expect(await queue.promote(id)).toBe(true);
    await expect.poll(() => stateOf(queue, id)).toBe('dead');
  });

  test('retries dead letters from attempt 1, past their ttlMs, and purges them', async () => {
    const { queue } = start();
    const runs = [];
    queue.consume(({ attempt }) => Promise.reject(runs.push(attempt)), { attempts: 2, backoff: AT_ONCE });
    await queue.request('warm').catch(() => {});
    const id = queue.push(1, { ttlMs: 1000 });
    await sleep(1000);
    await queue.onEmpty();
    expect(await queue.retryDead([id, id, 'unknown', 'meta'])).toBe(1);
    await queue.onEmpty();
    expect(await queue.retryDead()).toBe(2);
    await queue.onEmpty();
    expect(runs.sort()).toEqual([1, 1, 1, 1, 1, 2, 2, 2, 2, 2]);
    expect(await queue.purge({ state: 'dead' })).toBe(2);
    expect(await queue.deadLetters()).toEqual([]);
  });

  test('starts jobs by priority, from -128 to 127, and lists them so', async () => {
    const { queue } = start();
    for (const priority of [127, 0, -1, 5, -128]) queue.push(priority, { priority });
    queue.push('none');
    queue.push('later', { delayMs: 60_000 });
    const order = [-128, -1, 0, 'none', 5, 127];
    expect((await queue.peek()).map(({ data }) => data)).toEqual([...order, 'later']);
    expect(await queue.peek({ offset: 1, limit: 1 })).toMatchObject([{ data: -1, priority: -1, state: 'waiting' }]);
    expect(await queue.stats()).toMatchObject({ waiting: 6, delayed: 1, active: 0, dead: 0 });
    const seen = collect(queue);
    await expect.poll(() => seen).toEqual(order);
  });

  test('holds a job until it is due, promoted or purged, and drops one that has expired', async () => {
    const { queue } = start();
    const stale = queue.push('stale', { ttlMs: 30, keepResultsMs: 60_000 });
    const [first] = queue.pushMany(['promoted', 'rest'], { runAt: Date.now() + 60_000 });
    await sleep(60);
    const startedAt = Date.now();
    const seen = collect(queue);
    await queue.request('soon', { delayMs: 150 });
    expect(Date.now() - startedAt).toBeGreaterThanOrEqual(149);
    await expect(queue.result(stale)).rejects.toMatchObject({ code: 'ERR_JOB_GONE' });
    expect([await queue.promote(first), await queue.promote('unknown')]).toEqual([true, false]);
    expect(await queue.promoteDelayed()).toBe(1);
    queue.push('purged', { delayMs: 60_000 });
    expect(await queue.purge({ state: 'delayed' })).toBe(1);
    await queue.onEmpty();
    expect(seen).toEqual(['soon', 'promoted', 'rest']);
  });

  test('fails a run at its timeout, and retries it only once the handler has ended', async () => {
    const { queue } = start();
    const log = [];
    queue.consume(
      async ({ attempt, signal }) => {
        log.push(`start ${attempt}`, await aborted(signal));
        await sleep(100);
        log.push(`end ${attempt}`);
      },
      { timeoutMs: 50, attempts: 2, backoff: AT_ONCE, concurrency: 2 },
    );
    await expect(queue.request(1)).rejects.toMatchObject({ code: 'ERR_JOB_TIMEOUT' });
    expect(log.slice(0, 5)).toEqual(['start 1', 'ERR_JOB_TIMEOUT', 'end 1', 'start 2', 'ERR_JOB_TIMEOUT']);
  });

  test('postpones a job without using an attempt', async () => {
    const { queue } = start();
    const runs = [];
    queue.consume(({ attempt, postpone }) => (runs.push(attempt) < 4 ? [postpone(20), postpone(20)] : 'done'), {
      attempts: 1,
    });
    expect(await queue.request(1)).toBe('done');
    expect(runs).toEqual([1, 1, 1, 1]);
  });

  test("keeps to the lowest of its consumers' maxConcurrency, for as long as that consumer lives", async () => {
    const { queue } = start();
    let [running, most] = [0, 0];
    let work = () => sleep(20);
    const handler = async () => {
      most = Math.max(most, ++running);
      await work();
      running--;
    };
    const strict = queue.consume(handler, { concurrency: 5, maxConcurrency: 2 });
    await queue.request('warm');
    queue.consume(handler, { concurrency: 5, maxConcurrency: 4 });
    queue.pushMany(range(20));
    await queue.onEmpty();
    expect(most).toBe(2);
    await strict.close();
    const { opened, open: release } = latch();
    work = () => opened;
    queue.pushMany(range(20));
    await expect.poll(() => running).toBe(4);
    release();
    await queue.onEmpty();
    expect(most).toBe(4);
  });

  test('keeps to maxPerSecond over all consumers', async () => {
    const { queue } = start();
    const times = [];
    queue.consume(() => times.push(Date.now()), { concurrency: 5, maxPerSecond: 40 });
    await queue.request('warm');
    queue.consume(() => times.push(Date.now()), { concurrency: 5 });
    const startedAt = Date.now();
    queue.pushMany(range(20));
    await queue.onEmpty();
    expect(times).toHaveLength(21);
    expect(times[20] - startedAt).toBeGreaterThanOrEqual(400);
  });

  test('discards a push whose key waits, debounces with replace, and keeps a key for dedupeMs', async () => {
    const { queue } = start();
    const first = queue.push('first', { dedupeKey: 'once' });
    queue.push('second', { dedupeKey: 'once', priority: -5 });
    for (const edit of range(3)) {
      const id = queue.push(`edit ${edit}`, { dedupeKey: 'draft', replace: true, delayMs: edit < 2 ? 60_000 : 50 });
      expect(await queue.get({ dedupeKey: 'draft' })).toMatchObject({ id, dedupeKey: 'draft', replace: true });
    }
    queue.push('digest', { dedupeKey: 'hourly', dedupeMs: 60_000 });
    queue.push('unwanted', { dedupeKey: 'unwanted' });
    expect(await queue.cancel({ dedupeKey: 'unwanted' })).toBe(true);
    expect((await queue.get({ dedupeKey: 'once' })).id).toBe(first);
    const seen = collect(queue);
    await queue.onEmpty();
    queue.push('digest again', { dedupeKey: 'hourly', dedupeMs: 60_000 });
    queue.push('third', { dedupeKey: 'once' });
    await queue.onEmpty();
    expect(seen.sort()).toEqual(['digest', 'edit 2', 'first', 'third']);
    expect(await queue.get({ dedupeKey: 'hourly' })).toBeUndefined();
  });

  test('gives a retried dead letter its key again', async () => {
    const { queue } = start();
    const consumer = queue.consume(() => Promise.reject(new Error('No.')), { attempts: 1 });
    await expect(queue.request('first', { dedupeKey: 'key' })).rejects.toThrow('No.');
    await consumer.close();
    await queue.retryDead();
    queue.push('second', { dedupeKey: 'key' });
    expect(await queue.get({ dedupeKey: 'key' })).toMatchObject({ data: 'first' });
    expect(await queue.peek()).toHaveLength(1);
  });

  test('answers each of many calls that wait at once', async () => {
    const { queue } = start();
    const answers = Promise.all(range(300).map((index) => queue.request(index)));
    queue.consume(({ data }) => data, { concurrency: 50 });
    expect(await answers).toEqual(range(300));
  });

  test('lets no expired job absorb a push', async () => {
    const { queue } = start();
    await queue.get(queue.push('expired', { dedupeKey: 'key', ttlMs: 100 }));
    await sleep(110);
    await queue.get(queue.push('fresh', { dedupeKey: 'key' }));
    const seen = collect(queue);
    await queue.onEmpty();
    expect(seen).toEqual(['fresh']);
  });

  test('runs a push whose key is running, and does not retry a job that it replaced', async () => {
    const { queue } = start();
    const runs = [];
    const { opened, open: release } = latch();
    const handler = async ({ data }) => {
      runs.push(data);
      if (data === 'old') throw await opened;
    };
    queue.consume(handler, { concurrency: 2, backoff: AT_ONCE });
    queue.push('old', { dedupeKey: 'key' });
    await expect.poll(() => runs).toEqual(['old']);
    await queue.request('new', { dedupeKey: 'key', replace: true });
    expect((await queue.get({ dedupeKey: 'key' })).data).toBe('old');
    release(new Error('Failed.'));
    await queue.onEmpty();
    expect(runs).toEqual(['old', 'new']);
    expect(await queue.deadLetters()).toEqual([]);
  });

  test('does not run a replaced job again after its consumer has closed', async () => {
    const { queue } = start();
    const consumer = queue.consume(({ signal }) => aborted(signal));
    const old = queue.push('old', { dedupeKey: 'key' });
    await expect.poll(() => stateOf(queue, old)).toBe('active');
    await queue.get(queue.push('new', { dedupeKey: 'key', replace: true }));
    await consumer.close({ timeoutMs: 0 });
    const seen = collect(queue);
    await queue.onEmpty();
    expect(seen).toEqual(['new']);
  });

  test('gives a duplicate the result of the job that absorbed it', async () => {
    const { queue } = start();
    queue.push('first', { dedupeKey: 'key' });
    const asked = queue.request('second', { dedupeKey: 'key' });
    await queue.get({ dedupeKey: 'key' });
    queue.consume(({ data }) => data);
    expect(await asked).toBe('first');
  });

  test('keeps a result if, and for as long as, it was asked for', async () => {
    const { queue } = start();
    const values = { nothing: undefined, null: null, big: 1n, zero: 0 };
    queue.consume(({ data }) => {
      const { kind } = data;
      data.kind = 'changed';
      if (kind === 'error') throw Object.assign(new UnrecoverableError('No.'), { name: 'Refusal' });
      return values[kind];
    });
    for (const kind of ['nothing', 'null', 'zero']) expect(await queue.request({ kind })).toBe(values[kind]);
    await expect(queue.request({ kind: 'big' })).rejects.toMatchObject({ code: 'ERR_ENCODE' });
    await expect(queue.request({ kind: 'error' })).rejects.toMatchObject({ name: 'Refusal', message: 'No.' });
    await expect(queue.result(queue.push({ kind: 'zero' }))).rejects.toMatchObject({ code: 'ERR_JOB_GONE' });
    await expect(queue.result('unknown')).rejects.toMatchObject({ code: 'ERR_JOB_GONE' });
    const [kept, brief] = [60_000, 100].map((keepResultsMs) => queue.push({ kind: 'zero' }, { keepResultsMs }));
    await queue.onEmpty();
    await expect.poll(() => queue.get(brief)).toBeUndefined();
    await expect(queue.result(brief)).rejects.toMatchObject({ code: 'ERR_JOB_GONE' });
    expect(await queue.result(kept)).toBe(0);
    expect(await queue.get(kept)).toMatchObject({ state: 'completed', data: { kind: 'zero' }, result: 0, attempts: 1 });
    expect(await queue.cancel(kept)).toBe(false);
  });

  test("ends a wait at its signal and at the store's closing", async () => {
    const { queue, store } = start((await openStore()).store);
    await expect(queue.request(1, { signal: AbortSignal.timeout(50) })).rejects.toMatchObject({ name: 'TimeoutError' });
    await expect(queue.onEmpty({ signal: AbortSignal.timeout(20) })).rejects.toMatchObject({ name: 'TimeoutError' });
    const waits = Promise.allSettled([queue.request(2), queue.onEmpty()]);
    await store.close();
    expect(await waits).toMatchObject([{ reason: { code: 'ERR_CLOSED' } }, { reason: { code: 'ERR_CLOSED' } }]);
    expect(() => queue.push(3)).toThrow(expect.objectContaining({ code: 'ERR_CLOSED' }));
  });

  test('cancels a job at any moment after its push, and says truly whether it did', async () => {
    const { queue } = start();
    const seen = collect(queue, { concurrency: 5 });
    const left = [];
    for (const index of range(60)) {
      const id = queue.push(index, { delayMs: index % 3 === 0 ? 2 : 0 });
      if (index % 2) await sleep(index % 5);
      if (!(await queue.cancel(id, { running: false }))) left.push(index);
    }
    await queue.onEmpty();
    expect(seen.sort((a, b) => a - b)).toEqual(left);
    expect([await queue.cancel('unknown'), await queue.cancel('meta'), await queue.get('wait')]).toEqual([
      false,
      false,
      undefined,
    ]);
  });

  test('aborts a running job that is cancelled, and never runs it again', async () => {
    const { queue } = start();
    const log = [];
    const consumer = queue.consume(async ({ signal }) => Promise.reject(log.push(await aborted(signal))), {
      backoff: AT_ONCE,
    });
    consumer.on('failed', () => log.push('failed'));
    const id = queue.push(1, { keepResultsMs: 60_000 });
    const result = queue.result(id).catch(({ code }) => code);
    await expect.poll(() => queue.get(id)).toMatchObject({ state: 'active', startedAt: expect.any(Number) });
    expect(await queue.cancel(id, { running: false })).toBe(false);
    expect((await Promise.all([queue.cancel(id), queue.cancel(id)])).sort()).toEqual([false, true]);
    expect(await queue.get(id)).toBeUndefined();
    expect(await result).toBe('ERR_JOB_CANCELLED');
    await expect.poll(() => log).toEqual(['ERR_JOB_CANCELLED']);
    expect(await queue.stats()).toMatchObject({ waiting: 0, delayed: 0, active: 0, dead: 0 });
  });

  test('pauses as a whole, and one consumer at a time', async () => {
    const { queue } = start();
    const seen = [];
    const consumer = queue.consume(({ data }) => void seen.push(data));
    await queue.request('warm');
    for (const pausable of [queue, consumer]) {
      const count = seen.length;
      await pausable.pause();
      const id = queue.push('held');
      await sleep(100);
      await expect.poll(() => queue.get(id)).toMatchObject({ state: 'waiting', attempts: 0 });
      expect([seen.length, (await queue.stats()).paused]).toEqual([count, pausable === queue]);
      await pausable.resume();
      await expect.poll(() => seen.length).toBe(count + 1);
    }
  });

  test('pushes once for each tick, and keeps its time when it is declared again', async () => {
    const { queue } = start();
    const ticks = [];
    queue.consume(({ data, name, schedule, enqueuedAt }) => void ticks.push({ data, name, enqueuedAt, ...schedule }));
    await queue.schedule('nightly', { cron: '30 2 1 1 *', timezone: 'Europe/Berlin' }, null, { attempts: 2 });
    await queue.schedule('hourly', { everyMs: 3_600_000 }, 'old');
    const [{ nextAt }] = await queue.schedules();
    expect(nextAt).toBeGreaterThan(Date.now() + 3_500_000);
    await queue.schedule('hourly', { everyMs: 3_600_000 }, 'new');
    expect(await queue.schedules()).toMatchObject([
      { name: 'hourly', everyMs: 3_600_000, nextAt, data: 'new', options: {} },
      { name: 'nightly', cron: '30 2 1 1 *', timezone: 'Europe/Berlin', data: null, options: { attempts: 2 } },
    ]);
    await queue.onEmpty();
    expect([await queue.peek(), await queue.promoteDelayed()]).toEqual([[], 0]);
    await queue.schedule('fast', { everyMs: 100 }, 'tick');
    await expect.poll(() => ticks.length).toBeGreaterThanOrEqual(3);
    expect([await queue.unschedule('fast'), await queue.unschedule('fast')]).toEqual([true, false]);
    for (const [index, { tickAt, ...tick }] of ticks.entries()) {
      expect(tick).toEqual({ data: 'tick', name: 'fast', enqueuedAt: tickAt });
      if (index > 0) expect(tickAt - ticks[index - 1].tickAt).toBeGreaterThanOrEqual(100);
    }
    await expect(queue.schedule('bad', { cron: '61 * * * *' }, 1)).rejects.toMatchObject({
      code: 'ERR_INVALID_OPTION',
    });
  });

  test('runs a parent once each child is done, dead or gone, and gives it their outcomes in order', async () => {
    const { queue, queueOf } = start();
    const parts = queueOf({ schema: z.string() });
    const child = (value, options) => ({ queue: parts, value, options });
    expect(() => queue.push('none', { children: [child('a'), child(1)] })).toThrow('fails the schema');
    const children = [
      child('branch', { children: [child('leaf'), { queue: queue.name, value: 'cousin' }] }),
      ...['nothing', 'failing', 'retried'].map((value) => child(value, { attempts: 2 })),
      child('cancelled', { delayMs: 60_000 }),
      child('expired', { ttlMs: 20 }),
    ];
    const handler = async ({ data, attempt, children }) => {
      if (data === 'failing' || (data === 'retried' && attempt === 1)) throw new RangeError('Too far.');
      const outcomes = (await children()).map(({ result, error }) => (error ? `${error.code ?? error}` : result));
      return data === 'nothing' ? undefined : [data, ...outcomes.map((each) => each ?? `${each}`)];
    };
    const id = queue.push('root', { children, keepResultsMs: 60_000 });
    expect(await queue.get(id)).toMatchObject({ data: 'root', state: 'waiting', children: { total: 6, completed: 0 } });
    await sleep(30);
    for (const each of [queue, parts]) each.consume(handler, { backoff: AT_ONCE });
    await expect.poll(async () => (await queue.get(id)).children).toEqual({ total: 6, completed: 3, dead: 1, gone: 1 });
    const [last] = await parts.peek({ state: 'delayed' });
    expect(await parts.cancel(last.id)).toBe(true);
    expect(await queue.result(id)).toEqual([
      'root',
      ['branch', ['leaf'], ['cousin']],
      'undefined',
      'RangeError: Too far.',
      ['retried'],
      'ERR_JOB_CANCELLED',
      'ERR_JOB_GONE',
    ]);
    expect(await queue.get(id)).toMatchObject({ state: 'completed' });
  });

  test("counts a parent's delay from its push, and leaves the children of a cancelled one to run", async () => {
    const { queue } = start();
    const children = (value) => [{ queue, value }];
    const cancelled = queue.push('cancelled', { children: children('orphan') });
    await queue.get(cancelled);
    expect(await queue.cancel(cancelled)).toBe(true);
    const seen = collect(queue);
    const startedAt = Date.now();
    await queue.request('parent', { delayMs: 300, children: children('child') });
    expect(Date.now() - startedAt).toBeGreaterThanOrEqual(299);
    const promoted = queue.push('promoted', { delayMs: 60_000, children: children('second child') });
    await expect.poll(() => queue.promote(promoted)).toBe(true);
    await queue.onEmpty();
    expect(seen).toEqual(['orphan', 'child', 'parent', 'second child', 'promoted']);
  });

  test('shows the latest progress of a running job, and of a finished one', async () => {
    const { queue } = start();
    const { opened, open: release } = latch();
    queue.consume(
      async ({ progress }) => {
        for (const done of range(1000)) progress(999 - done);
        await opened;
        for (const done of range(3)) progress({ done });
        progress(1n);
      },
      { attempts: 1 },
    );
    const id = queue.push(1);
    await expect.poll(() => queue.get(id)).toMatchObject({ state: 'active', progress: 0 });
    release();
    await expect(queue.result(id)).rejects.toMatchObject({ code: 'ERR_INVALID_OPTION' });
    expect((await queue.get(id)).progress).toEqual({ done: 2 });
  });

  test("tells of its own runs, in the consumer's async context", async () => {
    const { queue } = start();
    const storage = new AsyncLocalStorage();
    const handler = ({ attempt }) => (attempt === 1 ? Promise.reject(storage.getStore()) : storage.getStore());
    const consumer = storage.run('context', () => queue.consume(handler, { backoff: AT_ONCE }));
    const heard = Promise.all([once(consumer, 'failed'), once(consumer, 'completed')]);
    const id = queue.push(1);
    expect(await heard).toMatchObject([
      [{ id, attempt: 1 }, 'context'],
      [{ id, attempt: 2 }, 'context'],
    ]);
  });

  test('runs a module in a thread, which a timeout ends', async () => {
    const { queue } = start();
    queue.consume(new URL('./handler.mjs', import.meta.url), { timeoutMs: 300, attempts: 1 });
    await expect(queue.request('spin')).rejects.toMatchObject({ code: 'ERR_JOB_TIMEOUT' });
    expect(await queue.request('next')).toEqual({ data: 'next', isMainThread: false });
  });

  test('lets running jobs finish when a consumer closes, and hands back the rest without using an attempt', async () => {
    const { queue } = start();
    const log = [];
    const { opened, open: release } = latch();
    const handler = async ({ data, signal }) =>
      log.push(data) && log.push(await (data === 'quick' ? opened : aborted(signal)));
    const consumer = queue.consume(handler, { concurrency: 2 });
    const [quick, slow] = queue.pushMany(['quick', 'slow']);
    await expect.poll(() => log).toHaveLength(2);
    const closing = consumer.close({ timeoutMs: 200 });
    release('finished');
    await closing;
    expect(log).toEqual(['quick', 'slow', 'finished', 'ERR_CLOSED']);
    expect([await queue.get(quick), await queue.get(slow)]).toMatchObject([
      undefined,
      { state: 'waiting', attempts: 0 },
    ]);
  });

  test('lets a handler await the closing of the store, beside a local consumer', async () => {
    const { queue, store } = start((await openStore()).store);
    store.queue('local').consume(() => {});
    const consumer = queue.consume(async (job) => (await store.close({ except: job })) && 'closed');
    queue.push(1);
    expect((await once(consumer, 'completed'))[1]).toBe('closed');
    await store.close();
  });
});
