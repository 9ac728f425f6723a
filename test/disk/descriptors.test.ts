import { truncateSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { storeOf } from '../recovery/support.js';
import { startScript } from '../support/script.js';
import { injecting } from './support.js';

async function outcomeOf(fixture, input, prefix = []) {
  const script = startScript(new URL(`./fixtures/${fixture}.mjs`, import.meta.url), input, { prefix });
  expect([await script.ended, script.stderr]).toEqual([{ code: 0, signal: null }, '']);
  return JSON.parse(script.lines[0]);
}

test('no child inherits a file of the store, even if it is spawned while LMDB opens one', async (context) => {
  const path = await storeOf(10);
  truncateSync(join(path, 'data.mdb'), 20 * 2 ** 20); // So that it is checked, and then compacted.
  const watched = ['-P', join(path, 'data.mdb'), '-P', join(path, 'data.mdb.new')];
  const { prefix } = injecting(context, 'openat', ...watched, '-e', 'inject=openat:delay_exit=50000');
  const outcome = await outcomeOf('spawner', { path }, prefix);
  expect(outcome.inherited).toEqual([]);
  expect(outcome.childCount).toBeGreaterThan(10);
  // It was compacted, and keeps 2 MiB in reserve beside room to move its 3 MiB message.
  expect(outcome.dataBytes).toBeLessThan(8 * 2 ** 20);
});

test.for([
  ['runs a job', 2],
  ['forwards', 2],
  ['pushes large messages', 8],
  ['opens and closes', 12],
  ['checks locks', 30, 0],
  ['counts launches', 30, 0],
  ['verifies', 6],
])(
  'a worker whose descriptors Node does not track leaves none when it is terminated as it %s',
  async ([work, count, stepMs = 20]) => {
    const outcome = await outcomeOf('untracked-worker', { path: await storeOf(1), work, count, stepMs });
    expect(outcome).toEqual({ leaked: [], remaining: 0 });
  },
);
