import { readFileSync, writeFileSync } from 'node:fs';
import pg from 'pg';
import { postgres } from 'spillway/postgres';
import { afterAll, describe, expect, onTestFinished, test, vi } from 'vitest';
import { spillway } from '../cli/support.js';
import { batchesTo } from '../support/batches.js';
import { idsOf, message, numbered } from '../support/hand-made.js';
import { startPostgres } from '../support/postgres.js';
import { startProxy } from '../support/proxy.js';
import { startScript } from '../support/script.js';
import { openStore, range } from '../support/store.js';

const server = await startPostgres({ tls: true });
afterAll(() => server.dispose());
const { url } = server;
const DATA = { value: ({ data }) => data };

let made = 0;
async function tableOf(columns = 'id text PRIMARY KEY, data jsonb') {
  const table = `jobs_${++made}`;
  await server.query(`CREATE TABLE ${table} (place bigserial, ${columns})`);
  const read = async (column = 'data') =>
    (await server.query(`SELECT ${column} AS value FROM ${table} ORDER BY place`)).map(({ value }) => value);
  return { table, read, to: (options = {}) => batchesTo(postgres({ url, table, ...options })) };
}

async function proxied() {
  const proxy = await startProxy(server.port);
  onTestFinished(() => proxy.close());
  return Object.assign(proxy, { url: server.urlAt(proxy.port) });
}

describe('once only', () => {
  test('a consumer that deletes rows gets each message once and in order, through lost replies and a crash', async () => {
    const { table } = await tableOf();
    const proxy = await proxied();
    const { store } = await openStore();
    const queue = store.queue('q');
    const taken = [];
    const consume = async () => {
      const sql = `WITH gone AS (DELETE FROM ${table} RETURNING *) SELECT data FROM gone ORDER BY place`;
      for (const { data } of await server.query(sql)) taken.push(data);
      return taken.length;
    };
    queue.forward(postgres({ url: proxy.url, table }), { initialPerSecond: Infinity });
    proxy.cutReplyTo((chunk) => chunk.includes('WITH mark'));
    queue.pushMany(range(100));
    await expect.poll(consume).toBeGreaterThan(0);
    await expect.poll(() => proxy.swallowed).toBeGreaterThan(2);
    await server.crash();
    proxy.restore();
    queue.pushMany(range(100, 100));
    await server.start();
    await queue.onEmpty();
    await consume();
    expect(taken).toEqual(range(200));
  });

  test('a batch too large for a proxy goes in parts: wholly or not at all, and once', async () => {
    const { to, read } = await tableOf('id text, data jsonb');
    const proxy = await proxied();
    proxy.limitRequests(20_000);
    const { send, fail } = to({ url: proxy.url });
    const batch = range(40).map((n) => message(String(n).padEnd(1000)));
    const bad = message('\0');
    for (const _ of range(2)) expect(await fail([...batch, bad], 1)).toMatchObject({ code: 'ERR_UNREACHABLE' });
    expect(await fail([...batch, bad], 1)).toMatchObject({ code: 'ERR_REJECTED', ids: [bad.id] });
    expect(await read()).toEqual([]);
    for (const _ of range(2)) await send(batch, 1);
    expect(await read()).toEqual(batch.map(({ data }) => data));
  });

  test("another queue's small batches do not keep a large one from going in parts", async () => {
    const { table, read } = await tableOf('id text, data jsonb');
    const proxy = await proxied();
    proxy.limitRequests(20_000);
    const shared = postgres({ url: proxy.url, table });
    const [large, small] = [batchesTo(shared), batchesTo(shared)];
    const batch = range(40).map((n) => message(String(n).padEnd(1000)));
    for (const n of range(2)) {
      await large.fail(batch, 1);
      await small.send([message(n)]);
    }
    const restarts = [0, 0];
    const counting = (index) => ({ unblocked: () => restarts[index]++ });
    await Promise.all([large.send(batch, 1, counting(0)), small.send([message(2)], 3, counting(1))]);
    expect(await read()).toEqual([0, 1, ...batch.map(({ data }) => data), 2]);
    // Each part restarts its deadline, and that of the send behind it.
    expect(restarts).toEqual([3, 3]);
  });

  test('small batches that go unanswered do not divide the next large one', async () => {
    const { to } = await tableOf('id text, data jsonb');
    const proxy = await proxied();
    const { send, fail } = to({ url: proxy.url });
    for (const _ of range(2)) {
      proxy.cutReplyTo((chunk) => chunk.includes('unanswered'));
      await fail([message('unanswered')], 1);
    }
    proxy.restore();
    const unblocked = vi.fn();
    await send(
      range(40).map((n) => message(String(n).padEnd(1000))),
      2,
      { unblocked },
    );
    expect(unblocked).not.toHaveBeenCalled();
  });

  test('repeats that race insert a batch once, and each table has its own mark', async () => {
    const tables = [await tableOf('id text, data jsonb'), await tableOf('id text, data jsonb')];
    await server.query('DROP TABLE IF EXISTS spillway_marks');
    const batch = numbered(0, 500);
    const racers = tables.flatMap(({ table }) => range(3).map(() => batchesTo(postgres({ url, table }), 'ab')));
    await Promise.all(racers.map(({ send }) => send(batch)));
    for (const { read } of tables) expect(await read()).toEqual(range(500));
  });

  test('a mark unused for 90 days is deleted', async () => {
    const { to } = await tableOf();
    const [old, recent] = [to(), to()];
    for (const [days, { send, epoch }] of [
      [89, recent],
      [91, old],
    ]) {
      await send(numbered(0, 1));
      await server.query(`UPDATE spillway_marks SET used_at = now() - interval '${days} days' WHERE epoch = $1`, [
        epoch,
      ]);
    }
    await to().send(numbered(0, 1));
    const left = await server.query('SELECT epoch FROM spillway_marks WHERE epoch = ANY($1)', [
      [old.epoch, recent.epoch],
    ]);
    expect(left).toEqual([{ epoch: recent.epoch }]);
  });
});

test.each([0, 1])('of two queues on one connection, number %i gives up and the other goes on', async (quitter) => {
  const { table, read } = await tableOf();
  const lock = new pg.Client({ connectionString: url });
  await lock.connect();
  onTestFinished(() => lock.end());
  const destination = postgres({ url, table });
  const queues = range(2).map(() => batchesTo(destination));
  for (const { send } of queues) await send([message('before')]);
  await lock.query(`BEGIN; LOCK TABLE ${table}`);
  const controllers = range(2).map(() => new AbortController());
  const sends = queues.map(({ send }, n) => send([message(`queue ${n}`)], 2, { signal: controllers[n].signal }));
  const blocked = `SELECT 1 FROM pg_locks WHERE relation = '${table}'::regclass AND NOT granted`;
  await expect.poll(() => server.query(blocked)).toHaveLength(1);
  controllers[quitter].abort();
  await expect(sends[quitter]).rejects.toMatchObject({ code: 'ERR_UNREACHABLE' });
  await lock.query('COMMIT');
  await sends[1 - quitter];
  expect(await read()).toContain(`queue ${1 - quitter}`);
});

describe('a bad row', () => {
  test('becomes a dead letter, and the rest of two queues on one connection arrive once', async () => {
    const { table, read } = await tableOf("id text, data jsonb CHECK (data::text NOT LIKE '%private%')");
    const { store } = await openStore();
    const destination = postgres({ url, table });
    const queues = ['a', 'b'].map((name) => store.queue(name));
    for (const [index, queue] of queues.entries()) {
      queue.pushMany([
        ...range(300, index * 500),
        'private',
        'private\0',
        'private\ud800',
        ...range(200, index * 500 + 300),
      ]);
      queue.forward(destination);
    }
    for (const queue of queues) {
      await queue.onEmpty();
      const reasons = (await queue.deadLetters()).map(({ error }) => error.message);
      expect(reasons).toEqual([/23514, constraint "jobs/, /22P05/, /22P02/].map((each) => expect.stringMatching(each)));
      expect(String(reasons)).not.toContain('private');
    }
    expect((await read()).sort((a, b) => a - b)).toEqual(range(1000));
  });

  const incompressible = range(4000)
    .map((n) => (Math.sin(n) * 1e6).toFixed(0))
    .join('');
  test.each([
    ['integer', 1, 'private'],
    ['varchar(5)', 'a', 'private'],
    ['char(5)', 'abcde', 'private'],
    ['short', 'a', 'private'],
    ['short[]', ['a'], ['private']],
    ['text', 'a', 'private\0'],
    ['text', 'a', 'private\ud800'],
    ['text NOT NULL', 'a', null],
    ["text, made text NOT NULL GENERATED ALWAYS AS (nullif(value, 'private')) STORED", 'a', 'private'],
    ['text UNIQUE', 'private', 'private'],
    ['text UNIQUE DEFERRABLE INITIALLY DEFERRED', 'private', 'private'],
    ['text PRIMARY KEY', 'a', incompressible],
    ['tsquery', 'a', 'private & &'],
    ['text CHECK (vet(value))', 'a', 'private'],
  ])('is named and not quoted (%#: %s)', async (type, good, bad) => {
    await server.query(`DO $$ BEGIN CREATE DOMAIN short AS varchar(5); EXCEPTION WHEN duplicate_object THEN END $$;
      CREATE OR REPLACE FUNCTION vet(t text) RETURNS boolean LANGUAGE plpgsql AS
      $$ BEGIN IF t = 'private' THEN RAISE 'no %', t USING ERRCODE = 'ZZ001'; END IF; RETURN true; END $$`);
    const { to, read } = await tableOf(`value ${type}`);
    const { send, fail } = to({ columns: DATA });
    const batch = [message(good), message(bad)];
    const error = await fail(batch, 1);
    expect(error).toMatchObject({ code: 'ERR_REJECTED', ids: [batch[1].id] });
    expect(error.message).not.toContain('private');
    await send(batch.slice(0, 1), 1);
    expect(
      await read(type.endsWith('[]') ? 'value::text[]' : type === 'tsquery' ? "btrim(value::text, '''')" : 'value'),
    ).toEqual([good]);
  });

  test('is one for which a trigger leaves a required column empty', async () => {
    const { table, to } = await tableOf('id text, data jsonb, owner text NOT NULL');
    await server.query(`CREATE FUNCTION own() RETURNS trigger LANGUAGE plpgsql AS
      $$ BEGIN NEW.owner = NEW.data->>'owner'; RETURN NEW; END $$;
      CREATE TRIGGER own BEFORE INSERT ON ${table} FOR EACH ROW EXECUTE FUNCTION own()`);
    const batch = [message({ owner: 'ada' }), message({})];
    expect(await to().fail(batch)).toMatchObject({ code: 'ERR_REJECTED', ids: [batch[1].id] });
  });

  test('is not one that suits a column that was widened since', async () => {
    const { table, to, read } = await tableOf('value integer');
    const { send } = to({ columns: DATA });
    await send([message(1)]);
    await server.query(`ALTER TABLE ${table} ALTER value TYPE bigint`);
    await send([message(2 ** 40)]);
    expect(await read('value::float8')).toEqual([1, 2 ** 40]);
  });
});

test('values and names arrive as they are', async () => {
  const sly = `'); DROP TABLE x; -- "{a,b}" \\ $1 NULL é😀`;
  await server.query(`CREATE SCHEMA "Odd; ""schema"; CREATE TABLE "Odd; ""schema"."it's $1"
    ("a""b" text, j jsonb, b bytea, t timestamptz, n numeric, y boolean, list text[], blobs bytea[], docs json[], z text)`);
  const row = {
    'a"b': sly,
    j: '123',
    b: Buffer.from([0, 255]),
    t: new Date(1_700_000_000_123),
    n: 2n ** 70n,
    y: false,
    list: [
      [sly, null],
      ['NULL', ''],
    ],
    blobs: [Buffer.from([0, 92])],
    docs: [{ sly }, 'text', [1]],
    z: undefined,
  };
  const columns = Object.fromEntries(Object.entries(row).map(([name, value]) => [name, () => value]));
  await batchesTo(postgres({ url, table: `Odd; "schema.it's $1`, columns })).send([message(0)]);
  expect(await server.query(`SELECT * FROM "Odd; ""schema"."it's $1"`)).toEqual([
    { ...row, n: String(row.n), z: null },
  ]);
});

test('by default, data of any codec suits a jsonb column, and bytea gets the stored bytes', async () => {
  const packed = message({ a: 1 }, { codec: 'msgpack', bytes: Buffer.from([0x81, 0xa1, 0x61, 1]) });
  for (const [type, value] of [
    ['jsonb', packed.data],
    ['bytea', packed.bytes],
  ]) {
    const { to, read } = await tableOf(`id text, data ${type}`);
    await to().send([packed]);
    expect([await read('id'), await read()]).toEqual([idsOf([packed]), [value]]);
  }
});

test.each([
  ['the default column', 'id text, data jsonb', undefined],
  ['a function', 'value text', DATA],
  ['an array', 'value json[]', { value: ({ data }) => [data] }],
])('what JSON would alter is named, in %s', async (_, definition, columns) => {
  const values = [{ v: Number.NaN }, { b: Buffer.from('a') }, new Map([[1, 2]]), new Set([1]), new Float32Array(1)];
  const bad = [...values, new ArrayBuffer(1), { at: new Date(Number.NaN) }, () => {}].map((data) => ({
    ...message(0, { codec: 'msgpack' }),
    data,
  }));
  const error = await (await tableOf(definition)).to({ columns }).fail([message({ fine: 1 }), ...bad]);
  expect(error).toMatchObject({ code: 'ERR_REJECTED', ids: idsOf(bad), message: expect.stringContaining('JSON') });
});

describe("the server's state", () => {
  test.each([
    ['id text, data jsonb, owner text NOT NULL', {}, /value is missing.*"owner"/],
    ['id text', {}, /no column "data"/],
    ['id text', { table: 'absent' }, /"absent" does not exist/],
    ['id text, data jsonb', { connection: { options: '-c default_transaction_read_only=on' } }, /read-only/],
    ['id text, data jsonb', { connection: { database: 'absent' } }, /3D000/],
  ])('a fault of the set-up blocks, and makes no dead letter (%#)', async (columns, options, text) => {
    const error = await (await tableOf(columns)).to(options).fail(numbered(0, 3));
    expect(error).toMatchObject({ code: 'ERR_BLOCKED', nothingSent: true, message: expect.stringMatching(text) });
  });

  test('a batch that cannot meet statement_timeout goes in parts', async () => {
    const { to, read } = await tableOf('id text, data jsonb, slow text DEFAULT pg_sleep(0.02)::text');
    await to({ connection: { options: '-c statement_timeout=500' } }).send(numbered(0, 40));
    expect(await read()).toEqual(range(40));
  });

  test('retries do not pile up behind a locked table', async () => {
    const { table, to, read } = await tableOf();
    const { send, fail } = to();
    await send(numbered(0, 1));
    const locker = new pg.Client(url);
    await locker.connect();
    onTestFinished(() => locker.end());
    await locker.query(`BEGIN; LOCK ${table}`);
    const batch = numbered(1, 3);
    await fail(batch, 2, { signal: AbortSignal.timeout(200) });
    expect(await fail(batch, 2)).toMatchObject({ code: 'ERR_UNREACHABLE', message: expect.stringContaining('55P03') });
    await locker.query('COMMIT');
    await send(batch, 2);
    expect(await read()).toEqual([0, 1, 2]);
  });

  test('a user with no right to create tables can send, and depth counts the rows', async () => {
    const { table, to } = await tableOf();
    await to().send(numbered(0, 1));
    await server.query(`CREATE USER app PASSWORD 'a@b/c'; GRANT INSERT, SELECT ON ${table} TO app;
      GRANT USAGE ON ${table}_place_seq TO app; GRANT SELECT, INSERT, UPDATE, DELETE ON spillway_marks TO app`);
    const destination = postgres({ url: server.urlAt(server.port, 'app:a%40b%2Fc'), table });
    await batchesTo(destination).send(numbered(1, 3));
    expect(await destination.depth({ signal: new AbortController().signal })).toBe(3);
  });
});

test('a long number from spillway push reaches a mapped column exactly, or its message is a dead letter', async () => {
  const { table, read } = await tableOf('account bigint, amount numeric');
  const { store } = await openStore();
  const input = [
    '{"account":1234567890123456789,"amount":0.1,"unread":0.1234567890123456789}',
    '{"account":1,"amount":12345678901234567.89}',
    '{"account":-9007199254740993,"amount":123456789012345678901234567890}',
  ].join('\n');
  expect(await spillway(['push', store.path, 'q'], { input })).toMatchObject({ code: 0 });
  const queue = store.queue('q');
  const columns = { account: ({ data }) => data.account, amount: ({ data }) => data.amount };
  queue.forward(postgres({ url, table, columns }));
  await queue.onEmpty();
  expect(await read("account || ' ' || amount")).toEqual([
    '1234567890123456789 0.1',
    '-9007199254740993 123456789012345678901234567890',
  ]);
  expect(await queue.deadLetters()).toMatchObject([{ error: { message: expect.stringContaining('round') } }]);
});

describe('a column that is altered while forwarding', () => {
  const moment = new Date('2024-05-06T07:08:09Z');
  const CHANGES = [
    ['real', 'numeric(12, 2)', 1_234_567.89, '1234567.89'],
    ['date', 'timestamptz', moment, moment],
    ['jsonb', 'text', 'word', 'word'],
    ['text', 'jsonb', '123', '123'],
    ['text', 'integer', 7, 7],
    ['jsonb', 'float8', Infinity, Infinity],
    ['real[]', 'float8[]', [1_234_567.89], [1_234_567.89]],
  ];

  test.each(CHANGES)('from %s to %s gets the value as it now takes it', async (before, after, data, stored) => {
    const { table, to, read } = await tableOf(`value ${before}`);
    const { send } = to({ columns: DATA });
    await send([message(null)]);
    await server.query(`ALTER TABLE ${table} ALTER value TYPE ${after} USING NULL`);
    await send([message(data)]);
    expect(await read('value')).toEqual([null, stored]);
  });

  test('is noticed by a batch that was waiting for the change to commit', async () => {
    const { table, to, read } = await tableOf('value real');
    const options = '-c default_transaction_isolation=repeatable\\ read';
    const { send } = to({ columns: DATA, connection: { options } });
    await send([message(null)]);
    const migration = new pg.Client(url);
    await migration.connect();
    onTestFinished(() => migration.end());
    await migration.query(`BEGIN; ALTER TABLE ${table} ALTER value TYPE numeric(12, 2)`);
    const sent = send([message(1_234_567.89)]);
    await expect.poll(() => server.query('SELECT FROM pg_locks WHERE NOT granted')).toHaveLength(1);
    await migration.query('COMMIT');
    await sent;
    expect(await read('value')).toEqual([null, '1234567.89']);
  });
});

describe('a function that returns undefined', () => {
  test("leaves the column to its default, of whatever kind, and the rows' order holds", async () => {
    await server.query("CREATE DOMAIN mood AS text DEFAULT 'calm'");
    const { to, read } = await tableOf(
      "a text NOT NULL DEFAULT 'none', b int GENERATED BY DEFAULT AS IDENTITY, c mood, d bytea DEFAULT 'x', e jsonb",
    );
    const columns = Object.fromEntries([...'abcde'].map((name) => [name, ({ data }) => data[name]]));
    const batch = [{}, { a: 'é', b: 9, c: null, d: 'a\\b', e: 'text' }, { c: '' }].map((data) => message(data));
    const { send } = to({ columns });
    for (const _ of range(2)) await send(batch, 1);
    expect(await read("json_build_array(a, b, c, encode(d, 'hex'), e)")).toEqual([
      ['none', 1, 'calm', '78', null],
      ['é', 9, null, '615c62', 'text'],
      ['none', 2, '', '78', null],
    ]);
  });

  test('works in a batch of more values than a statement has parameters, and a bad row there is named', async () => {
    const names = range(10).map((n) => `c${n}`);
    const { to, read } = await tableOf(names.map((name) => `${name} int NOT NULL DEFAULT -1`).join());
    const columns = Object.fromEntries(names.map((name, n) => [name, ({ data }) => (data === n ? undefined : data)]));
    const { send, fail } = to({ columns });
    const bad = message('\0');
    expect(await fail([message(0), bad], 1)).toMatchObject({ code: 'ERR_REJECTED', ids: [bad.id] });
    await send(numbered(0, 8000), 1);
    expect(await read('c0')).toEqual([-1, ...range(7999, 1)]);
  });
});

test("onConflict: 'ignore' counts a row that is there as delivered, and still names other bad rows", async () => {
  const { to, read } = await tableOf("value int UNIQUE CHECK (value >= 0), note text DEFAULT 'none'");
  const columns = { ...DATA, note: ({ data }) => (data === 4 ? undefined : 'given') };
  const { send, fail } = to({ columns, onConflict: 'ignore' });
  for (const values of [[1], [1, 2, 2], [2, 4, 4]]) await send(values.map((value) => message(value)));
  const bad = message(-1);
  expect(await fail([message(1), bad])).toMatchObject({ code: 'ERR_REJECTED', ids: [bad.id] });
  expect(await read('value')).toEqual([1, 2, 4]);
});

describe('the connection', () => {
  const { ca, caFile } = server.certificates;
  const SECURE = 'id text, data jsonb, secure boolean DEFAULT is_secure()';

  test.each([
    [`?sslmode=verify-full&sslrootcert=${caFile}`, {}],
    [`?sslrootcert=${caFile}`, { ssl: undefined }],
    [`?sslrootcert=${caFile}`, { ssl: true }],
    ['?sslmode=no-verify', {}],
    ['?sslmode=prefer', { ssl: { ca } }],
    ['', { ssl: { ca } }],
    ['?sslmode=require&channel_binding=require', { ssl: { ca } }],
    ['?sslmode=no-verify&channel_binding=prefer', {}],
    ['?ssl=true', { ssl: { ca } }],
  ])('has TLS where a setting asks for it (%#)', async (query, connection) => {
    await server.query(`CREATE OR REPLACE FUNCTION is_secure() RETURNS boolean
      RETURN (SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid())`);
    const { to, read } = await tableOf(SECURE);
    await to({ url: url + query, connection }).send(numbered(0, 1));
    expect(await read('secure')).toEqual([true]);
  });

  test.each([
    'sslmode=require',
    'sslmode=require&uselibpqcompat=true',
    'channel_binding=require',
    'ssl=true',
    'sslaccept=strict',
    'sslnegotiation=direct',
  ])('with %s is blocked by a certificate that nobody vouches for', async (query) => {
    const error = await (await tableOf()).to({ url: `${url}?${query}` }).fail(numbered(0, 1));
    expect(error).toMatchObject({ code: 'ERR_BLOCKED', message: expect.stringContaining('certificate') });
  });

  test.each(['password', 'trust'])('with channel_binding=require is blocked by a login by %s', async (method) => {
    const [{ hba_file: file }] = await server.query('SHOW hba_file');
    const user = `by_${method}`;
    writeFileSync(file, `host all ${user} all ${method}\n${readFileSync(file)}`);
    await server.query(`CREATE USER ${user} SUPERUSER PASSWORD 'right'`);
    await server.crash();
    await server.start();
    const { to, read } = await tableOf();
    // Had the password been sent, the server's refusal would be the reason.
    const login = `${server.urlAt(server.port, `${user}:wrong`)}?sslmode=no-verify&channel_binding=require`;
    const error = await to({ url: login }).fail(numbered(0, 1));
    expect(error).toMatchObject({ code: 'ERR_BLOCKED', message: expect.stringContaining('channel_binding') });
    expect(await read()).toEqual([]);
  });

  test.each([
    `${url}?connect_timeout=10`,
    `${url}?pgbouncer=true&connection_limit=1&pool_timeout=0&supa=base-pooler.x`,
    `${url}?schema=public&target_session_attrs=read-write&ssl=false`,
    `postgres://postgres:${server.password}@/postgres?host=${server.folder}&port=${server.port}`,
    `postgresql:///?host=${server.folder}&port=${server.port}&dbname=postgres&user=postgres&password=${server.password}`,
  ])('is made from a URL as providers print it (%#)', async (printed) => {
    const { to, read } = await tableOf();
    await to({ url: printed }).send(numbered(0, 1));
    expect(await read()).toEqual([0]);
  });

  test("takes the URL's schema for a table that names none", async () => {
    const { table, to, read } = await tableOf();
    await server.query(`CREATE SCHEMA "Ten.ant"; CREATE TABLE "Ten.ant".${table} (id text, data jsonb)`);
    await to({ url: `${url}?schema=Ten.ant` }).send([message(1)]);
    await to({ url: `${url}?schema=Ten.ant`, table: `public.${table}` }).send([message(2)]);
    expect([await server.query(`SELECT data FROM "Ten.ant".${table}`), await read()]).toEqual([[{ data: 1 }], [2]]);
  });

  test('is given up after connect_timeout', async () => {
    const proxy = await proxied();
    proxy.swallowReplies();
    const error = await (await tableOf()).to({ url: `${proxy.url}?connect_timeout=1` }).fail(numbered(0, 1));
    expect(error).toMatchObject({ code: 'ERR_UNREACHABLE', nothingSent: true });
  });

  test.each([
    { url: `${url}?tls=true` },
    { url: `${url}?sslmode=required` },
    { url: `${url}?sslmode=disable&channel_binding=require` },
    { url: `${url}?channel_binding=require`, connection: { ssl: false } },
    { url: `${url}?channel_binding=required` },
    { url: `${url}?sslmode=require&ssl=false` },
    { url: `${url}?sslmode=no-verify&sslaccept=strict` },
    { url: `${url}?gssencmode=require` },
    { url: `${url}?connect_timeout=soon` },
    { url, onConflict: 'update' },
    { url: `${url}?sslmode=disable&sslmode=require` },
    { url: `${url}?sslmode=disable`, connection: { ssl: true } },
    { url: `${url}?sslmode=require`, connection: { ssl: false } },
    { url, connection: { tls: {} } },
    { url: url.replace('@', '#@') },
    { url, columns: {} },
    {},
  ])('settings that are unclear are refused, without quoting the password (%#)', (options) => {
    const message = expect.not.stringContaining(server.password);
    expect(() => postgres({ table: 't', ...options })).toThrow(
      expect.objectContaining({ code: 'ERR_INVALID_OPTION', message }),
    );
  });

  test('is dropped at the deadline, and survives being ended while idle', async () => {
    const { to, read } = await tableOf();
    const proxy = await proxied();
    const { send, fail } = to({ url: proxy.url, connection: { application_name: 'idler' } });
    await send(numbered(0, 1));
    await server.query("SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE application_name = 'idler'");
    await expect.poll(() => proxy.openConnections).toBe(0);
    await expect.poll(() => send(numbered(1, 2), 2)).toBeUndefined();
    proxy.swallowReplies();
    expect(await fail(numbered(2, 3), 3, { signal: AbortSignal.timeout(300) })).toMatchObject({ nothingSent: false });
    await expect.poll(() => proxy.openConnections).toBe(0);
    expect(await read()).toEqual([0, 1, 2]);
  });

  test('does not keep the process alive', async () => {
    const { table, read } = await tableOf();
    const source = `
      import { postgres } from 'spillway/postgres';
      const destination = postgres(JSON.parse(process.env.INPUT));
      for (const number of [1, 2]) {
        const messages = [{ id: 'm' + number, data: number }];
        await destination.send(messages, { signal: new AbortController().signal, batch: { epoch: 'cd', number } });
      }`;
    const script = startScript(source, { url: `${url}?sslmode=no-verify`, table });
    expect([await script.ended, script.stderr]).toEqual([{ code: 0, signal: null }, '']);
    expect(await read()).toEqual([1, 2]);
  });
});
