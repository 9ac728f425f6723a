import { pbkdf2 } from 'node:crypto';
import { existsSync, mkdirSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { readSeal } from '../../dist/wal/seal.js';
import { startPeer } from '../process/support.js';
import { freezeOwner } from '../support/freeze.js';
import { openStore, range, tempFolder } from '../support/store.js';

/** The owner is frozen, so only the journal can answer. */
async function besideFrozenOwner(laneBytes) {
  const path = tempFolder();
  const owner = await startPeer('process').open({ path });
  const peer = await startPeer('process').open({ path, laneBytes });
  return { path, owner, peer, frozen: freezeOwner(path) };
}

test.each([65_536, 3 * 65_536, 21 * 65_536])(
  'what was flushed outlives its lane of %i bytes, wherever the lane and the journal wrap',
  async (laneBytes) => {
    const { path, owner, peer, frozen } = await besideFrozenOwner(laneBytes);
    const pushAndFlush = async ({ store, queue }, count) => {
      for (let index = 0; index < count; index++) await (queue.push([index, 'x'.repeat(5000)]) && store.flush());
    };
    const windowCount = Math.floor(Math.min(laneBytes, 2 ** 20) / 5200) - 1;
    frozen.thaw();
    await peer.run(pushAndFlush, Math.floor(laneBytes / 5200) - 5);
    await peer.run(({ queue }) => queue.purge({ state: 'waiting' }));
    const again = freezeOwner(path);
    await peer.run(pushAndFlush, windowCount);
    await peer.kill();
    again.kill();
    await owner.ended;
    rmSync(join(path, 'lanes/1.lane'));
    const { store } = await openStore({ path });
    expect((await store.queue('q').peek({ limit: Infinity })).map(({ data }) => data[0])).toEqual(range(windowCount));
  },
);

test.each([
  ['a side file', ({ queue }) => queue.push('x'.repeat(3 * 2 ** 20))],
  ['more than the journal holds', ({ queue }) => [1, 2, 3].map(() => queue.push('x'.repeat(400_000)))],
])('a flush of %s waits for the engine', async (_, push) => {
  const { peer, frozen } = await besideFrozenOwner();
  await peer.run(push);
  const flushed = peer.run(({ store }) => store.flush()).then(() => 'flushed');
  expect(await Promise.race([flushed, sleep(300, 'waiting')])).toBe('waiting');
  frozen.thaw();
  expect(await flushed).toBe('flushed');
});

test('a flush goes through the engine if the journal cannot be written', async () => {
  const { store, path } = await openStore();
  mkdirSync(join(path, 'lanes/0.journal'));
  store.queue('q').push(1);
  await store.flush();
  expect(readSeal(path).messageCount).toBe(1);
});

test('a flush does not wait for a thread pool that the application has filled', async () => {
  const { store } = await openStore();
  let endedCount = 0;
  const busy = range(4).map(
    () => new Promise((resolve) => pbkdf2('', '', 600_000, 32, 'sha512', () => resolve(endedCount++))),
  );
  store.queue('q').push(1);
  await store.flush();
  expect(endedCount).toBe(0);
  await Promise.all(busy);
});

test('a journal that is deleted is made again', async () => {
  const { store, path } = await openStore();
  const journal = join(path, 'lanes/0.journal');
  const flushed = async () => {
    store.queue('q').push(1);
    await store.flush();
    return existsSync(journal);
  };
  await expect.poll(flushed).toBe(true);
  rmSync(journal);
  await expect.poll(flushed).toBe(true);
});
