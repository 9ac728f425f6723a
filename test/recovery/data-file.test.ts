import { copyFileSync, cpSync, readFileSync, rmSync, statSync, truncateSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { open as openLmdb } from 'lmdb';
import { open } from 'spillway';
import { describe, expect, test } from 'vitest';
import { fileStamp } from '../../dist/platform/file-identity.js';
import { verify } from '../../dist/recovery/index.js';
import { queueKeyOf } from '../../dist/ring/envelope.js';
import { Rows } from '../../dist/wal/rows.js';
import { Seal } from '../../dist/wal/seal.js';
import { Table } from '../../dist/wal/tables.js';
import { ROOT } from '../support/run.js';
import { openStore, range, statsOf, tempFolder } from '../support/store.js';
import {
  closedStore,
  drain,
  drainInChild,
  junk,
  keptIn,
  numberIn,
  overwrite,
  pagesOf,
  spoil,
  storeOf,
  text,
  waitingIn,
} from './support.js';

const dataOf = (path) => join(path, 'data.mdb');

/** As when a disk rots: the file has changed, and its size and times have not. */
function hideChange(path) {
  const seal = new Seal(path, 0);
  seal.renew(fileStamp(dataOf(path)));
  seal.close();
}

function scramble(path, kind) {
  const pages = pagesOf(path, kind);
  expect(pages.length).toBeGreaterThan(0);
  for (const at of pages) overwrite(dataOf(path), at, junk(4096, at));
}

describe('one bad record of 100', () => {
  test.each([{ isHidden: false }, { isHidden: true }])('is set aside and reported once: %o', async ({ isHidden }) => {
    const path = await storeOf(100);
    spoil(dataOf(path), 50);
    if (isHidden) hideChange(path);
    const { store, events } = await openStore({ path });
    expect(await drain(store)).toEqual(range(100).filter((number) => number !== 50));
    expect(events.error).toMatchObject([{ code: 'ERR_DAMAGED' }]);
    expect(events.error[0].message).toMatch(isHidden ? '1 message in it is lost' : 'saved: 99. Messages lost: 1.');
    expect(keptIn(path).map((bytes) => bytes.includes('############'))).toEqual([true]);
    await store.close();
    expect(await verify(path)).toMatchObject({ ok: true, messageCount: 0 });
  });
});

describe('a damaged data file is rebuilt at open, and kept', () => {
  const COUNT = 3000;
  test.each([
    ['a zeroed header', (path) => overwrite(dataOf(path), 0, Buffer.alloc(8192)), COUNT, COUNT],
    ['scrambled branch pages', (path) => scramble(path, 1), COUNT, COUNT],
    ['scrambled leaf pages', (path) => scramble(path, 2), 2500, COUNT],
    ['a scrambled block', (path) => overwrite(dataOf(path), pagesOf(path, 4)[9], junk(4096)), COUNT - 5, COUNT - 1],
    ['a cut through the middle', (path) => truncateSync(dataOf(path), pagesOf(path, 4)[100]), 1000, 2000],
    ['a cut to 100 bytes', (path) => truncateSync(dataOf(path), 100), 0, 0],
    ['nothing but junk', (path) => writeFileSync(dataOf(path), junk(2 ** 20)), 0, 0],
    ['no bytes', (path) => truncateSync(dataOf(path), 0), 0, 0],
    ['no file', (path) => rmSync(dataOf(path)), 0, 0],
  ])('%s', async (_, damage, fewest, most) => {
    const path = await storeOf(COUNT, 1000);
    damage(path);
    const damaged = statSync(dataOf(path), { throwIfNoEntry: false })?.size ? [readFileSync(dataOf(path))] : [];

    const { signal, works, numbers, errors } = await drainInChild(path);
    expect({ signal, works }).toEqual({ works: true });
    expect(numbers).toEqual([...new Set(numbers)].sort((left, right) => left - right));
    expect(numbers.length).toBeGreaterThanOrEqual(fewest);
    expect(numbers.length).toBeLessThanOrEqual(most);
    const lostCount = COUNT - numbers.length;
    expect(errors).toMatchObject([{ code: 'ERR_DAMAGED' }]);
    expect(errors[0].message).toMatch(
      new RegExp(`saved: ${numbers.length}\\. Messages lost: (at least )?${lostCount || 'none known'}\\.`),
    );
    expect(Buffer.concat(keptIn(path)).equals(Buffer.concat(damaged))).toBe(true);
  });
});

test.each([
  ['branch', 1],
  ['leaf', 2],
  ['block', 4],
])('%s pages that rot unnoticed cost the application at most one crash', async (_, kind) => {
  const path = await storeOf(3000, 1000);
  if (kind === 4) overwrite(dataOf(path), pagesOf(path, 4)[0], junk(4096));
  else scramble(path, kind);
  hideChange(path);
  const first = await drainInChild(path);
  const { works, numbers, errors } = first.signal ? await drainInChild(path) : first;
  expect(works).toBe(true);
  expect(numbers.length).toBeGreaterThan(2500);
  expect(errors.at(-1).code).toBe('ERR_DAMAGED');
});

test('a queue whose own row drops out of the tree unnoticed is not taken for an empty one', async () => {
  const path = await storeOf(100);
  const rows = new Rows(dataOf(path));
  rows.transact(() => rows.remove([Table.QUEUE, queueKeyOf('q')]));
  rows.close();
  hideChange(path);
  expect(await drainInChild(path)).toMatchObject({ numbers: range(100), errors: [{ code: 'ERR_DAMAGED' }] });
});

test('a search of the raw file brings back nothing that was delivered, retried or purged', async () => {
  const path = await closedStore(async (queue, store) => {
    store.on('drop', () => {});
    for (const number of range(2000)) queue.push(text(number, 1000));
    for (const number of range(50, 5000)) queue.push(text(number), { delayMs: 3_600_000 + number });
    await queue.purge({ state: 'delayed' });
    queue.push(text(6000), { delayMs: 3_600_000 });
    // Job 3 outlasts the thousand that follow it, and 1005 holds up the rest.
    await new Promise((reached) => {
      const handler = async ({ data }) => {
        const number = numberIn(data);
        if (number === 7) throw new Error('no');
        if (number === 1005) reached();
        if (number === 3 || number === 1005) await new Promise(() => {});
      };
      queue.consume(handler, { concurrency: 2, attempts: 1 });
    });
  });

  overwrite(dataOf(path), 0, Buffer.alloc(8192));
  const { store, events } = await openStore({ path });
  expect(await waitingIn(store)).toEqual([3, ...range(995, 1005), 6000]);
  expect(await statsOf(store, 'q')).toMatchObject({ delayed: 1, dead: 1 });
  expect(events.error).toHaveLength(1);
});

test('losing the newest header does not silently undo the last commit', async () => {
  const path = await storeOf(10);
  const headers = readFileSync(dataOf(path)).subarray(0, 8192);
  const { store } = await openStore({ path });
  store.queue('q', { codec: 'raw' }).push(text(10));
  await store.close();
  overwrite(dataOf(path), 0, headers);
  const { numbers, errors } = await drainInChild(path);
  expect(numbers).toEqual(range(11));
  expect(errors).toMatchObject([{ code: 'ERR_DAMAGED' }]);
});

test('after the data file is lost, ids still rise', async () => {
  let last = '';
  const path = await closedStore((queue) => {
    for (const number of range(5000)) last = queue.push(text(number));
  });
  for (const name of ['data.mdb', 'ring']) rmSync(join(path, name));
  const { store } = await openStore({ path });
  expect(store.queue('q').push(1) > last).toBe(true);
  expect(await statsOf(store, 'q')).toMatchObject({ waiting: 1 });
});

test('a sound copy of a folder opens without complaint', async () => {
  const path = tempFolder();
  cpSync(await storeOf(500), path, { recursive: true, filter: (file) => !file.endsWith('.sock') });
  expect(await drainInChild(path)).toMatchObject({ works: true, numbers: range(500), errors: [] });
  expect(keptIn(path)).toEqual([]);
});

describe('a data file that is not ours is refused untouched', () => {
  async function otherProgramsFile() {
    const file = join(tempFolder(), 'data.mdb');
    const db = openLmdb({ path: file });
    await db.put('customer', { name: 'Ada' });
    await db.close();
    return file;
  }

  test.each([
    ["another program's, in a new folder", async () => tempFolder(), otherProgramsFile],
    ["another program's, in a store", () => storeOf(1), otherProgramsFile],
    ["another store's", () => storeOf(1), async () => dataOf(await storeOf(2))],
    ['not LMDB at all, in a new folder', async () => tempFolder(), async () => join(ROOT, 'package-lock.json')],
  ])('%s', async (_, makeFolder, makeFile) => {
    const [path, file] = [await makeFolder(), await makeFile()];
    copyFileSync(file, dataOf(path));
    await expect(open({ path })).rejects.toMatchObject({
      code: 'ERR_DAMAGED',
      message: expect.stringContaining('left as it is'),
    });
    expect(readFileSync(dataOf(path)).equals(readFileSync(file))).toBe(true);
    expect(keptIn(path)).toEqual([]);
  });
});
