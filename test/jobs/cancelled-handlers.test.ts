import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test } from 'vitest';
import { ownerPid } from '../support/owner.js';
import { FAILURE, idsOf, queue, rigged } from './rigged.js';
import { latch, openJobs } from './support.js';

describe('a handler that runs on', () => {
  /** The handler of `slow` ignores its signal, and ends with `end`. */
  async function running(options) {
    const opened = await openJobs();
    const [started, aborted, end] = [latch(), latch(), latch()];
    const seen = [];
    const [id] = opened.queue.pushMany(['slow', 'next'], { group: 'g' });
    const handle = async ({ data, signal }) => {
      seen.push(data);
      if (data !== 'slow') return;
      signal.addEventListener('abort', aborted.open);
      started.open();
      await end.opened;
    };
    const consumer = opened.queue.consume(handle, { concurrency: 3, ...options });
    await started.opened;
    const expectHeldUp = async () => {
      await aborted.opened;
      await opened.queue.request('other', { group: 'h' });
      await sleep(50);
      expect(seen).not.toContain('next');
    };
    return { ...opened, id, consumer, handle, seen, end: end.open, expectHeldUp };
  }

  test('holds up its group and no other after a cancel, also under the next engine', async () => {
    const { queue, path, id, seen, end, expectHeldUp } = await running({ timeoutMs: 600_000 });
    expect([await queue.cancel(id), await queue.get(id)]).toEqual([true, undefined]);
    await expectHeldUp();
    process.kill(ownerPid(path), 'SIGKILL');
    await expectHeldUp();
    end();
    await expect.poll(() => seen).toContain('next');
  });

  test('does so only until its timeout', async () => {
    const { queue, id, seen } = await running({ timeoutMs: 1000, attempts: 1 });
    await queue.cancel(id);
    await expect.poll(() => seen).toContain('next');
  });

  test('does so only until its consumer closes', async () => {
    const { queue, id, consumer, handle, seen, expectHeldUp } = await running({ timeoutMs: 600_000 });
    await queue.cancel(id);
    await expectHeldUp();
    await consumer.close();
    queue.consume(handle);
    await expect.poll(() => seen).toContain('next');
  });

  test('holds up its group after its last attempt has timed out', async () => {
    const { queue, stats, end, expectHeldUp } = await running({ timeoutMs: 100, attempts: 1 });
    await expectHeldUp();
    end();
    await queue.onEmpty();
    expect(await stats()).toMatchObject({ dead: 1, totals: { delivered: 2 } });
  });
});

test('a cancelled job of pull() lets its group go on', async () => {
  const { queue } = await openJobs();
  queue.pushMany([1, 2], { group: 'g' });
  const jobs = queue.pull({ timeoutMs: 600_000 });
  await queue.cancel((await jobs.next()).value.id);
  expect((await jobs.next()).value.data).toBe(2);
});

describe.each(['none', 'before', 'after'])('with a death of the engine at the cancel: %s', (moment) => {
  test.each([
    ['lets go of it', ({ client }, { cell, serial }) => client.board.release(cell, serial)],
    ['reports a failure', ({ rig }, job) => rig.turn(['failJob', { ...job, failure: FAILURE, retryInMs: 0 }])],
    ['dies', ({ rig, client }) => rig.kill(client)],
    [
      'closes after a crash',
      ({ rig, client: { holder } }) => rig.turn(['leave', { queue, consumer: 1, holder, hasCrashed: true }]),
    ],
  ])('a later push to the group waits until the consumer %s', async (_, letGo) => {
    const world = await rigged();
    const { rig, client } = world;
    const other = rig.connect(2);
    const cancel = ['cancel', { queue, job: { id: world.push({ group: 'g' }) } }];
    const [job] = world.run();
    if (moment !== 'none') {
      rig.dieInTurn(moment, cancel);
      rig.restart();
    }
    rig.turn(cancel);
    expect(client.board.holds(job.cell, job.serial)).toBe(false);
    const id = world.push({ group: 'g' });
    expect(world.take({}, other)).toEqual([]);
    letGo(world, job);
    expect(idsOf(world.take({}, other))).toEqual([id]);
    rig.turn(['cancel', { queue, job: { id } }]);
    expect([0, 1, 2, 3].map((cell) => other.board.state(cell))).toEqual([0, 0, 0, 0]);
  });
});

describe('a job that waits for a cancelled handler', () => {
  async function waiting(priority) {
    const world = await rigged();
    const [id, next] = [0, 1].map(() => world.push({ group: 'g', priority }));
    const [job] = world.run();
    world.rig.turn(['cancel', { queue, job: { id } }]);
    const plain = world.push();
    return {
      ...world,
      next,
      plain,
      offer: world.take()[0],
      letGo: () => world.client.board.release(job.cell, job.serial),
    };
  }

  test('takes back no offer of a less urgent one', async () => {
    const { rig, offer, start } = await waiting(-1);
    rig.turn();
    expect(start(offer)).toBe(true);
  });

  test('does take it back once the handler has ended', async () => {
    const { take, letGo, next, plain } = await waiting(-1);
    letGo();
    expect(idsOf(take())).toEqual([next, plain]);
  });

  test('does not keep an idle consumer from the offers of a blocked one', async () => {
    const { rig, take, plain } = await waiting(0);
    rig.steadyMs += 50;
    expect(idsOf(take({}, rig.connect(2)))).toEqual([plain]);
  });
});
