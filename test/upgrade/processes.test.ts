import { readFileSync, statSync } from 'node:fs';
import { open } from 'spillway';
import { expect, test } from 'vitest';
import { salvage } from '../../dist/recovery/index.js';
import { controlFormat, controlPath } from '../../dist/ring/control.js';
import { startPeer, storedIn } from '../process/support.js';
import { digestsOf } from '../recovery/support.js';
import { openStore, range, tempFolder } from '../support/store.js';
import { openReleased } from './released.js';

const push = (peer, value) =>
  peer.run(({ store, queue }, value) => {
    queue.push(value);
    return store.flush();
  }, value);

async function freeze({ pid }) {
  process.kill(pid, 'SIGSTOP');
  await expect.poll(() => readFileSync(`/proc/${pid}/stat`, 'utf8')).toMatch(/\) T /);
}

/** Each gets the folder's owner, and returns the process that has the folder open afterwards. */
const HOLDERS = {
  'its owner': async (owner) => owner,
  async 'its owner, frozen'(owner) {
    await freeze(owner);
    return owner;
  },
  async 'a frozen pusher whose owner was killed'(owner, openAnother) {
    const pusher = await openAnother();
    await freeze(pusher);
    await owner.kill();
    return pusher;
  },
};

test.for(Object.keys(HOLDERS))('with the released version as %s, nothing is changed', async (holder, context) => {
  const path = tempFolder();
  const owner = await openReleased(context, { path });
  await push(owner, 'before');
  const peer = await HOLDERS[holder](owner, () => openReleased(context, { path }));
  // A running engine changes these two by itself.
  const live = () => ({ 'data.seal': undefined, ring: [controlFormat(path), statSync(controlPath(path)).size] });
  const stored = () => ({ ...digestsOf(path), ...(holder === 'its owner' && live()) });
  const digests = stored();
  await expect(open({ path })).rejects.toMatchObject({
    code: 'ERR_IN_USE',
    message: expect.stringMatching(/earlier release.*Stop/),
  });
  await expect(salvage(path)).rejects.toMatchObject({ code: 'ERR_IN_USE' });
  expect(stored()).toEqual(digests);

  process.kill(peer.pid, 'SIGCONT');
  await push(peer, 'after');
  expect(await peer.events()).toEqual([]);
  await peer.run(({ store }) => store.close());
  expect(await storedIn(path)).toEqual(['before', 'after']);
});

test('processes of this version that start together do not take each other for the released one', async (context) => {
  const path = tempFolder();
  await (await openReleased(context, { path })).kill();
  const peers = await Promise.all(range(4).map(() => startPeer('process').open({ path })));
  for (const [number, peer] of peers.entries()) await push(peer, number);
  expect(await storedIn(path)).toEqual(range(4));
});

test('after the upgrade the released version refuses the store, in use or not, and changes nothing', async (context) => {
  const path = tempFolder();
  const first = await openReleased(context, { path });
  await push(first, 'kept');
  await first.kill();
  const { store } = await openStore({ path });
  await expect(openReleased(context, { path })).rejects.toMatchObject({ code: 'ERR_NEWER_FORMAT' });
  await store.close();
  const digests = digestsOf(path);
  await expect(openReleased(context, { path })).rejects.toMatchObject({ code: 'ERR_NEWER_FORMAT' });
  expect(digestsOf(path)).toEqual(digests);
  expect(await storedIn(path)).toEqual(['kept']);
});
