import { expect, test } from 'vitest';
import { startScript } from '../support/script.js';
import { openStore, range, tempFolder } from '../support/store.js';

const coded = (code, pattern) => expect.objectContaining({ code, message: expect.stringMatching(pattern) });

test('one dedupeKey for many values is refused by name', async () => {
  const { store } = await openStore();
  const queue = store.queue('q');
  for (const target of [queue, store.fanOut(['q', 'r'])]) {
    for (const options of [{ dedupeKey: 'k' }, { dedupeKey: 'k', replace: true }])
      expect(() => target.pushMany(range(1000), options)).toThrow(coded('ERR_INVALID_OPTION', /dedupeKey.*1000/));
  }
  queue.pushMany(['alone'], { dedupeKey: 'k' });
  expect((await store.stats()).messages.waiting).toBe(1);
});

test('a function gives each message its own options', async () => {
  const { store } = await openStore();
  const optionsOf = (value, index) => (value === 'plain' ? undefined : { dedupeKey: value, name: `n${index}` });
  const values = ['a', 'plain', 'b', 'a'];
  store.queue('q').pushMany(values, optionsOf);
  store.fanOut(['r', 's']).pushMany(values, optionsOf);
  for (const name of ['q', 'r', 's']) {
    expect((await store.queue(name).peek()).map(({ data, dedupeKey, name }) => [data, dedupeKey, name])).toEqual([
      ['a', 'a', 'n0'],
      ['plain', undefined, undefined],
      ['b', 'b', 'n2'],
    ]);
  }
});

test('if the function fails for one value, nothing is stored', async () => {
  const { store } = await openStore();
  const queue = store.queue('q');
  expect(() => queue.pushMany([1, 200], (priority) => ({ priority }))).toThrow(/value 1: priority/);
  expect(() => queue.pushMany([1, 2], async () => ({ delayMs: 5 }))).toThrow(/not a promise/);
  expect(() => queue.pushMany(['{}', '{'], (text) => JSON.parse(text))).toThrow(SyntaxError);
  expect(() => store.fanOut(['q']).push(1, () => ({}))).toThrow(/options must be an object/);
  expect(await queue.peek()).toEqual([]);
});

test('encoding stops at the value that passes a limit', async () => {
  const { store } = await openStore({ maxBytes: 100_000, maxMessageBytes: 20_000 });
  const small = store.queue('small', { maxBytes: 35_000 });
  for (const [target, size, expected, limit] of [
    [store.queue('q'), 10_000, 10, /store's maxBytes/],
    [small, 10_000, 4, /queue's maxBytes/],
    [store.fanOut(['a', 'b']), 10_000, 5, /store's maxBytes/],
    [store.fanOut(['a', small]), 10_000, 4, /queue's maxBytes/],
    [store.queue('q'), 30_000, 1, /maxMessageBytes/],
  ]) {
    let count = 0;
    const values = Array(1000).fill({ toJSON: () => ++count && 'x'.repeat(size) });
    expect(() => target.pushMany(values)).toThrow(coded('ERR_MESSAGE_TOO_LARGE', limit));
    expect(count).toBe(expected);
  }
  expect((await store.stats()).usedBytes).toBe(0);
});

test('values that share one large string are refused, and do not fill a small heap', async () => {
  const script = startScript(
    `import { open } from 'spillway';
     const { path, smallPath } = JSON.parse(process.env.INPUT);
     const [store, small] = [await open({ path }), await open({ path: smallPath, maxBytes: 2 ** 23 })];
     const text = 'x'.repeat(2 ** 20);
     const many = (value, count = 1500) => Array(count).fill(value);
     const headers = { text: text.slice(0, 60_000) };
     for (const push of [
       () => store.queue('q').pushMany(many({ text })),
       () => small.fanOut(['a', 'b']).pushMany(many({ text })),
       () => small.queue('q').pushMany(many(1, 50_000), () => ({ headers })),
       () => small.queue('q').pushEncoded(many({ codec: 'raw', bytes: Buffer.of(1), headers }, 50_000)),
       () => small.queue('q').push(1, { headers: Object.fromEntries(many(text).entries()) }),
     ]) try { push(); } catch ({ code }) { console.log(code); }`,
    { path: tempFolder(), smallPath: tempFolder() },
    { flags: ['--max-old-space-size=128'] },
  );
  expect(await script.ended).toEqual({ code: 0, signal: null });
  expect(script.lines).toEqual([...Array(4).fill('ERR_MESSAGE_TOO_LARGE'), 'ERR_INVALID_OPTION']);
});

test('texts arrive whole from a push that is too large to be kept on the heap', async () => {
  const { store } = await openStore();
  const values = range(40).map((index) => `${index}é😀`.repeat(index % 2 ? 1 : 250_000));
  store.queue('q').pushMany(values);
  expect((await store.queue('q').peek()).map(({ data }, index) => data === values[index])).toEqual(
    Array(40).fill(true),
  );
});
