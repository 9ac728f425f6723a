import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { need } from '../support/need.js';
import { run } from '../support/run.js';
import { openStore, range, statsOf, tempFolder } from '../support/store.js';
import { abandoned, BIN, bury, parseLines, spillway, spillwayJson, start, tempFile } from './support.js';

const shell = (script, ...args) => run('bash', ['-o', 'pipefail', '-c', script, process.execPath, BIN, ...args]);
const numbered = (count) =>
  range(count)
    .map((n) => `{"n":${n}}\n`)
    .join('');
const bodiesOf = async (store) => (await store.queue('q').peek({ limit: Infinity })).map(({ bytes }) => String(bytes));

test('export then push keeps codec, options and the exact bytes', async () => {
  need('a POSIX system');
  const [from, to] = [await openStore(), await openStore()];
  const queue = from.store.queue('q');
  queue.push({ text: 'é\u2028\x7f\ud800', $spillway: 1 }, { name: '', headers: { a: 1, b: '"' }, priority: -128 });
  queue.push(null, { ttlMs: 3_600_000 });
  queue.push('later', { delayMs: 3_600_000, ttlMs: 7_200_000, priority: 5 });
  queue.push(Buffer.from(range(256)));
  queue.push('x'.repeat(3 * 2 ** 20));
  from.store.queue('q', { codec: 'msgpack' }).push({ at: new Date(), big: 2n ** 60n });
  from.store.queue('q', { codec: 'raw' }).pushMany(['', '\ufeff two\r\nlines ']);
  const awkward = [
    '12345678901234567890',
    '{"b":1.0, "2":0,"b":-0}',
    '"\\u00e9"',
    '{',
    '',
    `${'['.repeat(1e5)}${']'.repeat(1e5)}`,
  ];
  queue.pushEncoded(awkward.map((text) => ({ codec: 'json', bytes: Buffer.from(text) })));
  queue.pushEncoded(['json', 'raw', 'msgpack'].map((codec) => ({ codec, bytes: Buffer.of(0x22, 0xff, 0x22) })));

  const result = await shell('"$0" "$1" export "$2" q | "$0" "$1" push "$3" q', from.path, to.path);
  expect(result).toMatchObject({ code: 0, stdout: 'Pushed 17 exported messages to q.\n' });
  const kept = async ({ store }) =>
    (await store.queue('q').peek()).map(({ bytes, codec, name, headers, priority, expiresAt, state, dueAt }) => {
      return [bytes.toString('latin1'), codec, name, headers, priority, expiresAt, state === 'delayed' && dueAt];
    });
  expect(await kept(to)).toEqual(await kept(from));
});

test('export says that it leaves out dead letters, which can be exported and pushed too', async () => {
  const path = await abandoned((store) => bury(store.queue('q'), ['a']));
  expect(await spillway(['export', path, 'q'])).toMatchObject({
    stdout: '',
    stderr: expect.stringContaining('1 dead letter'),
  });
  const { stdout } = await spillway(['export', path, 'q', '--state', 'dead']);
  expect(parseLines(stdout)).toMatchObject([{ data: 'a', error: { message: 'it failed' } }]);
  expect(await spillwayJson(['push', path, 'again'], { input: stdout })).toMatchObject({ code: 0, pushed: 1 });
});

test('a message that falls due during an export is in it, once', async () => {
  const { store, path } = await openStore();
  const queue = store.queue('q');
  queue.pushMany(range(30_000));
  const exporting = start(['export', path, 'q']);
  exporting.child.stdout.pause();
  queue.push('due', { delayMs: 3000, priority: -1 });
  queue.push('due behind', { delayMs: 3000 });
  await expect.poll(async () => (await statsOf(store, 'q')).delayed).toBe(0);
  exporting.child.stdout.resume();
  expect(await exporting.ended).toBe(0);
  const values = parseLines(exporting.stdout).map(({ data }) => data);
  expect(values.filter((value) => typeof value === 'string').sort()).toEqual(['due', 'due behind']);
  expect(values).toHaveLength(30_002);
});

test('a closed pipe is ordinary, and a full disk is a failure', async () => {
  need('Linux');
  const path = await abandoned((store) => store.queue('q').pushMany(range(30_000)));
  const head = await shell('"$0" "$1" export "$2" q | head -1', path);
  expect(head).toMatchObject({ code: 0, stdout: expect.stringContaining('"data":0}'), stderr: '' });
  const full = await shell('"$0" "$1" export "$2" q > /dev/full', path);
  expect(full).toMatchObject({ code: 1, stderr: expect.stringContaining('The output is incomplete: ENOSPC') });
});

test('values are stored as written, whatever the line ends', async () => {
  const { store, path } = await openStore();
  const file = tempFile('\ufeff{"id": 12345678901234567890}\r\n\r\n  \n\t"é" \r\n\ufeff[1.0]\nnull');
  expect(await spillwayJson(['push', path, 'q', file])).toEqual({ code: 0, pushed: 4, expired: 0, form: 'values' });
  expect(await bodiesOf(store)).toEqual(['{"id": 12345678901234567890}', '"é"', '[1.0]', 'null']);
});

test('flags give values their codec and options', async () => {
  const { store, path } = await openStore();
  const flags = ['--codec', 'msgpack', '--name', 'n', '--priority=-2', '--delay-ms', '600000', '--ttl-ms', '900000'];
  await spillway(['push', path, 'q', ...flags], { input: '{"a":1}' });
  await spillway(['push', path, 'q', '--values'], { input: '{"$spillway":1}' });
  const [plain, delayed] = await store.queue('q').peek();
  expect(plain.data).toEqual({ $spillway: 1 });
  expect(delayed).toMatchObject({ data: { a: 1 }, codec: 'msgpack', name: 'n', priority: -2, state: 'delayed' });
  expect([delayed.dueAt, delayed.expiresAt].map((at) => at - delayed.enqueuedAt)).toEqual([600_000, 900_000]);
});

const exported = (fields) => `${JSON.stringify({ $spillway: 1, codec: 'json', ...fields })}\n`;
const good = exported({ data: 1 });

test.each([
  ['broken JSON far down', `${numbered(20_000)}\n{"n":\n`, [], 'Line 20002: It is not JSON'],
  ['Latin-1', Buffer.from('1\n"caf\xe9"\n', 'latin1'), [], 'Line 2: It is not UTF-8'],
  ['UTF-16', Buffer.from('\ufeff1\n2\n', 'utf16le'), [], 'Line 1: It is not UTF-8'],
  ['bare carriage returns', '1\r2\r', [], 'Line 1: It has a carriage return'],
  ['a pretty-printed array', '[\n1\n]', [], "jq -c '.[]'"],
  ['one array', '[1,2]\n', [], 'a single JSON array'],
  ['both forms', `1\n${good}`, [], 'Line 2: The file mixes'],
  ['a mistyped field', good + exported({ data: 1, priorty: 1 }), [], 'Line 2: An exported message has no field'],
  ['a bad option', good + exported({ data: 1, priority: 999 }), [], 'Line 2: priority must be'],
  ['bad Base64', exported({ base64: 'a b' }), [], 'Line 1: base64 is not'],
  ['two bodies', exported({ data: 1, text: '2' }), [], 'exactly one of'],
  ['a flag that would be ignored', good, ['--priority', '1'], '--priority is for plain values'],
  ['a number that would be rounded', '12345678901234567890', ['--codec', 'msgpack'], 'Line 1: A number beyond'],
  ['too large a message', '1\n"abcdef"\n', ['--max-message-bytes', '4'], 'Line 2: The message has 8 bytes'],
  ['an endless line', 'x'.repeat(2 ** 21), ['--max-message-bytes', '4'], 'Line 1: It is longer than'],
])('%s is refused before the store is even made', async (_, input, flags, reason) => {
  const path = join(tempFolder(), 'store');
  const { code, stderr } = await spillway(['push', path, 'q', '--create', ...flags], { input });
  expect(stderr).toContain(reason);
  expect(stderr).toContain('Nothing was stored.');
  expect([code > 0, existsSync(path)]).toEqual([true, false]);
});

test.each(['reject', 'drop-oldest'])(
  'input that does not fit is refused whole, with a cap that would do: %s',
  async (overflow) => {
    const { store, path } = await openStore({ maxBytes: 200_000, overflow });
    const file = tempFile(numbered(10_000));
    const { code, stderr } = await spillway(['push', path, 'q', file]);
    expect([code, await bodiesOf(store)]).toEqual([1, []]);
    const raised = await spillwayJson(['push', path, 'q', file, ...stderr.match(/--max-bytes \d+/)[0].split(' ')]);
    expect(raised).toMatchObject({ code: 0, pushed: 10_000 });
    expect(await statsOf(store, 'q')).toMatchObject({ waiting: 10_000, dropped: 0 });
  },
);

test('an interrupted push says exactly how far it got, and can be taken up there', async () => {
  need('a POSIX system');
  const { store, path } = await openStore();
  const file = tempFile(numbered(400_000));
  const pushing = start(['push', path, 'q', file]);
  await expect.poll(async () => (await statsOf(store, 'q'))?.waiting, { interval: 1 }).toBeGreaterThan(0);
  pushing.child.kill('SIGINT');
  expect(await pushing.ended).toBe(1);
  const [, next] = pushing.stderr.match(/--from-line (\d+)/);
  expect((await statsOf(store, 'q')).waiting).toBe(next - 1);
  await spillway(['push', path, 'q', file, '--from-line', next]);
  let expected = 0;
  for await (const page of store.queue('q').pages()) for (const { data } of page) if (data.n === expected) expected++;
  expect([expected, (await statsOf(store, 'q')).waiting]).toEqual([400_000, 400_000]);
});
