import { spawn } from 'node:child_process';
import { cpSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { open } from 'spillway';
import { expect, onTestFinished, test } from 'vitest';
import { isServed } from '../../dist/ownership/heartbeat.js';
import { tryHold } from '../../dist/platform/lock.js';
import { freezeOwner, resume, suspend } from '../support/freeze.js';
import { need } from '../support/need.js';
import { ownerPid, parentPid } from '../support/owner.js';
import { ROOT } from '../support/run.js';
import { startScript } from '../support/script.js';
import { openStore, range, tempFolder } from '../support/store.js';
import { copyBuild } from './builds.js';
import { laneCount, startPeer, storedIn, valuesIn } from './support.js';

test('beside a frozen owner, a store opens and takes pushes until its lane is full', async () => {
  const path = tempFolder();
  await startPeer('process').open({ path });
  const frozen = freezeOwner(path);
  const { store } = await openStore({ path, laneBytes: 65_536, maxWaitMs: 10, maxBytes: 2 ** 24 });
  const queue = store.queue('q');
  let count = 0;
  expect(() => {
    for (; ; count++) queue.push(count);
  }).toThrow(
    expect.objectContaining({ code: 'ERR_RING_FULL', message: expect.stringContaining(`pid ${frozen.engine}`) }),
  );
  expect(count).toBeGreaterThan(1000);
  frozen.kill();
  expect(await valuesIn(queue)).toEqual(range(count));
  expect((await store.stats()).maxBytes).toBe(2 ** 24);
});

test('the pushes and limits of a script that came and went are there when a frozen owner goes on', async () => {
  const path = tempFolder();
  const owner = await startPeer('process').open({ path });
  const frozen = freezeOwner(path);
  const source = `
    import { open } from 'spillway';
    (await open(JSON.parse(process.env.INPUT))).queue('q').push('meanwhile');`;
  const script = startScript(source, { path, maxBytes: 2 ** 24 });
  expect([await script.ended, script.stderr]).toEqual([{ code: 0, signal: null }, '']);
  frozen.thaw();
  await expect.poll(() => owner.run(async ({ store }) => (await store.stats()).maxBytes)).toBe(2 ** 24);
  expect(await storedIn(path)).toEqual(['meanwhile']);
});

test.each([
  ['store', { overflow: 'drop-oldest' }, { overflow: 'reject' }],
  ['queue', { maxBytes: 2 ** 20 }, { maxBytes: 2 ** 30 }],
])('open waits for a frozen owner if the stored limits of a %s would drop more', async (scope, stored, given) => {
  const path = tempFolder();
  const owner = await startPeer('process').open({ path, ...stored });
  if (scope === 'queue') await owner.run(({ store }) => store.queue('logs', { overflow: 'drop-oldest' }).stats());
  const { engine } = freezeOwner(path);
  await (await startPeer('process').open({ path, ...stored })).kill();
  await expect(open({ path, ...given })).rejects.toMatchObject({
    code: 'ERR_OWNER_UNRESPONSIVE',
    message: expect.stringContaining(`pid ${engine}`),
  });
});

test('an engine that is suspended before its first turn does not keep the folder', async () => {
  need('a POSIX system');
  const { store, path } = await openStore();
  for (let isCaught = false; !isCaught; ) {
    const earlier = ownerPid(path);
    process.kill(earlier, 'SIGKILL');
    let engine = earlier;
    for (; !engine || engine === earlier; await sleep(1)) engine = ownerPid(path);
    process.kill(engine, 'SIGSTOP');
    isCaught = !isServed(path);
  }
  store.queue('q').push(1);
  expect(await valuesIn(store.queue('q'))).toEqual([1]);
});

test('a ring that no living engine has recovered is not touched, whatever it says', async () => {
  const [original, path] = [tempFolder(), tempFolder()];
  await startPeer('process').open({ path: original });
  freezeOwner(original);
  cpSync(original, path, { recursive: true, filter: (source) => !source.endsWith('.sock') });
  const lock = tryHold(join(path, 'owner.lock'));
  const opening = openStore({ path, laneBytes: 65_536 });
  await sleep(1500);
  expect(laneCount(path)).toBe(1);
  lock.close();
  await opening;
  expect(laneCount(path)).toBe(2);
});

test('calls outwait owners that come and go, or are slow to start, for longer than they would a frozen one', async () => {
  const path = tempFolder();
  const build = copyBuild(['ipc/watchdog.js', /FROZEN_MS = [\d_]+/, 'FROZEN_MS = 1500']);
  const owner = await startPeer('process').open({ path });
  const peer = await startPeer('process').open({ path, build });
  suspend(peer.pid);
  await owner.run(({ store }) => store.close());
  // Holding the lock without answering is all that a starting or stopping engine does, on a busy machine.
  const lock = tryHold(join(path, 'owner.lock'));
  resume(peer.pid);
  const calls = [peer.run(({ store }) => store.stats()), startPeer('process').open({ path, build })];
  await sleep(6500);
  lock.close();
  await Promise.all(calls);
  expect(await peer.events()).toEqual([]);
});

function startCommand(...args) {
  const command = spawn(process.execPath, [join(ROOT, 'dist/bundle/cli.js'), ...args], { detached: true });
  onTestFinished(() => void command.kill('SIGKILL'));
  return command;
}

test.each([
  ['top', 'before'],
  ['top', 'after'],
  ['export', 'before'],
])('%s gives the folder up, when it is suspended %s the application comes back', async (name, when) => {
  need('a POSIX system');
  const path = tempFolder();
  const first = await startPeer('process').open({ path });
  await first.run(({ store }) => store.queue('held').pushMany(new Array(2000).fill('.'.repeat(1000))) && store.close());
  // Nobody reads the export's pipe.
  const command = name === 'top' ? startCommand('top', path, '--json') : startCommand('export', path, 'held');
  const launcher = () => ownerPid(path) && parentPid(ownerPid(path));
  await expect.poll(launcher).toBe(command.pid);
  const pressCtrlZ = () => process.kill(-command.pid, 'SIGSTOP');
  if (when === 'before') pressCtrlZ();
  const application = await startPeer('process').open({ path, laneBytes: 65_536, maxWaitMs: 20_000 });
  if (when === 'after') pressCtrlZ();
  const work = async ({ queue }) => {
    let count = 0;
    const consumer = queue.consume(() => void count++);
    for (let index = 0; index < 5000; index++) queue.push(index);
    await queue.onEmpty();
    await consumer.close();
    return count;
  };
  expect(await application.run(work)).toBe(5000);
  await expect.poll(launcher).toBe(application.pid);
  expect([await application.run(work), await application.events()]).toEqual([5000, []]);
});
