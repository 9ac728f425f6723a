import { statSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { salvage } from '../../dist/recovery/index.js';
import { ticketOf } from '../../dist/ring/id.js';
import { range } from '../support/store.js';
import { quickFolder, recordsIn, SteppedStore } from './stepped-store.js';
import { junk, numberIn, overwrite, spoil, text } from './support.js';

const MiB = 2 ** 20;

test('large messages are found in the raw bytes of a file that has been compacted', async () => {
  const folder = quickFolder();
  const file = join(folder, 'data.mdb');
  const store = await SteppedStore.open(folder, 1, 4 * MiB);
  for (const number of range(100)) store.push([text(number, 30_000)], 'kept');
  for (const number of range(30)) {
    store.push([text(number, MiB)]);
    store.ask('flush', {});
  }
  for (const _ of range(30)) store.deliver(1);
  store.dataFile.finish();
  store.abandon();
  expect(statSync(file).size).toBeLessThan(10 * MiB);
  overwrite(file, 0, junk(8192));
  expect(await salvage(folder)).toMatchObject({ rebuilt: true, messageCount: 100, lostCount: 0 });
});

/** Each message has a block of its own, and the forwarder is killed with the first two out in a once-only batch. */
async function takeAfterDamage(spoiled, meanwhile = () => {}) {
  const folder = quickFolder();
  const take = (store, epoch) => {
    const { holder } = store.producers[0];
    return store.ask('takeBatch', { queue: 'q', epoch, holder, number: 1, count: 2, onceOnly: true });
  };
  let store = await SteppedStore.open(folder);
  const ids = range(4).flatMap((number) => store.push([text(number, 10_000)]));
  take(store, 'old');
  meanwhile(store, ids);
  store.abandon();
  for (const number of spoiled) spoil(join(folder, 'data.mdb'), number);
  store = await SteppedStore.open(folder);
  const { epoch, records } = take(store, 'new');
  store.abandon();
  return [epoch, recordsIn(Buffer.concat(records)).map(({ body }) => numberIn(body))];
}

test('a batch that may have arrived keeps its name when one of its messages is lost', async () => {
  expect(await takeAfterDamage([0])).toEqual(['old', [1]]);
});

test('and when it was partly settled, and the damage is elsewhere', async () => {
  const settleFirst = (store, [id]) =>
    store.ask('settle', { queue: 'q', batch: { epoch: 'old', number: 1 }, tickets: [ticketOf(id)] });
  expect(await takeAfterDamage([3], settleFirst)).toEqual(['old', [1]]);
});

test('a batch whose messages are all lost is not handed out empty', async () => {
  expect(await takeAfterDamage([0, 1])).toEqual(['new', [2, 3]]);
});
