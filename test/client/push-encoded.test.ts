import { expect, test } from 'vitest';
import { openStore } from '../support/store.js';

const kept = ({ bytes, codec, name, headers, priority, expiresAt, state, dueAt }) => {
  return { bytes, codec, name, headers, priority, expiresAt, state, dueAt: state === 'delayed' && dueAt };
};

test('messages from peek are copied with their bytes, codecs and options', async () => {
  const { store } = await openStore();
  store.queue('from').push({ a: 1 }, { name: 'n', headers: { h: true }, priority: -3, ttlMs: 600_000 });
  store.queue('from', { codec: 'msgpack' }).push(2n ** 60n, { delayMs: 600_000 });
  store.queue('from', { codec: 'raw' }).push('text');
  store.queue('from').push(Buffer.of(255));
  const originals = await store.queue('from').peek();
  const ids = store.queue('to').pushEncoded(originals);
  const copies = await store.queue('to').peek();
  expect(copies.map(kept)).toEqual(originals.map(kept));
  expect(copies.map(({ id }) => id)).toEqual(ids);
});

test.each([
  [null, 'each message must be an object'],
  [{ bytes: 'text', codec: 'raw' }, 'bytes must be a Uint8Array'],
  [{ bytes: Buffer.of(), codec: 'declaration' }, 'codec must be'],
  [{ bytes: Buffer.of(), codec: 'raw', dueAt: '2030' }, 'dueAt must be'],
  [{ bytes: Buffer.of(), codec: 'raw', expiresAt: 0 }, 'expiresAt must be'],
  [{ bytes: Buffer.of(), codec: 'raw', priority: 128 }, 'priority must be'],
  [{ bytes: Buffer.of(), codec: 'raw', delayMs: 5 }, 'in place of delayMs'],
])('a bad message refuses the whole call: %j', async (bad, reason) => {
  const queue = (await openStore()).store.queue('q');
  expect(() => queue.pushEncoded([{ bytes: Buffer.from('1'), codec: 'json' }, bad])).toThrow(reason);
  expect(await queue.peek()).toEqual([]);
});

test('a message that has expired is counted as dropped and never handed out', async () => {
  const { store, events } = await openStore();
  const queue = store.queue('q');
  queue.pushEncoded([{ bytes: Buffer.from('1'), codec: 'json', expiresAt: Date.now() - 1 }]);
  const seen = [];
  queue.consume(({ data }) => seen.push(data));
  await expect.poll(() => events.drop).toEqual([{ queue: 'q', count: 1, reason: 'expired' }]);
  expect(seen).toEqual([]);
});
