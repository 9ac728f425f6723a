import { expect, test } from 'vitest';
import { startScript } from '../support/script.js';
import { openStore, range } from '../support/store.js';

const KiB = Buffer.alloc(1024 - 40);
const contentsOf = async (queue) => (await queue.peek({ limit: Infinity })).map(({ id, data }) => [id, data]);

test('each queue gets a copy with an id of its own, from one encoding', async () => {
  const { store } = await openStore();
  const [redis, audit] = [store.queue('redis'), store.queue('audit')];
  const both = store.fanOut([redis, 'audit']);
  let encodedCount = 0;
  const first = both.push({ toJSON: () => ++encodedCount }, { name: 'n', priority: -1 });
  const rows = [first, both.tryPush(2), ...both.pushMany([3, 4])];
  expect(new Set(rows.flat()).size).toBe(8);
  for (const [place, queue] of [redis, audit].entries()) {
    expect(await contentsOf(queue)).toEqual(rows.map((ids, index) => [ids[place], index + 1]));
    expect(await queue.peek({ limit: 1 })).toMatchObject([{ name: 'n', priority: -1 }]);
  }
  expect(both.pushMany([])).toEqual([]);
});

test('if one queue has no room, none gets a copy', async () => {
  const { store } = await openStore();
  const both = store.fanOut([store.queue('large'), store.queue('small', { maxBytes: 4096 })]);
  expect(range(10).filter(() => both.tryPush(KiB))).toHaveLength(4);
  expect(() => both.push(KiB)).toThrow(/The queue "small" has reached/);
  expect((await store.stats()).queues).toMatchObject({ large: { waiting: 4 }, small: { waiting: 4 } });
});

test('the copies count together against the store', async () => {
  const { store } = await openStore({ maxBytes: 10_240 });
  const all = store.fanOut(['a', 'b', 'c']);
  expect(range(10).filter(() => all.tryPush(KiB))).toHaveLength(3);
  expect(() => all.push(Buffer.alloc(4000))).toThrow(expect.objectContaining({ code: 'ERR_MESSAGE_TOO_LARGE' }));
});

test('a kill never leaves some copies without the others, in the lane or in a side file', async () => {
  const { store, path } = await openStore();
  for (const round of range(3)) {
    const script = startScript(
      `import { open } from 'spillway';
       const all = (await open({ ...JSON.parse(process.env.INPUT), laneBytes: 65_536 })).fanOut(['a', 'b', 'c']);
       for (let n = 0; ; n++) {
         all.push('x'.repeat(n % 50 === 0 ? 20_000 : 2000));
         if (n === ${100 + 37 * round}) console.log('pushing');
       }`,
      { path },
    );
    await script.printed('pushing');
    await script.kill();
    const { a, b, c } = (await store.stats()).queues;
    expect(a.waiting).toBeGreaterThan(100);
    expect([b.waiting, c.waiting]).toEqual([a.waiting, a.waiting]);
  }
});

test('queues that cannot share a push are refused by the cause', async () => {
  const { store } = await openStore();
  const other = (await openStore()).store;
  for (const queues of [[], 'a', [{}], [undefined]])
    expect(() => store.fanOut(queues)).toThrow(/queues must be an array/);
  expect(() => store.fanOut(['a', store.queue('a')])).toThrow(/twice/);
  expect(() => store.fanOut(['a', other.queue('b')])).toThrow(/this store/);
  expect(() => store.fanOut(['a', store.queue('b', { codec: 'raw' })])).toThrow(/same codec/);
});
