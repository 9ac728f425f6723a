import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { abandoned, spillwayJson } from '../cli/support.js';
import { openStore, range } from '../support/store.js';

/** Each group's first job is a pending retry, except in group 0, which has a delayed job further back. */
async function fill(store) {
  const queue = store.queue('jobs');
  const done = queue.push('done', { dedupeKey: 'taken', dedupeMs: 600_000 });
  for (const n of range(600)) queue.push(`job ${n}.`, { group: `g${n % 3}`, delayMs: n === 30 ? 500_000 : 0 });
  const jobs = queue.pull({ keepResultsMs: 600_000 });
  (await jobs.next()).value.ack('kept');
  await jobs.next();
  for (const _ of range(2)) (await jobs.next()).value.retry({ delayMs: 600_000, error: 'again' });
  queue.push('waiting', { dedupeKey: 'held', delayMs: 600_000 });
  for (const name of ['kept', 'removed']) await queue.schedule(name, { everyMs: 600_000 }, name);
  await queue.unschedule('removed');
  return done;
}

test.each([
  ["LMDB's own pages", (bytes) => bytes.fill(0, 0, 8192), []],
  [
    'a job that others of its group wait for',
    (bytes) => {
      for (let at = bytes.indexOf('job 300.'); at >= 0; at = bytes.indexOf('job 300.', at)) bytes[at] ^= 1;
    },
    [300],
  ],
])('groups, keys, results and schedules outlast damage to %s', async (_, damage, lost) => {
  let done: string;
  const path = await abandoned(async (store) => {
    done = await fill(store);
  });
  expect(await spillwayJson(['verify', path])).toMatchObject({ ok: true });
  const bytes = readFileSync(join(path, 'data.mdb'));
  damage(bytes);
  writeFileSync(join(path, 'data.mdb'), bytes);

  const { store, events } = await openStore({ path });
  const queue = store.queue('jobs');
  expect(await queue.result(done)).toBe('kept');
  expect(await queue.schedules()).toMatchObject([{ name: 'kept' }]);
  for (const dedupeKey of ['taken', 'held']) queue.push('duplicate', { dedupeKey });
  expect(await queue.cancel({ dedupeKey: 'held' })).toBe(true);
  expect((await queue.stats()).totals.deduplicated).toBe(2);
  expect(await queue.peek({ state: 'delayed' })).toMatchObject([
    { data: 'job 30.' },
    ...range(2).map(() => ({ error: { message: 'again' } })),
  ]);

  const seen = { g0: [], g1: [], g2: [] };
  await queue.promoteDelayed();
  queue.consume(({ group, data }) => seen[group]?.push(Number.parseInt(data.slice(4), 10)), { concurrency: 9 });
  await queue.onEmpty();
  const expected = range(3).map((group) =>
    range(200)
      .map((n) => 3 * n + group)
      .filter((n) => !lost.includes(n)),
  );
  expect(Object.values(seen)).toEqual(expected);
  expect(events.error.map(({ code }) => code)).toContain('ERR_DAMAGED');
  await store.close();
  expect(await spillwayJson(['verify', path])).toMatchObject({ ok: true });
});
