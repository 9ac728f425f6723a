// Repacking and merging leave earlier forms of a row in the file's free pages, and move records that someone holds.
import { statSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { Board, CellState, SERIAL_LIMIT } from '../../dist/ipc/board.js';
import { salvage, verify } from '../../dist/recovery/index.js';
import { valuesIn } from '../../dist/recovery/scan.js';
import { queueKeyOf } from '../../dist/ring/envelope.js';
import { ticketOf } from '../../dist/ring/id.js';
import { isRepacked } from '../../dist/wal/record-row.js';
import { Seal } from '../../dist/wal/seal.js';
import { Table } from '../../dist/wal/tables.js';
import { range } from '../support/store.js';
import { quickFolder, recordsIn, SteppedStore } from './stepped-store.js';
import { numberIn, overwrite, seededRandom, spoil, text } from './support.js';

const MiB = 2 ** 20;
const STATES = ['waiting', 'delayed', 'dead'];
const fileIn = (folder) => join(folder, 'data.mdb');
const blockKeys = (store) => [...store.dataFile.rows.allKeys([Table.BLOCK])];

/** What makes a salvage take each of its two ways. */
const DAMAGE = {
  'exact copy'(folder) {
    const seal = new Seal(folder, 0);
    seal.noteDamage();
    seal.close();
  },
  'raw scan': (folder) => overwrite(fileIn(folder), 0, Buffer.alloc(8192)),
};
const WAYS = Object.keys(DAMAGE);

async function salvaged(store, way) {
  store.abandon();
  DAMAGE[way](store.folder);
  expect(await salvage(store.folder)).toMatchObject({ rebuilt: true });
  expect((await verify(store.folder)).problems).toEqual([]);
  return SteppedStore.open(store.folder, 1, MiB, store.wallMs);
}

function restarted(store) {
  store.abandon();
  return SteppedStore.open(store.folder, 1, MiB, store.wallMs);
}

/** Waste that does no harm is repacked once its queue has been left alone. */
function leaveAlone(store) {
  store.steadyMs += 10_000;
  while (store.turn() !== 'idle');
  store.turn();
}

function takeBatch(store, count, epoch = 'e') {
  const { holder } = store.producers[0];
  const request = { queue: 'q', epoch, holder, number: store.steadyMs, count, onceOnly: true };
  const { records, ...batch } = store.ask('takeBatch', request);
  return { batch, messages: recordsIn(Buffer.concat(records)) };
}

function settle(store, batch, messages, failures = undefined) {
  store.ask('settle', { queue: 'q', batch, tickets: messages.map(({ id }) => ticketOf(id)), failures });
}

const failureOf = ({ body }) => {
  const message = `Reason ${numberIn(body) % 3}.`;
  return { name: 'Error', message, stack: `Error: ${message}\n    at handler` };
};

/** Each message with its state, and a dead letter with its error. */
function contentsOf(store) {
  return STATES.flatMap((state) =>
    store.listed(state).map(({ body, failure }) => `${numberIn(body)} ${state} ${failure}`.trim()),
  );
}

/** Messages move between all three states, and leave blocks sparse. */
async function wornStore(seed) {
  const random = seededRandom(seed);
  const store = await SteppedStore.open(quickFolder(), 1, MiB);
  let [number, repackCount] = [0, 0];
  for (const _ of range(25)) {
    store.push(range(1 + Math.floor(random() * 300)).map(() => text(number++, 300)));
    for (const _ of range(20)) store.push([text(number++, 300)], 'q', 0, { dueAt: store.wallMs + random() * 30_000 });
    store.ask('flush', {});
    const { batch, messages } = takeBatch(store, 1 + Math.floor(random() * 800));
    const buried = messages.filter(() => random() < 0.1);
    settle(store, batch, buried, buried.map(failureOf));
    const leftShare = random() < 0.2 ? 0 : 0.2;
    settle(
      store,
      batch,
      messages.filter(() => random() >= leftShare),
    );
    store.ask('rewind', { queue: 'q', epoch: 'e', resign: false });
    const revived = store.listed('dead').filter(() => random() < 0.1);
    store.ask('retryDead', { queue: 'q', ids: revived.map(({ id }) => id) });
    leaveAlone(store);
    store.wallMs += 1000;
    if (blockKeys(store).some(isRepacked)) repackCount++;
  }
  store.ask('flush', {});
  expect(repackCount).toBeGreaterThan(5);
  return store;
}

test.each(range(2))('seed %i: an exact copy of a worn store holds the same', async (seed) => {
  const store = await wornStore(seed);
  const before = contentsOf(store);
  const copy = await salvaged(store, 'exact copy');
  expect(contentsOf(copy)).toEqual(before);
  copy.abandon();
});

test.each(range(4))('seed %i: a raw scan finds each message once, in its last state, with its error', async (seed) => {
  const store = await wornStore(seed);
  const before = contentsOf(store);
  const copy = await salvaged(store, 'raw scan');
  const after = contentsOf(copy);
  const numberOf = (line) => Number.parseInt(line, 10);
  const live = new Set(before.map(numberOf));
  // Others that were delivered may come again.
  expect(after.filter((line) => live.has(numberOf(line)))).toEqual(before);
  expect(new Set(after.map(numberOf)).size).toBe(after.length);
  copy.abandon();
});

/** A once-only batch is out, of which every tenth message is unsettled, and its blocks have been repacked. */
async function sparseBatch() {
  const store = await SteppedStore.open(quickFolder(), 1, MiB);
  store.push(range(1000).map((number) => text(number, 300)));
  const { batch, messages } = takeBatch(store, 900);
  settle(
    store,
    batch,
    messages.filter((_, number) => number % 10 > 0),
  );
  leaveAlone(store);
  expect(blockKeys(store).some(isRepacked)).toBe(true);
  return { store, batch };
}

const EVERY_TENTH = range(90).map((index) => index * 10);
const numbersOf = (messages) => messages.map(({ body }) => numberIn(body));

test.each([
  ['a restart', restarted],
  ['an exact copy', (store) => salvaged(store, 'exact copy')],
])('a batch in doubt that was repacked keeps its name and its messages through %s', async (_, reopen) => {
  const sparse = await sparseBatch();
  const store = await reopen(sparse.store);
  const { batch, messages } = takeBatch(store, 5, 'next');
  expect(batch).toMatchObject({ epoch: 'e', number: sparse.batch.number });
  expect(numbersOf(messages)).toEqual(EVERY_TENTH);
  store.ask('settle', { queue: 'q', batch });
  expect(numbersOf(store.waiting())).toEqual(range(100, 900));
  store.abandon();
});

test('a queue that has been repacked comes to rest', async () => {
  const { store } = await sparseBatch();
  const { commit } = store.dataFile.rows.measure();
  for (const _ of range(3)) leaveAlone(store);
  expect(store.dataFile.rows.measure().commit).toBe(commit);
  store.abandon();
});

test('damage to a repacked block costs only the message that was hit', async () => {
  const { store } = await sparseBatch();
  const before = numbersOf(store.waiting());
  spoil(fileIn(store.folder), 500);
  const copy = await salvaged(store, 'exact copy');
  expect(numbersOf(copy.waiting())).toEqual(before.filter((number) => number !== 500));
  copy.abandon();
});

test('a scan counts afresh who shares an error, so letters that leave do not take it from the others', async () => {
  const store = await SteppedStore.open(quickFolder(), 1, MiB);
  store.push(range(9).map((index) => text(index * 3)));
  const { batch, messages } = takeBatch(store, 9);
  settle(store, batch, messages, messages.map(failureOf));
  const ids = messages.slice(1).map(({ id }) => id);
  // As when eight of them had been delivered since, and the scan brings them back.
  const { rows } = store.dataFile;
  store.dataFile.transact(() => {
    for (const key of [...rows.allKeys([Table.FAILURE])]) rows.putJson(key, { ...rows.getJson(key), count: 1 });
    return { messageCount: 9, hasAdded: false };
  });
  const copy = await salvaged(store, 'raw scan');
  copy.ask('retryDead', { queue: 'q', ids });
  expect(JSON.parse(copy.listed('dead')[0].failure)).toMatchObject(failureOf(messages[0]));
  copy.abandon();
});

test('running jobs that were repacked are the ones that finish, after a restart of the engine', async () => {
  const store = await SteppedStore.open(quickFolder(), 1, MiB);
  const [{ holder, control }] = store.producers;
  const board = new Board(control.spare);
  store.push(range(1000).map((number) => text(number, 300)));
  const wish = { count: 1000, concurrency: 1000, attempts: 3, maxPerSecond: Infinity };
  const { cells, serial } = store.ask('takeJobs', { queue: 'q', consumer: 1, holder, pid: 1, ...wish });
  const move = (number, from, to) =>
    expect(board.move(cells[number], (serial + number) % SERIAL_LIMIT, from, to)).toBe(true);
  for (const number of range(1000)) move(number, CellState.OFFERED, number % 10 ? CellState.DONE : CellState.STARTED);
  store.ask('flush', {});
  leaveAlone(store);
  expect(blockKeys(store).some(isRepacked)).toBe(true);

  const finish = (first) => {
    for (let number = first; number < 1000; number += 30) move(number, CellState.STARTED, CellState.DONE);
  };
  finish(0);
  store.ask('flush', {});
  store.restartEngine();
  finish(10);
  store.ask('flush', {});
  expect(numbersOf(store.waiting())).toEqual(range(33).map((index) => 20 + index * 30));
  expect(store.errors).toEqual([]);
  store.abandon();
});

test.each(['its next use', ...WAYS])(
  'the damaged row of a queue that is not loaded is made good by %s',
  async (way) => {
    let store = await wornStore(1);
    store.ask('rewind', { queue: 'q', epoch: 'e', resign: true });
    store.ask('sweep', { queue: 'q', action: 'revive', state: 'delayed' });
    store.push([text(-1)], 'other');
    const before = contentsOf(store);
    const { rows } = store.dataFile;
    for (const _ of range(3)) leaveAlone(store);
    expect([...rows.allKeys([Table.LOADED])]).toEqual([]);
    for (const [{ key }, position] of valuesIn(fileIn(store.folder), rows.salt)) {
      if (key[0] === Table.QUEUE && key[1] === queueKeyOf('q'))
        overwrite(fileIn(store.folder), position + 60, Buffer.from('#'));
    }
    if (way in DAMAGE) store = await salvaged(store, way);
    const after = contentsOf(store);
    // Its tombstones went with the row, so a scan also finds what was delivered.
    expect(way === 'raw scan' ? after.filter((line) => before.includes(line)) : after).toEqual(before);
    expect(store.errors.map(({ code }) => code)).toEqual(way in DAMAGE ? [] : ['ERR_DAMAGED']);
    store.abandon();
    expect((await verify(store.folder)).problems).toEqual([]);
  },
);

/** As a later release with the same format would leave them: rows of one part and of several, and a field. */
const LATER_ROWS = [
  [[99, 1], Buffer.from('small')],
  [[99, 2, 3], Buffer.alloc(50_000, 'large')],
];

test.each([...WAYS, 'compaction'])('a table and a field that this release does not know survive: %s', async (way) => {
  let store = await SteppedStore.open(quickFolder(), 1, 4 * MiB);
  const { rows } = store.dataFile;
  store.dataFile.transact(() => {
    for (const [key, bytes] of LATER_ROWS) rows.put(key, bytes);
    rows.putJson([Table.STORE, 0], { ...rows.getJson([Table.STORE, 0]), later: 'kept' });
    return { messageCount: 0, hasAdded: false };
  });
  store.restartEngine();
  if (way === 'compaction') {
    for (const number of range(30)) {
      store.push([text(number, MiB)]);
      store.ask('flush', {});
    }
    for (const _ of range(30)) store.deliver(1);
    store.dataFile.finish();
    expect(statSync(fileIn(store.folder)).size).toBeLessThan(10 * MiB);
  } else store = await salvaged(store, way);
  for (const [key, bytes] of LATER_ROWS) expect(store.dataFile.rows.get(key)?.bytes.equals(bytes)).toBe(true);
  expect(store.dataFile.rows.getJson([Table.STORE, 0]).later).toBe('kept');
  store.abandon();
  expect(await verify(store.folder)).toMatchObject({ ok: true });
});
