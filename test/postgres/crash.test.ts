import pg from 'pg';
import { postgres } from 'spillway/postgres';
import { afterAll, describe, expect, onTestFinished, test } from 'vitest';
import { batchesTo } from '../support/batches.js';
import { message, numbered } from '../support/hand-made.js';
import { startPgbouncer } from '../support/pgbouncer.js';
import { startPostgres } from '../support/postgres.js';
import { openStore, range } from '../support/store.js';

const server = await startPostgres();
afterAll(() => server.dispose());
// A commit that is not synced then stays in the server's memory for ten seconds.
await server.query('ALTER SYSTEM SET synchronous_commit = off');
await server.query("ALTER SYSTEM SET wal_writer_delay = '10s'");
await restart();

async function restart() {
  await server.crash();
  await server.start();
}

let made = 0;
async function newTable() {
  const table = `jobs_${++made}`;
  await server.query(`CREATE TABLE ${table} (place bigserial, id text, data jsonb)`);
  await server.query('CHECKPOINT');
  const read = async () => (await server.query(`SELECT data FROM ${table} ORDER BY place`)).map(({ data }) => data);
  return { table, read };
}

async function pooler() {
  const pgbouncer = await startPgbouncer(server);
  onTestFinished(() => pgbouncer.dispose());
  return pgbouncer;
}

describe.each([
  ['directly', async () => server],
  ['through PgBouncer', pooler],
])('with synchronous_commit = off, %s', (_, reach) => {
  test.each([
    ['one statement', undefined],
    ['a transaction', { id: () => undefined, data: ({ data }) => data }],
  ])('what %s has delivered survives a crash', async (_, columns) => {
    const { table, read } = await newTable();
    const { send } = batchesTo(postgres({ url: (await reach()).url, table, columns }));
    for (const n of range(20)) await send([message(n)]);
    await restart();
    expect(await read()).toEqual(range(20));
  });
});

describe('through PgBouncer', () => {
  test('the next client of the pooled connection has its own setting', async () => {
    const { url } = await pooler();
    await batchesTo(postgres({ url, table: (await newTable()).table })).send(numbered(0, 1));
    const other = new pg.Client(url);
    await other.connect();
    const { rows } = await other.query('SHOW synchronous_commit');
    await other.end();
    expect(rows).toEqual([{ synchronous_commit: 'off' }]);
  });

  test('a server that is away is down, and each message then arrives once', async () => {
    const { table, read } = await newTable();
    const { url } = await pooler();
    const queue = (await openStore()).store.queue('q');
    queue.forward(postgres({ url, table }));
    queue.pushMany(range(50));
    await queue.onEmpty();
    await server.crash();
    onTestFinished(() => server.start());
    queue.pushMany(range(50, 50));
    const error = await batchesTo(postgres({ url, table })).fail(numbered(0, 1));
    expect(error).toMatchObject({ code: 'ERR_UNREACHABLE', message: expect.stringContaining('08P01') });
    await server.start();
    await queue.onEmpty();
    expect(await read()).toEqual(range(100));
  });

  test.each([
    { password: 'wrong' },
    { user: 'nobody' },
    { database: 'absent' },
    { options: '-c statement_timeout=500' },
  ])('%j blocks', async (connection) => {
    const { fail } = batchesTo(postgres({ url: (await pooler()).url, table: 't', connection }));
    expect(await fail(numbered(0, 1))).toMatchObject({ code: 'ERR_BLOCKED' });
  });
});
