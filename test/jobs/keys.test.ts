import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, onTestFinished, test } from 'vitest';
import { Rig } from '../model/rig.js';
import { range } from '../support/store.js';
import { AT_ONCE, latch, openJobs } from './support.js';

const dataOf = (messages) => messages.map(({ data }) => data);

describe('dedupeKey', () => {
  test('a waiting or delayed message absorbs a push, and a running one does not', async () => {
    const { queue, stats } = await openJobs();
    const first = queue.push(1, { dedupeKey: 'a' });
    const second = queue.push(2, { dedupeKey: 'a' });
    queue.pushMany([3, 4], () => ({ dedupeKey: 'b', delayMs: 60_000 }));
    expect(dataOf(await queue.peek())).toEqual([1, 3]);
    expect(await queue.get(second)).toBeUndefined();
    await expect(queue.result(second)).rejects.toMatchObject({ code: 'ERR_JOB_GONE' });

    const job = (await queue.pull().next()).value;
    expect(job).toMatchObject({ id: first, dedupeKey: 'a' });
    queue.pushMany([5, 6], () => ({ dedupeKey: 'a' }));
    expect(await queue.get({ dedupeKey: 'a' })).toMatchObject({ data: 5, state: 'waiting' });
    expect((await stats()).totals).toMatchObject({ pushed: 6, deduplicated: 3 });
    expect(await queue.cancel({ dedupeKey: 'a' })).toBe(true);
    expect(await stats()).toMatchObject({ waiting: 0, active: 0, delayed: 1 });
  });

  test('a prefetched job absorbs a push, or is taken back by one that replaces it', async () => {
    const { queue } = await openJobs();
    const [blocked, release] = [latch(), latch()];
    const seen = [];
    queue.pushMany(range(500));
    queue.push('block');
    queue.push('kept', { dedupeKey: 'a' });
    queue.push('old', { dedupeKey: 'b' });
    queue.consume(({ data }) => {
      if (typeof data === 'string') seen.push(data);
      if (data !== 'block') return;
      blocked.open();
      return release.opened;
    });
    await blocked.opened;
    queue.push('absorbed', { dedupeKey: 'a' });
    queue.push('new', { dedupeKey: 'b', replace: true });
    await queue.stats();
    release.open();
    await queue.onEmpty();
    expect(seen).toEqual(['block', 'kept', 'new']);
  });

  test('replace with a delay is a debounce, for any number of keys', async () => {
    const { queue, stats } = await openJobs();
    for (const round of range(3)) {
      for (const key of range(3000))
        queue.push([key, round], { dedupeKey: `user ${key}`, replace: true, delayMs: 60_000 });
      await stats();
    }
    expect(dataOf(await queue.peek({ limit: Infinity }))).toEqual(range(3000).map((key) => [key, 2]));
    expect((await stats()).totals.deduplicated).toBe(6000);
    await queue.purge({ state: 'delayed' });
    await expect.poll(async () => (await stats()).usedBytes).toBe(0);
  });

  test('dedupeMs keeps the key over a restart, until its time or a cancel', async () => {
    const first = await openJobs();
    first.queue.push('ran', { dedupeKey: 'long', dedupeMs: 60_000 });
    first.queue.push('ran', { dedupeKey: 'short', dedupeMs: 1 });
    first.queue.consume(() => {});
    await first.queue.onEmpty();
    await first.store.close();
    const { queue } = await openJobs({ path: first.path });
    await queue.cancel(queue.push('cancelled', { dedupeKey: 'freed', dedupeMs: 60_000 }));
    for (const dedupeKey of ['long', 'short', 'freed']) queue.push(dedupeKey, { dedupeKey });
    expect(dataOf(await queue.peek())).toEqual(['short', 'freed']);
    await queue.remove();
    queue.push('again', { dedupeKey: 'long' });
    expect(dataOf(await queue.peek())).toEqual(['again']);
  });

  test.each([{}, { dedupeMs: 60_000 }, { delayMs: 500 }])(
    'a message that has expired absorbs nothing, even before it is dropped: %o',
    async (options) => {
      const rig = await Rig.start();
      onTestFinished(() => rig.stop());
      rig.turn();
      const client = rig.connect(1);
      const first = rig.push(client, 'jobs', 1, { dedupeKey: 'a', ttlMs: 1000, ...options });
      expect(rig.turn(['get', { queue: 'jobs', job: { id: first } }])[0].state).toBeDefined();
      rig.wallMs += 1000;
      const id = rig.push(client, 'jobs', 1, { dedupeKey: 'a' });
      expect(rig.turn(['get', { queue: 'jobs', job: { id } }])).toMatchObject([{ state: 'waiting' }]);
    },
  );

  test('a dead letter that is retried holds its key again, also beside a later message', async () => {
    const { queue } = await openJobs();
    await queue.bury([queue.push('dead', { dedupeKey: 'a' })]);
    const later = queue.push('later', { dedupeKey: 'a' });
    await queue.retryDead();
    await queue.cancel(later);
    queue.push('absorbed', { dedupeKey: 'a' });
    expect(dataOf(await queue.peek())).toEqual(['dead']);
    expect(await queue.cancel({ dedupeKey: 'a' })).toBe(true);
  });

  test('keys are per queue, also in a fan-out', async () => {
    const { store, queue } = await openJobs();
    const other = store.queue('other');
    queue.push('first', { dedupeKey: 'a' });
    store.fanOut([queue, other]).push('second', { dedupeKey: 'a' });
    expect([dataOf(await queue.peek()), dataOf(await other.peek())]).toEqual([['first'], ['second']]);
  });
});

describe('group', () => {
  test('its jobs run one at a time and in order, through retries and over consumers', async () => {
    const { queue, stats } = await openJobs();
    for (const n of range(600)) queue.push(n, { group: `g${n % 20}` });
    const [running, finished] = [new Set(), range(20).map(() => [])];
    let overlapCount = 0;
    const handle = async ({ data, group, attempt }) => {
      if (running.has(group)) overlapCount++;
      running.add(group);
      await sleep(data % 3);
      running.delete(group);
      if (data % 7 === 0 && attempt === 1) throw new Error('again');
      finished[data % 20].push(data);
    };
    for (const _ of range(2)) queue.consume(handle, { concurrency: 30, backoff: { type: 'fixed', delayMs: 5 } });
    await queue.onEmpty();
    expect(overlapCount).toBe(0);
    expect(finished).toEqual(range(20).map((group) => range(30).map((n) => n * 20 + group)));
    expect((await stats()).usedBytes).toBe(0);
  });

  test('groups take turns, a blocked one holds up no other, and a dead letter lets its group go on', async () => {
    const { queue, stats } = await openJobs();
    queue.pushMany(range(50_000), { group: 'blocked' });
    for (const group of ['a', 'b']) queue.pushMany(range(3), { group });
    const seen = [];
    const handle = ({ group, data, postpone }) => {
      seen.push(group + data);
      if (group === 'blocked') postpone(60_000);
      if (group === 'a') throw new Error('no');
    };
    queue.consume(handle, { attempts: 1 });
    await expect
      .poll(stats)
      .toMatchObject({ waiting: 49_999, delayed: 1, dead: 3, totals: { delivered: 3, retried: 0 } });
    expect(seen.slice(0, 3)).toEqual(['blocked0', 'a0', 'b0']);
    expect(seen).toHaveLength(7);
    await queue.pause();
    expect(await queue.purge({ state: 'waiting' })).toBe(49_999);
  });

  test('a purge in several steps takes every job of every group', async () => {
    const { queue, stats } = await openJobs({ maxBytes: 2 ** 24 });
    for (const n of range(20_000)) queue.push('.'.repeat(200), { group: `g${n % 9000}` });
    expect(await queue.purge({ state: 'waiting' })).toBe(20_000);
    expect(await stats()).toMatchObject({ waiting: 0, usedBytes: 0 });
  });

  test('drop-oldest drops from a blocked group, and leaves the rest in order', async () => {
    const { store, queue, stats } = await openJobs();
    store.queue('jobs', { maxBytes: 20_000, overflow: 'drop-oldest' });
    for (const n of range(400)) {
      queue.push(n, { group: 'g' });
      if (n % 20 === 0) await stats();
    }
    const { usedBytes, waiting } = await stats();
    expect(usedBytes).toBeLessThanOrEqual(20_000);
    const seen = [];
    queue.consume(({ data }) => seen.push(data), { concurrency: 5, backoff: AT_ONCE });
    await queue.onEmpty();
    expect(seen).toEqual(range(waiting, 400 - waiting));
  });

  test('a forwarder keeps a group in order past a message that steps aside', async () => {
    const { queue } = await openJobs();
    const [first] = queue.pushMany(['a1', 'a2'], { group: 'a', keepResultsMs: 60_000 });
    queue.pushMany(['b1', 'b2'], { group: 'b' });
    const sent = [];
    let hasSteppedAside = false;
    queue.forward({
      async send(messages, context) {
        const aside = hasSteppedAside ? [] : [first];
        hasSteppedAside = true;
        context.retryLater(aside, { delayMs: 60_000, error: 'busy' });
        sent.push(...dataOf(messages.filter(({ id }) => !aside.includes(id))));
      },
    });
    await expect.poll(() => sent).toEqual(['b1', 'b2']);
    expect(await queue.get(first)).toMatchObject({ state: 'delayed', error: { message: 'busy' } });
    const delivered = queue.result(first);
    expect(await queue.promote(first)).toBe(true);
    expect(await delivered).toBeUndefined();
    await queue.onEmpty();
    expect(sent).toEqual(['b1', 'b2', 'a1', 'a2']);
  });
});

test('a push with a bad option is refused with its cause', async () => {
  const { queue } = await openJobs();
  for (const [options, message] of [
    [{ group: '' }, 'group must be a string'],
    [{ dedupeKey: 42 }, 'dedupeKey must be a string'],
    [{ dedupeKey: '\ud800' }, 'lone surrogates'],
    [{ replace: true }, 'replace needs a dedupeKey'],
    [{ dedupeMs: 5 }, 'dedupeMs needs a dedupeKey'],
    [{ runAt: new Date(Number.NaN) }, 'runAt must be a Date'],
    [{ runAt: 1, delayMs: 1 }, 'not both'],
    [{ runAt: Date.now() + 3_600_000, ttlMs: 5 }, 'the time until runAt'],
    [{ attempts: 0 }, 'attempts must be an integer'],
  ]) {
    expect(() => queue.push(1, options)).toThrow(message);
  }
});
