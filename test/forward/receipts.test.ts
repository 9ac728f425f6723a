import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { UnreachableError } from 'spillway';
import { expect, test } from 'vitest';
import { startScript } from '../support/script.js';
import { openStore, range, tempFolder } from '../support/store.js';
import { backlog, fast, never, sink } from './support.js';

const idsOf = (messages) => messages.map(({ id }) => id);

test.each(['confirm', 'delivered'])('a failure after progress by %s is no outage, and repeats nothing', async (way) => {
  const { queue, events } = await backlog(500);
  const got = [];
  const send = async (messages, { confirm }) => {
    const taken = messages.slice(0, 50);
    got.push(...taken.map(({ data }) => data));
    if (way === 'confirm') confirm([...idsOf(taken), 'a stranger']);
    if (messages.length > 50) throw new UnreachableError('429', way === 'confirm' ? {} : { delivered: idsOf(taken) });
  };
  queue.forward({ send }, fast);
  await queue.onEmpty();
  expect([got, events.down]).toEqual([range(500), []]);
  expect((await queue.stats()).forwarder.lastError).toBeNull();
});

test('what is confirmed or set aside during a send stays so through a kill', async () => {
  const path = tempFolder();
  const script = startScript(
    `import { open } from 'spillway';
     const queue = (await open(JSON.parse(process.env.INPUT))).queue('q');
     queue.pushMany([0, 1, 2, 3]);
     queue.forward({ async send(messages, { confirm, retryLater }) {
       confirm([messages[0].id]);
       await retryLater([messages[0].id, messages[1].id], { delayMs: 3_600_000 });
       console.log('stored');
       await new Promise(() => {});
     } });`,
    { path },
  );
  await script.printed('stored');
  await script.kill();
  const queue = (await openStore({ path })).store.queue('q');
  const destination = sink();
  queue.forward(destination);
  await expect.poll(() => destination.got).toEqual([2, 3]);
  expect(await queue.peek({ state: 'delayed' })).toMatchObject([{ data: 1, attempts: 1 }]);
});

test.each([false, true])('a message steps aside for its delay and grows once (sendEarly: %s)', async (sendEarly) => {
  const { queue, ids, events } = await backlog(5);
  const [got, triedAt, sizes, errors] = [[], [], new Set(), []];
  const send = async (messages, { retryLater }) => {
    for (const { id, data } of messages) {
      if (data !== 1 || triedAt.push(Date.now()) > 4) got.push(data);
      else {
        if (triedAt.length > 2) sizes.add((await queue.stats()).usedBytes);
        errors.push((await queue.stats()).forwarder.lastError);
        retryLater([id], { delayMs: 150, error: new Error('busy, token=hunter2') });
      }
    }
  };
  queue.forward({ send, sendEarly });
  await queue.onEmpty();
  expect([got, events.down, sizes.size]).toEqual([[0, 2, 3, 4, 1], [], 1]);
  for (const n of range(4)) expect(triedAt[n + 1] - triedAt[n]).toBeGreaterThanOrEqual(145);
  expect(await queue.stats()).toMatchObject({ totals: { delivered: 5, retried: 4 } });
  expect(errors).toContain('busy, token=***');
  expect((await queue.history())[0]).toMatchObject({ id: ids[1], outcome: 'retried', error: 'busy, token=***' });
});

test('a message that was sent early keeps its own time when it steps aside', async () => {
  const { queue } = await backlog(0);
  queue.push('later', { delayMs: 3_600_000 });
  const dueAts = [];
  const send = async ([{ id, dueAt }], { retryLater }) => dueAts.push(dueAt) === 1 && retryLater([id], { delayMs: 0 });
  queue.forward({ send, sendEarly: true });
  await queue.onEmpty();
  expect(dueAts).toEqual([dueAts[0], dueAts[0]]);
});

test('none of a once-only batch in doubt steps aside, even if the refusal is swallowed', async () => {
  const { queue, ids, events } = await backlog(3);
  const doubts = [];
  const before = async (_, { retryLater, inDoubt }, call) => {
    doubts.push(inDoubt);
    if (call === 1) throw new Error('reply lost');
    if (call === 2) expect(() => retryLater([ids[0]])).toThrow(/may have arrived/);
  };
  const destination = sink(before, { onceOnly: true });
  queue.forward(destination);
  await queue.onEmpty();
  expect(destination.calls).toEqual(range(3).map(() => destination.calls[0]));
  expect([doubts, events.blocked.length, (await queue.stats()).totals.retried]).toEqual([[false, true, true], 1, 0]);
});

test('nothing is sent before retryAfterMs, whatever wakes the forwarder', async () => {
  const { queue } = await backlog(2);
  const times = [];
  const send = async ([{ id }], { confirm }) => {
    confirm([id]);
    if (times.push(performance.now()) === 1) throw new UnreachableError('429', { retryAfterMs: 600 });
  };
  const forwarder = queue.forward({ send }, { batchSize: 1 });
  await expect.poll(() => times).toHaveLength(1);
  forwarder.pause();
  await sleep(10);
  forwarder.resume();
  await queue.onEmpty();
  expect(times[1] - times[0]).toBeGreaterThanOrEqual(599);
});

test('a broker that takes nothing and says to come back at once is not asked in a tight loop', async () => {
  const { queue } = await backlog(1);
  const times = [];
  const send = async () => {
    if (times.push(performance.now()) < 6) throw new UnreachableError('429', { retryAfterMs: 1 });
  };
  queue.forward({ send });
  await queue.onEmpty();
  for (const n of range(5)) expect(times[n + 1] - times[n]).toBeGreaterThanOrEqual(45);
});

test('a message that steps aside for the longest delay is due at a time that a Date can hold', async () => {
  const { queue, ids } = await backlog(1);
  queue.forward({ send: (_, { retryLater }) => retryLater(ids, { delayMs: Number.MAX_SAFE_INTEGER }) });
  await expect.poll(() => queue.peek({ state: 'delayed' })).toHaveLength(1);
  const [{ dueAt }] = await queue.peek({ state: 'delayed' });
  expect(new Date(dueAt).getTime()).toBe(dueAt);
});

test('batchBytes ends a wait for a full batch, lets a larger message go alone, and has bounds', async () => {
  const { queue } = await backlog(0);
  const destination = sink();
  for (const batchBytes of [1023, 2 ** 23 + 1, 2048.5, '4096']) {
    expect(() => queue.forward(destination, { batchBytes })).toThrow(/batchBytes must be an integer from 1024/);
  }
  queue.forward(destination, { lingerMs: 3_600_000, batchBytes: 2048 });
  queue.pushMany([900, 900, 5000].map((length) => 'x'.repeat(length)));
  await queue.onEmpty();
  expect(destination.calls.map(({ data }) => data.map(({ length }) => length))).toEqual([[900, 900], [5000]]);
});

test('lingerMs gathers a batch, but not past its time, a full batch or a closing store', async () => {
  const { store, queue } = await backlog(0);
  const destination = sink();
  queue.forward(destination, { lingerMs: 3_600_000, batchSize: 3 });
  for (const n of range(4)) {
    queue.push(n);
    await store.stats();
    await sleep(20);
  }
  const ages = [];
  store
    .queue('brief')
    .forward({ send: async ([first]) => ages.push(Date.now() - first.enqueuedAt) }, { lingerMs: 200 });
  store.queue('brief').push(0);
  await store.queue('brief').onEmpty();
  expect(ages[0]).toBeGreaterThanOrEqual(195);
  expect(await store.close({ timeoutMs: 20_000 })).toEqual({ remaining: 0 });
  expect(destination.calls.map(({ data }) => data)).toEqual([[0, 1, 2], [3]]);
});

test.each(['deadline', 'close'])('what a send had delivered at its %s is not sent again', async (end) => {
  const { queue } = await backlog(40);
  let called = false;
  const send = async (messages, { signal }) => {
    if (called) return never();
    called = true;
    await once(signal, 'abort');
    await sleep(5);
    throw new UnreachableError('aborted', { delivered: idsOf(messages.slice(0, 30)) });
  };
  const forwarder = queue.forward({ send }, { timeoutMs: end === 'close' ? 60_000 : 50 });
  await expect.poll(() => called).toBe(true);
  if (end === 'close') await forwarder.close({ timeoutMs: 0 });
  await expect.poll(async () => (await queue.stats()).totals.delivered).toBe(30);
});

test('sends that ignore the signal run one at a time, and their late success counts', async () => {
  const { queue, events } = await backlog(3);
  const destination = sink(() => sleep(400));
  queue.forward(destination, { timeoutMs: 20, batchSize: 1 });
  await queue.onEmpty();
  expect(destination.calls.map(({ data }) => data)).toEqual([[0], [1], [2]]);
  expect(events.down[0].reason).toMatch(/within 20 ms/);
});
