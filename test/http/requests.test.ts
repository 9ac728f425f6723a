import { createHmac } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { inspect } from 'node:util';
import { http } from 'spillway/http';
import { expect, onTestFinished, test } from 'vitest';
import { makeCertificates } from '../support/certificates.js';
import { failureOf, idsOf, message, numbered, send } from '../support/hand-made.js';
import { startListener } from '../support/listener.js';
import { openStore, range, statsOf, tempFolder } from '../support/store.js';
import { startReceiver } from './support.js';

function to(options) {
  const destination = http({ retryLaterMs: false, ...options });
  onTestFinished(() => destination.close());
  return destination;
}

test('each message is one POST of its bytes, with its id and the type of its codec, on one socket', async () => {
  const { url, requests, server } = await startReceiver();
  let socketCount = 0;
  server.on('connection', () => socketCount++);
  const types = {
    json: 'application/json',
    msgpack: 'application/msgpack',
    raw: 'text/plain; charset=utf-8',
    bytes: 'application/octet-stream',
  };
  const bytes = Buffer.from([0, 13, 10, 255]);
  const messages = Object.keys(types).map((codec) => message(0, { codec, bytes, headers: { host: 'other' } }));
  await send(to({ url: url.replace('//', '//ada:p%40ss@') }), messages);
  const common = { authorization: `Basic ${btoa('ada:p@ss')}`, host: new URL(url).host };
  expect(requests).toMatchObject(
    messages.map(({ id, codec }) => ({
      method: 'POST',
      bytes,
      headers: { ...common, 'idempotency-key': id, 'content-type': types[codec] },
    })),
  );
  expect(socketCount).toBe(1);
});

test("functions make the URL, the headers and the body, and a message's text stays inside its header", async () => {
  const { url, requests } = await startReceiver();
  const sign = (body) => createHmac('sha256', 'key').update(body).digest('hex');
  const destination = to({
    method: 'PUT',
    url: ({ data }) => `${url}/${encodeURIComponent(data)}`,
    encode: ({ data }) => `text=${data.length}`,
    headers: async ({ data }, body) => ({
      'Content-Type': 'text/plain',
      'x-from': data,
      'x-token': 'from a file\n',
      'x-signature': sign(body),
      'x-absent': undefined,
    }),
  });
  await send(destination, [message('zoë\r\nx-admin: 1')]);
  const [{ headers, ...request }] = requests;
  expect(request).toMatchObject({ method: 'PUT', url: '/hook/zo%C3%AB%0D%0Ax-admin%3A%201', text: 'text=15' });
  expect(headers).toMatchObject({
    'content-type': 'text/plain',
    'x-from': 'zo%C3%AB%0D%0Ax-admin: 1',
    'x-token': 'from a file',
    'x-signature': sign('text=15'),
  });
  expect(Object.keys(headers).join()).not.toMatch(/admin|absent/);
});

test.each([
  ['ndjson', 'application/x-ndjson', '1\n{  "a": 2 }\n"two\\nlines\\",3"\n{"b":[4]}\n'],
  ['array', 'application/json', '[1,{  "a": 2 },"two\\nlines\\",3",{"b":[4]}]'],
])('a batch as %s has one JSON value for each message, whatever its codec', async (batch, type, text) => {
  const { url, requests } = await startReceiver();
  const messages = [
    message(1),
    message({ a: 2 }, { bytes: Buffer.from('{\r\n"a": 2\n}') }),
    message('two\nlines",3', { codec: 'raw' }),
    message({ b: [4] }, { codec: 'msgpack', bytes: Buffer.from([0x81]) }),
  ];
  const unfit = [Buffer.from('x'), { at: new Map([[1, 2]]) }, [Number.NaN]].map((data) =>
    message(data, { codec: 'msgpack' }),
  );
  const destination = to({ url, batch });
  expect(await failureOf(send(destination, [...messages, ...unfit]))).toMatchObject({ ids: idsOf(unfit) });
  await send(destination, messages);
  expect(requests).toMatchObject([{ text, headers: { 'content-type': type } }]);
});

test.each(['ndjson', 'array'])(
  'in a batch as %s, a control byte outside valid JSON makes a dead letter',
  async (batch) => {
    const { url, requests } = await startReceiver();
    const { store } = await openStore();
    const queue = store.queue('q');
    // At each place in the 32 bytes that are checked together, and in those that are left over.
    const placed = range(67).map((count) => `"${'é'.repeat(count >> 1)}${'a'.repeat(count & 1)}\n"`);
    const broken = [...placed, '"\r"', '"a\tb"', '{"a":1\0', '{"first":1}\n{"second":2}'];
    const texts = [...broken.slice(1), '"é\\n"', '[\r\n12345678901234567890]', broken[0]];
    queue.pushEncoded(texts.map((text) => ({ bytes: Buffer.from(text), codec: 'json' })));
    queue.forward(http({ url, batch }), { initialPerSecond: Infinity });
    await queue.onEmpty();
    expect(await statsOf(store, 'q')).toMatchObject({ dead: broken.length });
    const items = ['"é\\n"', '[  12345678901234567890]'];
    expect(requests.map(({ text }) => text)).toEqual([batch === 'array' ? `[${items}]` : `${items.join('\n')}\n`]);
  },
);

test('requests share an Idempotency-Key only if they hold the same messages, and a URL gets only its own', async () => {
  const { url, requests } = await startReceiver();
  const [a, b, c, d, other] = numbered(0, 5);
  const destination = to({ url: ({ data }) => (data === 4 ? `${url}/other` : url), batch: 'array' });
  for (const batch of [
    [a, b, d],
    [a, c, d],
    [a, b, d, other],
  ]) {
    await send(destination, batch);
  }
  expect(requests.map(({ url, text }) => url + text)).toEqual([
    '/hook[0,1,3]',
    '/hook[0,2,3]',
    '/hook[0,1,3]',
    '/hook/other[4]',
  ]);
  const keys = requests.map(({ headers }) => headers['idempotency-key']);
  expect(keys.map((key) => keys.indexOf(key))).toEqual([0, 1, 0, 3]);
});

test.each([
  ...[400, 413, 422].map((status) => [status, 'ERR_REJECTED']),
  ...[408, 409, 421, 425, 429, 500, 503].map((status) => [status, 'ERR_UNREACHABLE']),
  ...[301, 302, 303, 401, 404, 431, 501].map((status) => [status, 'ERR_BLOCKED']),
])('an answer of %i is %s, and nothing follows it', async (status, code) => {
  const { url, requests } = await startReceiver(({ text }) => (text === '1' ? [status, { location: '/new' }] : 200));
  const [messages, confirmed] = [numbered(0, 3), []];
  const failure = await failureOf(send(to({ url }), messages, { confirm: (ids) => confirmed.push(...ids) }));
  expect(failure).toMatchObject({ code, message: expect.stringContaining(`answered ${status}`) });
  expect([confirmed, requests.length]).toEqual([[messages[0].id], 2]);
});

test("a message whose own header is above the server's limit is refused", async () => {
  const { url } = await startReceiver();
  const large = message('x'.repeat(20_000));
  const failure = await failureOf(send(to({ url, headers: ({ data }) => ({ 'x-from': data }) }), [large]));
  expect(failure).toMatchObject({ code: 'ERR_REJECTED', ids: [large.id] });
});

test.each([
  ['120', 120_000],
  ['99999999999', 3_600_000],
  ['soon', undefined],
  [new Date(0).toUTCString(), undefined],
  [new Date('2999').toUTCString(), 3_600_000],
])('Retry-After: %s', async (value, retryAfterMs) => {
  const { url } = await startReceiver(() => [429, { 'retry-after': value }]);
  expect((await failureOf(send(to({ url }), numbered(0, 1)))).retryAfterMs).toBe(retryAfterMs);
});

test('no failure quotes a token, whoever echoes it', async () => {
  const echo = await startReceiver(({ url, headers }, response) => {
    response.writeHead(403, url, { location: url }).end(JSON.stringify(headers));
  });
  const babble = await startListener((heard) => heard);
  const secretUrl = ({ port }) => `http://ada:s3cr3t@127.0.0.1:${port}/s3cr3t?k=s3cr3t`;
  const throwing = () => JSON.parse('s3cr3t');
  const failures = [];
  for (const options of [
    { url: secretUrl(echo), headers: { 'x-key': 's3cr3t' } },
    { url: secretUrl(babble) },
    { url: () => 'http://[s3cr3t' },
    { url: echo.url, headers: throwing },
    { url: echo.url, headers: () => ({ 's3cr3t\n': '1' }) },
  ]) {
    failures.push(await failureOf(send(to(options), numbered(0, 1))));
  }
  const codes = ['BLOCKED', 'UNREACHABLE', 'REJECTED', 'BLOCKED', 'BLOCKED'].map((code) => `ERR_${code}`);
  expect(failures.map(({ code }) => code)).toEqual(codes);
  expect(inspect(failures, { depth: null })).not.toContain('s3cr3t');
});

test('a certificate must be trusted', async () => {
  const { ca, certFile, keyFile } = makeCertificates(tempFolder());
  const { url, numbers } = await startReceiver(undefined, { cert: readFileSync(certFile), key: readFileSync(keyFile) });
  expect(await failureOf(send(to({ url }), numbered(0, 1)))).toMatchObject({ code: 'ERR_BLOCKED' });
  await send(to({ url, tls: { ca } }), numbered(1, 2));
  expect(numbers()).toEqual([1]);
});

test.each([
  [{ url: 'ftp://127.0.0.1' }, /url must be an http/],
  [{ url: 'http://ada:100%@127.0.0.1' }, /encodeURIComponent/],
  [{ headers: { 'Content-Length': 1 } }, /content-length cannot be set/],
  [{ headers: new Headers({ authorization: 'x' }) }, /plain object/],
  [{ headers: { authorization: null } }, /value must be/],
  [{ method: 'GET' }, /method must be/],
])('%j is refused at once', (options, reason) => {
  expect(() => http({ url: 'http://127.0.0.1:1', ...options })).toThrow(reason);
});
