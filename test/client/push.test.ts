import { cpSync } from 'node:fs';
import fc from 'fast-check';
import { open } from 'spillway';
import { expect, test } from 'vitest';
import { SELF_KILLED, startScript } from '../support/script.js';
import { openStore, range, statsOf, tempFolder } from '../support/store.js';

const coded = (code, pattern = /./) => expect.objectContaining({ code, message: expect.stringMatching(pattern) });
const dataOf = async (queue) => (await queue.peek({ limit: Infinity })).map(({ data }) => data);

test('json stores exactly the bytes of JSON.stringify', async () => {
  const { store } = await openStore();
  const queue = store.queue('q');
  const values = fc.sample(fc.jsonValue({ stringUnit: 'binary' }), { seed: 3, numRuns: 500 });
  values.push('\ud800', '\ufeff'.repeat(100), 'é'.repeat(30_000), { when: new Date(0) });
  const ids = values.map((value) => queue.push(value));
  const stored = await queue.peek({ limit: Infinity });
  expect(stored.map(({ id }) => id)).toEqual(ids);
  expect(stored.map(({ bytes }) => bytes.toString())).toEqual(values.map((value) => JSON.stringify(value)));
});

test('each record carries its own codec, and bytes are always bytes', async () => {
  const { store } = await openStore();
  const rich = { at: new Date(5), blob: Buffer.from([0, 255]), big: 2n ** 60n, text: 'ü😀' };
  store.queue('q', { codec: 'msgpack' }).push(rich);
  store.queue('q', { codec: 'msgpack' }).push({ a: 1 });
  store.queue('q', { codec: 'raw' }).push('\ufeff"as it is"\n');
  store.queue('q', { codec: 'raw' }).push('');
  store.queue('q').push(new Uint8Array([9, 1, 200, 9]).subarray(1, 3));
  store.queue('q').push(new Uint8Array(new SharedArrayBuffer(1001)).fill(7).subarray(1));
  const stored = await store.queue('q').peek();
  expect(stored.map(({ codec, data }) => [codec, data])).toEqual([
    ['msgpack', rich],
    ['msgpack', { a: 1 }],
    ['raw', '\ufeff"as it is"\n'],
    ['raw', ''],
    ['bytes', Buffer.from([1, 200])],
    ['bytes', Buffer.alloc(1000, 7)],
  ]);
  expect(stored[1].bytes.toString('hex')).toMatch(/^(81|de0001)a16101$/);
});

test('a value that cannot be encoded is refused, and nothing is stored', async () => {
  const { store } = await openStore();
  const cycle = {};
  cycle.self = cycle;
  const deep = range(100_000).reduce((inner) => [inner], []);
  // Later releases of V8 take JSON of any depth.
  const endless = { toJSON: () => [endless.toJSON()] };
  const bad = {
    json: [undefined, () => {}, Symbol('s'), 1n, cycle, endless],
    msgpack: [undefined, () => {}, Symbol('s'), 2n ** 70n, cycle, deep],
    raw: [undefined, 5, {}, '\ud800'],
  };
  for (const [codec, values] of Object.entries(bad)) {
    const queue = store.queue('q', { codec });
    for (const value of values) {
      expect(() => queue.push(value)).toThrow(coded('ERR_ENCODE', new RegExp(codec)));
      expect(() => queue.tryPush(value)).toThrow(coded('ERR_ENCODE'));
      expect(() => queue.pushMany(['fine', value])).toThrow(coded('ERR_ENCODE'));
    }
    queue.push(codec);
  }
  expect(await dataOf(store.queue('q'))).toEqual(['json', 'msgpack', 'raw']);
});

test.each(['json', 'msgpack'])('a getter may push while %s is encoding', async (codec) => {
  const { store } = await openStore();
  const queue = store.queue('q', { codec });
  queue.push('first');
  queue.push({
    get outer() {
      queue.push({ inner: 1 });
      return 2;
    },
  });
  expect(await dataOf(queue)).toEqual(['first', { inner: 1 }, { outer: 2 }]);
});

test('msgpack stays whole when the options pack, or the push goes the slow way', async () => {
  const { store } = await openStore({ laneBytes: 65_536, maxWaitMs: 30_000 });
  const queue = store.queue('q', { codec: 'msgpack' });
  const other = store.queue('other', { codec: 'msgpack' });
  const values = range(2000).map((index) => ({ index, text: 'x'.repeat(index % 500 === 7 ? 40_000 : index % 300) }));
  const options = {
    get priority() {
      other.push({ inner: 'y'.repeat(100) });
      return 0;
    },
  };
  for (const value of values) queue.push(value, value.index % 3 === 1 ? options : undefined);
  expect(await dataOf(queue)).toEqual(values);
});

test('messages of every size arrive whole and in order through a small lane', async () => {
  const { store } = await openStore({ laneBytes: 65_536, maxWaitMs: 30_000 });
  const queue = store.queue('q');
  const sizes = [0, 1, 7, 8, 255, 257, 3900, 16_215, 16_216, 16_217, 32_727, 32_728, 32_729, 70_000, 16 * 2 ** 20, 5];
  const bodies = sizes.map((size) => Buffer.alloc(size, `${size}-`));
  for (const body of bodies) queue.push(body);
  queue.pushMany(bodies.slice(0, -2));
  const expected = [...bodies, ...bodies.slice(0, -2)];
  expect((await dataOf(queue)).map((data, index) => data.equals(expected[index]))).toEqual(expected.map(() => true));
});

test('the size limit counts bytes, to the byte', async () => {
  const { store } = await openStore({ maxMessageBytes: 100 });
  const queue = store.queue('q', { codec: 'raw' });
  queue.push('é'.repeat(50));
  for (const value of [`${'é'.repeat(50)}x`, Buffer.alloc(101)]) {
    expect(() => queue.push(value)).toThrow(coded('ERR_MESSAGE_TOO_LARGE', /101 bytes.*100/));
    expect(() => queue.pushMany(['a', value])).toThrow(coded('ERR_MESSAGE_TOO_LARGE'));
  }
  expect(await dataOf(queue)).toHaveLength(1);
});

test('push options are kept, and bad ones are refused by name', async () => {
  const { store } = await openStore();
  const queue = store.queue('q');
  const headers = JSON.parse('{"trace":"ü\\n","n":1.5,"ok":true,"__proto__":"x"}');
  queue.push('later', { delayMs: 60_000, ttlMs: 90_000, priority: 5, name: 'welcome', headers });
  queue.push('plain', {});
  queue.push('urgent', { priority: -128 });
  const [urgent, plain, later] = await queue.peek();
  expect([urgent.data, plain.data]).toEqual(['urgent', 'plain']);
  expect(later).toMatchObject({ state: 'delayed', priority: 5, name: 'welcome', dueAt: later.enqueuedAt + 60_000 });
  expect(Object.entries(later.headers)).toEqual(Object.entries(headers));

  const bad = [
    [{ delay: 5 }, /unknown option "delay"/],
    [{ delayMs: -1 }, /delayMs/],
    [{ delayMs: Number.NaN }, /delayMs/],
    [{ priority: 0.5 }, /priority/],
    [{ priority: 128 }, /priority/],
    [{ ttlMs: 5, delayMs: 5 }, /ttlMs/],
    [{ name: 5 }, /name/],
    [{ headers: { a: {} } }, /headers/],
    [{ headers: new Map() }, /headers/],
    [{ headers: { a: 'é'.repeat(40_000) } }, /at most 65535/],
    [null, /options/],
  ];
  for (const [options, pattern] of bad)
    expect(() => queue.push(1, options)).toThrow(coded('ERR_INVALID_OPTION', pattern));
  expect((await statsOf(store, 'q')).totals.pushed).toBe(3);
});

test('bad store options and queue names are refused', async () => {
  const path = tempFolder();
  await expect(open()).rejects.toEqual(coded('ERR_INVALID_OPTION'));
  await expect(open({})).rejects.toEqual(coded('ERR_INVALID_OPTION', /path is required/));
  await expect(open({ path, maxSize: 1 })).rejects.toEqual(coded('ERR_INVALID_OPTION', /maxSize/));
  await expect(open({ path, overflow: 'drop' })).rejects.toEqual(coded('ERR_INVALID_OPTION', /drop-oldest/));
  await expect(open({ path, create: false })).rejects.toEqual(coded('ERR_NO_STORE'));
  const { store } = await openStore({ path });
  for (const name of ['', 'a\nb', '\ud800', 'x'.repeat(201), 5, undefined]) {
    expect(() => store.queue(name)).toThrow(coded('ERR_INVALID_QUEUE_NAME'));
  }
  expect(() => store.queue('q', { codec: 'xml' })).toThrow(coded('ERR_INVALID_OPTION', /codec/));
  const names = ['__proto__', 'constructor', '../ü 😀/"x"', 'x'.repeat(200)];
  for (const name of names) store.queue(name).push(name);
  const { queues } = await store.stats();
  expect(Object.entries(queues).map(([name, { waiting }]) => [name, waiting])).toEqual(
    names.sort().map((name) => [name, 1]),
  );
});

test('a closed store refuses everything, and another opening of the folder goes on', async () => {
  const { store, path } = await openStore();
  const other = (await openStore({ path })).store;
  const queue = store.queue('q');
  queue.push(1);
  queue.push(2, { delayMs: 60_000 });
  expect(await store.close()).toEqual({ remaining: 2 });
  for (const call of [
    () => queue.push(1),
    () => queue.tryPush(1),
    () => queue.pushMany([]),
    () => queue.consume(() => {}),
  ]) {
    expect(call).toThrow(coded('ERR_CLOSED'));
  }
  for (const call of [store.flush(), store.stats(), queue.peek()])
    await expect(call).rejects.toEqual(coded('ERR_CLOSED'));
  expect(store.health().accepting).toBe(false);
  other.queue('q').push(3);
  expect(await dataOf(other.queue('q'))).toEqual([1, 3, 2]);
});

test('what was accepted survives SIGKILL with no flush, and ids keep rising', async () => {
  const path = tempFolder();
  const source = `
    import { open } from 'spillway';
    const queue = (await open(JSON.parse(process.env.INPUT))).queue('q');
    for (let n = 0; n < 20000; n++) queue.push(n);
    process.kill(process.pid, 'SIGKILL');`;
  for (const _ of range(2)) expect(await startScript(source, { path }).ended).toEqual(SELF_KILLED);
  const { store, events } = await openStore({ path });
  const stored = await store.queue('q').peek({ limit: Infinity });
  const ids = [...stored.map(({ id }) => id), store.queue('q').push(0)];
  expect(stored.map(({ data }) => data)).toEqual([...range(20_000), ...range(20_000)]);
  expect(ids.every((id, index) => index === 0 || id > ids[index - 1])).toBe(true);
  expect(events.error).toEqual([]);
});

test('a copied folder has the same messages, and gives out other ids', async () => {
  const { store, path } = await openStore();
  const id = store.queue('q').push(1);
  await store.close();
  const copy = tempFolder();
  cpSync(path, copy, { recursive: true, filter: (source) => !source.endsWith('.sock') });
  const queues = [(await openStore({ path })).store.queue('q'), (await openStore({ path: copy })).store.queue('q')];
  expect(queues[0].push(2)).not.toBe(queues[1].push(2));
  expect((await queues[1].peek())[0].id).toBe(id);
});

test('flushes that are still waiting when the store closes resolve, since their messages are stored', async () => {
  for (const _ of range(3)) {
    const { store } = await openStore();
    const flushes = [];
    for (const n of range(2)) {
      await store.queue('q').push(n); // Lets the first flush start, so that the second waits behind it.
      flushes.push(store.flush());
    }
    expect(await Promise.all([store.close(), ...flushes])).toEqual([{ remaining: 2 }, undefined, undefined]);
  }
});

test('closing ends the waiting calls of that opening only', async () => {
  const { store, path } = await openStore();
  const other = (await openStore({ path })).store.queue('q');
  other.push(1);
  const [mine, theirs] = [
    store
      .queue('q')
      .onEmpty()
      .catch(({ code }) => code),
    other.onEmpty(),
  ];
  await store.close();
  await other.purge({ state: 'waiting' });
  expect([await mine, await theirs]).toEqual(['ERR_CLOSED', undefined]);
});
