import { mkdirSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test } from 'vitest';
import { deferred } from '../../dist/base/waiting.js';
import { verify } from '../../dist/recovery/index.js';
import { abandoned, spillwayJson } from '../cli/support.js';
import { fillDisk, smallDisk } from '../disk/support.js';
import { grep } from '../support/grep.js';
import { openStore, range } from '../support/store.js';
import { dataIn, drain, filesWithRemains, pushMarked, remainsIn } from './support.js';

const MiB = 2 ** 20;
const fail = (job) => Promise.reject(new Error(`${job.data}-error`));

/** Each has a message leave its queue, beside one that stays if there can be one. */
const WAYS = {
  async delivered(queue) {
    pushMarked(queue, 'GONE-delivered', { group: 'GONE-group', dedupeKey: 'GONE-key', dedupeMs: 60_000 });
    await drain(queue);
  },
  async 'delivered from a lane'(queue) {
    const seen = [];
    const consumer = queue.consume((job) => void seen.push(job.id));
    await queue.stats();
    for (const count of range(3, 1)) {
      pushMarked(queue, 'GONE-tapped');
      await expect.poll(() => seen.length, { interval: 1 }).toBe(count);
    }
    await consumer.close();
  },
  async 'delivered after a retry'(queue) {
    pushMarked(queue, 'GONE-retried');
    await drain(queue, (job) => job.attempt === 1 && fail(job), { attempts: 2, backoff: () => 1 });
  },
  async 'delivered from a side file'(queue) {
    queue.push('GONE-large '.repeat(20_000));
    await drain(queue);
  },
  async cancelled(queue) {
    for (const options of [{}, { delayMs: 60_000 }, { group: 'g' }]) {
      pushMarked(queue, 'KEPT', options);
      await queue.cancel(pushMarked(queue, 'GONE-cancelled', options));
    }
  },
  async 'cancelled as a dead letter'(queue) {
    const [id] = [pushMarked(queue, 'GONE-dead'), pushMarked(queue, 'KEPT')];
    await drain(queue, fail, { attempts: 1 });
    await queue.cancel(id);
  },
  async purged(queue) {
    pushMarked(queue, 'GONE-purged');
    await queue.purge({ state: 'waiting' });
  },
  async replaced(queue) {
    pushMarked(queue, 'GONE-replaced', { dedupeKey: 'k' });
    pushMarked(queue, 'KEPT', { dedupeKey: 'k', replace: true });
  },
  async absorbed(queue) {
    pushMarked(queue, 'KEPT', { dedupeKey: 'k' });
    pushMarked(queue, 'GONE-absorbed', { dedupeKey: 'k', keepResultsMs: 60_000 });
  },
  async expired(queue) {
    pushMarked(queue, 'KEPT');
    pushMarked(queue, 'GONE-expired', { ttlMs: 100 });
    await queue.stats();
    await sleep(100);
  },
  async 'a result that has expired'(queue) {
    pushMarked(queue, 'GONE-result', { keepResultsMs: 50 });
    pushMarked(queue, 'KEPT', { keepResultsMs: 60_000 });
    await drain(queue, (job) => `${job.data}-value`);
    await sleep(50);
  },
  async unscheduled(queue) {
    await queue.schedule('KEPT', { everyMs: 600_000 }, 'KEPT-tick');
    await queue.schedule('GONE-schedule', { everyMs: 600_000 }, 'GONE-tick');
    await queue.unschedule('GONE-schedule');
  },
  async dropped(_, store) {
    const queue = store.queue('dropped', { maxBytes: 4096, overflow: 'drop-oldest' });
    pushMarked(queue, 'GONE-dropped');
    for (const _ of range(50)) pushMarked(queue, 'KEPT');
    expect((await queue.stats()).totals.dropped).toBeGreaterThan(0);
  },
};

async function contentsOf(store) {
  const states = ['waiting', 'delayed', 'dead'];
  const of = (queue) => Promise.all([queue.schedules(), ...states.map((state) => queue.peek({ state, limit: 100 }))]);
  return Promise.all(Object.keys(WAYS).map((name) => of(store.queue(name))));
}

describe('a scrub', () => {
  test.for(['at once', 'after a restart'])('%s erases messages however they left, and keeps the rest', async (when) => {
    let { store, path, events } = await openStore({ laneBytes: 65_536 });
    pushMarked(store.queue('flushed'), 'GONE-flushed');
    await store.flush();
    await drain(store.queue('flushed'));
    await Promise.all(Object.entries(WAYS).map(([name, leave]) => leave(store.queue(name), store)));
    const contents = await contentsOf(store);
    if (when !== 'at once') {
      await store.close();
      ({ store, events } = await openStore({ path }));
    }
    expect(filesWithRemains(path)).toEqual(['data.mdb', join('lanes', '0.journal')]);

    await store.scrub();
    expect(remainsIn(path)).toEqual([]);
    expect(await contentsOf(store)).toEqual(contents);
    expect(grep(path, /KEPT-body-(value|error)/g)).toHaveLength(2);
    const history = await store.queue('delivered after a retry').history();
    expect(history.map(({ attempt, error }) => [attempt, error])).toEqual([
      [2, undefined],
      [1, undefined],
    ]);
    expect(await verify(path)).toMatchObject({ ok: true });
    expect(events.error).toEqual([]);
  });

  test('rewrites the blocks of running jobs, which then end as usual', async () => {
    const { store, path } = await openStore();
    const queue = store.queue('q');
    const values = range(2000).map((number) => `${number % 100 ? 'GONE' : 'KEPT'}-${number}`);
    queue.pushMany(values);
    const seen = [];
    const { promise: released, resolve: release } = deferred();
    queue.consume(({ data }) => seen.push(data) && (data.startsWith('KEPT') ? released : undefined), {
      concurrency: 50,
    });
    await expect.poll(async () => (await queue.stats()).totals.delivered).toBe(1980);
    await store.scrub();
    expect(remainsIn(path)).toEqual([]);
    expect((await queue.stats()).active).toBe(20);
    release();
    await queue.onEmpty();
    expect(seen).toEqual(values);
  });

  test('goes through more queues than a turn has time for, and callers share it', async () => {
    const { store, path } = await openStore();
    const queues = range(1200).map((number) => store.queue(`q${number}`));
    const ids = queues.map((queue) => queue.pushMany(['GONE', 'KEPT'])[0]);
    await Promise.all(queues.map((queue, index) => queue.cancel(ids[index])));
    await Promise.all(range(200).map(() => store.scrub()));
    expect(remainsIn(path)).toEqual([]);
    expect((await store.stats()).messages.waiting).toBe(1200);
  });

  test('leaves damaged/ alone, and says so once the rest is done', async () => {
    const { store, path } = await openStore();
    await store.queue('q').cancel(store.queue('q').push('GONE'));
    mkdirSync(join(path, 'damaged'));
    writeFileSync(join(path, 'damaged', 'row'), 'GONE');
    await expect(store.scrub()).rejects.toMatchObject({
      code: 'ERR_DAMAGED',
      message: expect.stringMatching(/Delete/),
    });
    expect(filesWithRemains(path)).toEqual([join('damaged', 'row')]);
    rmSync(join(path, 'damaged'), { recursive: true });
    await store.scrub();
  });

  test('on a full disk fails while there is much to copy, and works once there is little', async (context) => {
    const disk = smallDisk(context, 'tmpfs', 32);
    const { store, path } = await openStore({ path: join(disk, 'store'), laneBytes: MiB });
    const queue = store.queue('q');
    for (const _ of range(3000)) queue.push('GONE'.padEnd(1000));
    await store.stats();
    fillDisk(join(disk, 'log'));
    const refusal = { code: 'ERR_DISK_FULL', message: expect.stringMatching(/no room for a copy .* about 4 MiB/) };
    await expect(store.scrub()).rejects.toMatchObject(refusal);
    expect(await queue.purge({ state: 'waiting' })).toBe(3000);
    queue.push('KEPT');
    await store.scrub();
    expect(remainsIn(path)).toEqual([]);
    expect(await dataIn(queue)).toEqual(['KEPT']);
  });

  test('is a command too', async () => {
    const path = await abandoned((store) => store.queue('q').cancel(store.queue('q').pushMany(['GONE', 'KEPT'])[0]));
    expect(filesWithRemains(path)).toEqual(['data.mdb']);
    expect(await spillwayJson(['scrub', path])).toEqual({ code: 0, scrubbed: true });
    expect(remainsIn(path)).toEqual([]);
    expect(await spillwayJson(['scrub', join(path, 'none')])).toMatchObject({
      code: 1,
      error: { code: 'ERR_NO_STORE' },
    });
  });
});

describe('closing an empty store', () => {
  test('scrubs it, and keeps its results, schedules and taken keys', async () => {
    const { store, path } = await openStore();
    const queue = store.queue('q');
    pushMarked(queue, 'GONE', { dedupeKey: 'GONE-key', dedupeMs: 600_000 });
    await store.flush();
    const id = queue.push('KEPT', { keepResultsMs: 600_000 });
    await drain(queue, () => 'value');
    await WAYS['delivered after a retry'](queue);
    await WAYS.unscheduled(queue);
    await store.close();
    expect(remainsIn(path)).toEqual([]);

    const again = (await openStore({ path })).store.queue('q');
    expect(await again.result(id)).toBe('value');
    expect(await again.schedules()).toMatchObject([{ name: 'KEPT' }]);
    again.push('a duplicate', { dedupeKey: 'GONE-key' });
    expect(await dataIn(again)).toEqual([]);
  });

  test('copies the data file only if something has changed since the last time', async () => {
    const path = await abandoned((store) => WAYS.purged(store.queue('q')));
    const fileNumber = () => statSync(join(path, 'data.mdb')).ino;
    const before = fileNumber();
    await abandoned((store) => store.stats(), { path });
    expect(fileNumber()).toBe(before);
    await abandoned((store) => WAYS.purged(store.queue('q')), { path });
    expect(remainsIn(path)).toEqual([]);
  });
});
