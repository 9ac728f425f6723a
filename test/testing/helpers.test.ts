import { existsSync } from 'node:fs';
import { BlockedError } from 'spillway';
import { makeDelayedDue, recordingDestination, temporaryStore } from 'spillway/testing';
import { expect, onTestFinished, test } from 'vitest';
import { statsOf } from '../support/store.js';

async function forwarded() {
  const store = await temporaryStore();
  onTestFinished(() => store.close());
  store.on('down', () => {}).on('blocked', () => {});
  store.on('dead', () => {});
  const queue = store.queue('q');
  const broker = recordingDestination();
  queue.forward(broker);
  return { store, queue, broker };
}

test('a temporary store takes options, and its folder goes when it is disposed of', async () => {
  const store = await temporaryStore({ maxBytes: 4096 });
  expect((await store.stats()).maxBytes).toBe(4096);
  expect(existsSync(store.path)).toBe(true);
  await store[Symbol.asyncDispose]();
  expect(existsSync(store.path)).toBe(false);
  await expect(temporaryStore({ path: store.path })).rejects.toThrow('leave out path');
});

test('a recording destination records plain messages, and nothing while it fails', async () => {
  const { store, queue, broker } = await forwarded();
  const state = async () => (await statsOf(store, 'q')).forwarder?.state;
  broker.fail();
  const id = queue.push({ n: 1 }, { name: 'first' });
  queue.push({ n: 2 });
  await expect.poll(state).toBe('down');
  broker.fail(new BlockedError('wrong password'));
  await expect.poll(state).toBe('blocked');
  expect(broker.messages).toEqual([]);
  broker.recover();
  await queue.onEmpty();
  expect(broker.values).toEqual([{ n: 1 }, { n: 2 }]);
  expect({ ...broker.messages[0] }).toMatchObject({ id, name: 'first', data: { n: 1 } });
});

test('rejected messages become dead letters and the others arrive', async () => {
  const { queue, broker } = await forwarded();
  broker.reject(({ data }) => data === 2, 'no twos');
  queue.pushMany([1, 2, 3]);
  await queue.onEmpty();
  expect(broker.values).toEqual([1, 3]);
  expect(await queue.deadLetters()).toMatchObject([{ data: 2, error: { message: 'no twos' } }]);
});

test('makeDelayedDue reaches every queue', async () => {
  const { store, queue, broker } = await forwarded();
  queue.push('tomorrow', { delayMs: 86_400_000 });
  store.queue('other').push('next week', { delayMs: 7 * 86_400_000 });
  expect(await makeDelayedDue(store)).toBe(2);
  await queue.onEmpty();
  expect(broker.values).toEqual(['tomorrow']);
  expect(await statsOf(store, 'other')).toMatchObject({ waiting: 1, delayed: 0 });
});
