import { expect, onTestFinished, test } from 'vitest';
import { replaceWallClock } from '../../dist/base/clock.js';
import { open } from '../../dist/index.js';
import { SpillwayAdapter } from '../../dist/integrations/bull-board/index.js';
import { tempFolder } from '../support/store.js';

const TIMES = { delayMs: 3_600_000, ttlMs: 7_200_000 };

test.for([
  ['push', (queue) => queue.push(1, TIMES)],
  ['a large push', (queue) => queue.push('x'.repeat(2 ** 20), TIMES)],
  ['tryPush', (queue) => queue.tryPush(1, TIMES)],
  ['pushMany', (queue) => queue.pushMany([1, 2], () => TIMES)],
  ['a fan-out', (queue, store) => store.fanOut([queue, store.queue('other')]).push(1, TIMES)],
  ['a fan-out of many', (queue, store) => store.fanOut([queue, store.queue('other')]).pushMany([1, 2], TIMES)],
  ['"Add job" on a board', (queue) => new SpillwayAdapter(queue).addJob('', 1, TIMES)],
  ['"Duplicate" on a board', (queue) => new SpillwayAdapter(queue).addJob('', 1, { ...TIMES, copyOf: queue.push(1) })],
])('%s counts the delay and the lifetime from enqueuedAt, though the clock moves on', async ([, push]) => {
  const store = await open({ path: tempFolder() });
  onTestFinished(() => store.close());
  let readings = 0;
  const realClock = replaceWallClock(() => Date.now() + readings++);
  onTestFinished(() => void replaceWallClock(realClock));

  const queue = store.queue('q');
  await push(queue, store);
  const { enqueuedAt, dueAt, expiresAt } = (await queue.peek({ state: 'delayed' })).at(-1);
  expect(readings).toBeGreaterThan(0);
  expect({ delayMs: dueAt - enqueuedAt, ttlMs: expiresAt - enqueuedAt }).toEqual(TIMES);
});
