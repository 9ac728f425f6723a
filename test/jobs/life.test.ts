import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test } from 'vitest';
import { TRANSITIONS } from '../../dist/client/jobs/run-states.js';
import { range } from '../support/store.js';
import { idsOf, queue as name, rigged } from './rigged.js';
import { AT_ONCE, latch, openJobs } from './support.js';

const never = () => new Promise(() => {});

test('every state of a run but the last is ended by closing, and only a running job takes an outcome', () => {
  const states = Object.entries(TRANSITIONS);
  expect(states.map(([state, events]) => [state, events.close?.[0], 'outcome' in events])).toEqual([
    ['running', 'ended', true],
    ['overdue', 'ended', false],
    ['cancelled', 'ended', false],
    ['ended', undefined, false],
  ]);
});

test('a handler that hangs gives its slot up after the grace, whatever became of its job', async () => {
  const { store } = await openJobs();
  const ways = {
    cancelled: { options: { timeoutMs: 500 }, end: (job, queue) => queue.cancel(job.id) },
    'cancelled, with no timeout': { options: {}, end: (job, queue) => queue.cancel(job.id) },
    postponed: { options: { timeoutMs: 500 }, end: (job) => job.postpone(600_000) },
    acknowledged: { options: { timeoutMs: 500, batchSize: 1 }, end: (job) => job.ack() },
  };
  const ran = [];
  for (const [way, { options, end }] of Object.entries(ways)) {
    const queue = store.queue(way);
    queue.pushMany(['hangs', 'next']);
    const handle = async (job) => (job.data === 'next' ? ran.push(way) : never(await end(job, queue)));
    if (options.batchSize) queue.consumeBatch(([job]) => handle(job), options);
    else queue.consume(handle, options);
  }
  await sleep(2000);
  expect(ran).toEqual([]);
  await expect.poll(() => ran.toSorted()).toEqual(Object.keys(ways).toSorted());
});

test('a run that outlasts timeoutMs has failed, also if its handler blocked', async () => {
  const { queue } = await openJobs();
  queue.consume(() => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 100), {
    timeoutMs: 20,
    attempts: 2,
    backoff: AT_ONCE,
  });
  await expect(queue.request(1)).rejects.toMatchObject({ code: 'ERR_JOB_TIMEOUT' });
  expect(await queue.deadLetters()).toMatchObject([{ attempts: 2 }]);
});

describe('a job that is replaced while it runs does not run again', () => {
  test.each([
    ['fails', (job) => job.retry({ delayMs: 0 })],
    ['is postponed', (job) => job.postpone(0)],
    ['is handed back by closing', (_, stream) => stream.close({ timeoutMs: 0 })],
  ])('if it %s', async (_, end) => {
    const { queue, stats } = await openJobs();
    const old = queue.push('old', { dedupeKey: 'a' });
    const stream = queue.pull();
    const { value: job } = await stream.next();
    stream.pause();
    queue.push('new', { dedupeKey: 'a', replace: true });
    const result = queue.result(old).catch(({ message }) => message);
    await stats();
    await end(job, stream);
    expect(await result).toMatch('replaced');
    expect(await queue.peek()).toMatchObject([{ data: 'new' }]);
    expect((await stats()).totals).toMatchObject({ deduplicated: 1, retried: 0 });
  });

  test.each(['its consumer dies', 'a power cut takes its lease'])('if %s', async (fault) => {
    const { rig, client, push, run, take } = await rigged();
    push({ dedupeKey: 'a' });
    const [old] = run();
    const id = push({ dedupeKey: 'a', replace: true });
    rig.turn(['flush', {}]);
    if (fault.includes('power')) client.board.clear(old.cell);
    rig.kill(client);
    rig.restart();
    expect(idsOf(take({}, rig.connect(2)))).toEqual([id]);
  });

  test("if a forwarder's batch comes back", async () => {
    const { queue } = await openJobs();
    const [sending, fails] = [latch(), latch()];
    const sent = [];
    queue.push('old', { dedupeKey: 'a' });
    let tries = 0;
    queue.forward({
      async send(messages) {
        if (tries++ > 0) return void sent.push(...messages.map(({ data }) => data));
        sending.open();
        await fails.opened;
        throw new Error('down');
      },
    });
    await sending.opened;
    queue.push('new', { dedupeKey: 'a', replace: true });
    await queue.stats();
    fails.open();
    await queue.onEmpty();
    expect(sent).toEqual(['new']);
  });
});

test.each([
  ['cancelled', (queue, id) => queue.cancel(id)],
  ['purged', (queue) => queue.purge({ state: 'dead' })],
])('a dead letter that is %s gives up its key, whatever its dedupeMs', async (_, remove) => {
  const { queue } = await openJobs();
  const id = queue.push(1, { dedupeKey: 'a', dedupeMs: 600_000 });
  await queue.bury([id]);
  queue.push(2, { dedupeKey: 'a' });
  await remove(queue, id);
  queue.push(3, { dedupeKey: 'a' });
  expect(await queue.peek()).toMatchObject([{ data: 3 }]);
});

test('a group runs in the order pushed whatever the priorities, and stands in line by its first job', async () => {
  const { push, run, finish } = await rigged();
  const group = [0, -1, 0].map((priority) => push({ group: 'g', priority }));
  const plain = range(3).map(() => push());
  const order = [];
  for (const _ of range(6)) {
    const jobs = run({ count: 1 });
    order.push(...idsOf(jobs));
    jobs.forEach(finish);
  }
  expect(order).toEqual([group[0], group[1], ...plain, group[2]]);
  const [first] = [0, -1, 0].map((priority) => push({ group: 'h', priority }));
  expect(idsOf(run())).toEqual([first]);
});

test('the group of a cancelled job goes on after a power cut', async () => {
  const { rig, client, push, run, take } = await rigged();
  const [id, next] = range(2).map(() => push({ group: 'g' }));
  const [job] = run();
  rig.turn(['cancel', { queue: name, job: { id } }]);
  client.board.clear(job.cell);
  rig.kill(client);
  rig.restart();
  expect(idsOf(take({}, rig.connect(2)))).toEqual([next]);
});
