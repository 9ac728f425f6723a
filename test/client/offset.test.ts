import { expect, test } from 'vitest';
import { pushActive, pushDead } from '../bull-board/support.js';
import { openStore, range } from '../support/store.js';

const HOUR_MS = 3_600_000;
const idsOf = (messages) => messages.map(({ id }) => id);

async function expectSlicesOfTheWhole(queue, options, count) {
  const whole = idsOf(await queue.peek({ ...options, limit: Infinity }));
  expect(whole).toHaveLength(count);
  for (const offset of [1, ...range(40).map((n) => Math.floor((count * n) / 39.3)), count - 1, count, count + 5000]) {
    expect(idsOf(await queue.peek({ ...options, offset, limit: 3 }))).toEqual(whole.slice(offset, offset + 3));
  }
}

test('an offset counts exactly, over priorities, gaps, groups and running jobs', async () => {
  const queue = (await openStore()).store.queue('q');
  await pushActive(queue, 'first');
  const ids = range(6000).map((n) => queue.push('x'.repeat(n % 200), { priority: (n % 3) - 1 }));
  queue.pushMany(range(500), { group: 'g' });
  await pushActive(queue, 'urgent', { priority: -2 });
  queue.pushMany(range(300), { delayMs: HOUR_MS });
  const buried = await queue.bury(ids.filter((_, n) => n % 7 === 0 || (n > 2000 && n < 4000 && n % 50 > 0)));
  await expectSlicesOfTheWhole(queue, {}, 6802 - buried);
  await expectSlicesOfTheWhole(queue, { state: 'waiting', includeActive: false }, 6500 - buried);
  await expectSlicesOfTheWhole(queue, { state: 'active' }, 2);
  await expectSlicesOfTheWhole(queue, { state: 'dead' }, buried);
});

test('an offset counts exactly where rows of delayed messages overlap', async () => {
  const queue = (await openStore()).store.queue('q');
  for (const turn of range(12)) {
    for (const n of range(1000)) queue.push(n, { delayMs: HOUR_MS + ((n * 7919 + turn) % (1000 * (turn + 1))) });
    await queue.stats();
  }
  await expectSlicesOfTheWhole(queue, { state: 'delayed' }, 12_000);
});

test('an offset passes more rows than one call does', async () => {
  const queue = (await openStore()).store.queue('q');
  const values = range(2500).map((n) => [n, 'x'.repeat(17_000)]);
  await pushDead(queue, values);
  queue.pushMany(values);
  for (const state of ['waiting', 'dead'])
    expect((await queue.peek({ state, offset: 2498 })).map(({ data }) => data[0])).toEqual([2498, 2499]);
});

test('maxDataBytes leaves a larger message undecoded, and bad options are refused', async () => {
  const queue = (await openStore()).store.queue('q');
  queue.pushMany([123, 1234]);
  const [small, large] = await queue.peek({ maxDataBytes: 3 });
  expect([small.data, large.data, String(large.bytes)]).toEqual([123, undefined, '1234']);
  await expect(queue.peek({ offset: -1 })).rejects.toThrow('offset');
});
