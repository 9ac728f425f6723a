import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { openStore, range } from '../support/store.js';
import { abandoned, parseLines, spillway, spillwayJson } from './support.js';

test('a store that is in use can be verified, but not salvaged', async () => {
  const { store, path } = await openStore();
  store.queue('q').pushMany([1, 2, 3]);
  await store.stats();
  expect(await spillwayJson(['verify', path])).toMatchObject({ code: 0, ok: true, live: true, messageCount: 3 });
  expect(await spillwayJson(['salvage', path])).toMatchObject({ code: 1, error: { code: 'ERR_IN_USE' } });
});

test('verify finds a damaged message, and salvage keeps the others', async () => {
  const values = range(100).map((n) => `message ${n}.`);
  const path = await abandoned((store) => store.queue('q').pushMany(values));
  expect(await spillway(['salvage', path])).toMatchObject({ code: 0, stdout: expect.stringContaining('holds 100') });
  const file = join(path, 'data.mdb');
  writeFileSync(file, readFileSync(file, 'latin1').replaceAll('message 50.', 'message 5X.'), 'latin1');

  expect(await spillway(['verify', path])).toMatchObject({
    code: 3,
    stdout: expect.stringContaining('spillway salvage'),
  });
  expect(await spillway(['salvage', path])).toMatchObject({
    code: 3,
    stdout: expect.stringContaining('at least 1 message.'),
  });
  expect(await spillway(['verify', path])).toMatchObject({ code: 0, stdout: 'No damage found in 99 messages.\n' });
  const kept = parseLines((await spillway(['export', path, 'q'])).stdout).map(({ data }) => data);
  expect(kept).toEqual(values.toSpliced(50, 1));
});
