import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { STORE_KEY } from '../../dist/wal/keys.js';
import { range } from '../support/store.js';
import { cutPower, snapshot } from './power-cut.js';
import { quickFolder, SteppedStore } from './stepped-store.js';
import { numberIn, overwrite, seededRandom, text } from './support.js';

const PAGE_BYTES = 4096;
const LANES = 2;

async function journalAll({ producers: [producer] }) {
  const journal = producer.newJournal();
  await journal.write(producer.position);
  await journal.close();
}

function pretendOtherBoot({ dataFile }) {
  dataFile.transact(() => {
    dataFile.rows.putJson(STORE_KEY, { ...dataFile.rows.getJson(STORE_KEY), boot: 'an earlier boot' });
    return { messageCount: 0, hasAdded: false };
  });
}

test.each(range(4))(
  'seed %i: through power cuts in a row, what was flushed stays and nothing false arrives',
  async (seed) => {
    const random = seededRandom(seed);
    const folder = quickFolder();
    const bodies = new Map();
    let stored = [];
    let torn = [];
    let lastId = '';
    let lostCount = 0;
    let store = await SteppedStore.open(folder, LANES);
    let snapshots = [snapshot(folder)];

    for (let cut = 0; cut < 25; cut++) {
      let unflushed = [];
      const journals = store.producers.map((producer) => producer.newJournal());
      const flushLane = (lane) => journals[lane].write(store.producers[lane].position);
      const laneOf = new Map();
      let journaled = [];
      // Equal sizes line records up with those of earlier laps, which is when a stale page is hardest to tell.
      const sizeOf = () => (seed % 2 ? 472 : 20 + Math.floor(random() * 900));
      const flushes = random() < 0.6;
      for (let steps = Math.floor(random() * (flushes ? 400 : 60)); steps > 0; steps--) {
        const count = random() < 0.01 ? 90 : random() < 0.3 ? 5 : 1;
        const group = range(count, bodies.size).map((number) => text(number, sizeOf()));
        const lane = Math.floor(random() * LANES);
        const ids = store.push(group, 'q', lane);
        if (ids) {
          expect(ids[0].slice(0, 11) > lastId.slice(0, 11)).toBe(true);
          lastId = ids.at(-1);
          for (const [index, id] of ids.entries()) bodies.set(id, group[index]);
          unflushed.push(ids);
          laneOf.set(ids, lane);
        }
        const writing = random() < 0.05 && flushLane(lane);
        if (writing) {
          await writing;
          journaled = [...journaled, ...unflushed.filter((each) => laneOf.get(each) === lane)];
        }
        if (flushes && (!ids || random() < 0.02)) {
          store.ask('flush', {});
          stored.push(...unflushed.flat());
          unflushed = [];
        }
        if (random() < 0.02) snapshots.push(snapshot(folder));
      }
      snapshots.push(snapshot(folder));
      if (random() < 0.5) await flushLane(0);
      await Promise.all(journals.map((journal) => journal.close()));
      pretendOtherBoot(store);
      store.abandon();
      cutPower(folder, [...snapshots, snapshot(folder)], random);
      snapshots = [snapshot(folder)];

      store = await SteppedStore.open(folder, LANES);
      const found = store.waiting();
      const foundIds = new Set(found.map(({ id }) => id));
      expect(journaled.flat().filter((id) => !foundIds.has(id))).toEqual([]);
      // A record that one cut tore is whole again if the next leaves the same bytes in place of those it lost.
      const returned = torn.filter((ids) => foundIds.has(ids[0]));
      const survivors = unflushed.filter((ids) => foundIds.has(ids[0]));
      expect(found.map(({ id }) => id)).toEqual([...stored, ...returned.flat(), ...survivors.flat()]);
      expect(found.filter(({ id, body }) => body.toString() !== bodies.get(id))).toEqual([]);
      expect(store.errors.map(({ code }) => code)).toContain('ERR_UNFLUSHED_LOST');
      lostCount += unflushed.length - survivors.length;
      torn = [...torn, ...unflushed].filter((ids) => !foundIds.has(ids[0]));

      // Whatever leaves now must never come back.
      for (stored = [...foundIds]; stored.length > 100; ) stored.splice(0, store.deliver(5000).length);
      store.ask('rewind', { queue: 'q', epoch: 'e', holder: store.producers[0].holder, resign: true });
    }
    store.abandon();
    expect(lostCount).toBeGreaterThan(0);
  },
);

test('the start of a group that one cut tore is not completed by a record that survives the next', async () => {
  const folder = quickFolder();
  const lane = join(folder, 'lanes/0.lane');
  const firstPage = [65_536, 65_536 + PAGE_BYTES];
  const pageSized = (number) => text(number, PAGE_BYTES - 40);
  let store = await SteppedStore.open(folder);
  store.push([pageSized(0), pageSized(1)]);
  store.abandon();
  const torn = readFileSync(lane).fill(0, firstPage[1]);
  writeFileSync(lane, torn);

  store = await SteppedStore.open(folder);
  for (const number of [2, 3]) store.push([pageSized(number)]);
  store.abandon();
  const mixed = readFileSync(lane);
  torn.copy(mixed, firstPage[0], ...firstPage);
  writeFileSync(lane, mixed);

  store = await SteppedStore.open(folder);
  expect(store.waiting()).toEqual([]);
  expect(store.errors).toMatchObject([{ code: 'ERR_UNFLUSHED_LOST' }]);
  store.abandon();
});

test('a record that a cut left in the journal does not take the place of a later push', async () => {
  const folder = quickFolder();
  const pageSized = (number) => text(number, PAGE_BYTES - 40);
  let store = await SteppedStore.open(folder);
  for (const number of [0, 1]) store.push([pageSized(number)]);
  await journalAll(store);
  store.abandon();
  // The cut came during that write: the lane keeps the first record, and the journal the second.
  overwrite(join(folder, 'lanes/0.lane'), 65_536 + PAGE_BYTES, Buffer.alloc(PAGE_BYTES));
  overwrite(join(folder, 'lanes/0.journal'), 4096, Buffer.alloc(PAGE_BYTES));

  store = await SteppedStore.open(folder);
  store.push([pageSized(2)]);
  store.abandon();
  store = await SteppedStore.open(folder);
  expect(store.waiting().map(({ body }) => numberIn(body))).toEqual([0, 2]);
  store.abandon();
});

/** The lane has one page left before it wraps, and all before that has been delivered. */
async function nearEndOfLane(folder) {
  const store = await SteppedStore.open(folder);
  for (const number of range(15)) store.push([text(number, PAGE_BYTES - 40)]);
  store.deliver(15);
  return store;
}

test.each([1, 2])(
  'a filler that one cut left behind does not hide %i flushed records after the next',
  async (count) => {
    const folder = quickFolder();
    const lane = join(folder, 'lanes/0.lane');
    const lastPageAt = 2 * 65_536 - PAGE_BYTES;
    let store = await nearEndOfLane(folder);
    store.push([text(20, 5000)]);
    store.abandon();
    const withFiller = readFileSync(lane).subarray(lastPageAt);
    overwrite(lane, 65_536, Buffer.alloc(PAGE_BYTES));
    overwrite(lane, 65_536 - 256, Buffer.from(Int32Array.of(65_536 - PAGE_BYTES).buffer));

    store = await SteppedStore.open(folder);
    store.push(range(count, 21).map((number) => text(number, 1000)));
    await journalAll(store);
    store.push([text(30, 5000)]);
    store.abandon();
    overwrite(lane, lastPageAt, withFiller);

    store = await SteppedStore.open(folder);
    expect(store.waiting().map(({ body }) => numberIn(body))).toEqual([...range(count, 21), 30]);
    store.abandon();
  },
);

test('a group that a cut tore in the journal does not take the place of a later filler', async () => {
  const folder = quickFolder();
  const lastPageAt = 65_536 - PAGE_BYTES;
  let store = await nearEndOfLane(folder);
  store.push([text(20, 1000)]);
  store.push([text(21, 1000), text(22, 1000)]);
  await journalAll(store);
  store.abandon();
  overwrite(join(folder, 'lanes/0.lane'), 65_536 + lastPageAt + 1040, Buffer.alloc(2080));
  overwrite(join(folder, 'lanes/0.journal'), 4096 + lastPageAt + 2080, Buffer.alloc(1040));

  store = await SteppedStore.open(folder);
  store.push([text(30, 5000)]);
  store.abandon();
  store = await SteppedStore.open(folder);
  expect(store.waiting().map(({ body }) => numberIn(body))).toEqual([20, 30]);
  store.abandon();
});

test('what was flushed outlives a cut that leaves a new lane blank and at part of its size', async () => {
  const folder = quickFolder();
  let store = await SteppedStore.open(folder, 1, 4 * 65_536);
  store.push([text(0)]);
  await journalAll(store);
  store.abandon();
  writeFileSync(join(folder, 'lanes/0.lane'), Buffer.alloc(2 * 65_536));

  store = await SteppedStore.open(folder, 0);
  expect(store.waiting().map(({ body }) => numberIn(body))).toEqual([0]);
  store.abandon();
});
