import { execFileSync } from 'node:child_process';
import { existsSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setImmediate } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { Producer } from '../../dist/ring/producer.js';
import { abandoned } from '../cli/support.js';
import { startPeer, unowned } from '../process/support.js';
import { resume, suspend } from '../support/freeze.js';
import { grep } from '../support/grep.js';
import { need } from '../support/need.js';
import { ownerPid } from '../support/owner.js';
import { startScript } from '../support/script.js';
import { openStore, range, tempFolder } from '../support/store.js';
import { dataIn, drain, filesWithRemains, remainsIn } from './support.js';

const journalsIn = (path) => filesWithRemains(path).filter((name) => name.endsWith('.journal'));

async function pushAndFlush({ store, queue }, value) {
  queue.push(value);
  await store.flush();
}

test('a scrub reaches the lanes and journals of threads that are idle, blocked, suspended or dead', async () => {
  const { store, path } = await openStore();
  const peers = await Promise.all(
    (['worker', 'worker', 'process', 'process'] as const).map((kind) => startPeer(kind).open({ path })),
  );
  const [idle, blocked, suspended, dead] = peers;
  // A flush has nothing to write if the engine is quicker.
  for (const peer of peers) {
    const count = journalsIn(path).length;
    while (journalsIn(path).length === count) await peer.run(pushAndFlush, 'GONE');
  }
  blocked.run(({ say }) => {
    say('blocked');
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0);
  });
  await blocked.said('blocked');
  suspend(suspended.pid);
  await dead.kill();
  await drain(store.queue('q'));
  await store.scrub();
  expect(remainsIn(path)).toEqual([]);

  // Their flushes go to new journals, and not to the deleted ones.
  resume(suspended.pid);
  const engine = ownerPid(path);
  suspend(engine);
  await idle.run(pushAndFlush, 'KEPT-idle');
  await suspended.run(pushAndFlush, 'KEPT-suspended');
  const journaled = grep(path, /KEPT-\w+/g).filter((line) => line.includes('.journal'));
  resume(engine);
  expect(journaled).toHaveLength(2);
});

test('scrubs end beside a process that pushes flat out, and harm none of its messages', async () => {
  const { store, path, events } = await openStore();
  const peer = await startPeer('process').open({ path, laneBytes: 2 ** 18, maxWaitMs: 30_000 });
  const stop = join(tempFolder(), 'stop');
  const pushing = peer.run(({ store, queue, say }, stop) => {
    const { existsSync } = process.getBuiltinModule('node:fs');
    store.queue('other').push('GONE');
    say('pushing');
    let count = 0;
    while (count % 1000 || !existsSync(stop)) queue.push(count++);
    return count;
  }, stop);
  await peer.said('pushing');
  await store.queue('other').purge({ state: 'waiting' });
  for (const _ of range(3)) await store.scrub();
  writeFileSync(stop, '');
  const count = await pushing;
  expect(remainsIn(path)).toEqual([]);
  const values = await dataIn(store.queue('q'));
  expect([values.length, values.every((value, index) => value === index)]).toEqual([count, true]);
  expect(events.error).toEqual([]);
});

test('a scrub goes on when its engine is killed during the copy, and loses nothing', async () => {
  const { store, path } = await openStore();
  const queue = store.queue('q');
  const values = range(300).map((number) => `${number}`.padEnd(50_000));
  for (const value of values) queue.push(value);
  await queue.cancel(queue.pushMany(['GONE', 'KEPT'])[0]);
  const engine = ownerPid(path);
  const scrubbing = store.scrub();
  while (!existsSync(join(path, 'data.mdb.new'))) await setImmediate();
  process.kill(engine, 'SIGKILL');
  await scrubbing;
  expect(remainsIn(path)).toEqual([]);
  expect(await dataIn(queue)).toEqual([...values, 'KEPT']);
});

test.for(['is vacant', 'has a new holder'])(
  'a push that was never published goes from a lane that %s',
  async (state) => {
    const { store, path } = await openStore();
    const producer = new Producer(path, 65_536, () => {});
    producer.tryRenewCredit(100);
    const ticket = producer.takeTicket();
    producer.frames.bytes.write('GONE', producer.tryReserve(100) + 40);
    writeFileSync(join(path, 'side', `1-${ticket}`), 'GONE');
    producer.close();
    if (state !== 'is vacant') await startPeer('worker').open({ path, laneBytes: 65_536 });
    await store.scrub();
    expect(remainsIn(path)).toEqual([]);
    expect(readdirSync(join(path, 'lanes'))).toEqual(['0.lane', '1.lane']);
  },
);

test('a flush that was held up in the thread pool does not bring its message back after a scrub', async () => {
  need('Linux');
  const [path, pipe] = [tempFolder(), join(tempFolder(), 'pipe')];
  execFileSync('mkfifo', [pipe]);
  const source = `
    import { openSync, promises } from 'node:fs';
    import { open } from 'spillway';
    const { path, pipe } = JSON.parse(process.env.INPUT);
    const store = await open({ path });
    const blocker = promises.open(pipe);
    const [id] = store.queue('q').pushMany(['GONE', 'KEPT']);
    await store.flush();
    await store.queue('q').cancel(id);
    await store.scrub();
    openSync(pipe, 'w');
    await (await blocker).close();
    await store.close();`;
  const script = startScript(source, { path, pipe }, { env: { UV_THREADPOOL_SIZE: '1' } });
  expect(await script.ended, script.stderr).toEqual({ code: 0, signal: null });
  expect(existsSync(join(path, 'lanes', '0.journal'))).toBe(true);
  expect(remainsIn(path)).toEqual([]);
});

test('a process that exits without closing its empty store leaves nothing either', async () => {
  const path = tempFolder();
  const source = `
    import { open } from 'spillway';
    const store = await open(JSON.parse(process.env.INPUT));
    const id = store.queue('q').push('GONE');
    await store.flush();
    await store.queue('q').cancel(id);`;
  expect(await startScript(source, { path }).ended).toEqual({ code: 0, signal: null });
  await unowned(path);
  expect(remainsIn(path)).toEqual([]);
});

test('the last close scrubs, whoever had the engine before', async () => {
  const { store, path } = await openStore();
  const peer = await startPeer('process').open({ path });
  await peer.run(pushAndFlush, 'GONE');
  await store.close();
  expect(remainsIn(path)).not.toEqual([]);
  await peer.run(({ queue }) => queue.purge({ state: 'waiting' }));
  await peer.run(({ store }) => store.close());
  expect(remainsIn(path)).toEqual([]);
});

test('what a power cut has brought back to a lane goes with the next close', async () => {
  const path = await abandoned(() => {}, { laneBytes: 65_536 });
  const lane = join(path, 'lanes', '0.lane');
  const bytes = readFileSync(lane);
  bytes.write('GONE', bytes.length - 100);
  writeFileSync(lane, bytes);
  await abandoned(() => {}, { path });
  expect(remainsIn(path)).toEqual([]);
});
