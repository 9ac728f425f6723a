import { cpSync, existsSync, statSync, truncateSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { verify } from '../../dist/recovery/index.js';
import { CompactionPolicy } from '../../dist/wal/compaction.js';
import { quickFolder, SteppedStore } from '../recovery/stepped-store.js';
import { drain, numberIn, text, waitingIn } from '../recovery/support.js';
import { openStore, range, tempFolder } from '../support/store.js';

const MiB = 2 ** 20;
const dataBytes = (path) => statSync(join(path, 'data.mdb')).size;

test.each(['while it stays open', 'when it is closed'])('a drained store gives its space back %s', async (when) => {
  const { store, path, events } = await openStore({ maxWaitMs: 30_000 });
  store.queue('kept', { codec: 'raw' }).push(text(7));
  for (const number of range(4000)) store.queue('q', { codec: 'raw' }).push(text(number, 10_000));
  await store.stats();
  expect(dataBytes(path)).toBeGreaterThan(38 * MiB);
  expect(await drain(store)).toEqual(range(4000));
  if (when === 'when it is closed') await store.close();
  await expect.poll(() => dataBytes(path)).toBeLessThan(5 * MiB);

  const again = await openStore({ path });
  again.store.queue('kept', { codec: 'raw' }).push(text(8));
  expect(await waitingIn(again.store, 'kept')).toEqual([7, 8]);
  expect([...events.error, ...again.events.error]).toEqual([]);
});

test('messages come and go while the copy is made, and a crash in the middle of it loses nothing', async () => {
  const folder = tempFolder();
  const crashed = tempFolder();
  const store = await SteppedStore.open(folder, 1, MiB);
  const waiting = [];
  let nextNumber = 0;
  const push = (count) => {
    for (const number of range(count, nextNumber)) store.push([text(number, 8000)]);
    waiting.push(...range(count, nextNumber));
    nextNumber += count;
    store.ask('flush', {});
  };
  const deliver = (count) => {
    const numbers = store.deliver(count).map(({ body }) => numberIn(body));
    expect(numbers).toEqual(waiting.splice(0, numbers.length));
  };
  while (waiting.length < 9000) push(100);
  while (waiting.length > 2000) deliver(100);

  let waitingAtCrash = [];
  for (let round = 0; dataBytes(folder) > 40 * MiB; round++) {
    expect(round).toBeLessThan(1000);
    push(3);
    deliver(3);
    if (waitingAtCrash.length > 0 || !existsSync(join(folder, 'data.mdb.new'))) continue;
    cpSync(folder, crashed, { recursive: true });
    waitingAtCrash = [...waiting];
  }
  expect(store.waiting().map(({ body }) => numberIn(body))).toEqual(waiting);
  store.abandon();
  expect(await verify(folder)).toMatchObject({ ok: true, messageCount: waiting.length });

  expect(waitingAtCrash).not.toEqual([]);
  const survivor = await openStore({ path: crashed });
  expect(await waitingIn(survivor.store)).toEqual(waitingAtCrash);
  expect([...store.errors, ...survivor.events.error]).toEqual([]);
});

test.each(['the file fills up again', 'the store is closed'])(
  'the ballast is back when a compaction is given up because %s',
  async (reason) => {
    const folder = quickFolder();
    const store = await SteppedStore.open(folder, 1, MiB);
    const push = (count) => store.push(range(count).map((number) => text(number, 80_000)));
    const isCopying = () => existsSync(join(folder, 'data.mdb.new'));
    push(100);
    store.ask('flush', {});
    truncateSync(join(folder, 'data.mdb'), 40 * MiB);
    for (; !isCopying(); store.steadyMs += 1000) store.turn();
    expect(existsSync(join(folder, 'ballast'))).toBe(false);
    if (reason === 'the file fills up again') {
      push(200);
      store.steadyMs += 1000;
      store.turn();
    } else store.abandon();
    expect([isCopying(), dataBytes(folder)]).toEqual([false, 40 * MiB]);
    expect(statSync(join(folder, 'ballast')).size).toBe(MiB / 2);
    if (reason === 'the file fills up again') store.abandon();
  },
);

test('a file that fills again every half minute is soon left alone', () => {
  const policy = new CompactionPolicy();
  const shrunkAt = range(1800).filter((second) => {
    const usage = { fileBytes: 100 * MiB, liveBytes: second % 30 === 0 ? 90 * MiB : MiB, limitBytes: Infinity };
    return policy.isDue(usage, second * 1000);
  });
  expect(shrunkAt.length).toBeGreaterThan(0);
  expect(shrunkAt.at(-1)).toBeLessThan(120);
});

test('a compaction waits for a quick drain to end', () => {
  const policy = new CompactionPolicy();
  const isDueAt = (seconds) => {
    const liveBytes = Math.max(1, 200 - 20 * seconds) * 2 ** 20;
    return policy.isDue({ fileBytes: 2 ** 30, liveBytes, limitBytes: 2 ** 31 }, seconds * 1000);
  };
  expect(Array.from({ length: 20 }, (_, seconds) => seconds).find(isDueAt)).toBe(13);
});
