import { expect, test } from 'vitest';
import { startScript } from '../support/script.js';
import { openStore, range, statsOf, tempFolder } from '../support/store.js';

const EXAMPLE = new URL('../../build/examples/worker-pool.js', import.meta.url);
const jobsOf = ({ lines }) => lines.flatMap((line) => line.match(/^job (\d+)/)?.[1] ?? []).map(Number);

test('the pool runs every job once, and ends by itself', async () => {
  const pool = startScript(EXAMPLE, {}, { env: { STORE_PATH: tempFolder(), THREADS: '3', JOBS: '40' } });
  expect(await pool.ended).toEqual({ code: 0, signal: null });
  expect(jobsOf(pool).sort((left, right) => left - right)).toEqual(range(40));
  expect(pool.stderr).toBe('');
});

test('after a kill, the next run finishes what was left', async () => {
  const env = { STORE_PATH: tempFolder(), THREADS: '2', JOBS: '200' };
  const first = startScript(EXAMPLE, {}, { env });
  await expect.poll(() => jobsOf(first).length, { interval: 1 }).toBeGreaterThan(0);
  await first.kill();
  const second = startScript(EXAMPLE, {}, { env });
  expect(await second.ended).toEqual({ code: 0, signal: null });
  expect(second.lines[0]).toMatch(/^taking up \d+ jobs$/);
  const { store } = await openStore({ path: env.STORE_PATH });
  expect(await statsOf(store, 'hashes')).toMatchObject({
    waiting: 0,
    dead: 0,
    totals: { pushed: 200, delivered: 200 },
  });
});
