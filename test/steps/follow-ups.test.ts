import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test } from 'vitest';
import { AT_ONCE, latch, openJobs, workplace } from '../jobs/support.js';
import { ownerPid } from '../support/owner.js';
import { startScript } from '../support/script.js';
import { range } from '../support/store.js';
import { childrenIn, HOUR_MS, runParents, take } from './support.js';

const dataIn = async (queue) => (await queue.peek({ limit: Infinity })).map(({ data }) => data);

describe('job.push', () => {
  test('is stored only by the run that completes, under the id that it returned', async () => {
    const { store, queue } = await openJobs();
    const next = store.queue('next', { codec: 'msgpack' });
    const ids = [];
    let runCount = 0;
    const handle = async ({ push, postpone, signal }) => {
      const run = ++runCount;
      ids.push(push(next, new Date(run), { name: 'n', priority: -1 }), push('next', run, { delayMs: HOUR_MS }));
      if (run === 1) throw new Error('no');
      if (run === 2) postpone(0);
      if (run === 3) await new Promise((resolve) => signal.addEventListener('abort', resolve));
      if (run === 4) expect((await next.stats()).totals.pushed).toBe(0);
    };
    queue.consume(handle, { attempts: 5, backoff: AT_ONCE, timeoutMs: 1500 });
    queue.push(1);
    await queue.onEmpty();
    expect(await next.peek()).toMatchObject([
      { id: ids[6], data: new Date(4), name: 'n', priority: -1 },
      { id: ids[7], data: 4, state: 'delayed' },
    ]);
  });

  test('stores nothing for a job that is cancelled, and throws once the run is over', async () => {
    const { store, queue } = await openJobs();
    const [cancelled] = queue.pushMany([1, 2]);
    const stream = queue.pull();
    const jobs = [(await stream.next()).value, (await stream.next()).value];
    for (const job of jobs) job.push('next', job.data);
    await queue.cancel(cancelled);
    for (const job of jobs) job.ack();
    for (const job of jobs) expect(() => job.push('next', 3)).toThrow(/the run is over/);
    await stream.close();
    expect(await dataIn(store.queue('next'))).toEqual([2]);
  });

  test('takes keys, groups and children, and comes after what the handler has pushed itself', async () => {
    const { store, queue } = await openJobs();
    const next = store.queue('next');
    queue.consume((job) => {
      for (const n of range(3)) next.push(n, { group: 'g' });
      job.push(next, 'after', { group: 'g' });
      for (const value of ['replaced', 'kept']) job.push(next, value, { dedupeKey: 'k', replace: true });
      for (const _ of range(2)) job.push('parents', 'parent', { dedupeKey: 'p', children: childrenIn('chunks', 2) });
    });
    await queue.request(1);
    expect((await runParents(next)).map(([data]) => data)).toEqual([0, 'kept', 1, 2, 'after']);
    await take(store.queue('chunks'), 2, (job) => job.ack(job.data));
    expect(await runParents(store.queue('parents'))).toEqual([['parent', [0, 1]]]);
    expect((await store.stats()).messages.waiting).toBe(0);
  });

  test('is stored, behind a flood of keys in its queue, by the time that its consumer has closed', async () => {
    const { store, queue } = await openJobs();
    const next = store.queue('next');
    queue.push(1);
    const stream = queue.pull();
    const events = [];
    stream.on('completed', () => events.push('completed'));
    const { value: job } = await stream.next();
    for (const n of range(20_000)) next.push(n, { group: 'g', dedupeKey: `${n}` });
    job.push(next, 'duplicate', { dedupeKey: '19999' });
    job.ack();
    await stream.close();
    expect(events).toEqual(['completed']);
    expect((await next.peek({ offset: 19_999 })).map(({ data }) => data)).toEqual([19_999]);
  });

  test('that does not fit fails the run, and stores none of the others', async () => {
    const { store, queue } = await openJobs();
    const small = store.queue('small', { maxBytes: 4096 });
    small.push('x'.repeat(3000));
    const events = [];
    const consumer = queue.consume(
      (job) => {
        job.push('next', job.attempt);
        expect(() => job.push(small, 'x'.repeat(5000))).toThrow(/the queue's maxBytes is 4096/);
        expect(() => job.push(small, 1, { ttlMs: -1 })).toThrow(/job.push: ttlMs/);
        job.push(small, 'x'.repeat(2000));
      },
      { backoff: () => HOUR_MS },
    );
    consumer.on('completed', () => events.push('completed')).on('failed', (_, error) => events.push(error.code));
    const id = queue.push(1);
    await expect
      .poll(() => queue.get(id))
      .toMatchObject({ state: 'delayed', attempts: 1, error: { message: expect.stringMatching(/no room.*"small"/) } });
    await small.purge({ state: 'waiting' });
    await queue.promote(id);
    await queue.onEmpty();
    expect([await dataIn(store.queue('next')), events]).toEqual([[2], ['ERR_STORE_FULL', 'completed']]);
  });

  test('a full queue still works through steps that take the room of their job', async () => {
    const { store } = await openJobs();
    const queue = store.queue('steps', { maxBytes: 4096 });
    let count = 0;
    while (queue.tryPush(3)) count++;
    queue.consume((job) => job.data > 0 && job.push(queue, job.data - 1), { attempts: 1 });
    await queue.onEmpty();
    expect(await queue.stats()).toMatchObject({ dead: 0, totals: { delivered: 4 * count } });
  });
});

describe('job.progress', () => {
  test('get and peek show the latest value, also after a takeover', async () => {
    const { queue, path } = await openJobs();
    const [started, done] = [latch(), latch()];
    queue.consume((job) => {
      started.open(job);
      return done.opened;
    });
    await queue.stats();
    const id = queue.push(1);
    const { progress } = await started.opened;
    for (const value of range(100_000)) progress(value);
    expect(await queue.get(id)).toMatchObject({ state: 'active', progress: 99_999 });
    progress({ rows: 5 });
    expect(await queue.peek()).toMatchObject([{ progress: { rows: 5 } }]);
    process.kill(ownerPid(path), 'SIGKILL');
    await sleep(50);
    await expect.poll(() => queue.get(id)).toMatchObject({ state: 'active', progress: { rows: 5 } });
    for (const value of [undefined, 1n, 'x'.repeat(5000)]) expect(() => progress(value)).toThrow(/progress: the value/);
    done.open();
  });

  test('it never fills a store or a queue', async () => {
    const { store } = await openJobs({ maxBytes: 2 ** 20 });
    for (const queue of [store.queue('small', { maxBytes: 50_000 }), store.queue('large')]) {
      queue.pushMany(range(400));
      await take(queue, 400, (job) => {
        job.progress('x'.repeat(4000));
        job.postpone(HOUR_MS);
      });
      expect(await queue.peek({ limit: 1 })).toMatchObject([{ progress: 'x'.repeat(4000) }]);
      expect((await queue.stats()).usedBytes).toBeLessThan(queue.name === 'small' ? 50_000 : 600_000);
    }
  });

  test('a handler that reports it, awaits closing and then exits has done its job', async () => {
    const place = workplace();
    const source = `import { open } from 'spillway';
      const store = await open({ path: JSON.parse(process.env.INPUT).path });
      store.queue('jobs').push('x', { keepResultsMs: 60_000 });
      store.queue('jobs').consume(async (job) => {
        job.progress(1);
        await store.close({ timeoutMs: 0, except: job });
        process.exit();
      });`;
    expect(await startScript(source, place.input).ended).toMatchObject({ code: 0 });
    expect(await place.visit(({ stats }) => stats())).toMatchObject({ waiting: 0, totals: { delivered: 1 } });
  });

  test('it stays with a retry, a dead letter and a kept result', async () => {
    const { queue } = await openJobs();
    const ids = queue.pushMany(['retry', 'bury', 'ack'], (value) => ({ group: value, keepResultsMs: HOUR_MS }));
    const stream = queue.pull({ backoff: () => HOUR_MS });
    for (const _ of ids) {
      const { value: job } = await stream.next();
      for (const step of range(3)) job.progress(`${job.data} ${step}`);
      job[job.data]();
    }
    await stream.close();
    expect(await Promise.all(ids.map((id) => queue.get(id)))).toMatchObject([
      { state: 'delayed', progress: 'retry 2', group: 'retry' },
      { state: 'dead', progress: 'bury 2' },
      { state: 'completed', progress: 'ack 2' },
    ]);
  });
});
