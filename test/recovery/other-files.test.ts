import { readdirSync, readFileSync, rmSync, statSync, truncateSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { open } from 'spillway';
import { describe, expect, test } from 'vitest';
import { FORMAT_VERSION } from '../../dist/base/format.js';
import { salvage, verify } from '../../dist/recovery/index.js';
import { STORE_KEY } from '../../dist/wal/keys.js';
import { Rows } from '../../dist/wal/rows.js';
import { range } from '../support/store.js';
import { quickFolder, SteppedStore } from './stepped-store.js';
import { digestsOf, junk, keptIn, numberIn, overwrite, text } from './support.js';

const STORED = range(300);
const IN_LANE = range(10, 300);
const IN_SIDE_FILE = [310];
const ALL = [...STORED, ...IN_LANE, ...IN_SIDE_FILE];

/** As a killed process leaves it, after several laps of its lane. */
async function abandonedStore() {
  const folder = quickFolder();
  const store = await SteppedStore.open(folder);
  for (const number of ALL) {
    store.push([text(number, IN_SIDE_FILE.includes(number) ? 100_000 : 984)]);
    if (STORED.includes(number)) store.ask('flush', {});
  }
  store.abandon();
  return folder;
}

function fileIn(folder, name) {
  return name === 'side' ? join(folder, 'side', readdirSync(join(folder, 'side'))[0]) : join(folder, name);
}

const DAMAGE = {
  deleted: (file) => rmSync(file),
  emptied: (file) => truncateSync(file, 0),
  'cut short': (file) => truncateSync(file, Math.min(5000, statSync(file).size >> 1)),
  scrambled: (file) => writeFileSync(file, junk(statSync(file).size)),
};

describe.each([
  ['ring', ALL],
  ['spillway.json', ALL],
  ['data.seal', ALL],
  ['data.mdb-lock', ALL],
  ['lanes/0.lane', STORED],
  ['side', [...STORED, ...IN_LANE]],
])('%s', (name, survivors) => {
  test.each(Object.keys(DAMAGE))('%s: only what was in it is lost, and a loss is reported once', async (how) => {
    const folder = await abandonedStore();
    DAMAGE[how](fileIn(folder, name));
    let store = await SteppedStore.open(folder);
    store.push([text(999)]);
    expect(store.waiting().map(({ body }) => numberIn(body))).toEqual([...survivors, 999]);
    if (survivors !== ALL) expect(store.errors).toMatchObject([{ message: expect.stringContaining(name) }]);
    store.abandon();
    store = await SteppedStore.open(folder);
    expect(store.errors).toEqual([]);
    store.abandon();
  });
});

test('when the data file is lost, the lanes give what was not stored and no earlier lap', async () => {
  const folder = await abandonedStore();
  rmSync(join(folder, 'data.mdb'));
  const store = await SteppedStore.open(folder);
  expect(store.waiting().map(({ body }) => numberIn(body))).toEqual([...IN_LANE, ...IN_SIDE_FILE]);
  expect(store.errors).toMatchObject([{ message: expect.stringContaining('lost: at least 300.') }]);
  store.abandon();
});

test('nor does an earlier lap come back when the lane had been stored to its end', async () => {
  const folder = quickFolder();
  let store = await SteppedStore.open(folder);
  for (const number of STORED) {
    store.push([text(number, 984)]);
    store.ask('flush', {});
  }
  store.abandon();
  rmSync(join(folder, 'data.mdb'));
  store = await SteppedStore.open(folder);
  expect(store.waiting()).toEqual([]);
  store.abandon();
});

test('verify reads the lanes and side files too', async () => {
  const folder = await abandonedStore();
  expect(await verify(folder)).toMatchObject({ ok: true, messageCount: ALL.length });
  DAMAGE.scrambled(fileIn(folder, 'side'));
  expect(await verify(folder)).toMatchObject({ ok: false, messageCount: ALL.length - 1 });
});

test.each(['deleted', 'scrambled'])('after salvage, a %s side file is no longer a problem', async (how) => {
  const folder = await abandonedStore();
  DAMAGE[how](fileIn(folder, 'side'));
  expect(await salvage(folder)).toMatchObject({ ok: false, problems: [expect.stringContaining('side')] });
  expect(keptIn(folder)).toHaveLength(how === 'deleted' ? 0 : 1);
  expect(await verify(folder)).toMatchObject({ ok: true, messageCount: ALL.length - 1 });
  const store = await SteppedStore.open(folder);
  expect(store.waiting().map(({ body }) => numberIn(body))).toEqual([...STORED, ...IN_LANE]);
  expect([...store.errors, ...readdirSync(join(folder, 'side'))]).toEqual([]);
  store.abandon();
});

describe('a newer format is refused, and the folder left untouched', () => {
  const inHeader = (file) => overwrite(file, 4, Uint8Array.of(FORMAT_VERSION + 1));
  const inJson = (file) =>
    writeFileSync(file, readFileSync(file, 'utf8').replace(/"format":\d+/, `"format":${FORMAT_VERSION + 1}`));
  function inRow(file) {
    const rows = new Rows(file);
    rows.transact(() => rows.putJson(STORE_KEY, { ...rows.getJson(STORE_KEY), format: FORMAT_VERSION + 1 }));
    rows.close();
  }

  test.each([
    ['spillway.json', inJson],
    ['data.mdb', inRow],
    ['data.seal', inHeader],
    ['ring', inHeader],
    ['lanes/0.lane', inHeader],
    ['side', inHeader],
  ])('in %s', async (name, raiseFormat) => {
    const path = await abandonedStore();
    raiseFormat(fileIn(path, name));
    const before = digestsOf(path);
    for (const attempt of [() => open({ path }), () => verify(path), () => salvage(path)]) {
      await expect(attempt()).rejects.toMatchObject({
        code: 'ERR_NEWER_FORMAT',
        message: expect.stringContaining(name),
      });
    }
    expect(digestsOf(path)).toEqual(before);
  });
});
