/** One file, so that each server starts once: under emulation that is slow. */
import { Binary, BSON, Double, Long } from 'mongodb';
import { mongodb } from 'spillway/mongodb';
import { afterAll, describe, expect, onTestFinished, test } from 'vitest';
import { abandoned, spillwayJson } from '../cli/support.js';
import { batchesTo } from '../support/batches.js';
import { conforms, PROXY_LIMIT_BYTES } from '../support/conformance.js';
import { idsOf, message, numbered } from '../support/hand-made.js';
import { startMongodb } from '../support/mongodb.js';
import { startProxy } from '../support/proxy.js';
import { pushJson } from '../support/push-json.js';
import { run } from '../support/run.js';
import { startScript } from '../support/script.js';
import { openStore, range } from '../support/store.js';

const [replicaSet, lone] = await Promise.all([startMongodb(), startMongodb({ replicaSet: false })]);
afterAll(() => Promise.all([replicaSet.dispose(), lone.dispose()]));

let made = 0;
async function collectionOn(server, settings?) {
  const collection = `jobs${++made}`;
  const database = server.client.db('app');
  if (settings) await database.createCollection(collection, settings);
  const stored = database.collection(collection);
  return {
    collection,
    stored,
    read: async () => (await stored.find().toArray()).map(({ message }) => message),
    to: (options = {}, epoch?) => batchesTo(mongodb({ url: server.url, collection, ...options }), epoch),
  };
}

async function proxyTo(server) {
  const proxy = await startProxy(server.port);
  onTestFinished(() => proxy.close());
  return Object.assign(proxy, { url: server.urlAt(proxy.port) });
}

const nested = (depth) => range(depth).reduce((inner) => ({ inner }), 1);

const SERVERS = { 'a replica set': replicaSet, 'a lone server': lone };

for (const [title, server] of Object.entries(SERVERS)) {
  conforms(`mongodb on ${title}`, {
    module: 'spillway/mongodb',
    exportName: 'mongodb',
    poison: { poison: true },
    maxRequestBytes: PROXY_LIMIT_BYTES,
    async target() {
      const { collection, read } = await collectionOn(server, {
        validator: { 'message.poison': { $exists: false } },
      });
      const urlAt = ({ port, wrongPassword = server.password }) => server.urlAt(port, `app:${wrongPassword}`);
      return { port: server.port, options: (address) => ({ url: urlAt(address), collection }), read };
    },
  });
}

test('a lone server confirms each part of a batch, so that a later failure does not repeat it', async () => {
  const { to, read } = await collectionOn(lone);
  const proxy = await proxyTo(lone);
  const { fail } = to({ url: proxy.url });
  const batch = range(40).map((n) => message(`value ${n}`.padEnd(1000)));
  proxy.limitRequests(20_000);
  for (const _ of range(2)) await fail(batch, 1);
  proxy.cutReplyTo((chunk) => chunk.includes('value 39'));
  const confirmed = [];
  await fail(batch, 1, { confirm: (ids) => confirmed.push(...ids) });
  expect(await read()).toHaveLength(40);
  expect(confirmed).toEqual(idsOf(batch.slice(0, 30)));
});

describe('on a replica set', () => {
  test('a PHP consumer that deletes documents gets each message once and in order, through a lost commit', async () => {
    const { collection, stored } = await collectionOn(replicaSet);
    const proxy = await proxyTo(replicaSet);
    const consume = async () => {
      const { stdout, stderr } = await run('php', ['examples/php/mongodb-consumer.php', replicaSet.url, collection]);
      expect(stderr).toBe('');
      return stdout
        .split('\n')
        .filter(Boolean)
        .map((line) => JSON.parse(line));
    };
    const { store } = await openStore();
    const queue = store.queue('q');
    const values = range(40).map((n) => ({ n, text: 'é😀', $set: { 'a.b': [n] } }));
    proxy.cutReplyTo((chunk) => chunk.includes('commitTransaction'));
    queue.pushMany(values.slice(0, 20));
    queue.forward(mongodb({ url: proxy.url, collection }));
    await expect.poll(() => stored.countDocuments()).toBe(20);
    const first = await consume();
    proxy.restore();
    queue.pushMany(values.slice(20));
    await queue.onEmpty();
    expect([...first, ...(await consume())]).toEqual(values);
  });

  test.each([
    ['', {}],
    [', also with a strict serverApi', { serverApi: { version: '1', strict: true } }],
  ])('a transaction that was left open does not hold up the next process%s', async (_, connection) => {
    const { to, read } = await collectionOn(replicaSet);
    const proxy = await proxyTo(replicaSet);
    const batch = numbered(0, 3);
    proxy.cutReplyTo((chunk) => {
      if (chunk.includes('documents')) proxy.stall();
      return false;
    });
    const giveUp = new AbortController();
    const failed = to({ url: proxy.url, connection }, 'ab').fail(batch, 1, { signal: giveUp.signal });
    const status = () => replicaSet.client.db('admin').command({ serverStatus: 1 });
    await expect.poll(async () => (await status()).transactions.currentInactive).toBe(1);
    await to({ connection }, 'ab').send(batch, 1, { signal: AbortSignal.timeout(15_000) });
    giveUp.abort();
    expect(await failed).toMatchObject({ code: 'ERR_UNREACHABLE', nothingSent: true });
    expect(await read()).toEqual([0, 1, 2]);
  });

  test('a server that refuses killSessions, as a shared host does, still gets each batch once', async () => {
    const { to, read } = await collectionOn(replicaSet);
    const failPoint = (mode) => {
      const data = { failCommands: ['killSessions'], errorCode: 8000 };
      return replicaSet.client.db('admin').command({ configureFailPoint: 'failCommand', mode, data });
    };
    await failPoint('alwaysOn');
    onTestFinished(() => failPoint('off'));
    for (const number of [1, 1, 2]) await to({}, 'ef').send([message(number)], number);
    expect(await read()).toEqual([1, 2]);
  });

  test('a batch that misses its deadline before the commit is sent in smaller ones, each message once', async () => {
    const { collection, read } = await collectionOn(replicaSet);
    const proxy = await proxyTo(replicaSet);
    proxy.cutReplyTo((chunk) => {
      if (chunk.includes('first') && chunk.includes('final')) {
        proxy.stall();
        setTimeout(() => proxy.restore(), 3500);
      }
      return false;
    });
    const { store } = await openStore();
    const values = ['first', ...range(6), 'final'];
    store.queue('q').pushMany(values);
    const destination = mongodb({ url: proxy.url, collection });
    const sizes = [];
    const send = (messages, context) => sizes.push(messages.length) && destination.send(messages, context);
    store.queue('q').forward({ ...destination, send }, { batchSize: 8, timeoutMs: 3000 });
    await store.queue('q').onEmpty();
    expect(await read()).toEqual(values);
    expect(sizes.slice(0, 2)).toEqual([8, 1]);
  });

  test('the marks expire after 90 days', async () => {
    const { send, epoch } = (await collectionOn(replicaSet)).to();
    await send(numbered(0, 1));
    const marks = replicaSet.client.db('app').collection('spillway_marks');
    expect(await marks.findOne({ '_id.epoch': epoch })).toMatchObject({ number: 1, usedAt: expect.any(Date) });
    expect(await marks.indexes()).toContainEqual(
      expect.objectContaining({ key: { usedAt: 1 }, expireAfterSeconds: 7_776_000 }),
    );
  });

  test('a write concern that is not met leaves the batch in doubt, whatever the URL says', async () => {
    const { to, read } = await collectionOn(replicaSet);
    const { send, fail } = to({ url: `${replicaSet.url}&w=0` });
    const batch = numbered(0, 2);
    const data = { failCommands: ['commitTransaction'], writeConcernError: { code: 100, errmsg: 'too few nodes' } };
    await replicaSet.client.db('admin').command({ configureFailPoint: 'failCommand', mode: { times: 1 }, data });
    expect(await fail(batch, 1)).toMatchObject({ code: 'ERR_BLOCKED', nothingSent: false });
    await send(batch, 1);
    expect(await read()).toEqual([0, 1]);
  });
});

for (const [title, server] of Object.entries(SERVERS)) {
  describe(`${title} and awkward documents`, () => {
    test('each that is refused is a dead letter that quotes nothing, and the rest arrive once', async () => {
      const { collection, stored, read } = await collectionOn(server, {
        validator: { 'message.bad': { $exists: false } },
      });
      await stored.createIndex({ 'message.key': 1 }, { unique: true, sparse: true });
      await stored.createIndex({ 'message.place': '2dsphere' });
      const { store } = await openStore();
      const queue = store.queue('q');
      const good = [{ key: 'private' }, nested(179), ...range(60)];
      const bad = [
        { bad: 'private' },
        { key: 'private' },
        { place: { type: 'private' } },
        nested(180),
        { 'private\0': 1 },
        'private\ud800',
        { _bsontype: 'private' },
      ];
      queue.pushMany(good.slice(0, 30));
      const ids = bad.map((value) => queue.push(value));
      queue.pushMany(good.slice(30));
      queue.forward(mongodb({ url: server.url, collection }));
      await queue.onEmpty();
      const dead = await queue.deadLetters();
      expect(idsOf(dead).sort()).toEqual(ids);
      expect(JSON.stringify(dead.map(({ error }) => error))).not.toContain('private');
      expect(await read()).toEqual(good);
    });

    test("a write waits for the journal, whatever the URL and the server's defaults say", async () => {
      const proxy = await proxyTo(server);
      const concerns = [];
      proxy.cutReplyTo((chunk) => {
        const at = chunk.indexOf('writeConcern\0');
        const rest = { allowObjectSmallerThanBufferSize: true };
        if (at >= 0) concerns.push(BSON.deserialize(chunk.subarray(at + 'writeConcern\0'.length), rest));
        return false;
      });
      await (await collectionOn(server)).to({ url: `${proxy.url}&w=1&journal=false` }).send(numbered(0, 1));
      expect(concerns.at(-1)).toMatchObject({ w: 'majority', j: true });
    });

    test('a batch too large for a proxy goes in parts, and the right one of them is refused', async () => {
      const { to, read } = await collectionOn(server, { validator: { message: { $ne: 'bad' } } });
      const proxy = await proxyTo(server);
      proxy.limitRequests(20_000);
      const { send, fail } = to({ url: proxy.url });
      // Their ids alone exceed the limit, so the search for repeats must go in parts too.
      const batch = range(30).map((n) => message(n, { id: String(n).padEnd(900) }));
      const bad = message('bad');
      for (const _ of range(2)) expect(await fail([...batch, bad], 1)).toMatchObject({ code: 'ERR_UNREACHABLE' });
      expect(await fail([...batch, bad], 1)).toMatchObject({ code: 'ERR_REJECTED', ids: [bad.id] });
      for (const _ of range(2)) await send(batch, 1);
      expect(await read()).toEqual(range(30));
    });

    test("a message that is there already is no fault, but the user's own _id may be taken", async () => {
      const { to, read, stored } = await collectionOn(server);
      await stored.createIndex({ message: 1 }, { unique: true });
      const batch = numbered(0, 6);
      await to().send([batch[1], batch[4]]);
      await to().send(batch);
      expect((await read()).sort()).toEqual(range(6));
      const other = message(9);
      const error = await to({ document: () => ({ _id: batch[0].id }) }).fail([other]);
      expect(error).toMatchObject({ code: 'ERR_REJECTED', ids: [other.id] });
    });
  });
}

describe('any server', () => {
  test('values that the driver would alter or cannot send are named, and undefined is left out', async () => {
    const { to, stored, collection } = await collectionOn(lone);
    const { send, fail } = to({ document: ({ data }) => ({ value: data, absent: undefined }) });
    const of = (data) => message(0, { data });
    const bad = [
      2n ** 63n,
      new Date(Number.NaN),
      new Set([1]),
      'x'.repeat(2 ** 24),
      new Float32Array(1),
      new ArrayBuffer(1),
    ].map(of);
    const good = of('x'.repeat(2 ** 23));
    expect(await fail([good, ...bad])).toMatchObject({ code: 'ERR_REJECTED', ids: idsOf(bad) });
    await send([good]);
    expect(Object.keys(await stored.findOne())).toEqual(['_id', 'value']);
    const destination = mongodb({ url: lone.url, collection });
    onTestFinished(() => destination.close());
    expect(await destination.depth({ signal: new AbortController().signal })).toBe(1);
  });

  test('document may reuse its buffers and objects', async () => {
    const { to, stored } = await collectionOn(lone);
    const [bytes, date, map, inner] = [Buffer.alloc(1), new Date(), new Map(), { list: [] }];
    const own = new (class Own {})();
    const typed = { binary: new Binary(bytes, 128), double: new Double(1), long: Long.fromInt(1), pattern: /a/i };
    const document = ({ data }) => {
      bytes[0] = inner.list[0] = own.n = date.setTime(data);
      return { bytes, date, map: map.set('inner', inner), own, ...typed };
    };
    await to({ document }).send(numbered(0, 2));
    const query = { double: { $type: 'double' }, long: { $type: 'long' } };
    expect(await stored.find(query, { promoteBuffers: true }).toArray()).toMatchObject(
      range(2).map((n) => ({
        bytes: Buffer.of(n),
        date: new Date(n),
        map: { inner: { list: [n] } },
        own: { n },
        binary: Buffer.of(n),
        pattern: /a/i,
      })),
    );
  });

  test('spillway drain --to delivers', async () => {
    const { collection, read } = await collectionOn(replicaSet);
    const path = await abandoned((store) => store.queue('q').pushMany(range(3)));
    const flags = ['--to', replicaSet.url, '--option', `collection=${collection}`];
    expect(await spillwayJson(['drain', path, 'q', ...flags])).toMatchObject({ code: 0, remaining: 0 });
    expect(await read()).toEqual(range(3));
  });

  test('a long number arrives exactly, or its message is a dead letter', async () => {
    const { collection, read } = await collectionOn(lone);
    const queue = (await openStore()).store.queue('q');
    // JavaScript writes the second and third back as they are, although no double has those values.
    const longs = ['1234567890123456789', '1234567890123456800', '-9223372036854775000'];
    const [, ...ids] = pushJson(queue, `[${longs},1e300]`, '[9223372036854775809]', '[12345678901234567.89]');
    queue.forward(mongodb({ url: lone.url, collection }));
    await queue.onEmpty();
    expect(await read()).toEqual([[...longs.map((digits) => Long.fromString(digits)), 1e300]]);
    expect(idsOf(await queue.deadLetters())).toEqual(ids);
  });

  test('a time series, which would take repeats, blocks', async () => {
    const { to } = await collectionOn(lone, { timeseries: { timeField: 'timestamp' } });
    expect(await to().fail(numbered(0, 1))).toMatchObject({
      code: 'ERR_BLOCKED',
      message: expect.stringContaining('timeseries'),
    });
  });

  test('a certificate alone asks for TLS, and one that nobody vouches for blocks', async () => {
    const { to, read } = await collectionOn(lone);
    const proxy = await proxyTo(lone);
    let sent = '';
    proxy.cutReplyTo((chunk) => {
      sent += chunk;
      return false;
    });
    await to({ url: `${proxy.url}&tlsCAFile=${lone.certificates.caFile}` }).send([message(1)]);
    await to({ url: proxy.url, connection: { ca: lone.certificates.ca } }).send([message(2)]);
    expect(await read()).toEqual([1, 2]);
    expect(sent).not.toContain('timestamp');
    const error = await to({ url: `${lone.url}&tls=true&serverSelectionTimeoutMS=1500` }).fail([message(3)]);
    expect(error).toMatchObject({ code: 'ERR_BLOCKED', message: expect.stringContaining('certificate') });
  });

  test.each([
    ['its connection is idle', false],
    ['the server went silent during a transaction', true],
  ])('a process ends by itself when %s', async (_, stalls) => {
    const { collection } = await collectionOn(replicaSet);
    const proxy = await proxyTo(replicaSet);
    const source = `
      import { mongodb } from 'spillway/mongodb';
      const destination = mongodb(JSON.parse(process.env.INPUT));
      process.on('SIGTERM', () => destination.close());
      const context = { signal: new AbortController().signal, batch: { epoch: 'cd', number: 1 } };
      console.log(await destination.send([{ id: 'm', dueAt: 0, data: 1 }], context).then(() => 'sent', () => 'failed'));`;
    const script = startScript(source, { url: proxy.url, collection });
    proxy.cutReplyTo((chunk) => {
      if (stalls && chunk.includes('documents')) {
        proxy.stall();
        script.child.kill();
      }
      return false;
    });
    expect([await script.ended, script.stderr]).toEqual([{ code: 0, signal: null }, '']);
    expect(script.lines).toEqual([stalls ? 'failed' : 'sent']);
  });
});

test.each([
  { url: 'mongodb://app:s3cret@db' },
  { url: 'mongodb://app:s3cret/@db/app' },
  { url: 'mongodb://app:s3cret%@db/app' },
  { url: 'mongodb://app:s3cret@a,b/app?sslmode=require' },
  { url: 'mongodb://app:s3cret@db/app?tls=true', connection: { tls: false } },
  { url: 'mongodb://app:s3cret@db/app?ssl=false', connection: { ca: 'text' } },
  { url: 'mongodb://app:s3cret@db/app', connection: { tls: { ca: 'text' } } },
])('settings that are unclear are refused, without quoting the password (%#)', (options) => {
  const error = expect.objectContaining({ code: 'ERR_INVALID_OPTION', message: expect.not.stringContaining('s3cret') });
  expect(() => mongodb({ collection: 'jobs', ...options })).toThrow(error);
});
