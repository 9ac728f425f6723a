import pg from 'pg';
import { outbox } from 'spillway/postgres';
import { expect, onTestFinished } from 'vitest';

let tableCount = 0;

export function newPool(url, options = {}) {
  const pool = new pg.Pool({ connectionString: url, ...options }).on('error', () => {});
  onTestFinished(() => pool.end());
  return pool;
}

/** An outbox with tables of its own on `server`, which it reaches at `url`. */
export async function newOutbox(server, { url = server.url, ...options } = {}) {
  const table = `outbox_${++tableCount}`;
  const pool = newPool(url);
  const box = await outbox({ pool, table, ...options });
  const count = async (from) => Number((await server.query(`SELECT count(*) FROM ${from}`))[0].count);
  return {
    box,
    pool,
    table,
    rowCount: () => count(table),
    claimCount: () => count(`${table}_claims`),
    /** Waits until the tables have no claim and so many rows. */
    emptied: (rows = 0) =>
      expect.poll(async () => [await count(table), await count(`${table}_claims`)], { interval: 5 }).toEqual([rows, 0]),
    /** A client that is in a transaction. */
    async begin() {
      const client = new pg.Client(url).on('error', () => {});
      onTestFinished(() => client.end());
      await client.connect();
      await client.query('BEGIN');
      return client;
    },
  };
}

/** A pool that has nothing but a `query` that takes only a string, and calls `around` in its place. */
export function watched(pool, around) {
  return { query: (text, values) => around(text, () => pool.query({ text, values })) };
}

export const isClaiming = (text) => /INSERT INTO \S+_claims/.test(text);

export async function valuesOf(store, queue = 'jobs') {
  return (await store.queue(queue).peek({ limit: 1_000_000 })).map(({ data }) => data);
}
