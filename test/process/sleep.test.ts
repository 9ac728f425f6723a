import { existsSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { readSeal } from '../../dist/wal/seal.js';
import { resume, suspend } from '../support/freeze.js';
import { need } from '../support/need.js';
import { ownerPid } from '../support/owner.js';
import { IS_LINUX } from '../support/requirements.js';
import { tempFolder } from '../support/store.js';
import { copyBuild } from './builds.js';
import { startPeer, storedIn } from './support.js';

/** Its engine sleeps for a minute at once, so nothing but being woken lets these tests pass. */
const soundSleeper = (...edits) =>
  copyBuild(
    ...edits,
    ['engine/direct/lookout.js', /LOOK_FOR_MS = [\d_]+/, 'LOOK_FOR_MS = 0'],
    ['engine/loop.js', /SLEEP_MAX_MS = [\d_]+/, 'SLEEP_MAX_MS = 60_000'],
    ['engine/loop.js', 'Math.max(FIRST_SLEEP_MS, nowMs - this.#awakeAtMs)', 'SLEEP_MAX_MS'],
  );

const wakeCount = (pid) => Number(/voluntary_ctxt_switches:\s+(\d+)/.exec(readFileSync(`/proc/${pid}/status`))[1]);

async function asleep(path) {
  if (!IS_LINUX) return sleep(1000); // Only Linux tells.
  const hasSlept = async () => {
    const before = wakeCount(ownerPid(path));
    await sleep(200);
    return wakeCount(ownerPid(path)) === before;
  };
  await expect.poll(() => ownerPid(path) && hasSlept()).toBe(true);
}

/** Without a call, which would wake the engine. */
const stored = (path, count) => expect.poll(() => readSeal(path).messageCount).toBe(count);

/** The peer's event loop never turns again. It pushes once `path` has a file named `go`. */
function pushWhileBlocked({ queue, say }, { path, callCount = 0 }) {
  const { existsSync } = process.getBuiltinModule('node:fs');
  const sleeper = new Int32Array(new SharedArrayBuffer(4));
  for (let index = 0; index < callCount; index++) queue.history();
  say('blocked');
  while (!existsSync(`${path}/go`)) Atomics.wait(sleeper, 0, 0, 5);
  queue.push('while blocked');
  Atomics.wait(sleeper, 0, 0);
}

async function startBlocked(path, build, callCount) {
  const peer = await startPeer('process').open({ path, build });
  if (callCount) suspend(ownerPid(path));
  peer.run(pushWhileBlocked, { path, callCount });
  await peer.said('blocked');
  if (callCount) resume(ownerPid(path));
  return async () => {
    await sleep(300);
    writeFileSync(`${path}/go`, '');
    await stored(path, 1);
  };
}

test('an engine sleeps beside waiting readers, and each kind of push wakes it', async () => {
  const path = tempFolder();
  const peer = await startPeer('process').open({ path, build: soundSleeper() });
  await peer.run(({ store }) => {
    store.queue('jobs').consume(() => {});
    store.queue('out').forward({ async send() {} });
  });
  const pushes = [({ queue }) => queue.push(1), ({ queue }) => queue.push(2), ({ queue }) => queue.pushMany([3])];
  for (const [index, push] of pushes.entries()) {
    await asleep(path);
    await peer.run(push);
    await stored(path, index + 1);
  }
});

test('a push wakes the engine although the one before came in the middle of a turn', async () => {
  const path = tempFolder();
  const stallOnce = `const fs = process.getBuiltinModule('node:fs');
    const stall = ${JSON.stringify(`${path}/stall`)};
    if (fs.existsSync(stall)) {
      fs.renameSync(stall, stall + 'ed');
      while (fs.existsSync(stall + 'ed')) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 5);
    }`;
  const build = soundSleeper(['engine/engine.js', /#takeTurn\(\) \{/, `$& ${stallOnce}`]);
  const peer = await startPeer('process').open({ path, build });
  await asleep(path);
  writeFileSync(`${path}/stall`, '');
  const asked = peer.run(({ store }) => store.stats());
  await expect.poll(() => existsSync(`${path}/stalled`)).toBe(true);
  await peer.run(({ queue }) => queue.push(1));
  rmSync(`${path}/stalled`);
  await asked;
  await asleep(path);
  await peer.run(({ queue }) => queue.push(2));
  await stored(path, 2);
});

test('an engine that wakes puts nothing in a data file that was deleted while it slept', async () => {
  need('a POSIX system'); // Windows deletes no open file.
  const path = tempFolder();
  const peer = await startPeer('process').open({ path, build: soundSleeper() });
  await asleep(path);
  await sleep(300); // For so long it trusts its last look at the files.
  rmSync(`${path}/data.mdb`);
  await peer.run(({ queue }) => queue.push('later'));
  await expect.poll(() => peer.events()).toContain('ERR_DAMAGED');
  await peer.kill();
  expect(await storedIn(path)).toEqual(['later']);
});

test('a thread that blocks after its push has woken the engine', async () => {
  const path = tempFolder();
  const release = await startBlocked(path, soundSleeper());
  await asleep(path);
  await release();
});

test('a new engine stays awake for a thread that has yet to find it', async () => {
  const [path, build] = [tempFolder(), soundSleeper()];
  await startPeer('process').open({ path, build });
  const release = await startBlocked(path, build);
  const earlier = ownerPid(path);
  process.kill(earlier, 'SIGKILL');
  await expect.poll(() => ownerPid(path) ?? earlier).not.toBe(earlier);
  await sleep(1000);
  await release();
});

test('an engine stays awake for a thread whose socket is backed up', async () => {
  const release = await startBlocked(tempFolder(), soundSleeper(), 20_000);
  await sleep(1000);
  await release();
});

test('a delayed job, and a standby whose forwarder has died, need no push to go on', async () => {
  const [path, build] = [tempFolder(), soundSleeper()];
  const standby = await startPeer('process').open({ path, build });
  const first = await startPeer('process').open({ path, build });
  await first.run(({ queue, say }) => {
    queue.forward({ send: () => new Promise(() => say('sending')) });
    queue.push('later', { delayMs: 300 });
  });
  await first.said('sending');
  await standby.run(({ queue, say }) => void queue.forward({ send: async () => say('sent') }));
  await asleep(path);
  await first.kill();
  await standby.said('sent');
});
