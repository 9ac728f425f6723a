import { rmSync, statfsSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { verify } from '../../dist/recovery/index.js';
import { drain, drainInChild, text, waitingIn } from '../recovery/support.js';
import { startScript } from '../support/script.js';
import { openStore, range, statsOf, tempFolder } from '../support/store.js';
import { fillDisk, smallDisk } from './support.js';

const MiB = 2 ** 20;
const REFUSAL = { code: 'ERR_STORE_FULL', message: expect.stringMatching(/disk that holds .* is full/) };

async function fillAndDrain(input, prefix = []) {
  const script = startScript(new URL('./fixtures/fill-and-drain.mjs', import.meta.url), input, { prefix });
  expect(await script.ended, script.stderr).toEqual({ code: 0, signal: null });
  return JSON.parse(script.lines[0]);
}

describe('a store that fills its disk refuses pushes, delivers each message once, and takes pushes again', () => {
  test.for([
    { disk: 'tmpfs', reader: 'forwarder' },
    { disk: 'tmpfs', reader: 'consumer', restarts: true },
    { disk: 'tmpfs', reader: 'forwarder', sizeBytes: 2 ** 20 },
    { disk: 'ext4', reader: 'consumer' },
    { disk: 'ext4', reader: 'forwarder', restarts: true, sizeBytes: 10 },
    { disk: 'ext3', reader: 'forwarder', restarts: true },
    { disk: 'ext2', reader: 'consumer' },
  ])('%j', async (input, context) => {
    const disk = smallDisk(context, input.disk, 24);
    const outcome = await fillAndDrain({ ...input, path: join(disk, 'store'), hog: join(disk, 'log') });
    expect(outcome).toMatchObject({ refusal: REFUSAL, isExact: true });
    if (!input.sizeBytes) expect(outcome).toMatchObject({ flushFailure: 'ERR_DISK_FULL', codes: ['ERR_DISK_FULL'] });
    expect(outcome.firstCount * ((input.sizeBytes ?? 1000) + 40)).toBeGreaterThan(
      input.sizeBytes < 100 ? 5 * MiB : 8 * MiB,
    );
  });

  test.for([
    { reader: 'forwarder', restarts: true },
    { reader: 'consumer', options: { delayMs: 3000 } },
  ])('under a file-size limit: %o', async (input) => {
    const outcome = await fillAndDrain({ ...input, path: tempFolder() }, ['prlimit', `--fsize=${16 * MiB}`]);
    expect(outcome).toMatchObject({ refusal: REFUSAL, codes: ['ERR_DISK_FULL'], isExact: true });
  });
});

test('close says so if accepted messages could not be made durable, and they are still there', async (context) => {
  const disk = smallDisk(context, 'tmpfs', 32);
  const { store, path } = await openStore({ path: join(disk, 'store'), laneBytes: MiB, maxWaitMs: 30_000 });
  fillDisk(join(disk, 'log'));
  let count = 0;
  expect(() => {
    for (; ; count++) store.queue('q', { codec: 'raw' }).push(text(count, 1000));
  }).toThrow(expect.objectContaining(REFUSAL));
  await expect(store.close()).rejects.toMatchObject({ code: 'ERR_DISK_FULL' });
  rmSync(join(disk, 'log'));
  expect(await waitingIn((await openStore({ path })).store)).toEqual(range(count));
});

test('pushes resume by themselves when someone frees space', async (context) => {
  const disk = smallDisk(context, 'tmpfs', 32);
  const { store, events } = await openStore({ path: join(disk, 'store'), laneBytes: MiB, maxWaitMs: 30_000 });
  const queue = store.queue('q', { codec: 'raw' });
  fillDisk(join(disk, 'log'));
  let count = 0;
  expect(() => {
    for (; ; count++) queue.push(text(count, 1000));
  }).toThrow(expect.objectContaining(REFUSAL));
  expect(store.health()).toEqual({ accepting: false, reason: REFUSAL.message });

  rmSync(join(disk, 'log'));
  await expect.poll(() => store.health().accepting).toBe(true);
  queue.push(text(count));
  expect(await waitingIn(store)).toEqual(range(count + 1));
  expect(events.error).toMatchObject([{ code: 'ERR_DISK_FULL' }]);
});

test('on a full Btrfs, which copies on write, pages that have been written out can be written again', async (context) => {
  const disk = smallDisk(context, 'btrfs', 128);
  const source = `
    import { execFileSync, spawnSync } from 'node:child_process';
    import { open } from 'spillway';
    const { disk } = JSON.parse(process.env.INPUT);
    const store = await open({ path: disk + '/store', laneBytes: 65536 });
    const queue = store.queue('q');
    for (let round = 0; round < 4; round++) {
      for (let count = 0; count < 20; count++) queue.push('x'.repeat(1000));
      await store.flush();
      spawnSync('dd', ['if=/dev/zero', 'of=' + disk + '/log' + round, round ? 'bs=4k' : 'bs=1M']);
      execFileSync('sync', ['--file-system', disk]);
    }
    queue.consume(() => {});
    await queue.onEmpty();
    console.log(JSON.stringify(await store.close()));
  `;
  const script = startScript(source, { disk });
  expect(await script.ended, script.stderr).toEqual({ code: 0, signal: null });
  expect(script.lines).toEqual(['{"remaining":0}']);
});

test('on a full Btrfs, bytes and text can be written across the end of a mapped page', async (context) => {
  const disk = smallDisk(context, 'btrfs', 128);
  const source = `
    import { execFileSync, spawnSync } from 'node:child_process';
    import { Region } from './dist/base/region.js';
    import { Kind, writeEnvelope } from './dist/ring/envelope.js';
    import { MappedFile } from './dist/ring/mapped-file.js';
    const { disk, texts } = JSON.parse(process.env.INPUT);
    const region = new Region(new MappedFile(disk + '/mapped', 65536).buffer, 256, 32768);
    for (const round of [0, 1, 2]) {
      spawnSync('dd', ['if=/dev/zero', 'of=' + disk + '/log' + round, round ? 'bs=4k' : 'bs=1M']);
      execFileSync('sync', ['--file-system', disk]);
    }
    // Each body starts 8 bytes before the end of a page.
    const offset = 8192 - 256 - 48;
    for (const body of texts.flatMap((text) => [text, Buffer.from(text.toUpperCase())])) {
      const length = writeEnvelope(region, offset, 1, 1, Kind.raw, undefined, body);
      console.log(region.bytes.toString('utf8', offset + 40, offset + length));
    }
  `;
  const texts = ['short', 'a'.repeat(40), '€é'.repeat(20), 'b'.repeat(300), 'c'.repeat(8 + 2 * 4096 + 3)];
  const script = startScript(source, { disk, texts });
  expect(await script.ended, script.stderr).toEqual({ code: 0, signal: null });
  expect(script.lines).toEqual(texts.flatMap((text) => [text, text.toUpperCase()]));
});

test('a full disk has room for the largest message to become a dead letter', async (context) => {
  const disk = smallDisk(context, 'tmpfs', 56);
  const { store } = await openStore({ path: join(disk, 'store'), laneBytes: MiB, maxWaitMs: 30_000 });
  const large = store.queue('large', { codec: 'raw' });
  large.push(text(0, 8 * MiB));
  for (const number of range(2000)) store.queue('q', { codec: 'raw' }).push(text(number, 10_000));
  await store.stats();
  fillDisk(join(disk, 'log'));

  large.consume(() => Promise.reject(new Error('no')), { attempts: 1 });
  await expect.poll(async () => (await statsOf(store, 'large')).dead).toBe(1);
  expect(await drain(store)).toEqual(range(2000));
});

test('a drained store gives its space back to a disk that has not a byte left', async (context) => {
  const disk = smallDisk(context, 'tmpfs', 40);
  const path = join(disk, 'store');
  await fillAndDrain({ path, reader: 'forwarder', hog: join(disk, 'log') });
  const { bavail, bsize } = statfsSync(disk);
  expect(bavail * bsize).toBeGreaterThan(25 * MiB);
  expect(await verify(path)).toMatchObject({ ok: true });
});

test.for([0, 4, 20, 36, 100, 900, 2400])(
  'creating a store with %i KiB free is a clear error',
  async (freeKiB, context) => {
    const disk = smallDisk(context, 'tmpfs', 8);
    const path = join(disk, 'store');
    writeFileSync(join(disk, 'gap'), Buffer.alloc(freeKiB * 1024));
    fillDisk(join(disk, 'log'));
    rmSync(join(disk, 'gap'));
    const { signal, refused } = await drainInChild(path);
    expect({ signal, refused }).toMatchObject({
      signal: undefined,
      refused: { message: expect.stringMatching(/Free some space/) },
    });
    rmSync(join(disk, 'log'));
    expect(await drainInChild(path)).toMatchObject({ works: true, errors: [] });
  },
);

test('results are kept again once the disk has been cleared, though the file never has to grow', async (context) => {
  const disk = smallDisk(context, 'tmpfs', 32);
  const { store } = await openStore({ path: join(disk, 'store'), laneBytes: 2 ** 16, maxWaitMs: 30_000 });
  const queue = store.queue('q');
  await queue.stats();
  fillDisk(join(disk, 'log'));
  while (queue.tryPush(text(0, 1000))) await store.flush().catch(() => {});
  queue.consume(({ data }) => data.length);
  await queue.onEmpty();
  rmSync(join(disk, 'log'));
  const keepsTwo = async () => {
    const ids = queue.pushMany(['a', 'bb'], { keepResultsMs: 60_000 });
    await queue.onEmpty();
    return Promise.all(ids.map((id) => queue.result(id).catch(({ code }) => code)));
  };
  await expect.poll(keepsTwo, { interval: 200 }).toEqual([1, 2]);
});
