import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { spillwayJson } from '../cli/support.js';
import { range } from '../support/store.js';
import { backlog, fast, never, sink } from './support.js';

const lastErrorOf = async (queue) => (await queue.stats()).forwarder?.lastError ?? '';

test.each([false, true])(
  'a bug that one message meets is named, and one command ends it (onceOnly: %s)',
  async (onceOnly) => {
    const { queue, path } = await backlog(37);
    const id = queue.push(null);
    queue.pushMany(range(63, 37));
    const [got, numbers] = [[], new Set()];
    async function formatAll(messages, { batch }) {
      numbers.add(batch.number);
      got.push(...messages.map(({ data }) => Number(data.toFixed())));
    }
    queue.forward({ send: formatAll, onceOnly }, fast);
    await expect.poll(() => lastErrorOf(queue)).toMatch(new RegExp(`${id}: Cannot read.*--bury ${id}.*formatAll`, 's'));
    expect(await spillwayJson(['dead', path, 'q', '--bury', id])).toEqual({ code: 0, buried: 1 });
    await queue.onEmpty();
    expect(got).toEqual(range(100));
    expect(await queue.deadLetters()).toMatchObject([{ id, data: null }]);
    if (onceOnly) expect(numbers.size).toBe(1);
    expect(await spillwayJson(['dead', path, 'q', '--bury', id])).toEqual({ code: 1, buried: 0 });
  },
);

test('no message of a once-only batch is blamed if all had been read', async () => {
  const { queue, ids } = await backlog(3);
  queue.forward(sink((messages) => messages.at(3).id, { onceOnly: true }));
  await expect.poll(() => lastErrorOf(queue)).toContain(`one of the 3 messages from ${ids[0]} to ${ids[2]}: `);
});

test('an answer that cannot be parsed is an outage, and no message is blamed for it', async () => {
  const { queue, events } = await backlog(8);
  const destination = sink((_, __, call) => call === 1 && JSON.parse('<html>'));
  queue.forward(destination);
  await queue.onEmpty();
  expect(destination.calls.map(({ data }) => data.length)).toEqual([8, 8]);
  expect(events.down).toMatchObject([{ reason: expect.not.stringContaining('--bury') }]);
});

test('a message that any other error sticks to is found too', async () => {
  const { queue, ids } = await backlog(8);
  const destination = sink((messages) => messages.some(({ data }) => data === 0) && Promise.reject(new Error('no')));
  queue.forward(destination);
  await expect.poll(() => lastErrorOf(queue)).toBe(`no (message ${ids[0]})`);
});

test('bury finds messages deep in a backlog, and leaves a running job', async () => {
  const { queue } = await backlog(0);
  const ids = range(30).flatMap(() => queue.pushMany(range(100).map(() => 'x'.repeat(5000))));
  expect(await queue.bury([ids[2999], ids[1], ids[1], 'no id'])).toBe(2);
  let isRunning = false;
  queue.consume(() => {
    isRunning = true;
    return never();
  });
  await expect.poll(() => isRunning).toBe(true);
  expect(await queue.bury([ids[0]])).toBe(0);
  expect((await queue.deadLetters()).map(({ id }) => id)).toEqual([ids[1], ids[2999]]);
});

test('a server that hangs up on a large request gets smaller ones', async () => {
  const { queue } = await backlog(200);
  const destination = sink((messages) => messages.length > 60 && Promise.reject(new Error('socket hang up')));
  queue.forward(destination, fast);
  await queue.onEmpty();
  expect(destination.got).toEqual(range(200));
});

test('batches that shrank in an outage grow again, though each send takes much of its time', async () => {
  const { queue } = await backlog(80);
  const destination = sink((_, __, call) => (call <= 5 ? Promise.reject(new Error('away')) : sleep(150)));
  queue.forward(destination, { timeoutMs: 500 });
  await queue.onEmpty();
  expect(destination.calls.map(({ data }) => data.length)).toEqual([80, 80, 80, 20, 5, 2, 8, 32, 38]);
});

test('a send that never ends is taken for lost', async () => {
  const { queue } = await backlog(3);
  const destination = sink((_, __, call) => call === 1 && never());
  queue.forward(destination, { timeoutMs: 20 });
  await queue.onEmpty();
  expect(destination.got).toEqual(range(3));
});

test.each(['says that it is blocked', 'only stalls'])('recovery is ramped after a send that %s', async (how) => {
  const { store, queue } = await backlog(1);
  const hold = async (_, { blocked, unblocked }, call) => {
    if (call !== 2) return;
    if (how !== 'only stalls') blocked('low on memory');
    await sleep(how === 'only stalls' ? 2000 : 20);
    unblocked();
  };
  const destination = sink(hold);
  queue.forward(destination, { initialPerSecond: 100 });
  await queue.onEmpty();
  queue.pushMany(range(10_000));
  await store.stats();
  await expect.poll(() => destination.calls.length).toBeGreaterThan(4);
  expect(destination.calls.slice(2, 5).map(({ data }) => data.length)).toEqual([5, 5, 5]);
});
