import fc from 'fast-check';
import { expect, test } from 'vitest';
import { pushJson } from '../support/push-json.js';
import { openStore } from '../support/store.js';
import { spillway } from './support.js';

async function seenByDestination(...texts) {
  const queue = (await openStore()).store.queue('q');
  pushJson(queue, ...texts);
  const seen = [];
  queue.forward({ send: async (messages) => void seen.push(...messages) }, { initialPerSecond: Infinity });
  await queue.onEmpty();
  return seen;
}

test('a destination gets an integer that a number cannot hold as a BigInt, wherever it is', async () => {
  const long = '9007199254740993';
  const seen = await seenByDestination(
    long,
    `{"a\\\\":[-${long},"${long}","\\"${long}"],"${long}":{"__proto__":${long}}}`,
    `{"a":${long},"a":1}`,
  );
  const [alone, nested, overwritten] = seen.map(({ data }) => data);
  expect([alone, overwritten]).toEqual([BigInt(long), { a: 1 }]);
  expect(nested['a\\']).toEqual([-BigInt(long), long, `"${long}`]);
  expect(Object.entries(nested[long])).toEqual([['__proto__', BigInt(long)]]);
});

test.each(['0.10000000000000001', '9007199254740993.0', '1.234567890123456789e18', '1e400', '-1E-400', '4e-324'])(
  'reading %s throws, and the rest of the value can be read',
  async (number) => {
    const [{ data }] = await seenByDestination(`{"bad":${number},"good":1}`);
    expect(() => data.bad).toThrow(/would round/);
    expect(data.good).toBe(1);
  },
);

test('a number that JavaScript can write back stays a number, however it is spelled', async () => {
  const doubles = fc.sample(fc.double({ noNaN: true, noDefaultInfinity: true }), { seed: 1, numRuns: 2000 });
  const spelled = '[1.50000000000000000000,100000000000000000000000,0.00000000000000000001,-0.0e999,12E+100]';
  const texts = [JSON.stringify([...doubles, 2 ** 60]), spelled];
  expect((await seenByDestination(...texts)).map(({ data }) => data)).toEqual(texts.map((text) => JSON.parse(text)));
});

test.each([
  ['{"$spillway":1,"codec":"json","data":{"account":1234567890123456789}}', []],
  ['{"$spillway":1,"codec":"json","headers":{"account":1234567890123456789},"data":1}', []],
  ['[0.1234567890123456789]', ['--codec', 'msgpack', '--values']],
])('push refuses %s, which it would have to round', async (input, flags) => {
  const { store } = await openStore();
  expect(await spillway(['push', store.path, 'q', ...flags], { input })).toMatchObject({
    code: 1,
    stderr: expect.stringMatching(/Line 1: .*round.*Nothing was stored/s),
  });
});

test('export and push carry a long number as it was written', async () => {
  const { store } = await openStore();
  const text = '{"account":1234567890123456789}';
  pushJson(store.queue('from'), text);
  const { stdout } = await spillway(['export', store.path, 'from']);
  await spillway(['push', store.path, 'to'], { input: stdout });
  expect(String((await store.queue('to').peek())[0].bytes)).toBe(text);
});
