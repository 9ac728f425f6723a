import { statSync } from 'node:fs';
import { open } from 'spillway';
import { describe, expect, test } from 'vitest';
import { salvage, verify } from '../../dist/recovery/index.js';
import { controlFormat, controlPath } from '../../dist/ring/control.js';
import { startPeer, storedIn } from '../process/support.js';
import { digestsOf } from '../recovery/support.js';
import { freezeOwner, resume, suspend } from '../support/freeze.js';
import { openStore, range, tempFolder } from '../support/store.js';
import { killReleased, openReleased, RELEASES } from './released.js';

const push = (peer, value) =>
  peer.run(({ store, queue }, value) => {
    queue.push(value);
    return store.stats(); // Unlike a flush, this waits for the engine's commit.
  }, value);

/** Each gets the folder's owner, and returns the process that has the folder open afterwards. */
const HOLDERS = {
  'its owner': async (owner) => owner,
  async 'its owner, frozen'(owner, path) {
    return { ...owner, thaw: freezeOwner(path).thaw };
  },
  async 'a frozen pusher whose owner was killed'(owner, path, openAnother) {
    const pusher = await openAnother();
    suspend(pusher.pid);
    await killReleased(owner, path);
    return { ...pusher, thaw: () => resume(pusher.pid) };
  },
};

describe.for(RELEASES)('from $version', (release) => {
  test.for(Object.keys(HOLDERS))('with the released version as %s, nothing is changed', async (holder) => {
    const path = tempFolder();
    const owner = await openReleased(release, { path });
    await push(owner, 'before');
    const peer = await HOLDERS[holder](owner, path, () => openReleased(release, { path }));
    // A running engine changes these two by itself.
    const live = () => ({ 'data.seal': undefined, ring: [controlFormat(path), statSync(controlPath(path)).size] });
    const stored = () => ({ ...digestsOf(path), ...(holder === 'its owner' && live()) });
    const digests = stored();
    await expect(open({ path })).rejects.toMatchObject({
      code: 'ERR_IN_USE',
      message: expect.stringMatching(/earlier release.*Stop/),
    });
    if (holder.startsWith('its owner')) await expect(verify(path)).rejects.toMatchObject({ code: 'ERR_IN_USE' });
    await expect(salvage(path)).rejects.toMatchObject({ code: 'ERR_IN_USE' });
    expect(stored()).toEqual(digests);

    peer.thaw?.();
    await push(peer, 'after');
    expect(await peer.events()).toEqual([]);
    await peer.run(({ store }) => store.close());
    expect(await storedIn(path)).toEqual(['before', 'after']);
  });

  test('processes of this version that start together do not take each other for the released one', async () => {
    const path = tempFolder();
    await killReleased(await openReleased(release, { path }), path);
    const peers = await Promise.all(range(4).map(() => startPeer('process').open({ path })));
    for (const [number, peer] of peers.entries()) await push(peer, number);
    expect(await storedIn(path)).toEqual(range(4));
  });

  test('after the upgrade the released version refuses the store, in use or not, and changes nothing', async () => {
    const path = tempFolder();
    const first = await openReleased(release, { path });
    await push(first, 'kept');
    await killReleased(first, path);
    const { store } = await openStore({ path });
    await expect(openReleased(release, { path })).rejects.toMatchObject({ code: 'ERR_NEWER_FORMAT' });
    await store.close();
    const digests = digestsOf(path);
    await expect(openReleased(release, { path })).rejects.toMatchObject({ code: 'ERR_NEWER_FORMAT' });
    expect(digestsOf(path)).toEqual(digests);
    expect(await storedIn(path)).toEqual(['kept']);
  });
});
