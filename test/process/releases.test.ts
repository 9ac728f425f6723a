import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { connect } from 'node:net';
import { join } from 'node:path';
import { open } from 'spillway';
import { expect, test } from 'vitest';
import { RELEASE } from '../../dist/base/release.js';
import { sendFrame } from '../../dist/ipc/wire.js';
import { isLater } from '../../dist/ownership/precedence.js';
import { need } from '../support/need.js';
import { ownerPid, parentPid } from '../support/owner.js';
import { ROOT } from '../support/run.js';
import { openStore, tempFolder } from '../support/store.js';
import { asRelease, copyBuild } from './builds.js';
import { laneCount, startPeer, storedIn, valuesIn } from './support.js';

const WITHOUT_HISTORY = ['engine/service.js', /\bhistory: /, 'forgotten: '];
const askHistory = ({ queue }) => queue.history();

test('the release that peers are told is the version of the package, and is compared by its numbers', () => {
  expect(RELEASE).toBe(JSON.parse(readFileSync(join(ROOT, 'package.json'), 'utf8')).version);
  const rising = ['0.2.0', '0.2.1-beta.3', '0.10.0', '1.0.0'];
  for (const [place, release] of rising.entries())
    expect(rising.filter((other) => isLater(release, other))).toEqual(rising.slice(0, place));
});

test('a call that the engine does not know is refused alone', async () => {
  const path = tempFolder();
  const owner = await startPeer('process').open({ path, build: copyBuild(WITHOUT_HISTORY) });
  const { store, events } = await openStore({ path });
  const queue = store.queue('q');
  queue.push('kept');
  const [stats, history] = await Promise.allSettled([store.stats(), queue.history()]);
  expect(stats.status).toBe('fulfilled');
  expect(history.reason).toMatchObject({ code: 'ERR_IN_USE', message: expect.stringMatching(/"history".*restart/) });
  expect([await valuesIn(queue), events.error, await owner.events()]).toEqual([['kept'], [], []]);
});

test('an earlier release hands the folder to a later one, whose first call is answered, and takes it back at the end', async () => {
  const path = tempFolder();
  const earlier = await startPeer('process').open({ path, build: copyBuild(asRelease('0.0.1'), WITHOUT_HISTORY) });
  await earlier.run((self) => {
    self.done = [];
    self.queue.consume(({ data }) => void self.done.push(data));
  });
  const later = await startPeer('process').open({ path });
  expect(await later.run(askHistory)).toEqual([]);
  expect(parentPid(ownerPid(path))).toBe(later.pid);
  await later.run(({ store, queue }) => queue.push('later') && queue.onEmpty().then(() => store.close()));
  await earlier.run(({ queue }) => queue.push('earlier') && queue.onEmpty());
  expect(await earlier.run(({ done }) => done)).toEqual(['later', 'earlier']);
  expect([await earlier.events(), await later.events()]).toEqual([[], []]);
});

test('a later release that is slow to start does not take a sleeping owner for a frozen one', async () => {
  const path = tempFolder();
  const sleepsLong = ['engine/loop.js', 'Math.max(FIRST_SLEEP_MS, nowMs - this.#awakeAtMs)', 'SLEEP_MAX_MS'];
  await startPeer('process').open({ path, build: copyBuild(asRelease('0.0.1'), WITHOUT_HISTORY, sleepsLong) });
  const pause = 'Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 1500);';
  const build = copyBuild(
    ['engine/main.js', 'process.title =', `${pause} $&`],
    ['ipc/reconnector.js', /SUCCESSION_MAX_MS = [\d_]+/, 'SUCCESSION_MAX_MS = 30_000'],
  );
  const later = await startPeer('process').open({ path, build });
  expect(await later.run(askHistory)).toEqual([]);
});

test('a later release whose engine cannot start says so, and leaves the folder where it is', async () => {
  const path = tempFolder();
  const owner = await startPeer('process').open({ path });
  const build = copyBuild(asRelease('999.0.0'), ['wal/rows.js', "'lmdb'", "'not-installed'"]);
  const engine = ownerPid(path);
  await expect(startPeer('process').open({ path, build })).rejects.toMatchObject({ code: 'ERR_INSTALL' });
  expect([await owner.events(), ownerPid(path)]).toEqual([[], engine]);
});

test('frames, events and fields that a peer does not know are ignored, in both directions', async () => {
  const strange = `['novel', null, 7, [], { novel: 1 }, { id: 1, progress: 1 }, { event: 'novel' }, { event: 'novel', detail: 1 }]`;
  const chatty = `$& if (!socket.isNested) {
    socket.isNested = true;
    for (const frame of ${strange}) sendFrame(socket, frame);
    socket.isNested = false;
    if (head.request) head = { ...head, novel: 1, request: { ...head.request, novel: 1 } };
  }`;
  const build = copyBuild(['ipc/wire.js', /function sendFrame\(.*\{/, chatty]);
  for (const builds of [
    [build, undefined],
    [undefined, build],
  ]) {
    const path = tempFolder();
    const owner = await startPeer('process').open({ path, build: builds[0] });
    const peer = await startPeer('process').open({ path, build: builds[1] });
    const engine = ownerPid(path);
    await peer.run(({ store, queue }) => queue.push('kept') && store.stats());
    expect([await storedIn(path), await owner.events(), await peer.events()]).toEqual([['kept'], [], []]);
    expect(ownerPid(path)).toBe(engine);
  }
});

test('another protocol is refused in both directions, with what to do', async () => {
  const build = copyBuild(['ipc/handshake.js', /PROTOCOL_VERSION = \d+/, 'PROTOCOL_VERSION = 999']);
  const [ours, theirs] = [(await openStore()).path, tempFolder()];
  await startPeer('process').open({ path: theirs, build });
  const refusal = (text) => ({ code: 'ERR_IN_USE', message: expect.stringContaining(text) });
  await expect(open({ path: theirs })).rejects.toMatchObject(refusal('Upgrade Spillway here'));
  await expect(startPeer('process').open({ path: ours, build })).rejects.toMatchObject(
    refusal('earlier release first'),
  );
});

test('a call without a hello is not carried out', async () => {
  need('a POSIX system');
  const { store, path } = await openStore();
  const socket = connect(join(path, 'owner.sock'));
  sendFrame(socket, { id: 1, name: 'configure', request: { maxBytes: 1024 }, lazy: false });
  await once(socket.resume(), 'close');
  expect((await store.stats()).maxBytes).toBe(2 ** 30);
});

test('two releases in one thread have a lane each', async () => {
  const path = tempFolder();
  const peer = await startPeer('process').open({ path });
  await peer.open({ path, build: copyBuild() });
  expect(laneCount(path)).toBe(1);
  await peer.open({ path, build: copyBuild(asRelease('0.0.1')) });
  expect(laneCount(path)).toBe(2);
});
