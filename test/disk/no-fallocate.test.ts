import { execFileSync } from 'node:child_process';
import { existsSync, readFileSync, rmSync, statfsSync, statSync, truncateSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { MappedFile } from '../../dist/ring/mapped-file.js';
import { drainInChild, keptIn, storeOf, text, waitingIn } from '../recovery/support.js';
import { startScript } from '../support/script.js';
import { openStore, range, tempFolder } from '../support/store.js';
import { fillDisk, injecting, smallDisk } from './support.js';

const MiB = 2 ** 20;
const allocatedBytes = (path) => statSync(path).blocks * 512;

test('pushes that race the engine as it maps their lane are all stored', async (context) => {
  const path = tempFolder();
  const faults = ['-e', 'inject=fallocate:error=EOPNOTSUPP', '-e', 'inject=pwrite64:delay_enter=1000'];
  const { prefix, log } = injecting(context, 'fallocate,pwrite64', '-y', ...faults);
  const pusher = `
    import { open } from 'spillway';
    const store = await open({ ...JSON.parse(process.env.INPUT), laneBytes: 2 ** 20, maxWaitMs: 30_000 });
    store.on('error', ({ message }) => console.error(message));
    for (let number = 0; number < 900; number++) {
      store.queue('q', { codec: 'raw' }).push(('<message ' + number + '>').padEnd(1000, '.'));
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 0.2);
    }
    await store.flush();
    await store.close();
  `;
  const script = startScript(pusher, { path }, { prefix });
  expect([await script.ended, script.stderr]).toEqual([{ code: 0, signal: null }, '']);
  expect(await waitingIn((await openStore({ path })).store)).toEqual(range(900));
  const calls = readFileSync(log, 'utf8');
  expect(calls).toMatch(/fallocate.*lane/);
  expect(calls).not.toMatch(/pwrite64\(\d+<[^>]*(lane|ring|seal|ballast)>/);
});

test('processes that race to make, extend and fill one file lose none of what they write to it', async (context) => {
  const path = join(smallDisk(context, 'ext3', 64), 'shared');
  writeFileSync(path, '');
  truncateSync(path, MiB);
  const racer = `
    import { MappedFile } from './dist/ring/mapped-file.js';
    const { path, startAtMs } = JSON.parse(process.env.INPUT);
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, startAtMs - Date.now());
    for (let sizeBytes = 2 ** 17; sizeBytes <= 2 ** 23; sizeBytes += 2 ** 17) {
      const file = new MappedFile(path, sizeBytes);
      const words = new Int32Array(file.buffer, 0, sizeBytes / 4);
      for (let index = 1023; index < words.length; index += 1024) Atomics.add(words, index, 2 ** 24);
      file.close();
    }
  `;
  const input = { path, startAtMs: Date.now() + 500 };
  const slowWrites = () => injecting(context, 'pwrite64', '-e', 'inject=pwrite64:delay_enter=500');
  const racers = range(3).map(() => startScript(racer, input, slowWrites()));
  for (const { ended } of racers) expect(await ended).toEqual({ code: 0, signal: null });
  const bytes = readFileSync(path);
  const counts = range(2048).map((page) => bytes[page * 4096 + 4095]);
  expect(counts).toEqual(range(2048).map((page) => 3 * (64 - (page >> 5))));
});

test.for(['ext2', 'ext3', 'ext4', 'tmpfs'])(
  'on %s, a sparse copy of a store is refused while the disk is full, and whole afterwards',
  async (type, context) => {
    const disk = smallDisk(context, type, 24);
    const path = join(disk, 'store');
    execFileSync('cp', ['-a', '--sparse=always', await storeOf(10), path]);
    const files = ['ring', 'data.seal', 'data.mdb', 'lanes/0.lane'].map((name) => join(path, name));
    const sparse = () => files.filter((file) => allocatedBytes(file) < statSync(file).size);
    expect(sparse()).toEqual(files);
    writeFileSync(join(disk, 'gap'), Buffer.alloc(200 * 1024));
    fillDisk(join(disk, 'log'));
    rmSync(join(disk, 'gap'));
    expect(await drainInChild(path)).toMatchObject({ refused: { code: 'ERR_DISK_FULL' } });

    rmSync(join(disk, 'log'));
    expect(await drainInChild(path)).toMatchObject({ numbers: range(10), works: true, errors: [] });
    expect(sparse()).toEqual([]);
  },
);

test('a hole that has no room is an error, and not a signal at the first store to it', (context) => {
  const disk = smallDisk(context, 'ext3', 16);
  const path = join(disk, 'sparse');
  writeFileSync(path, 'x');
  truncateSync(path, MiB);
  fillDisk(join(disk, 'log'));
  expect(() => new MappedFile(path, MiB)).toThrow(expect.objectContaining({ code: 'ENOSPC' }));
});

test('a lane that does not fit leaves the rest of the disk free', async (context) => {
  const disk = smallDisk(context, 'ext3', 24);
  await expect(openStore({ path: join(disk, 'store'), laneBytes: 64 * MiB })).rejects.toMatchObject({
    code: 'ERR_DISK_FULL',
  });
  const { bavail, bsize } = statfsSync(disk);
  expect(bavail * bsize).toBeGreaterThan(8 * MiB);
});

test('a damaged lane is kept once, however often the start fails for lack of room', async (context) => {
  const path = await storeOf(1);
  writeFileSync(join(path, 'lanes/0.lane'), 'junk');
  const { prefix } = injecting(
    context,
    'fallocate',
    '-P',
    join(path, 'lanes/0.lane'),
    '-e',
    'inject=fallocate:error=ENOSPC',
  );
  for (const _ of range(3)) {
    const script = startScript(new URL('../recovery/fixtures/drain.mjs', import.meta.url), { path }, { prefix });
    await script.ended;
    expect(JSON.parse(script.lines[0])).toMatchObject({ refused: { code: 'ERR_DISK_FULL' } });
  }
  expect(keptIn(path).map(String)).toEqual(['junk']);
});

test.for([0, 5000, 131_072, 2 * MiB])('a lane whose maker died after %i bytes is used', async (sizeBytes, context) => {
  const path = join(smallDisk(context, 'ext3', 32), 'store');
  const { store, events } = await openStore({ path, laneBytes: MiB });
  writeFileSync(join(path, 'lanes/1.lane'), Buffer.alloc(sizeBytes));
  const pusher = `
    import { open } from 'spillway';
    const { path, texts } = JSON.parse(process.env.INPUT);
    const store = await open({ path, laneBytes: 2 ** 20 });
    for (const text of texts) store.queue('q', { codec: 'raw' }).push(text.padEnd(10_000, '.'));
    await store.close();
  `;
  const script = startScript(pusher, { path, texts: range(300).map((number) => text(number)) });
  expect(await script.ended, script.stderr).toEqual({ code: 0, signal: null });
  expect([await waitingIn(store), events.error]).toEqual([range(300), []]);
  expect(existsSync(join(path, 'lanes/2.lane'))).toBe(false);
});
