import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import {
  chmodSync,
  chownSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  statSync,
  utimesSync,
  writeFileSync,
} from 'node:fs';
import { createServer } from 'node:http';
import { dirname, join } from 'node:path';
import { PutObjectCommand } from '@aws-sdk/client-s3';
import { directory, s3 } from 'spillway/handoff';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { need } from '../support/need.js';
import { LOOPBACK } from '../support/ports.js';
import { startProxy } from '../support/proxy.js';
import { type S3Server, startS3 } from '../support/s3.js';
import { startScript } from '../support/script.js';
import { tempFolder } from '../support/store.js';

const { signal } = new AbortController();
const bytes = (text) => Buffer.from(text);
const textOf = async (place, name) => Buffer.from(await place.read(name, signal)).toString();
const failure = (code, message) => ({ code, message: expect.stringMatching(message) });
/** A script with `place`, as the command line makes it from `input.address`. */
const withPlace = (source) => `
  import { placeAt } from './dist/handoff/place-at.js';
  const input = JSON.parse(process.env.INPUT);
  const [place, { signal }] = [placeAt(input.address), new AbortController()];
  ${source}`;

let server: S3Server;
beforeAll(async () => {
  server = await startS3();
});
afterAll(() => server?.dispose());

const KINDS = {
  async s3() {
    const [client, bucket] = [server.client(), await server.bucket()];
    return {
      place: s3({ client, bucket, prefix: 'api' }),
      address: `s3://${bucket}/api`,
      missing: s3({ client, bucket: 'missing' }),
      put: (name, Body) => client.send(new PutObjectCommand({ Bucket: bucket, Key: `api/${name}`, Body })),
    };
  },
  async directory() {
    const address = join(tempFolder(), 'api');
    return {
      place: directory(address),
      address,
      missing: directory(join(tempFolder(), 'missing', 'api')),
      put(name, text) {
        mkdirSync(dirname(join(address, name)), { recursive: true });
        writeFileSync(join(address, name), text);
      },
    };
  },
};

describe.each(Object.entries(KINDS))('%s', (_, make) => {
  test('an object is created once, read, listed and deleted', async () => {
    const { place, address } = await make();
    expect(place.description).toContain(address);
    expect(await place.list(signal)).toEqual([]);
    expect(await place.read('a.1', signal)).toBeUndefined();
    await place.delete('a.1', signal);

    expect(await place.create('a.1', bytes('first'), signal)).toBe(true);
    expect(await place.create('a.1', bytes('other'), signal)).toBe(false);
    expect(await place.create('a.1', bytes('first'), signal)).toBe(true);
    expect(await textOf(place, 'a.1')).toBe('first');
    expect(await place.list(signal)).toEqual(['a.1']);

    await Promise.all([place.delete('a.1', signal), place.delete('a.1', signal)]);
    expect(await place.list(signal)).toEqual([]);
    expect(await place.create('a.1', new Uint8Array(bytes('<again>')).subarray(1, 6), signal)).toBe(true);
    expect(await textOf(place, 'a.1')).toBe('again');
  });

  test('a large object is seen whole or not at all, and is not replaced', async () => {
    const { place } = await make();
    const large = randomBytes(8 << 20);
    const creating = place.create('large', large, signal);
    let seen: Uint8Array | undefined;
    while (!seen) seen = await place.read('large', signal);
    expect(large.equals(seen)).toBe(true);
    expect(await creating).toBe(true);
    expect(await place.create('large', randomBytes(8 << 20), signal)).toBe(false);
  });

  test('of processes that race for a name, one wins', async () => {
    const { place, address } = await make();
    const source = withPlace(`
      console.log('ready');
      await new Promise((resolve) => process.stdin.on('end', resolve).resume());
      for (let name = 0; name < 10; name++)
        if (await place.create(String(name), Buffer.from(input.me), signal)) console.log(name);`);
    const racers = ['a', 'b', 'c'].map((me) => ({
      me,
      script: startScript(source, { address, me }, { env: server.env }),
    }));
    for (const { script } of racers) await script.printed('ready');
    for (const { script } of racers) script.child.stdin.end();
    for (const { script } of racers) expect([(await script.ended).code, script.stderr]).toEqual([0, '']);
    for (const name of '0123456789') {
      const winners = racers.filter(({ script }) => script.lines.includes(name)).map(({ me }) => me);
      expect(winners).toEqual([await textOf(place, name)]);
    }
  });

  test("others' files are objects too, and what lies deeper is left alone", async () => {
    const { place, put } = await make();
    await put('Read me+.txt', 'stray');
    await put('deeper/file', 'deep');
    expect(await place.create('Read me+.txt', bytes('mine'), signal)).toBe(false);
    expect(await place.read('deeper', signal)).toBeUndefined();
    expect(await place.list(signal)).toEqual(['Read me+.txt']);
    expect(await textOf(place, 'Read me+.txt')).toBe('stray');
    await place.delete('Read me+.txt', signal);
    expect(await place.list(signal)).toEqual([]);
  });

  test('a place that is not there is an error, and not an empty one', async () => {
    const { missing } = await make();
    for (const call of callsOn(missing))
      await expect(call(signal)).rejects.toMatchObject(failure('ERR_STORAGE', /missing.*(not exist|no such)/));
  });

  test('a name cannot lead elsewhere', async () => {
    const { place } = await make();
    for (const name of ['', '.', '..', '../a', 'a/'])
      await expect(place.delete(name, signal)).rejects.toMatchObject(failure('ERR_INVALID_OPTION', /name must be/));
  });

  test('a call ends with the reason of its signal', async () => {
    const { place } = await make();
    for (const call of callsOn(place)) {
      const controller = new AbortController();
      const calling = call(controller.signal);
      controller.abort('enough');
      await expect(calling).rejects.toBe('enough');
      await expect(call(controller.signal)).rejects.toBe('enough');
    }
    expect(await place.list(signal)).toEqual([]);
  });
});

function callsOn(place) {
  return [
    (signal) => place.list(signal),
    (signal) => place.read('a', signal),
    (signal) => place.create('a', bytes('a'), signal),
    (signal) => place.delete('a', signal),
  ];
}

describe('a bucket', () => {
  /** `change` sees each request before it is signed, and may answer in the server's stead. */
  async function altered(change) {
    const client = server.client();
    client.middlewareStack.add((next) => async (args) => change(args.request) ?? next(args), { step: 'build' });
    return s3({ client, bucket: await server.bucket() });
  }
  const refuse = (httpStatusCode) =>
    Promise.reject(Object.assign(new Error('Refused'), { $metadata: { httpStatusCode } }));

  async function proxied(config?) {
    const proxy = await startProxy(server.port);
    onTestFinished(() => proxy.close());
    return { proxy, place: s3({ client: server.client(proxy.port, config), bucket: await server.bucket() }) };
  }

  test('a prefix is a folder, with or without its slash', async () => {
    const [client, bucket] = [server.client(), await server.bucket()];
    const at = (prefix) => s3({ client, bucket, prefix });
    for (const [name, prefix] of [undefined, 'api', 'api-2/', 'api/v2'].entries())
      await at(prefix).create(String(name), bytes('x'), signal);
    const lists = await Promise.all(['', 'api/', 'api-2', 'api/v2/'].map((prefix) => at(prefix).list(signal)));
    expect(lists).toEqual([['0'], ['1'], ['2'], ['3']]);
  });

  test('a list goes through every page', async () => {
    let pageCount = 0;
    const place = await altered(({ query }) => {
      if (!query['list-type']) return;
      query['max-keys'] = '2';
      pageCount++;
    });
    for (const name of 'abcde') await place.create(name, bytes(name), signal);
    expect(await place.list(signal)).toEqual([...'abcde']);
    expect(pageCount).toBeGreaterThan(2);
  });

  test.each([
    ['ignores', ({ headers }) => void delete headers['if-none-match']],
    ['does not implement', ({ method }) => (method === 'PUT' ? refuse(501) : undefined)],
  ])('a server that %s If-None-Match is refused before anything is written', async (_, change) => {
    const place = await altered(change);
    for (const name of 'ab') {
      const creating = place.create(name, bytes(name), signal);
      await expect(creating).rejects.toMatchObject(failure('ERR_INVALID_OPTION', /does not honour If-None-Match/));
    }
    expect(await place.list(signal)).toEqual([]);
  });

  test('the server is tried out once, and a conflict is tried again', async () => {
    const puts = [];
    const place = await altered(({ path }) => {
      puts.push(path.split('/').at(-1));
      return [3, 4].includes(puts.length) ? refuse(409) : undefined;
    });
    for (const name of 'ab') expect(await place.create(name, bytes(name), signal)).toBe(true);
    expect(puts).toEqual(['.spillway-probe', '.spillway-probe', 'a', 'a', 'a', 'b']);
  });

  test.each([
    ['a reply', 3, 1],
    ['every reply', 1, Infinity],
  ])('a create that loses %s knows its own object', async (_, maxAttempts, lostCount) => {
    const { proxy, place } = await proxied({ maxAttempts });
    proxy.cutReplyTo((chunk) => proxy.swallowed < lostCount && String(chunk).endsWith('my bytes'));
    expect(await place.create('mine', bytes('my bytes'), signal)).toBe(true);
    expect(proxy.swallowed).toBeGreaterThan(0);
    expect(await place.create('theirs', bytes('theirs'), signal)).toBe(true);
    expect(await place.create('theirs', bytes('mine'), signal)).toBe(false);
  });

  test('an abort ends a call to a silent server, and its connection', async () => {
    const { proxy, place } = await proxied();
    proxy.swallowReplies();
    for (const call of callsOn(place)) {
      const [controller, before] = [new AbortController(), proxy.swallowed];
      const calling = call(controller.signal);
      await expect.poll(() => proxy.swallowed).toBeGreaterThan(before);
      controller.abort('enough');
      await expect(calling).rejects.toBe('enough');
      await expect.poll(() => proxy.openConnections).toBe(0);
    }
  });

  test.each([{}, { 'x-amz-checksum-crc32': 'AAAAAA==' }])(
    'a body that stops halfway is no object: %o',
    async (headers) => {
      const halting = createServer((_, reply) =>
        reply.writeHead(200, { 'content-length': 8, ...headers }).write('half'),
      );
      await once(halting.listen(0, LOOPBACK), 'listening');
      onTestFinished(() => void halting.close());
      const place = s3({ client: server.client(halting.address().port), bucket: 'bucket' });

      const cut = place.read('a', signal);
      (await once(halting, 'request'))[0].socket.end();
      await expect(cut).rejects.toMatchObject({ code: 'ERR_STORAGE' });

      const stalled = place.read('a', AbortSignal.timeout(500)).catch((error) => error.name);
      await new Promise((resolve) => halting.once('request', ({ socket }) => socket.on('close', resolve)));
      expect(await stalled).toBe('TimeoutError');
    },
  );
});

describe('a folder', () => {
  const modesIn = (root) =>
    ['', 'a', 'a/spillway-object'].map((name) => (statSync(join(root, name)).mode & 0o777).toString(8));

  test("a killed writer's leftovers are not listed, and are removed after an hour", async () => {
    const address = tempFolder();
    const source = withPlace(`
      import { readdirSync } from 'node:fs';
      place.create('a', Buffer.alloc(8 << 20), signal);
      while (readdirSync(input.address, { recursive: true }).length < 2) await new Promise(setImmediate);
      process.kill(process.pid, 'SIGKILL');`);
    await startScript(source, { address }).ended;
    const place = directory(address);
    expect(await place.list(signal)).toEqual([]);
    expect(readdirSync(address)).toHaveLength(1);

    await place.create('a', bytes('a'), signal);
    const past = new Date(Date.now() - 3_700_000);
    for (const name of readdirSync(address)) utimesSync(join(address, name), past, past);
    expect(await place.list(signal)).toEqual(['a']);
    expect(readdirSync(address)).toEqual(['a']);
  });

  test("a lost race and a delete leave nothing behind, and others' folders stay", async () => {
    const root = tempFolder();
    const place = directory(root);
    mkdirSync(join(root, 'other/inner'), { recursive: true });
    for (const text of 'xy') await place.create('a', bytes(text), signal);
    for (const name of ['a', 'other']) await place.delete(name, signal);
    expect(readdirSync(root)).toEqual(['other']);
  });

  test('the file and its folder are synced before the rename, and the place after it', async () => {
    need('Linux');
    const [address, log] = [tempFolder(), join(tempFolder(), 'log')];
    const prefix = ['strace', '-fy', '-o', log, '-e', 'trace=fsync,/^rename'];
    await startScript(withPlace("await place.create('a', Buffer.from('a'), signal)"), { address }, { prefix }).ended;
    const order = `spillway-object>.*temporary-[\\w-]+>.*rename.*fsync\\(\\d+<${address}>`;
    expect(readFileSync(log, 'utf8')).toMatch(new RegExp(order, 's'));
  });

  test.each([
    ['755', ['700', '700', '600']],
    ['777', ['770', '770', '660']],
  ])('in a volume of mode %s, the modes are %s', async (mode, modes) => {
    const volume = tempFolder();
    chmodSync(volume, mode);
    await directory(join(volume, 'api')).create('a', bytes('a'), signal);
    expect(modesIn(join(volume, 'api'))).toEqual(modes);
  });

  test("users who share the volume's group take each other's objects", async () => {
    need('root');
    const volume = tempFolder();
    chownSync(volume, 0, 5000);
    chmodSync(volume, 0o770);
    const as = async (user, source) => {
      const become = `process.setgroups([5000]); process.setgid(${user}); process.setuid(${user});`;
      const script = startScript(withPlace(become + source), { address: join(volume, 'api') });
      await script.ended;
      return script.stderr + script.lines;
    };
    expect(await as(5001, "console.log(await place.create('a', Buffer.from('text'), signal))")).toBe('true');
    expect(await as(5002, "console.log(`` + await place.read('a', signal)); await place.delete('a', signal)")).toBe(
      'text',
    );
    expect(readdirSync(join(volume, 'api'))).toEqual([]);
  });
});

test.each([
  [() => s3({ bucket: 'b' }), /client is required/],
  [() => s3({ client: {}, bucket: 'b' }), /client must be an S3Client/],
  [() => s3({ client: server.client(), bucket: 's3://b' }), /bucket must be/],
  [() => s3({ client: server.client(), bucket: 'b', prefix: '/api' }), /prefix must be/],
  [() => s3({ client: server.client(), bucket: 'b', prefix: 'a/../b' }), /prefix must be/],
  [() => s3({ client: server.client(), bucket: 'b', region: 'x' }), /unknown option "region"/],
  [() => directory(''), /path must be a folder's path/],
  [() => directory('gs://bucket/api'), /path must be a folder's path/],
])('bad options are refused: %#', (make, message) => {
  expect(make).toThrow(expect.objectContaining(failure('ERR_INVALID_OPTION', message)));
});
