import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { openStore, tempFolder } from '../support/store.js';
import { abandoned, parseLines, spillway, spillwayJson, tempFile, UNSAFE } from './support.js';

const ESCAPE = '\x1b[2J';

test('get, peek, history and cancel show and end what is stuck', async () => {
  const { store, path } = await openStore();
  const queue = store.queue('jobs');
  const retried = queue.push('retried', { dedupeKey: 'user 42', group: ESCAPE });
  const active = queue.push('active');
  const jobs = queue.pull();
  (await jobs.next()).value.retry({ delayMs: 60_000, error: new Error(`boom${ESCAPE}`) });
  const { signal } = (await jobs.next()).value;

  const shown = await Promise.all([
    spillway(['get', path, 'jobs', '--dedupe-key', 'user 42']),
    spillway(['peek', path, 'jobs', '--state', 'active']),
    spillway(['history', path, 'jobs']),
  ]);
  expect(shown.map(({ stdout }) => stdout).join('')).not.toMatch(UNSAFE);
  expect(shown[0].stdout).toMatch(new RegExp(`^${retried} +delayed.*\n.*\n +Error: boom`));
  expect(shown[1].stdout).toMatch(new RegExp(`^${active} +active.* in process ${process.pid}`));
  expect(shown[2].stdout).toMatch(new RegExp(`${retried} +retried +1 .*boom`));
  expect(await spillwayJson(['cancel', path, 'jobs', active, 'none'])).toEqual({
    code: 1,
    cancelled: 1,
    notFound: ['none'],
  });
  expect(signal.aborted).toBe(true);
  expect(await spillwayJson(['get', path, 'jobs', active])).toMatchObject({ code: 1, error: { code: 'ERR_JOB_GONE' } });
  expect((await spillway(['cancel', path, 'jobs'])).code).toBe(2);
  expect(await spillwayJson(['remove', path, 'jobs', '--yes'])).toMatchObject({ error: { code: 'ERR_IN_USE' } });
});

test("export and push carry keys, attempts, schedules and each group's order; remove takes them all", async () => {
  const options = { dedupeKey: 'k', dedupeMs: 60_000, replace: true };
  const path = await abandoned(async (store) => {
    const queue = store.queue('jobs');
    queue.pushMany([1, 2, 3], { group: 'g', attempts: 7 });
    queue.push(4, options);
    (await queue.pull().next()).value.retry({ delayMs: 60_000 });
    await queue.schedule('nightly', { cron: '0 3 * * *', timezone: 'Asia/Tokyo' }, Buffer.of(255), { priority: 1 });
  });
  const { stdout } = await spillway(['export', path, 'jobs']);
  expect(parseLines(stdout)).toHaveLength(5);
  const target = tempFolder();
  const pushed = await spillwayJson(['push', target, 'copy', tempFile(stdout), '--create']);
  expect(pushed).toMatchObject({ code: 0, pushed: 4, scheduled: 1 });
  expect((await spillway(['schedules', target, 'copy'])).stdout).toMatch(
    /nightly +0 3 \* \* \* \(Asia\/Tokyo\) +.*T18:00/,
  );

  const { store } = await openStore({ path: target });
  const copy = store.queue('copy');
  expect(await copy.schedules()).toMatchObject([{ data: Buffer.of(255), options: { priority: 1 } }]);
  expect(await copy.get({ dedupeKey: 'k' })).toMatchObject({ data: 4, ...options });
  const [first] = await copy.peek({ state: 'delayed' });
  expect(first).toMatchObject({ data: 1, group: 'g', maxAttempts: 7 });
  const seen = [];
  const consumer = copy.consume(({ data }) => seen.push(data));
  await expect.poll(() => seen).toEqual([4]);
  await copy.promote(first.id);
  await copy.onEmpty();
  expect(seen).toEqual([4, 1, 2, 3]);
  await consumer.close();

  expect((await spillway(['remove', target, 'copy'])).code).toBe(2);
  expect((await spillway(['remove', target, 'copy', '--yes'])).code).toBe(0);
  expect(await store.stats()).toMatchObject({ usedBytes: 0, queueCount: 0 });
});

test('export and push lose no job to a shared key, and carry taken keys, next times and the order of a late job', async () => {
  const { store, path } = await openStore();
  const queue = store.queue('jobs');
  const jobs = queue.pull();
  queue.push('ran', { dedupeKey: 'digest', dedupeMs: 60_000 });
  (await jobs.next()).value.ack();
  queue.push('old', { dedupeKey: 'k', replace: true });
  const { value: old } = await jobs.next();
  queue.push('new', { dedupeKey: 'k' });
  await queue.stats();
  old.retry({ delayMs: 60_000 });
  await jobs.close();
  for (const n of [1, 2, 3]) queue.push(n, { group: 'g', delayMs: n === 2 ? 50 : 0 });
  await queue.schedule('weekly', { everyMs: 7 * 86_400_000 }, 'tick');
  await sleep(60);
  const { stdout } = await spillway(['export', path, 'jobs']);
  expect(await spillwayJson(['push', path, 'copy', tempFile(stdout)])).toMatchObject({ pushed: 5, takenKeys: 1 });

  const copy = store.queue('copy');
  copy.push('too soon', { dedupeKey: 'digest' });
  expect((await copy.peek()).map(({ data }) => data).sort()).toEqual([1, 2, 3, 'new', 'old']);
  expect(await copy.schedules()).toEqual(await queue.schedules());
  await copy.promoteDelayed();
  const seen = [];
  copy.consume(({ data, group }) => group && seen.push(data));
  await copy.onEmpty();
  expect(seen).toEqual([1, 2, 3]);
  const bad = await spillwayJson(['push', path, 'copy', tempFile('{"$spillway":1,"keyHash":"12","untilAt":1}')]);
  expect(bad.error.message).toMatch('keyHash must be 26');
});

test("export keeps a group's order whatever its priorities", async () => {
  const { store, path } = await openStore();
  for (const n of [1, 2, 3]) store.queue('jobs').push(n, { group: 'g', priority: -n, delayMs: n === 1 ? 60_000 : 0 });
  const { stdout } = await spillway(['export', path, 'jobs']);
  expect(parseLines(stdout).map(({ data }) => data)).toEqual([1, 2, 3]);
});

test("get shows a tick's schedule and how long its result is kept, and export and push carry both", async () => {
  const { store, path } = await openStore();
  const queue = store.queue('jobs');
  await queue.schedule('often', { everyMs: 20 }, 1, { dedupeKey: 'k', keepResultsMs: 60_000 });
  await expect.poll(() => queue.get({ dedupeKey: 'k' })).toBeDefined();
  await queue.unschedule('often');
  const { id, schedule } = await queue.get({ dedupeKey: 'k' });
  const { stdout } = await spillway(['export', path, 'jobs']);
  await spillway(['push', path, 'copy', tempFile(stdout)]);
  expect(await store.queue('copy').peek()).toMatchObject([{ schedule, keepResultsMs: 60_000 }]);
  expect((await spillway(['get', path, 'jobs', id])).stdout).toMatch(/schedule "often", result kept for /);
});
