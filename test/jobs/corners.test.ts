import { setTimeout as sleep } from 'node:timers/promises';
import { expect, onTestFinished, test, vi } from 'vitest';
import { Offer } from '../../dist/engine/jobs/offer.js';
import { Catalog } from '../../dist/engine/queues/catalog.js';
import { PARKED_RANK } from '../../dist/wal/block.js';
import { Table } from '../../dist/wal/tables.js';
import { startScript } from '../support/script.js';
import { range } from '../support/store.js';
import { idsOf, jobsIn, queue as name, rigged } from './rigged.js';
import { latch, openJobs } from './support.js';

const keepResultsMs = 60_000;

test('result waits for a job that a full disk keeps in its lane', async () => {
  const { rig, push, run } = await rigged();
  const id = push({ keepResultsMs });
  vi.spyOn(rig.rows, 'transact').mockImplementationOnce(() => {
    throw Object.assign(new Error('No space left on device'), { code: 'ENOSPC' });
  });
  rig.turn();
  const call = rig.keepAsking('result', { queue: name, id });
  rig.turn();
  expect([rig.errors, call.error]).toMatchObject([[{ code: 'ERR_DISK_FULL' }], undefined]);
  rig.steadyMs += 60_000;
  const [job] = run();
  rig.turn(['finishJob', { ...job, keepResultsMs: 0, value: Buffer.of(7) }]);
  expect(call.reply).toEqual({ value: Buffer.of(7) });
});

test('a duplicate that asks for a result is not absorbed by a job that starts without knowing of it', async () => {
  const { rig, push, take, start, ask } = await rigged();
  const first = push({ dedupeKey: 'a' });
  const [offered] = take();
  // The consumer tries to start the job just after the engine has seen that it has not.
  const { get } = Object.getOwnPropertyDescriptor(Offer.prototype, 'hasStarted');
  vi.spyOn(Offer.prototype, 'hasStarted', 'get').mockImplementation(function () {
    const hasStarted = get.call(this);
    start(offered);
    return hasStarted;
  });
  onTestFinished(() => vi.restoreAllMocks());
  push({ dedupeKey: 'a', keepResultsMs });
  const [grant] = rig.turn(ask());
  expect(jobsIn(grant)).toMatchObject([{ id: first, cell: grant?.claimed[0] }]);
});

test('a handler that closes the store and exits is done, also if its result was asked for', async () => {
  const { queue, path, stats } = await openJobs();
  const ids = queue.pushMany(range(5000), { keepResultsMs });
  await stats();
  const script = startScript(
    `import { open } from 'spillway';
    const store = await open(JSON.parse(process.env.INPUT));
    store.queue('jobs').consumeBatch(async (jobs) => {
      await store.close({ except: jobs });
      process.exit(0);
    }, { batchSize: 5000 });`,
    { path },
  );
  expect(await script.ended).toMatchObject({ code: 0 });
  await expect.poll(async () => (await stats()).active).toBe(0);
  expect(await stats()).toMatchObject({ waiting: 0, totals: { delivered: 5000 } });
  expect(await queue.result(ids[4999])).toBeUndefined();
});

test('a short batch lingers, also if it is pushed while the handler is busy', async () => {
  const { queue } = await openJobs();
  const [busy, release] = [latch(), latch()];
  const sizes = [];
  queue.consumeBatch(
    (jobs) => {
      sizes.push(jobs.length);
      return jobs[0].data === 'slow' && (busy.open() ?? release.opened);
    },
    { batchSize: 10, lingerMs: 600_000 },
  );
  queue.pushMany(range(200));
  await queue.onEmpty();
  queue.pushMany(range(10).fill('slow'));
  await busy.opened;
  queue.pushMany(range(3));
  await sleep(100);
  release.open();
  await sleep(100);
  queue.pushMany(range(7));
  await expect.poll(() => sizes.slice(21)).toEqual([10]);
});

test('a queue that is unloaded in the turn in which its consumer leaves is not written from the old copy', async () => {
  const { rig, push, take, ask } = await rigged();
  push();
  take();
  const load = (from) => range(250).map((n) => ['history', { queue: `other ${from + n}` }]);
  for (const n of range(16)) rig.turn(...load(n * 250));
  const [unload, flush] = ['unload', 'flush'].map((method) => vi.spyOn(Catalog.prototype, method));
  onTestFinished(() => vi.restoreAllMocks());
  rig.turn(['leave', ask()[1]], ...load(4000));
  const [[unloaded]] = unload.mock.calls;
  flush.mockClear();
  rig.steadyMs += 2000;
  rig.turn(['flush', {}]);
  expect([unloaded.name, flush.mock.calls.some(([queue]) => queue === unloaded)]).toEqual([name, false]);
});

test('a duplicate that waits gets its result, however many other results push its claim out', async () => {
  const { queue } = await openJobs({ maxBytes: 2 ** 20 });
  const id = queue.push('first', { dedupeKey: 'a', delayMs: 600_000 });
  const waiting = queue.request('second', { dedupeKey: 'a' });
  await queue.stats();
  queue.consume(({ data }) => (data === 'first' ? data : '.'.repeat(10_000)));
  await Promise.all(range(100).map((n) => queue.request(n)));
  await queue.promote(id);
  expect(await waiting).toBe('first');
});

test("a group goes on after damage has brought back a job's parked copy", async () => {
  const { rig, push, run, finish, stats } = await rigged();
  const ids = range(3).map(() => push({ group: 'g' }));
  run().forEach(finish);
  rig.turn();
  const { rows } = rig;
  const progress = rows.keys([Table.PROGRESS], [Table.PROGRESS + 1], 9).find((key) => key[2] === PARKED_RANK);
  rows.salt++;
  rows.transact(() => rows.put(progress, Buffer.of(0)));
  rows.salt--;
  rig.restart();
  rig.turn(['list', { queue: name, state: 'waiting', limit: 9 }]);
  const ran = range(4).flatMap(() => run().filter(finish));
  expect([idsOf(ran), stats().waiting]).toEqual([ids.slice(1), 0]);
});
