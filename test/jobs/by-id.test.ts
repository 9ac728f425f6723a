import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test } from 'vitest';
import { ownerPid } from '../support/owner.js';
import { startScript } from '../support/script.js';
import { range } from '../support/store.js';
import { AT_ONCE, latch, openJobs } from './support.js';

describe('get and cancel', () => {
  test('a job shows its state, run and last error, and can be cancelled in each', async () => {
    const { queue, stats, events } = await openJobs();
    const [retried, dead, active, waiting] = queue.pushMany(['retried', 'dead', 'active', 'waiting']);
    const jobs = queue.pull();
    const next = async () => (await jobs.next()).value;
    (await next()).retry({ delayMs: 60_000, error: Object.assign(new TypeError('boom'), { code: 'E_BOOM' }) });
    (await next()).bury('hopeless');
    const before = Date.now();
    const running = await next();

    const error = { name: 'TypeError', message: 'boom', code: 'E_BOOM' };
    expect(await queue.get(retried)).toMatchObject({ state: 'delayed', attempts: 1, error });
    expect(await queue.peek({ state: 'delayed' })).toMatchObject([{ id: retried, error }]);
    expect(await queue.get(dead)).toMatchObject({ state: 'dead', error: { message: 'hopeless' } });
    expect(await queue.get(waiting)).toMatchObject({ state: 'waiting', data: 'waiting' });
    const [listed, ...others] = await queue.peek({ state: 'active' });
    expect([listed, others]).toEqual([await queue.get(active), []]);
    expect(listed).toMatchObject({ id: active, state: 'active', pid: process.pid });
    expect(listed.startedAt).toBeGreaterThanOrEqual(before - 1);
    expect(listed.startedAt).toBeLessThanOrEqual(Date.now());
    expect((await stats()).consumers).toBe(1);

    for (const id of [retried, dead, active, waiting]) {
      expect([await queue.cancel(id), await queue.cancel(id), await queue.get(id)]).toEqual([true, false, undefined]);
    }
    expect(running.signal.reason.code).toBe('ERR_JOB_CANCELLED');
    expect(running.ack()).toBe(false);
    expect(await stats()).toMatchObject({ usedBytes: 0, totals: { delivered: 0, dropped: 4 } });
    expect(events.drop.map(({ reason }) => reason)).toEqual(range(4).map(() => 'cancelled'));
  });

  test("an id of another queue or store names nothing, and what is no id's form is refused", async () => {
    const { store, queue } = await openJobs();
    const id = queue.push(1);
    const forged = id.slice(0, -1) + (id.endsWith('0') ? '1' : '0');
    for (const other of [forged, 'nonsense', store.queue('other').push(1)]) {
      expect([await queue.get(other), await queue.cancel(other), await queue.promote(other)]).toEqual([
        undefined,
        false,
        false,
      ]);
    }
    for (const bad of [undefined, 7, '', {}, { id }, [id]]) {
      await expect(queue.cancel(bad)).rejects.toMatchObject({ code: 'ERR_INVALID_OPTION' });
    }
  });

  test('messages with scattered due times are found, before and after they are mapped and have come due', async () => {
    const { queue, stats } = await openJobs();
    const ids = range(30_000).map((n) =>
      queue.push(n, { delayMs: 60_000 + ((n * 7919) % 30_000) * 1000, priority: n % 3 }),
    );
    const check = async (state, step) => {
      for (let n = step; n < ids.length; n += 499) {
        expect(await queue.get(ids[n])).toMatchObject({ data: n, state });
        expect(await queue.cancel(ids[n])).toBe(true);
      }
    };
    await check('delayed', 0);
    await queue.promoteDelayed();
    await check('waiting', 1);
    queue.consume(() => {});
    await queue.onEmpty();
    expect((await stats()).totals).toMatchObject({ dropped: 122, delivered: 29_878 });
  });

  test('a cancel reaches a job in another process', async () => {
    const { queue, path } = await openJobs();
    const id = queue.push(1);
    const script = startScript(
      `import { open } from 'spillway';
      const store = await open(JSON.parse(process.env.INPUT));
      store.queue('jobs').consume(({ signal }) => new Promise(() => {
        signal.onabort = () => console.log(signal.reason.code);
        console.log('started');
      }));`,
      { path },
    );
    await script.printed('started');
    expect(await queue.get(id)).toMatchObject({ state: 'active', pid: script.child.pid });
    expect(await queue.cancel(id)).toBe(true);
    await script.printed('ERR_JOB_CANCELLED');
  });
});

describe('result', () => {
  test('a caller that waits gets the value or the error, however quick the job, and a later one gets neither', async () => {
    const { queue, path } = await openJobs();
    startScript(
      `import { open } from 'spillway';
      const store = await open(JSON.parse(process.env.INPUT));
      store.on('dead', () => {}).queue('jobs').consume(({ data }) => {
        if (data === 'fail') throw Object.assign(new RangeError('no'), { code: 'E_NO' });
        return data === 'big' ? 1n : { twice: data * 2 };
      }, { attempts: 2, backoff: { type: 'fixed', delayMs: 0 } });`,
      { path },
    );
    await queue.result(queue.push(0));
    let id: string;
    for (const n of range(100)) {
      id = queue.push(n);
      expect(await queue.result(id)).toEqual({ twice: n * 2 });
    }
    await expect(queue.result(id)).rejects.toMatchObject({ code: 'ERR_JOB_GONE' });
    expect(await queue.get(id)).toBeUndefined();
    const failing = queue.push('fail');
    for (const _ of range(2))
      await expect(queue.result(failing)).rejects.toMatchObject({ name: 'RangeError', message: 'no', code: 'E_NO' });
    await expect(queue.result(queue.push('big'))).rejects.toMatchObject({ code: 'ERR_ENCODE' });
  });

  test('a caller that is held up just after any kind of push gets the outcome all the same', async () => {
    const { store, queue, path } = await openJobs();
    startScript(
      `import { open } from 'spillway';
      const store = await open(JSON.parse(process.env.INPUT));
      store.queue('jobs').consume(({ data }) => (data === 'nothing' ? undefined : { twice: data * 2 }));
      store.queue('out').forward({ name: 'none', async send() {} });`,
      { path },
    );
    const out = store.queue('out');
    await Promise.all([queue.result(queue.push(0)), out.result(out.push(0))]);
    const ids = queue.pushMany(range(3000));
    const [copy, forwarded] = store.fanOut([queue, out]).push(21);
    const nothing = queue.push('nothing');
    const [, duplicate] = queue.pushMany([1, 1], { dedupeKey: 'a' });
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 500);
    const codeOf = (result) => result.catch(({ code }) => code);
    const results = [out.result(forwarded), codeOf(out.result(copy))];
    results.push(...[copy, nothing, duplicate, ...ids].map((id) => codeOf(queue.result(id))));
    expect(await Promise.all(results)).toEqual([
      ...[undefined, 'ERR_JOB_GONE', { twice: 42 }, undefined, 'ERR_JOB_GONE'],
      ...range(3000).map((n) => ({ twice: n * 2 })),
    ]);
  });

  test('a consumer keeps no large value alive', async () => {
    const { queue, path } = await openJobs();
    queue.pushMany(range(30));
    const script = startScript(
      `import { setFlagsFromString } from 'node:v8';
      import { runInNewContext } from 'node:vm';
      import { open } from 'spillway';
      setFlagsFromString('--expose-gc');
      const queue = (await open(JSON.parse(process.env.INPUT))).queue('jobs');
      const values = [];
      queue.consume(({ data }) => {
        const rows = new Array(100_000).fill(data);
        values.push(new WeakRef(rows));
        return [rows, { rows }, new Map([[1, rows]])][data % 3];
      });
      await queue.onEmpty();
      runInNewContext('gc')();
      console.log(values.length, 'returned,', values.filter((value) => value.deref()).length, 'kept');`,
      { path },
    );
    await script.printed('30 returned, 0 kept');
  });

  test('a wait ends with a cancel, an expiry, a replacement or its signal', async () => {
    const { queue } = await openJobs();
    const codeOf = (id, options) =>
      queue.result(id, options).catch((error) => `${error.code ?? error} ${error.message}`);
    const [cancelled, kept] = queue.pushMany([1, 2]);
    const controller = new AbortController();
    const waits = [codeOf(cancelled), codeOf(queue.push(3, { ttlMs: 500 })), codeOf(queue.push(4, { dedupeKey: 'a' }))];
    waits.push(codeOf(kept, { signal: controller.signal }));
    await queue.cancel(cancelled);
    queue.push(5, { dedupeKey: 'a', replace: true });
    controller.abort('enough');
    expect((await Promise.all(waits)).join('\n')).toMatch(/CANCELLED.*\n.*GONE.*expired.*\n.*GONE.*replaced.*\nenough/);
  });

  test('a wait outlasts the engine', async () => {
    const { queue, path } = await openJobs();
    const [started, release] = [latch(), latch()];
    queue.consume(() => {
      started.open();
      return release.opened.then(() => 'late');
    });
    const result = queue.result(queue.push(1));
    await started.opened;
    process.kill(ownerPid(path), 'SIGKILL');
    release.open();
    expect(await result).toBe('late');
  });

  test('keepResultsMs keeps outcomes over a restart, until their time is up', async () => {
    const first = await openJobs();
    const ids = first.queue.pushMany(['value', 'none']);
    const consumer = first.queue.consume(({ data }) => (data === 'value' ? Buffer.of(7) : undefined), {
      keepResultsMs: 60_000,
    });
    await first.queue.onEmpty();
    await consumer.close();
    await first.store.close();
    const { store, queue, stats } = await openJobs({ path: first.path });
    expect(await Promise.all(ids.map((id) => queue.result(id)))).toEqual([Buffer.of(7), undefined]);
    expect(await queue.get(ids[0])).toMatchObject({
      state: 'completed',
      data: 'value',
      attempts: 1,
      result: Buffer.of(7),
    });
    expect((await stats()).usedBytes).toBeGreaterThan(0);
    await queue.remove();
    expect(await store.stats()).toMatchObject({ usedBytes: 0, queueCount: 0 });

    const id = queue.push('brief');
    queue.consume(() => 1, { keepResultsMs: 50 });
    await queue.onEmpty();
    await expect.poll(async () => (await stats()).usedBytes).toBe(0);
    expect(await queue.get(id)).toBeUndefined();
  });

  test('the results of many queues leave a quarter of the store to messages', async () => {
    const { store } = await openJobs({ maxBytes: 2 ** 20 });
    for (const name of ['a', 'b', 'c']) {
      const queue = store.queue(name);
      const ids = queue.pushMany(range(60));
      queue.consume(() => '.'.repeat(10_000), { keepResultsMs: 60_000 });
      await queue.onEmpty();
      expect((await queue.get(ids[59])).state).toBe('completed');
    }
    expect((await store.stats()).usageRatio).toBeLessThan(3 / 4);
  });

  test('results take at most half of the limit, and the oldest make way', async () => {
    const { queue, stats } = await openJobs({ maxBytes: 2 ** 20 });
    const ids = queue.pushMany(range(300));
    queue.consume(() => '.'.repeat(10_000), { keepResultsMs: 60_000 });
    await queue.onEmpty();
    expect((await stats()).usedBytes).toBeLessThanOrEqual(2 ** 19);
    expect([await queue.get(ids[0]), (await queue.get(ids[299])).state]).toEqual([undefined, 'completed']);
  });
});

describe('options', () => {
  test("runAt is a time, and a push's attempts override the consumer's", async () => {
    const { queue } = await openJobs();
    const runAt = new Date(Date.now() + 60_000);
    expect(await queue.get(queue.push(0, { runAt }))).toMatchObject({ state: 'delayed', dueAt: runAt.getTime() });
    queue.push(1, { attempts: 1, runAt: 0 });
    queue.push(5, { attempts: 5 });
    queue.consume(() => Promise.reject(new Error('no')), { attempts: 2, backoff: AT_ONCE });
    await expect
      .poll(() => queue.deadLetters())
      .toMatchObject([
        { data: 1, attempts: 1 },
        { data: 5, attempts: 5 },
      ]);
  });

  test('postpone uses no attempt', async () => {
    const { queue } = await openJobs();
    const attempts = [];
    queue.consume((job) => attempts.push(job.attempt) < 4 && job.postpone(1), { attempts: 1 });
    expect(await queue.result(queue.push(1))).toBe(false);
    expect(attempts).toEqual([1, 1, 1, 1]);
  });

  test('maxConcurrency holds over all consumers, also for one that does not set it', async () => {
    const { queue } = await openJobs();
    let [count, highest] = [0, 0];
    const handle = async () => {
      highest = Math.max(highest, ++count);
      await sleep(5);
      count--;
    };
    for (const maxConcurrency of [3, 7, undefined]) queue.consume(handle, { concurrency: 10, maxConcurrency });
    await queue.stats();
    queue.pushMany(range(60));
    await queue.onEmpty();
    expect(highest).toBe(3);
  });

  test('jitter spreads retries over its share of the wait', async () => {
    const { queue, stats } = await openJobs();
    queue.pushMany(range(100));
    queue.consume(() => Promise.reject(new Error('no')), { backoff: { type: 'fixed', delayMs: 100_000, jitter: 0.5 } });
    await expect.poll(stats).toMatchObject({ delayed: 100 });
    const waits = (await queue.peek()).map(({ dueAt, failedAt }) => dueAt - failedAt);
    expect([waits[0] >= 50_000, waits[0] < 60_000, waits[99] > 90_000, waits[99] <= 100_000]).toEqual([
      true,
      true,
      true,
      true,
    ]);
    expect(() => queue.consume(() => {}, { backoff: { jitter: 2 } })).toThrow('jitter must be a number from 0 to 1');
  });

  test('lingerMs waits for a batch to fill, and no longer', async () => {
    const { store, queue } = await openJobs();
    const sizes = [];
    queue.consumeBatch((jobs) => sizes.push(jobs.length), { batchSize: 10, lingerMs: 60_000, concurrency: 3 });
    for (const n of range(25)) {
      queue.push(n);
      await sleep(2);
    }
    await expect.poll(() => sizes).toEqual([10, 10]);
    expect((await queue.stats()).waiting).toBe(5);

    const other = store.queue('other');
    const target = new EventTarget();
    other.consumeBatch(() => target.dispatchEvent(new Event('batch')), { lingerMs: 100 });
    const pushedAt = Date.now();
    other.push(1);
    await once(target, 'batch');
    expect(Date.now() - pushedAt).toBeGreaterThanOrEqual(100);
  });
});
