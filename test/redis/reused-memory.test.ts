/** A drain uses the memory of delivered batches again, unless the user's code has seen their messages. */
import { redisList, redisSortedSet } from 'spillway/redis';
import { expect, onTestFinished, test, vi } from 'vitest';
import { openStore, range } from '../support/store.js';
import { upRedis } from './support.js';

const BATCH_SIZE = 200;
const BATCH_COUNT = 40;
const VALUES = range(BATCH_SIZE * BATCH_COUNT).map((n) => `${n}.`.repeat(150).slice(0, 400 + (n % 97)));

async function drain(destinationFor) {
  const server = await upRedis({ persist: false });
  const { store } = await openStore();
  const queue = store.queue('q', { codec: 'raw' });
  queue.pushMany(VALUES);
  await store.stats();
  const allocate = vi.spyOn(Buffer, 'allocUnsafeSlow');
  onTestFinished(() => allocate.mockRestore());
  queue.forward(destinationFor({ url: server.url, key: 'k' }), { batchSize: BATCH_SIZE, initialPerSecond: Infinity });
  await queue.onEmpty();
  return { client: server.client(), allocationCount: allocate.mock.calls.length };
}

test('a drain to a list needs new buffers for only a few of its batches, and changes no message', async () => {
  const { client, allocationCount } = await drain((to) => redisList({ ...to, command: 'RPUSH' }));
  expect(await client.lrange('k', 0, -1)).toEqual(VALUES);
  // Without reuse, each batch takes two.
  expect(allocationCount).toBeGreaterThan(0);
  expect(allocationCount).toBeLessThan(BATCH_COUNT);
});

function wrapped(to, method, keep) {
  const list = redisList({ ...to, command: 'RPUSH' });
  const wrapper = (messages, context) => {
    messages.forEach(keep);
    return list[method](messages, context);
  };
  return { ...list, [method]: wrapper };
}

test.each([
  ['encode', (to, keep) => redisList({ ...to, command: 'RPUSH', encode: (message) => keep(message).bytes })],
  ['score', (to, keep) => redisSortedSet({ ...to, score: (message) => keep(message).priority })],
  ['a wrapper of send', (to, keep) => wrapped(to, 'send', keep)],
  ['a wrapper of prepare', (to, keep) => wrapped(to, 'prepare', keep)],
])('messages that %s has kept stay as they were', async (_, destinationFor) => {
  const kept = [];
  const keep = (message) => {
    kept.push({ message, text: message.bytes.toString() });
    return message;
  };
  await drain((to) => destinationFor(to, keep));
  expect(kept.length).toBeGreaterThan(0);
  expect(kept.filter(({ message, text }) => message.data !== text)).toEqual([]);
});
