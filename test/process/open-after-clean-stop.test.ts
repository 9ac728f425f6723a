import { cpSync, readFileSync, rmSync, utimesSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { afterCleanStop } from '../../dist/recovery/clean-stop.js';
import { readSeal } from '../../dist/wal/seal.js';
import { overwrite } from '../recovery/support.js';
import { startScript } from '../support/script.js';
import { openStore, range, tempFolder } from '../support/store.js';
import { copyBuild } from './builds.js';
import { startPeer, storedIn, unowned } from './support.js';

async function closedStore(options = {}) {
  const { store, path } = await openStore(options);
  store.queue('q').push('earlier');
  await store.close();
  return path;
}

const opensWithoutEngine = (path) => afterCleanStop(path, () => true) ?? false;
const engineThat = (source) => copyBuild(['engine/main.js', 'const launch =', `${source};\nconst launch =`]);

test('after a clean stop, open, push and flush need no engine', async () => {
  const path = await closedStore({ maxBytes: 2 ** 24 });
  const peer = await startPeer('process').open({ path, maxBytes: 2 ** 24, build: engineThat('process.exit(9)') });
  const pushed = ({ store, queue }) => queue.push('at once') && store.flush().then(() => store.health());
  expect(await peer.run(pushed)).toEqual({ accepting: true });
  await expect.poll(() => peer.events()).toContain('ERR_ENGINE');
  await peer.kill();
  expect(await storedIn(path)).toEqual(['earlier', 'at once']);
});

test('the stored limit holds for pushes that come before the engine', async () => {
  const path = await closedStore({ maxBytes: 65_536 });
  const queue = (await openStore({ path })).store.queue('q');
  const acceptedCount = range(1000).filter(() => queue.tryPush('x'.repeat(1000))).length;
  expect(acceptedCount).toBeLessThan(66);
  expect((await queue.stats()).waiting).toBe(acceptedCount + 1);
});

test.each([
  ['exits', 'process.exit()'],
  ['is killed', "process.kill(process.pid, 'SIGKILL')"],
])('the engine of a script that %s at once still stores its push', async (_, end) => {
  const path = await closedStore();
  const source = `import { open } from 'spillway';
    (await open(JSON.parse(process.env.INPUT))).queue('q').push('at once'); ${end}`;
  await startScript(source, { path }).ended;
  await expect.poll(() => readSeal(path).messageCount).toBe(2);
  await unowned(path);
  expect(opensWithoutEngine(path)).toBe(true);
});

test.each([
  ['the data file is touched', (path) => utimesSync(join(path, 'data.mdb'), 1, 1)],
  ['the marker is deleted', (path) => rmSync(join(path, 'data.seal'))],
  ['a lane is deleted', (path) => rmSync(join(path, 'lanes/0.lane'))],
  ["a lane's tail is damaged", (path) => overwrite(join(path, 'lanes/0.lane'), 65_536 - 256, Buffer.alloc(4))],
  ['the ticket counter goes back', (path) => overwrite(join(path, 'ring'), 128, Buffer.alloc(8))],
  ['an engine runs', (path) => openStore({ path }).then(({ store }) => store.stats())],
])('open waits for an engine once %s', async (_, change) => {
  const path = await closedStore();
  expect(opensWithoutEngine(path)).toBe(true);
  await change(path);
  expect(opensWithoutEngine(path)).toBe(false);
});

test('open waits for an engine in a copy, after a reboot, and where a lane has gone back in time', async () => {
  const [path, copy] = [await closedStore(), tempFolder()];
  cpSync(path, copy, { recursive: true, preserveTimestamps: true, filter: (file) => !file.endsWith('.sock') });
  expect(opensWithoutEngine(copy)).toBe(false);

  const build = copyBuild(['platform/boot.js', 'currentBoot() {', "currentBoot() { return 'another';"]);
  expect((await import(join(build, 'recovery/clean-stop.js'))).afterCleanStop(path, () => true)).toBeUndefined();

  const { store } = await openStore({ path });
  store.queue('q').push('later');
  await store.close();
  overwrite(join(path, 'lanes/0.lane'), 0, readFileSync(join(copy, 'lanes/0.lane')));
  expect(opensWithoutEngine(path)).toBe(false);
});
