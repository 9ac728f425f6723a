import { readdirSync, rmSync, truncateSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { salvage, verify } from '../../dist/recovery/index.js';
import { openStore, range, tempFolder } from '../support/store.js';
import { digestsOf, junk, keptIn, overwrite, pagesOf, spoil, storeOf, text, waitingIn } from './support.js';

test('neither makes a store', async () => {
  const path = tempFolder();
  for (const command of [verify, salvage]) {
    for (const folder of [path, join(path, 'missing'), import.meta.filename]) {
      await expect(command(folder)).rejects.toMatchObject({ code: 'ERR_NO_STORE' });
    }
  }
  expect(readdirSync(path)).toEqual([]);
});

test('a sound store is found sound, and left as it is', async () => {
  const path = await storeOf(500);
  const before = digestsOf(path);
  expect(await verify(path)).toMatchObject({ ok: true, live: false, messageCount: 500, problems: [] });
  expect(digestsOf(path)).toEqual(before);
  expect(await salvage(path)).toEqual({ ok: true, rebuilt: false, messageCount: 500, lostCount: 0, problems: [] });
  expect(digestsOf(path)['data.mdb']).toBe(before['data.mdb']);
});

test.each([
  ['a bad record', (path) => spoil(join(path, 'data.mdb'), 50), /queue "q" is damaged: 1 of its/],
  ['a file that kills LMDB', (path) => truncateSync(join(path, 'data.mdb'), pagesOf(path, 4)[20]), /crashes/],
  ['a lost identity', (path) => rmSync(join(path, 'spillway.json')), /spillway.json is missing/],
  ['a scrambled ring', (path) => overwrite(join(path, 'ring'), 0, junk(4096)), /ring is missing or damaged/],
  ['a lost lane', (path) => rmSync(join(path, 'lanes/0.lane')), /0.lane is missing/],
])('verify names %s without changing anything, and salvage repairs it', async (_, damage, problem) => {
  const path = await storeOf(1000, 1000);
  damage(path);
  const before = digestsOf(path);
  expect(await verify(path)).toMatchObject({
    ok: false,
    problems: expect.arrayContaining([expect.stringMatching(problem)]),
  });
  expect(digestsOf(path)).toEqual(before);

  const { messageCount, lostCount, rebuilt, problems } = await salvage(path);
  expect(problems.join(' ')).toMatch(problem);
  expect(messageCount + lostCount).toBe(1000);
  expect(keptIn(path)).toHaveLength(rebuilt ? 1 : 0);
  expect(await verify(path)).toMatchObject({ ok: true, messageCount });
  const { store, events } = await openStore({ path });
  expect(await waitingIn(store)).toHaveLength(messageCount);
  expect(events.error).toEqual([]);
});

test('a folder in use is verified through its owner, and not salvaged', async () => {
  const { store, path } = await openStore({ maxWaitMs: 30_000 });
  for (const number of range(20_000)) store.queue('q', { codec: 'raw' }).push(text(number, 1000));
  expect(await verify(path)).toMatchObject({ ok: true, live: true, messageCount: 20_000 });
  spoil(join(path, 'data.mdb'), 19_000);
  expect(await verify(path)).toMatchObject({
    ok: false,
    messageCount: 19_999,
    problems: [expect.stringMatching(/1 of its/)],
  });
  await expect(salvage(path)).rejects.toMatchObject({ code: 'ERR_IN_USE' });
});
