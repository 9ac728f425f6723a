/** Whatever a server may answer by RFC 9110, and what the user's options make of it. */
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import nodeHttp from 'node:http';
import { Agent as TlsAgent } from 'node:https';
import { connect, createServer } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { gunzipSync } from 'node:zlib';
import { http } from 'spillway/http';
import { expect, onTestFinished, test, vi } from 'vitest';
import { makeCertificates } from '../support/certificates.js';
import { failureOf, message, numbered, send } from '../support/hand-made.js';
import { LOOPBACK } from '../support/ports.js';
import { startScript } from '../support/script.js';
import { INAPPLICABLE } from '../support/skip-reporter.js';
import { openStore, range, tempFolder } from '../support/store.js';
import { listen, startReceiver } from './support.js';

function to(options) {
  const destination = http(options);
  onTestFinished(() => destination.close());
  return destination;
}

async function forward(values, options, forwardOptions?) {
  const { store, events } = await openStore();
  const queue = store.queue('q');
  const ids = queue.pushMany(values);
  queue.forward(http(options), forwardOptions);
  return { queue, ids, events, shown: async () => (await queue.stats()).forwarder };
}

/** Answers the first bytes of each connection with this text, and reads no more. */
async function startRaw(answer) {
  const sockets = [];
  const server = createServer((socket) => {
    sockets.push(socket.on('error', () => {}));
    socket.once('data', () => socket.pause().write(answer));
  });
  await once(server.listen(0, LOOPBACK), 'listening');
  onTestFinished(() => {
    server.close();
    for (const socket of sockets) socket.destroy();
  });
  return { sockets, url: `http://${LOOPBACK}:${server.address().port}` };
}

const EMPTY = 'Content-Length: 0\r\n\r\n';

test.each([
  [
    'interim answers',
    `HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Hints\r\n\r\nHTTP/1.1 199 X\r\n\r\nHTTP/1.1 200 OK\r\n${EMPTY}`,
  ],
  ['long headers', `HTTP/1.1 200 OK\r\nSet-Cookie: ${'x'.repeat(100_000)}\r\n${EMPTY}`],
  ['a folded header', `HTTP/1.1 200 OK\r\nX-A: b\r\n c\r\n${EMPTY}`],
  ['bare line feeds', 'HTTP/1.1 200 OK\nContent-Length: 0\n\n'],
  ['an unknown 2xx and no reason', `HTTP/1.1 299\r\n${EMPTY}`],
  ['a body after 204', 'HTTP/1.1 204 No Content\r\nContent-Length: 2\r\n\r\nok'],
  [
    'a length beside chunks, and trailers',
    'HTTP/1.1 200 OK\r\nContent-Length: 2\r\nTransfer-Encoding: chunked\r\n\r\n0\r\nX: y\r\n\r\n',
  ],
  ['HTTP/1.0 and no length', 'HTTP/1.0 200 OK\r\n\r\nok'],
])('an answer with %s delivers', async (_, answer) => {
  const { url, sockets } = await startRaw(answer);
  await send(to({ url }), numbered(0, 1));
  expect(sockets).toHaveLength(1);
});

test.each([300, 60_000])('a 202 counts, though the body is never read (timeoutMs: %i)', async (timeoutMs) => {
  const { url, sockets } = await startRaw(`HTTP/1.1 202 Accepted\r\n${EMPTY}`);
  const { queue } = await forward([0], { url, encode: () => Buffer.alloc(30_000_000) }, { timeoutMs });
  await queue.onEmpty();
  expect(sockets).toHaveLength(1);
});

test.each([
  ['goes unanswered', () => {}],
  ['is cut off', (response) => void response.destroy()],
])('after a large request %s, the next try has its whole time', async (_, fail) => {
  const { url, requests } = await startReceiver((_, response) =>
    requests.length > 1 ? sleep(600, 200) : fail(response),
  );
  const { queue } = await forward(['x'.repeat(20_000)], { url }, { timeoutMs: 1000 });
  await queue.onEmpty();
  expect(requests).toHaveLength(2);
});

test('a 308 within the origin is followed, with the method, the body and the headers', async () => {
  const { url, port, requests } = await startReceiver((request) => {
    const location = { '/hook': 'moved?a=1#part', '/moved?a=1': `http://${LOOPBACK}:${port}/last` }[request.url];
    return location ? [308, { location }] : 200;
  });
  await send(to({ url: url.replace('//', '//ada:pw@'), method: 'PUT', headers: { 'x-key': 'k' } }), [message(7)]);
  const headers = { 'x-key': 'k', authorization: `Basic ${btoa('ada:pw')}` };
  expect(requests).toMatchObject(
    ['/hook', '/moved?a=1', '/last'].map((url) => ({ url, method: 'PUT', text: '7', headers })),
  );
});

test('a redirect to another origin, to nowhere or in a circle blocks', async () => {
  const other = await startReceiver();
  for (const [headers, count] of [
    [{ location: other.url }, 1],
    [{ location: 'http://[' }, 1],
    [{}, 1],
    [{ location: '/hook' }, 6],
  ]) {
    const { url, requests } = await startReceiver(() => [308, headers]);
    const { code } = await failureOf(send(to({ url }), numbered(0, 1)));
    expect([code, requests.length, other.requests]).toEqual(['ERR_BLOCKED', count, []]);
  }
});

test.each([
  [503, 'Sun, 06 Nov 2044 08:51:37 GMT'],
  [429, 'Sunday, 06-Nov-44 08:51:37 GMT'],
  [429, 'Sun Nov  6 08:51:37 2044'],
  [413, '120'],
  [403, '120'],
])("a %i with Retry-After: %s waits, by the server's clock", async (status, value) => {
  vi.stubEnv('TZ', 'Asia/Tokyo');
  onTestFinished(() => void vi.unstubAllEnvs());
  const { url } = await startReceiver(() => [status, { 'retry-after': value, date: 'Sun, 06 Nov 2044 08:49:37 GMT' }]);
  expect(await failureOf(send(to({ url }), numbered(0, 1)))).toMatchObject({ retryAfterMs: 120_000 });
});

test.each([undefined, 'array'])('a server that answers 400 to everything blocks (batch: %s)', async (batch) => {
  const { url } = await startReceiver((_, response) => void response.writeHead(400).end('No required certificate'));
  const { shown, events } = await forward(range(500), { url, batch });
  await expect.poll(shown).toMatchObject({ state: 'blocked', lastError: expect.stringContaining('400: No required') });
  await sleep(500);
  expect(events.dead).toHaveLength(5);
});

test.each([410, 500])(
  'by default, a tenant that answers %i holds up no other, and its messages end',
  async (status) => {
    const { url, requests, numbers } = await startReceiver((request) => (request.url === '/hook/0' ? status : 200));
    const { queue } = await forward(range(30), { url: ({ data }) => `${url}/${data % 3}` }, { attempts: 2 });
    await queue.onEmpty();
    expect([numbers(), requests.length]).toEqual([range(30).filter((n) => n % 3), 40]);
    const letter = { attempts: 2, error: { message: expect.stringContaining(`answered ${status}`) } };
    expect(await queue.deadLetters()).toMatchObject(range(10).map(() => letter));
  },
);

test('the neighbours of a message that fails its batch use no attempts', async () => {
  const { url, numbers } = await startReceiver(({ text }) => (JSON.parse(text).includes(20) ? 500 : 200));
  const { queue } = await forward(range(64), { url, batch: 'array', retryLaterMs: 50 }, { attempts: 2 });
  await queue.onEmpty();
  expect([numbers().length, await queue.deadLetters()]).toMatchObject([63, [{ data: 20 }]]);
});

test.each([
  [500, undefined],
  [403, undefined],
  [500, 'array'],
])('the reason names the message that always draws a %i (batch: %s)', async (status, batch) => {
  const { url } = await startReceiver(({ text }) => (text.includes('3') ? status : 200));
  const { ids, shown } = await forward(range(8), { url, batch });
  await expect.poll(shown).toMatchObject({ lastError: expect.stringContaining(`${status} to message ${ids[3]}`) });
});

test("a dead letter has the start of the answer, without the request's secrets", async () => {
  const { url } = await startReceiver(({ url, headers }, response) => {
    const { authorization, 'x-key': key } = headers;
    const echo = `${url} ${decodeURIComponent(url)} ${authorization} ${key.split(' ')[1]} pw`;
    response.writeHead(422).end(`email is\n  missing\x1b ${echo} ${'.'.repeat(1e6)}`);
  });
  const secretUrl = `${url.replace('//', '//ada:pw@')}/inPath1?sig=in%2BQuery`;
  const { queue } = await forward([0], { url: () => secretUrl, headers: () => ({ 'x-key': 'Key inHeader' }) });
  await queue.onEmpty();
  const [{ error }] = await queue.deadLetters();
  expect(error.message).toMatch(/^The HTTP server answered 422: email is missing[ -~]{200,310}$/);
  expect(error.message).not.toMatch(new RegExp(`inPath|Query|inHeader|pw|${btoa('ada:pw')}`));
});

test.each([
  [409, () => 'delivered', undefined],
  [200, () => 'retry', 'ERR_UNREACHABLE'],
  [404, () => 'dead', 'ERR_REJECTED'],
  [400, () => 'blocked', 'ERR_BLOCKED'],
  [422, () => undefined, 'ERR_REJECTED'],
  [200, () => 'fine', 'ERR_BLOCKED'],
  [200, () => JSON.parse('{'), 'ERR_BLOCKED'],
  [200, async () => 'delivered', 'ERR_BLOCKED'],
])('%i, classified by %s, gives %s', async (status, choose, code) => {
  const { url } = await startReceiver(() => status);
  const classify = vi.fn(choose);
  expect(await send(to({ url, classify }), numbered(0, 1)).catch((error) => error.code)).toBe(code);
  expect(classify.mock.calls).toEqual([[status]]);
});

test('gzip compresses the body, and the headers function gets what is sent', async () => {
  const { url, requests } = await startReceiver();
  const headers = (_, body) => ({ 'x-sent': body.toString('hex') });
  await send(to({ url, gzip: true, batch: 'array', headers }), numbered(0, 50));
  const [{ bytes, headers: got }] = requests;
  expect(JSON.parse(gunzipSync(bytes))).toEqual(range(50));
  expect(got).toMatchObject({ 'content-encoding': 'gzip', 'x-sent': bytes.toString('hex') });
});

async function startTlsReceiver() {
  const { ca, certFile, keyFile } = makeCertificates(tempFolder());
  return { ca, ...(await startReceiver(undefined, { cert: readFileSync(certFile), key: readFileSync(keyFile) })) };
}

test("the user's agent makes the connections, with the tls options, and stays open", async () => {
  const { url, ca, numbers } = await startTlsReceiver();
  const agent = new TlsAgent({ keepAlive: true });
  onTestFinished(() => agent.destroy());
  const destination = http({ url, agent, tls: { ca } });
  await send(destination, numbered(0, 2));
  await destination.close();
  expect([numbers(), Object.values(agent.freeSockets).flat()]).toMatchObject([[0, 1], [{ destroyed: false }]]);
  const failure = await failureOf(send(to({ url, agent: new nodeHttp.Agent() }), numbered(0, 1)));
  expect(failure).toMatchObject({ code: 'ERR_BLOCKED', message: expect.stringContaining('agent') });
  expect(() => http({ url, agent: {} })).toThrow(/agent must be an http.Agent/);
});

test.for([
  ['1', '', 2],
  ['', '', 0],
  ['1', LOOPBACK, 0],
])('NODE_USE_ENV_PROXY=%s NO_PROXY=%s sends %i requests through the proxy', async ([isOn, except, count], { skip }) => {
  if (!process.allowedNodeEnvironmentFlags.has('--use-env-proxy')) skip(`${INAPPLICABLE}this Node has no such proxy`);
  const [plain, secure, seen] = [await startReceiver(), await startTlsReceiver(), []];
  const proxy = await listen((request, response) => {
    seen.push(request.url);
    const { method, headers } = request;
    request.pipe(
      nodeHttp.request(plain.url, { method, headers }, ({ statusCode }) => response.writeHead(statusCode).end()),
    );
  });
  proxy.server.on('connect', (request, client) => {
    seen.push(request.url);
    const server = connect(secure.port, LOOPBACK, () => client.write('HTTP/1.1 200 OK\r\n\r\n'));
    for (const socket of [client, server]) socket.on('error', () => {});
    client.pipe(server).pipe(client);
  });
  const address = new URL(proxy.url).origin;
  const script = startScript(
    `import { open } from 'spillway';
     import { http } from 'spillway/http';
     const { path, urls, ca } = JSON.parse(process.env.INPUT);
     const store = await open({ path });
     store.queue('q').pushMany([0, 1]);
     store.queue('q').forward(http({ url: ({ data }) => urls[data], tls: { ca } }));
     await store.close({ timeoutMs: 20_000 });`,
    { path: tempFolder(), urls: [plain.url, secure.url], ca: String(secure.ca) },
    {
      env: { NODE_USE_ENV_PROXY: isOn, http_proxy: address, https_proxy: address, no_proxy: except, NO_PROXY: except },
    },
  );
  await script.ended;
  expect([plain.numbers(), secure.numbers()]).toEqual([[0], [1]]);
  expect(seen).toEqual([plain.url, `${LOOPBACK}:${secure.port}`].slice(0, count));
});
