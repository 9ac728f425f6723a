import { copyFileSync, readFileSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { open } from 'spillway';
import { describe, expect, test } from 'vitest';
import { freezeOwner, suspend } from '../support/freeze.js';
import { need } from '../support/need.js';
import { ownerPid } from '../support/owner.js';
import { openStore, range, statsOf, tempFolder } from '../support/store.js';
import { isRunning, startPeer, valuesIn } from './support.js';

const ENDINGS = {
  'is killed': (owner) => owner.kill(),
  closes: (owner) => owner.run(({ store }) => store.close()),
  exits: (owner) => {
    owner.run(() => process.exit());
    return owner.ended;
  },
};

/** Never yields, so it hears of nothing. Stops once a few lanes' worth have gone in after the file appeared. */
function pushWithoutYielding({ queue, say }, signal) {
  const { existsSync } = process.getBuiltinModule('node:fs');
  let count = 0;
  say('pushing');
  for (let left = 5000; left > 0; count++) {
    queue.push(count);
    if (!existsSync(signal)) left--;
    else if (count % 10 === 0) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 1);
  }
  return count;
}

describe.each([
  ['process', 'process'],
  ['worker', 'worker'],
])('with a %s as owner and a %s standing by', (ownerKind, standbyKind) => {
  test.each(Object.keys(ENDINGS))('the standby takes over when the owner %s', async (ending) => {
    const path = tempFolder();
    const owner = await startPeer(ownerKind).open({ path });
    const standby = await startPeer(standbyKind).open({ path });
    const before = ownerPid(path);
    await standby.run((self) => {
      self.queue.push('first');
      self.emptied = self.queue.onEmpty();
    });
    await owner.run(({ queue }) => queue.push('second'));
    await ENDINGS[ending](owner);
    await expect.poll(() => ownerPid(path) ?? before).not.toBe(before);
    const done = await standby.run(async ({ queue, emptied }) => {
      const done = [];
      queue.push('third');
      queue.consume(({ data }) => done.push(data));
      await emptied;
      return done;
    });
    expect(done).toEqual(['first', 'second', 'third']);
    expect(await standby.events()).toEqual([]);
  });

  test('a standby in a synchronous push loop takes over, and no push fails', async () => {
    const path = tempFolder();
    const signal = tempFolder();
    const owner = await startPeer(ownerKind).open({ path });
    const standby = await startPeer(standbyKind).open({ path, laneBytes: 65_536, maxWaitMs: 20_000 });
    const pushed = standby.run(pushWithoutYielding, signal);
    await standby.said('pushing');
    await owner.kill();
    rmSync(signal, { recursive: true });
    const count = await pushed;
    expect(await valuesIn((await openStore({ path })).store.queue('q'))).toEqual(range(count));
  });
});

test('a worker in a synchronous push loop replaces its own engine, time after time', async () => {
  const path = tempFolder();
  const signal = tempFolder();
  const worker = await startPeer('worker').open({ path, laneBytes: 65_536, maxWaitMs: 20_000 });
  const pushed = worker.run(pushWithoutYielding, signal);
  await worker.said('pushing');
  for (let kills = 0; kills < 3; kills++) {
    const engine = ownerPid(path);
    process.kill(engine, 'SIGKILL');
    await expect.poll(() => ownerPid(path) ?? engine).not.toBe(engine);
  }
  rmSync(signal, { recursive: true });
  const count = await pushed;
  expect(await valuesIn((await openStore({ path })).store.queue('q'))).toEqual(range(count));
});

test('a frozen owner gives errors and not hangs, and all is well when it resumes', async () => {
  const path = tempFolder();
  const owner = await startPeer('process').open({ path });
  const closer = await startPeer('worker').open({ path });
  const { store, events } = await openStore({ path, laneBytes: 65_536, maxWaitMs: 50 });
  const queue = store.queue('q');
  const done = [];
  store.queue('jobs').consume(({ data }) => done.push(data));
  await closer.run(({ store }) => void store.queue('jobs').consume(() => {}));
  const frozen = freezeOwner(path);

  await closer.run(({ queue }) => queue.push('from the closer'));
  let count = 0;
  expect(() => {
    for (; ; count++) queue.push(count);
  }).toThrow(
    expect.objectContaining({ code: 'ERR_RING_FULL', message: expect.stringContaining(`pid ${frozen.engine}`) }),
  );
  expect(store.health().accepting).toBe(false);
  const calls = [store.stats(), queue.onEmpty(), closer.run(({ store }) => store.close({ timeoutMs: 100 }))];
  const codes = await Promise.all(calls.map((call) => call.catch(({ code }) => code)));
  expect(codes).toEqual(calls.map(() => 'ERR_OWNER_UNRESPONSIVE'));
  expect(events.error.map(({ code }) => code)).toEqual(['ERR_OWNER_UNRESPONSIVE']);
  expect(events.error[0].message).toContain(`(pid ${frozen.engine}, started by pid ${owner.pid})`);
  expect(ownerPid(path)).toBe(frozen.engine);

  frozen.thaw();
  await store.stats();
  expect(store.health().accepting).toBe(true);
  store.queue('jobs').push('later');
  await expect.poll(() => done).toEqual(['later']);
  expect(await valuesIn(queue)).toEqual(['from the closer', ...range(count)]);
});

test('an engine process that is killed is reported and replaced, and calls wait for the new one', async () => {
  const path = tempFolder();
  const worker = await startPeer('worker').open({ path });
  const engine = ownerPid(path);
  expect(engine).not.toBe(process.pid);
  suspend(engine);
  const stats = worker.run(({ store, queue, say }) => {
    queue.push('kept');
    say('asked');
    return store.stats();
  });
  await worker.said('asked');
  process.kill(engine, 'SIGKILL');
  expect((await stats).queues.q.waiting).toBe(1);
  await expect.poll(() => worker.events()).toEqual(['ERR_ENGINE']);
});

test('an engine process outlasts Ctrl-C and SIGTERM, and ends with its parent', async () => {
  need('a POSIX system');
  const path = tempFolder();
  const parent = startPeer('process');
  await parent.run(async (self, path) => {
    const { Worker } = process.getBuiltinModule('node:worker_threads');
    const worker = new Worker(process.argv[1]);
    await new Promise((listening) => worker.once('message', listening));
    self.ask = (source) =>
      new Promise((resolve) => worker.once('message', resolve).postMessage({ source, input: path }));
    await self.ask('(self, path) => self.open({ path })');
  }, path);
  const engine = ownerPid(path);
  expect(engine).not.toBe(parent.pid);
  for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP']) process.kill(engine, signal);
  await parent.run(({ ask }) => ask('({ store, queue }) => queue.push(1) && store.stats()'));
  expect(ownerPid(path)).toBe(engine);
  await parent.kill();
  await expect.poll(() => isRunning(engine)).toBe(false);
  expect((await statsOf((await openStore({ path })).store, 'q')).waiting).toBe(1);
});

test('a process whose node program has been removed can still take over', async () => {
  need('Linux');
  const path = tempFolder();
  const program = join(tempFolder(), 'node');
  copyFileSync(process.execPath, program);
  const owner = await startPeer('process').open({ path });
  const standby = await startPeer('process', ['sh', '-c', `shift; exec ${program} "$@"`, 'sh']).open({ path });
  rmSync(program);
  await owner.run(({ store }) => store.close());
  await standby.run(({ store, queue }) => queue.push(1) && store.stats());
  expect([await standby.run(() => process.execPath), await standby.events()]).toEqual([program, []]);
});

test('deleting the lock and the socket as if they were stale never leaves two engines at work', async () => {
  need('Linux');
  const path = tempFolder();
  const owner = await startPeer('process').open({ path });
  await owner.run(({ queue }) => queue.push(0));
  const frozen = freezeOwner(path);
  for (const name of ['owner.lock', 'owner.sock']) rmSync(join(path, name));
  await using store = await open({ path });
  await expect.poll(() => ownerPid(path)).toBeDefined();
  await new Promise((resolve) => setTimeout(resolve, 700));
  expect(readFileSync(`/proc/${ownerPid(path)}/maps`, 'utf8')).not.toContain('data.mdb');

  frozen.thaw();
  await owner.run(({ store, queue }) => queue.push(1) && store.stats());
  expect(await valuesIn(store.queue('q'))).toEqual([0, 1]);
  await expect.poll(() => owner.events()).toEqual(['ERR_ENGINE']);
});
