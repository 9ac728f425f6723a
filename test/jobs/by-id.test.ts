import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test, vi } from 'vitest';
import { startScript } from '../support/script.js';
import { range } from '../support/store.js';
import { rigged } from './rigged.js';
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

describe('bury and cancel leave a job that has started', () => {
  test('and take one that is only prefetched', async () => {
    const { queue, stats } = await openJobs();
    const [blocked, release] = [latch(), latch()];
    queue.pushMany(range(500));
    const [running, buried, cancelled] = queue.pushMany(['block', 'buried', 'cancelled', 'last']);
    const seen = [];
    let signal: AbortSignal;
    queue.consume((job) => {
      if (typeof job.data === 'string') seen.push(job.data);
      if (job.data !== 'block') return;
      ({ signal } = job);
      blocked.open();
      return release.opened;
    });
    await blocked.opened;
    expect(await queue.bury([running, buried, buried, 'nonsense'])).toBe(1);
    expect(await Promise.all([running, cancelled].map((id) => queue.cancel(id, { running: false })))).toEqual([
      false,
      true,
    ]);
    release.open();
    await queue.onEmpty();
    expect([seen, signal.aborted]).toEqual([['block', 'last'], false]);
    expect(await queue.deadLetters()).toMatchObject([{ id: buried, error: { name: 'Buried' } }]);
    expect((await stats()).totals).toMatchObject({ delivered: 502, dropped: 1 });
  });

  test('and read only the rows that hold their messages', async () => {
    const { rig, push } = await rigged();
    const ids = range(40).flatMap(() => {
      const pushed = range(500).map(() => push());
      rig.turn(['flush', {}]);
      return pushed;
    });
    const getListed = vi.spyOn(rig.rows, 'getListed');
    expect(rig.turn(['bury', { queue: 'jobs', ids: [ids.at(-1)] }])).toEqual([{ count: 1, rest: [] }]);
    expect(getListed.mock.calls.length).toBeGreaterThan(0);
    expect(getListed.mock.calls.length).toBeLessThan(5);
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
    expect(await queue.request(1)).toBe(false);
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
