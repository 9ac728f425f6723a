import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test } from 'vitest';
import { ownerPid } from '../support/owner.js';
import { startScript } from '../support/script.js';
import { range } from '../support/store.js';
import { latch, openJobs } from './support.js';

const NOT_KEPT = { code: 'ERR_JOB_GONE', message: expect.stringMatching(/request\(\).*keepResultsMs/) };
const keepResultsMs = 60_000;

function consumeElsewhere(path, handler) {
  return startScript(
    `import { open } from 'spillway';
    const store = await open(JSON.parse(process.env.INPUT));
    const shared = { sum: 0 };
    store.on('dead', () => {}).queue('jobs').consume(${handler}, { attempts: 2, backoff: { type: 'fixed', delayMs: 0 } });
    store.queue('out').forward({ async send() {} });`,
    { path },
  );
}

describe('an outcome is kept if it was asked for', () => {
  test('request gives the value or the error', async () => {
    const { store, queue, path } = await openJobs();
    consumeElsewhere(
      path,
      `({ data }) => {
        if (data === 'fail') throw Object.assign(new RangeError('no'), { code: 'E_NO' });
        return { big: 1n, nothing: undefined }[data] ?? (data === 'nothing' ? undefined : { twice: data * 2 });
      }`,
    );
    for (const n of range(100)) expect(await queue.request(n)).toEqual({ twice: n * 2 });
    expect(await queue.request('nothing', { priority: -1, group: 'g' })).toBeUndefined();
    expect(await store.queue('out').request(1)).toBeUndefined();
    await expect(queue.request('fail')).rejects.toMatchObject({ name: 'RangeError', message: 'no', code: 'E_NO' });
    await expect(queue.request('big')).rejects.toMatchObject({ code: 'ERR_ENCODE' });
  });

  test('it is the value as the handler returned it, however late the caller is', async () => {
    const { queue, path } = await openJobs();
    consumeElsewhere(path, '({ data }) => Object.assign(shared, { sum: shared.sum + data })');
    await queue.request(0);
    const ids = queue.pushMany([1, 10, 100], { keepResultsMs });
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 200);
    expect(await Promise.all(ids.map((id) => queue.result(id)))).toEqual([{ sum: 1 }, { sum: 11 }, { sum: 111 }]);
    expect(await queue.get(ids[0])).toMatchObject({ state: 'completed', keepResultsMs, result: { sum: 1 } });
  });

  test('otherwise result rejects and names the remedies, whether it is called before the end or after', async () => {
    const { store, queue, stats } = await openJobs();
    const out = store.queue('out');
    const [id, forwarded] = store.fanOut([queue, out]).push(1);
    const waits = [queue.result(id), out.result(forwarded)].map((result) => result.catch((error) => error));
    await stats();
    queue.consume(() => ({ toJSON: () => expect.unreachable('nobody asked for it') }));
    out.forward({ async send() {} });
    expect(await Promise.all(waits)).toMatchObject([NOT_KEPT, NOT_KEPT]);
    await expect(queue.result(id)).rejects.toMatchObject(NOT_KEPT);
    expect(await stats()).toMatchObject({ usedBytes: 0, totals: { delivered: 1 } });
  });

  test('a request with a bad option or an aborted signal pushes nothing, and a later abort leaves the job', async () => {
    const { queue, stats } = await openJobs();
    for (const options of [{ signal: 1 }, { keepResultsMs: 0 }, { delay: 1 }, null])
      await expect(queue.request(1, options)).rejects.toMatchObject({ code: 'ERR_INVALID_OPTION' });
    await expect(queue.request(1, { signal: AbortSignal.abort('no') })).rejects.toBe('no');
    expect((await stats()).waiting).toBe(0);
    await expect(queue.request(1, { signal: AbortSignal.timeout(20) })).rejects.toMatchObject({ name: 'TimeoutError' });
    expect((await stats()).waiting).toBe(1);
  });

  test("another queue's flood does not take it", async () => {
    const { store, queue } = await openJobs({ maxBytes: 2 ** 20 });
    queue.consume(({ data }) => data);
    const flood = store.queue('flood');
    while (flood.tryPush('.'.repeat(100)));
    const id = queue.push('mine', { keepResultsMs });
    await queue.onEmpty();
    expect(await queue.result(id)).toBe('mine');
  });
});

describe('a duplicate gets the outcome of the job that absorbed it', () => {
  test.each([
    ['both pushes', { keepResultsMs }, { keepResultsMs }],
    ['only the duplicate', {}, { keepResultsMs }],
  ])('if %s asked, also after a restart', async (_, first, second) => {
    const before = await openJobs();
    before.queue.push('first', { dedupeKey: 'a', ...first });
    const duplicate = before.queue.push('second', { dedupeKey: 'a', ...second });
    await before.store.close();
    const { queue } = await openJobs({ path: before.path });
    const waiting = queue.request('third', { dedupeKey: 'a' });
    await queue.stats();
    queue.consume(({ data }) => data);
    expect([await waiting, await queue.result(duplicate)]).toEqual(['first', 'first']);
  });

  test('if the consumer asked', async () => {
    const { queue } = await openJobs();
    await queue.pause();
    queue.consume(({ data }) => data, { keepResultsMs });
    const ids = ['first', 'second'].map((value) => queue.push(value, { dedupeKey: 'a' }));
    await queue.resume();
    expect(await Promise.all(ids.map((id) => queue.result(id)))).toEqual(['first', 'first']);
  });

  test('if that job is prefetched, has ended within its dedupeMs, fails or is cancelled', async () => {
    const { queue } = await openJobs();
    const [blocked, release] = [latch(), latch()];
    queue.pushMany([...range(500), 'block']);
    for (const value of ['prefetched', 'fails', 'cancelled']) queue.push(value, { dedupeKey: value, dedupeMs: 60_000 });
    queue.consume(
      ({ data }) => {
        if (data === 'fails') throw new Error('no');
        return data === 'block' ? (blocked.open() ?? release.opened) : data;
      },
      { attempts: 1 },
    );
    await blocked.opened;
    const ask = (dedupeKey) => queue.request('other', { dedupeKey }).catch((error) => error.code ?? error.message);
    const waits = ['prefetched', 'fails', 'cancelled'].map(ask);
    await queue.cancel({ dedupeKey: 'cancelled' });
    release.open();
    expect(await Promise.all(waits)).toEqual(['prefetched', 'no', 'ERR_JOB_CANCELLED']);
    expect(await Promise.all(['prefetched', 'fails'].map(ask))).toEqual(['prefetched', 'no']);
  });

  test('for as long as that job waits, and then nothing is left', async () => {
    const { queue, stats } = await openJobs();
    queue.push('first', { dedupeKey: 'a' });
    const duplicate = queue.push('second', { dedupeKey: 'a', keepResultsMs: 20 });
    await sleep(200);
    const waiting = queue.result(duplicate);
    await stats();
    queue.consume(({ data }) => data);
    expect(await waiting).toBe('first');
    await expect.poll(async () => (await stats()).usedBytes).toBe(0);
  });
});

describe('result', () => {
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
    const result = queue.request(1);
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
