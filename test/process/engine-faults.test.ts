import { statSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, onTestFinished, test } from 'vitest';
import { resume, suspend } from '../support/freeze.js';
import { need } from '../support/need.js';
import { ownerPid } from '../support/owner.js';
import { IS_LINUX, IS_WINDOWS, SLOWNESS } from '../support/requirements.js';
import { range, tempFolder } from '../support/store.js';
import { copyBuild, faultyBuild } from './builds.js';
import { isRunning, startPeer, storedIn } from './support.js';

const ABORT = IS_WINDOWS ? '(134)' : 'SIGABRT';
const LOOP = 'for (;;) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 10);';
const stallLimit = (ms) => ['ownership/launcher.js', /STALL_FIRST_MS = [\d_]+/, `STALL_FIRST_MS = ${ms}`];
const QUICK_VERDICT = ['ipc/watchdog.js', /FROZEN_MS = [\d_]+/, 'FROZEN_MS = 1500'];
const SMALL_HEAP = ['platform/child-process.js', 'NODE_OPTIONS: loaders', "NODE_OPTIONS: '--max-old-space-size=48'"];
const isAccepting = (peer) => peer.run(({ store }) => store.health().accepting);

test.each([
  ['reaches its heap limit', 'for (const all = []; ; ) all.push(new Array(10_000).fill(1));', ABORT],
  ['aborts', 'process.abort();', ABORT],
  ['has a fault in native code', "process.kill(process.pid, 'SIGSEGV');", 'SIGSEGV'],
  ['exits', 'process.exit(3);', '(3)'],
  ['throws from a timer', "setImmediate(() => { throw new Error('planted'); });", 'planted'],
  ['never returns', LOOP, 'no progress'],
  ['is stopped', "process.kill(process.pid, 'SIGSTOP');", 'no progress'],
])('an engine that %s inside a transaction is replaced, for a process that only pushes', async (_, source, cause) => {
  if (source.includes('SIG')) need('a POSIX system');
  const path = tempFolder();
  const { build, plant } = faultyBuild(stallLimit(2000), SMALL_HEAP);
  const peer = await startPeer('process', IS_LINUX ? ['prlimit', '--core=0'] : [], ['--max-old-space-size=48']).open({
    path,
    build,
  });
  await peer.run(({ queue }) => queue.push('before'));
  await plant(source);
  await peer.run(({ queue }) => queue.push('after'));
  await expect.poll(() => peer.events()).toEqual(['ERR_ENGINE']);
  await peer.run(({ store }) => store.stats());
  expect(await peer.run(({ errors }) => errors)).toMatchObject([{ message: expect.stringContaining(cause) }]);
  expect(await isAccepting(peer)).toBe(true);
  peer.run(() => process.exit(7));
  expect(await peer.ended).toEqual([7, null]);
  expect(await storedIn(path)).toEqual(['before', 'after']);
});

test.each([
  ['SIGKILL', false],
  ['SIGSEGV', true],
])(
  'after %s in three first transactions in a row, a file that looks sound is replaced: %s',
  async (signal, isCopied) => {
    need('a POSIX system');
    const path = tempFolder();
    const { build, plant } = faultyBuild();
    const peer = await startPeer('process', IS_LINUX ? ['prlimit', '--core=0'] : []).open({ path, build });
    await peer.run(({ store, queue }) => queue.push('kept') && store.stats());
    const file = () => statSync(join(path, 'data.mdb')).ino;
    const before = file();
    const [fault, deaths] = ['fault', 'deaths'].map((name) => JSON.stringify(join(build, name)));
    await plant(`
    fs.appendFileSync(${deaths}, '.');
    if (fs.statSync(${deaths}).size < 3) fs.writeFileSync(${fault}, source);
    process.kill(process.pid, '${signal}');`);
    await expect.poll(() => statSync(join(build, 'deaths')).size).toBe(3);
    await expect.poll(() => peer.run(({ queue }) => queue.stats().catch(() => {}))).toMatchObject({ waiting: 1 });
    expect(file() !== before).toBe(isCopied);
  },
);

test('a thread that never yields gets a file replaced on which its engines keep crashing', async () => {
  need('a POSIX system');
  const path = tempFolder();
  const { build } = faultyBuild();
  const peer = await startPeer('process', IS_LINUX ? ['prlimit', '--core=0'] : []).open({ path, build });
  await peer.run(({ store, queue }) => queue.push('kept') && store.stats());
  const [data, fault] = [join(path, 'data.mdb'), join(build, 'fault')];
  const { ino } = statSync(data);
  const source = `if (fs.statSync(${JSON.stringify(data)}).ino === ${ino}) {
    fs.writeFileSync(${JSON.stringify(fault)}, source);
    process.kill(process.pid, 'SIGSEGV');
  }`;
  const after = await peer.run(
    ({ queue }, { data, ino, fault, source }) => {
      const fs = process.getBuiltinModule('node:fs');
      fs.writeFileSync(fault, source);
      for (const untilMs = Date.now() + 20_000; Date.now() < untilMs && fs.statSync(data).ino === ino; ) {
        queue.tryPush('x'.repeat(20_000));
        Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 5);
      }
      return fs.statSync(data).ino;
    },
    { data, ino, fault, source },
  );
  expect(after).not.toBe(ino);
});

test('a thread that never yields replaces its stalled engine too', async () => {
  need('a POSIX system');
  const path = tempFolder();
  const { build, plant } = faultyBuild(stallLimit(1000));
  const peer = await startPeer('process').open({ path, build, laneBytes: 65_536, maxWaitMs: 20_000 });
  const engine = ownerPid(path);
  // Stopped, so that its own deadline cannot end it.
  await plant("process.kill(process.pid, 'SIGSTOP');");
  await peer.run(({ queue }) => {
    for (let index = 0; index < 10_000; index++) queue.push(index);
  });
  expect(isRunning(engine)).toBe(false);
  expect(await storedIn(path)).toEqual(range(10_000));
});

test('a stalled engine ends by itself if the process that started it is gone', async () => {
  const path = tempFolder();
  const { build, plant } = faultyBuild(stallLimit(1000));
  const owner = await startPeer('process').open({ path, build });
  const standby = await startPeer('process').open({ path });
  const engine = ownerPid(path);
  onTestFinished(() => void (isRunning(engine) && process.kill(engine, 'SIGKILL')));
  await plant(LOOP);
  await owner.kill();
  await standby.run(({ store, queue }) => queue.push('kept') && store.stats());
  expect(await storedIn(path)).toEqual(['kept']);
});

test('an engine that is only slow gets longer each time, until it is done', async () => {
  const slowTurn = `#takeTurn() {
    if (this.#intake.hasUnread()) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ${3500 * SLOWNESS});`;
  const build = copyBuild(stallLimit(1000 * SLOWNESS), ['engine/engine.js', '#takeTurn() {', slowTurn]);
  const path = tempFolder();
  const peer = await startPeer('process').open({ path, build });
  await peer.run(({ store, queue }) => queue.push('slow') && store.stats());
  expect(await peer.events()).toEqual(['ERR_ENGINE']);
});

test.each([
  ['process.exit', () => process.exit()],
  ['running out of work', () => void process.channel.unref()],
  ['close', ({ store }) => store.close().catch(() => process.channel.unref())],
])('%s ends a process whose engine hangs, and the engine with it', async (_, end) => {
  const path = tempFolder();
  const { build, plant } = faultyBuild(QUICK_VERDICT);
  const peer = await startPeer('process').open({ path, build });
  const engine = ownerPid(path);
  await plant(LOOP);
  await peer.run(({ queue }) => queue.push('kept'));
  peer.run(end);
  expect(await peer.ended).toEqual([0, null]);
  await expect.poll(() => isRunning(engine), { timeout: 5000 }).toBe(false);
  expect(await storedIn(path)).toEqual(['kept']);
});

test('health is false in every process while the engine hangs, with nothing pushed, and true once it goes on', async () => {
  const path = tempFolder();
  const build = copyBuild(QUICK_VERDICT);
  const peers = [await startPeer('process').open({ path, build }), await startPeer('worker').open({ path, build })];
  const engine = ownerPid(path);
  suspend(engine);
  const withoutYielding = ({ store }) => {
    while (store.health().accepting) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 10);
    return store.health().reason;
  };
  for (const peer of peers) expect(await peer.run(withoutYielding)).toContain(`pid ${engine}`);
  resume(engine);
  for (const peer of peers) await expect.poll(() => isAccepting(peer)).toBe(true);
});

test('health stays true through takeovers', async () => {
  const path = tempFolder();
  const peer = await startPeer('process').open({ path });
  await peer.run((self) => {
    self.seen = new Set();
    setInterval(() => self.queue.push(1) && self.seen.add(self.store.health().accepting), 2);
  });
  for (const _ of range(3)) {
    process.kill(ownerPid(path), 'SIGKILL');
    await peer.run(({ store }) => store.stats());
  }
  expect(await peer.run(({ seen }) => [...seen])).toEqual([true]);
});

test('a bug that ends every engine is reported with its stack, fails calls and health, and is retried ever less often', async () => {
  const bug = `#takeTurn() {
    const { SpillwayError } = errors;
    if (this.#intake.hasUnread()) throw new SpillwayError('ERR_INTERNAL', 'A bug.', { cause: new TypeError('planted') });`;
  const build = copyBuild(
    QUICK_VERDICT,
    ['engine/engine.js', '#takeTurn() {', bug],
    ['engine/engine.js', 'import ', "import * as errors from '../base/errors.js';\nimport "],
  );
  const path = tempFolder();
  const peer = await startPeer('process').open({ path, build });
  const stats = peer.run(({ store, queue }) => queue.push('kept') && store.stats());
  await expect(stats).rejects.toMatchObject({ code: 'ERR_INTERNAL' });
  expect((await peer.run(({ errors }) => errors))[0].stack).toMatch(/TypeError: planted\n.*#takeTurn/);
  await expect.poll(() => isAccepting(peer)).toBe(false);
  // From the sixth failure on, the wait is longer than the second below.
  await expect.poll(async () => (await peer.events()).length).toBeGreaterThanOrEqual(6);
  const count = (await peer.events()).length;
  await sleep(1000);
  expect((await peer.events()).length - count).toBeLessThanOrEqual(1);
  await peer.kill();
  await expect.poll(() => ownerPid(path)).toBeUndefined();
  expect(await storedIn(path)).toEqual(['kept']);
});
