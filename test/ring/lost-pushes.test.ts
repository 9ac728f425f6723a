import { readdirSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test } from 'vitest';
import { startPeer } from '../process/support.js';
import { quickFolder, SteppedStore } from '../recovery/stepped-store.js';
import { keptIn, overwrite, spoil, text, waitingIn } from '../recovery/support.js';
import { freezeOwner } from '../support/freeze.js';
import { need } from '../support/need.js';
import { openStore, range, tempFolder } from '../support/store.js';

const LOST = { code: 'ERR_DAMAGED' };
const DAMAGE = {
  'a torn lane': { sizeBytes: 100, harm: (path) => spoil(join(path, 'lanes/1.lane'), 1) },
  'a deleted side file': {
    sizeBytes: 100_000,
    harm: (path) => rmSync(join(path, 'side', readdirSync(join(path, 'side'))[0])),
  },
};

/** Message 0 is stored, and message 1 is harmed before the owner, which is left frozen, has seen it. */
async function harmed({ sizeBytes, harm }) {
  const path = tempFolder();
  const owner = await startPeer('process').open({ path });
  const { store } = await openStore({ path, laneBytes: 65_536 });
  const queue = store.queue('q', { codec: 'raw' });
  queue.push(text(0));
  await store.stats();
  const frozen = freezeOwner(path);
  queue.push(text(1, sizeBytes));
  harm(path);
  return { store, queue, owner, frozen };
}

describe.each(Object.keys(DAMAGE))('pushes that are lost in %s', (kind) => {
  test.for(['at once', 'after the lane is freed', 'of the next owner', 'after the owner that met it has died'])(
    'fail the flush %s, and no later one',
    async (when) => {
      const { store, queue, frozen } = await harmed(DAMAGE[kind]);
      if (when !== 'of the next owner') frozen.thaw();
      if (when.startsWith('after')) await store.stats();
      if (when.includes('owner')) frozen.kill();
      const flushes = [store.flush(), store.flush(), Promise.resolve().then(() => store.flush())];
      await Promise.all(flushes.map((flush) => expect(flush).rejects.toMatchObject(LOST)));

      await store.flush();
      queue.push(text(2));
      await store.flush();
      expect(await waitingIn(store)).toEqual([0, 2]);
      await store.close();
    },
  );

  test('fail close, if no flush has told of them, and no flush of another thread', async () => {
    const { store, owner, frozen } = await harmed(DAMAGE[kind]);
    frozen.thaw();
    await expect(store.close()).rejects.toMatchObject(LOST);
    await owner.run(({ queue, store }) => queue.push('sound') && store.flush());
    const heir = await openStore({ path: store.path, laneBytes: 65_536 });
    heir.store.queue('q').push('sound');
    await heir.store.flush();
  });
});

const eraseMagic = (path) => overwrite(join(path, 'lanes/1.lane'), 0, Buffer.alloc(4));

test('a new owner reads a lane that is in use although its header is damaged', async () => {
  const { store, frozen } = await harmed({ sizeBytes: 100, harm: eraseMagic });
  await store.flush();
  frozen.kill();
  expect(await waitingIn(store)).toEqual([0, 1]);
});

test('a flush that needs the owner fails if a new one cannot find the lane, and the next one works', async () => {
  const path = tempFolder();
  await startPeer('process').open({ path });
  const { store } = await openStore({ path, laneBytes: 65_536 });
  const queue = store.queue('q', { codec: 'raw' });
  eraseMagic(path);
  freezeOwner(path).kill();
  await store.stats();
  queue.push(text(1, 100_000));
  await expect(store.flush()).rejects.toMatchObject(LOST);
  queue.push(text(2));
  await store.flush();
  expect(await waitingIn(store)).toEqual([1, 2]);
});

test.each([0, 1])('a free lane that is deleted after %i pushes takes none of the next thread', async (count) => {
  need('a POSIX system'); // Windows deletes no mapped file.
  const path = tempFolder();
  await startPeer('process').open({ path });
  const earlier = (await openStore({ path })).store;
  if (count) earlier.queue('q', { codec: 'raw' }).push(text(0));
  await earlier.close();
  rmSync(join(path, 'lanes/1.lane'));
  const { store } = await openStore({ path });
  store.queue('q', { codec: 'raw' }).push(text(count));
  await store.flush();
  expect(await waitingIn(store)).toEqual(range(count + 1));
});

test.each(['thaw', 'kill'])('damage to a lane after a flush loses nothing (%s)', async (end) => {
  const { store, queue, frozen } = await harmed({ sizeBytes: 100, harm() {} });
  await store.flush();
  queue.push(text(2));
  spoil(join(store.path, 'lanes/1.lane'), 1);
  frozen[end]();
  expect(await waitingIn(store)).toEqual([0, 1, 2]);
  await store.close();
});

test('damage is kept once, however often the commit that passes over it fails', async () => {
  const folder = quickFolder();
  const store = await SteppedStore.open(folder);
  store.push([text(0)]);
  spoil(join(folder, 'lanes/0.lane'), 0);
  const { rows } = store.dataFile;
  const transact = rows.transact.bind(rows);
  rows.transact = (work) =>
    transact(() => {
      work();
      throw Object.assign(new Error('Input/output error'), { code: 5 });
    });
  for (const _ of range(10)) {
    store.steadyMs += 1000;
    store.turn();
    await sleep(2);
  }
  expect(keptIn(folder)).toHaveLength(1);
  store.abandon();
});
