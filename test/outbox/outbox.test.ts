import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { pathToFileURL } from 'node:url';
import { CompiledQuery, Kysely, PostgresDialect } from 'kysely';
import pg from 'pg';
import { outbox } from 'spillway/postgres';
import { afterAll, describe, expect, onTestFinished, test } from 'vitest';
import { z } from 'zod';
import { blocksOf, folderInPackage, writeFilesOf } from '../docs/support.js';
import { startPgbouncer } from '../support/pgbouncer.js';
import { startPostgres } from '../support/postgres.js';
import { startProxy } from '../support/proxy.js';
import { startScript } from '../support/script.js';
import { openStore, range, tempFolder } from '../support/store.js';
import { isClaiming, newOutbox, newPool, valuesOf, watched } from './support.js';

const server = await startPostgres();
afterAll(() => server.dispose());

async function pooler() {
  const pgbouncer = await startPgbouncer(server);
  onTestFinished(() => pgbouncer.dispose());
  return pgbouncer;
}

const advisoryLocks = () => server.query("SELECT FROM pg_locks WHERE locktype = 'advisory' AND mode = 'ExclusiveLock'");

describe('pushing', () => {
  test('only what commits arrives, also when transactions commit out of the order of their ids', async () => {
    const { box, begin, emptied } = await newOutbox(server);
    const { store, events } = await openStore();
    box.relay(store);
    const [slow, quick, undone, failed] = await Promise.all(range(4).map(begin));
    await box.push(slow, 'jobs', 'slow 1');
    await box.push(undone, 'jobs', 'rolled back');
    await box.push(failed, 'jobs', 'failed');
    await box.push(quick, 'jobs', 'quick 1');
    await quick.query('SAVEPOINT here');
    await box.push(quick, 'jobs', 'behind a savepoint');
    await quick.query('ROLLBACK TO here');
    await box.pushMany(quick, 'jobs', ['quick 2', 'quick 3']);
    await box.push(slow, 'jobs', 'slow 2');
    await failed.query('SELECT 1 / 0').catch(() => {});
    await Promise.all([quick.query('COMMIT'), undone.query('ROLLBACK'), failed.query('COMMIT')]);
    await emptied();
    expect(await valuesOf(store)).toEqual(['quick 1', 'quick 2', 'quick 3']);
    await slow.query('COMMIT');
    await emptied();
    expect(await valuesOf(store)).toEqual(['quick 1', 'quick 2', 'quick 3', 'slow 1', 'slow 2']);
    expect(Object.values((await store.stats()).queues).map(({ totals }) => totals.pushed)).toEqual([5]);
    expect([events.error, await store.close()]).toEqual([[], { remaining: 5 }]);
  });

  test.each(['json', 'msgpack', 'raw'])('values and options come out as from a local push, with %s', async (codec) => {
    const { box, pool, emptied } = await newOutbox(server, { codec: codec === 'raw' ? codec : undefined });
    const { store } = await openStore();
    const name = `it's "a" \\ queue; é`;
    const [local, relayed] = [store.queue('local', { codec }), store.queue(name, { codec })];
    const target = codec === 'msgpack' ? relayed : name;
    const values = [
      'a\0b 😀',
      '',
      Buffer.from([0, 255]),
      new Uint8Array(0),
      'x'.repeat(codec === 'raw' ? 3 * 2 ** 20 : 1),
    ];
    if (codec !== 'raw') values.push(null, { at: new Date(5), bytes: Buffer.from([0]), text: '\0' });
    const options = (index) => ({
      name: 'n\0\ud800',
      headers: { a: '\0', b: 1 },
      priority: -3,
      attempts: 2,
      group: `g${index}`,
      dedupeKey: `k${index}`,
      dedupeMs: 5000,
      keepResultsMs: 10,
    });
    for (const value of values) await box.push(pool, target, value);
    await box.pushMany(pool, target, values, (_, index) => options(index));
    await box.push(pool, target, 'a duplicate', options(0));
    local.pushMany(values);
    local.pushMany(values, (_, index) => options(index));
    box.relay(store);
    await emptied();
    const read = async (queue) =>
      (await queue.peek()).map((message) => {
        const { id: _, queue: __, enqueuedAt, dueAt, ...rest } = message;
        return { ...rest, delayMs: dueAt - enqueuedAt, data: message.data, bytes: message.bytes.toString('base64') };
      });
    expect(await read(relayed)).toEqual(await read(local));
    expect((await relayed.stats()).totals).toMatchObject({ deduplicated: 1 });
  });

  test('delayMs and ttlMs count from the push, however late it is relayed', async () => {
    const { box, pool, table, emptied } = await newOutbox(server);
    const { store, events } = await openStore();
    const hour = 3_600_000;
    const runAt = new Date(Date.now() + 5 * hour);
    await box.push(pool, 'jobs', 'due', { delayMs: hour / 2 });
    await box.push(pool, 'jobs', 'expired', { ttlMs: hour / 2 });
    await box.push(pool, 'jobs', 'later', { delayMs: 3 * hour, ttlMs: 4 * hour });
    await box.push(pool, 'jobs', 'at a time', { runAt });
    await server.query(`UPDATE ${table} SET pushed_at = pushed_at - interval '1 hour'`);
    box.relay(store);
    await emptied();
    await expect.poll(() => events.drop).toEqual([{ queue: 'jobs', count: 1, reason: 'expired' }]);
    const [due, later, timed] = await store.queue('jobs').peek();
    expect([due.data, due.state, timed.dueAt]).toEqual(['due', 'waiting', runAt.getTime()]);
    expect([later.dueAt - later.enqueuedAt, later.expiresAt - later.enqueuedAt]).toEqual([3 * hour, 4 * hour]);
    expect(Math.round((Date.now() - later.enqueuedAt) / 60_000)).toBe(60);
  });

  test('what is refused sends nothing, so the transaction goes on', async () => {
    const { box, begin, emptied } = await newOutbox(server, { maxMessageBytes: 100 });
    const { store } = await openStore();
    const client = await begin();
    const dates = store.queue('jobs', { schema: z.date() });
    for (const [push, code, words] of [
      [() => box.push(client, 'jobs', undefined), 'ERR_ENCODE', 'undefined'],
      [() => box.push(client, 'jobs', 'x'.repeat(99)), 'ERR_MESSAGE_TOO_LARGE', '101 bytes'],
      [() => box.push(client, 'a\0', 1), 'ERR_INVALID_QUEUE_NAME', 'control'],
      [() => box.push(client, 7, 1), 'ERR_INVALID_OPTION', 'queue must be'],
      [() => box.push(client, dates, 'one'), 'ERR_SCHEMA', 'schema'],
      [() => box.push(client, 'jobs', 1, { delay: 1 }), 'ERR_INVALID_OPTION', '"delay"'],
      [() => box.push(client, 'jobs', 1, { delayMs: 9, ttlMs: 9 }), 'ERR_INVALID_OPTION', 'ttlMs'],
      [() => box.push(client, 'jobs', 1, { children: [] }), 'ERR_INVALID_OPTION', 'children'],
      [() => box.push('jobs', 1), 'ERR_INVALID_OPTION', 'client must be'],
      [() => box.pushMany(client, 'jobs', [1, 2n]), 'ERR_ENCODE', 'BigInt'],
      [() => box.pushMany(client, 'jobs', [1, 2], { dedupeKey: 'k' }), 'ERR_INVALID_OPTION', 'dedupeKey'],
      [() => box.pushMany(client, 'jobs', [1], async () => ({})), 'ERR_INVALID_OPTION', 'promise'],
    ]) {
      await expect(push()).rejects.toMatchObject({ code, message: expect.stringContaining(words) });
    }
    await client.query("SET LOCAL search_path = 'elsewhere'");
    await box.push({ query: (text, values) => client.query(text, values) }, dates, new Date(0));
    await client.query('COMMIT');
    expect(() => box.relay(store, { pollMs: 0 })).toThrow('pollMs');
    expect(() => box.relay({})).toThrow('an open store');
    box.relay(store);
    await emptied();
    expect(await valuesOf(store)).toEqual([new Date(0).toJSON()]);
  });

  test('the tables are made once by many, under any name, and a table of another shape is refused', async () => {
    const pool = newPool(server.url);
    await server.query(`CREATE SCHEMA "Odd ""one"""; CREATE TABLE taken (id int)`);
    const [box] = await Promise.all(range(5).map(() => outbox({ pool, table: `Odd "one".it's; \\` })));
    const { store } = await openStore();
    await box.push(pool, 'jobs', 1);
    box.relay(store);
    await expect.poll(() => valuesOf(store)).toEqual([1]);
    await expect(outbox({ pool, table: 'taken' })).rejects.toMatchObject({ code: 'ERR_BLOCKED' });
    await expect(outbox({ pool, table: 'x'.repeat(57) })).rejects.toThrow('56 bytes');
  });
});

describe('obstacles', () => {
  test('a full queue waits in the outbox, in order, and holds up no other', async () => {
    const { box, pool, rowCount, emptied } = await newOutbox(server);
    const { store, events } = await openStore();
    const small = store.queue('small', { maxBytes: 20_000 });
    await box.pushMany(pool, 'small', range(1200));
    await box.pushMany(pool, 'jobs', range(500));
    box.relay(store);
    await expect.poll(() => valuesOf(store)).toEqual(range(500));
    await expect.poll(() => events.error).toMatchObject([{ code: 'ERR_STORE_FULL', message: /"small" wait/ }]);
    const { waiting, totals } = await small.stats();
    expect([waiting > 300, (await rowCount()) + waiting, totals.refused]).toEqual([true, 1200, 0]);
    const seen = [];
    small.consume(({ data }) => void seen.push(data));
    await emptied();
    await small.onEmpty();
    expect(seen).toEqual(range(1200));
  });

  test('queues that together exceed what the store has left go in one after the other', async () => {
    const { box, pool, emptied } = await newOutbox(server);
    const { store } = await openStore({ maxBytes: 10_000 });
    const seen = [];
    for (const queue of ['a', 'b', 'c']) {
      await box.pushMany(pool, queue, range(300));
      store.queue(queue).consume(() => void seen.push(queue));
    }
    box.relay(store);
    await emptied();
    await expect.poll(() => seen.length).toBe(900);
  });

  test('one client, or a wrapper that drops results, does for pushing, and is refused a relay', async () => {
    const { pool, table, begin, rowCount } = await newOutbox(server);
    const { store } = await openStore();
    const client = await begin();
    const db = new Kysely({ dialect: new PostgresDialect({ pool }) });
    const wrapper = { query: (text, values) => db.executeQuery(CompiledQuery.raw(text, values)) };
    for (const [given, words] of [
      [client, 'not one client'],
      [wrapper, 'array of results'],
    ]) {
      const box = await outbox({ pool: given, table });
      await box.push(given, 'jobs', 1);
      expect(() => box.relay(store)).toThrow(words);
    }
    await client.query('COMMIT');
    expect(await rowCount()).toBe(2);
  });

  test('a claim that outlives its rows deletes no others that get their ids', async () => {
    const { box, pool, table, emptied } = await newOutbox(server);
    const { store } = await openStore();
    let isCutOff = false;
    const around = async (text, run) => {
      if (isCutOff) throw new Error('cut off');
      isCutOff = isClaiming(text);
      return run();
    };
    await box.push(pool, 'jobs', 'old');
    const relay = (await outbox({ pool: watched(pool, around), table })).relay(store);
    await expect.poll(() => valuesOf(store), { interval: 5 }).toEqual(['old']);
    await relay.close({ timeoutMs: 0 });
    await server.query(`TRUNCATE ${table} RESTART IDENTITY`);
    await box.push(pool, 'jobs', 'new');
    box.relay(store);
    await emptied();
    expect(await valuesOf(store)).toEqual(['old', 'new']);
  });

  test('the queue of receipts is not listed, and cannot be reached', async () => {
    const { box, pool, emptied } = await newOutbox(server);
    const { store, path } = await openStore();
    await box.push(pool, 'jobs', 1);
    box.relay(store);
    await emptied();
    const { queues, queueCount } = await store.stats({ includeIdle: true });
    expect([Object.keys(queues), queueCount]).toEqual([['jobs'], 1]);
    expect(await store.metrics()).not.toContain('spillway-outbox');
    const lock = readdirSync(path).find((name) => name.startsWith('spillway-outbox'));
    expect(() => store.queue(lock.replace('.lock', ''))).toThrow('reserved');
  });

  test('a relay does not commit the transaction of a wrapped client that it was given as its pool', async () => {
    const { table, begin, rowCount } = await newOutbox(server);
    const { store, events } = await openStore();
    const client = await begin();
    const box = await outbox({ pool: watched(client, (_, run) => run()), table });
    await box.push(client, 'jobs', 1);
    const relay = box.relay(store);
    await expect.poll(() => events.error[0]?.message).toMatch('a relay needs a pool');
    await relay.close({ timeoutMs: 0 });
    expect([await rowCount(), await valuesOf(store)]).toEqual([0, []]);
  });

  test('what one folder has no room for goes to another', async () => {
    const { box, pool, emptied } = await newOutbox(server);
    const [full, roomy] = [await openStore({ maxBytes: 10_000 }), await openStore()];
    await box.pushMany(pool, 'jobs', range(2000));
    box.relay(full.store);
    await expect.poll(() => full.events.error.length).toBe(1);
    box.relay(roomy.store);
    await emptied();
    expect([...(await valuesOf(full.store)), ...(await valuesOf(roomy.store))]).toEqual(range(2000));
  });

  test('a row that can never be pushed keeps its error, and goes in once that is cleared', async () => {
    const { box, pool, table, emptied } = await newOutbox(server);
    const { store, path, events } = await openStore({ maxMessageBytes: 5000 });
    store.queue('jobs', { maxBytes: 2048, schema: z.string() });
    await box.pushMany(pool, 'jobs', ['first', 'x'.repeat(6000), 'x'.repeat(3000), 5, 'last']);
    await server.query(`INSERT INTO ${table} (queue, codec, body, options) VALUES
      ('jobs', 'xml', '', NULL), ('jobs', 'raw', '', '{'), ('jobs', 'raw', '', '{"priority":999}'), ('', 'raw', '', NULL)`);
    box.relay(store);
    await emptied(7);
    expect(await valuesOf(store)).toEqual(['first', 'last']);
    const words = ['maxMessageBytes', "queue's maxBytes", 'schema', 'codec', 'JSON', 'priority', 'queue name'];
    expect(await server.query(`SELECT error FROM ${table} ORDER BY id`)).toEqual(
      words.map((word) => ({ error: expect.stringContaining(word) })),
    );
    expect(events.error[0]).toMatchObject({ code: 'ERR_MESSAGE_TOO_LARGE', message: /stays in the outbox/ });

    await store.close();
    const again = (await openStore({ path })).store;
    again.queue('jobs', { maxBytes: Infinity });
    await server.query(`UPDATE ${table} SET error = NULL WHERE error IS NOT NULL`);
    box.relay(again);
    await emptied(4);
    expect((await valuesOf(again)).slice(2)).toEqual(['x'.repeat(6000), 'x'.repeat(3000), 5]);
  });

  test('a backlog holds up no other queue, and a step reads no more of it than it takes', async () => {
    const { pool, table, emptied } = await newOutbox(server);
    const { store } = await openStore();
    // The statistics then say that the table is empty.
    await server.query(`VACUUM ANALYZE ${table}`);
    const fill = `INSERT INTO ${table} (queue, codec, body) SELECT $1, 'json', n::text::bytea FROM generate_series(0, $2) n`;
    await server.query(fill, ['backlog', 23_999]);
    await server.query(
      `INSERT INTO ${table} (queue, codec, body) SELECT 'q' || n, 'json', '0' FROM generate_series(1, 250) n`,
    );
    const client = await pool.connect();
    let backlogWhenOthersDone = 0;
    const around = async (text, run) => {
      if (isClaiming(text) && !backlogWhenOthersDone) {
        const { messages, queues } = await store.stats();
        if (messages.waiting - (queues.backlog?.waiting ?? 0) === 250) backlogWhenOthersDone = queues.backlog.waiting;
      }
      return run();
    };
    const relay = (await outbox({ pool: watched(client, around), table })).relay(store);
    await emptied();
    await relay.close();
    await client.query('SELECT pg_stat_force_next_flush()');
    const { rows } = await client.query(
      'SELECT sum(idx_tup_read)::int AS read FROM pg_stat_user_indexes WHERE relname = $1',
      [table],
    );
    client.release();
    expect(await valuesOf(store, 'backlog')).toEqual(range(24_000));
    expect(backlogWhenOthersDone).toBeLessThan(10_000);
    expect(rows[0].read).toBeGreaterThan(24_000);
    expect(rows[0].read).toBeLessThan(7 * 24_000);
  });
});

describe('several relays', () => {
  test('each transaction goes whole and in order to one folder, whatever its size', async () => {
    const { box, pool, table, begin, emptied } = await newOutbox(server);
    const stores = await Promise.all(range(2).map(async () => (await openStore()).store));
    const sizes = [20, 3, 8100, ...range(60).map((n) => 1 + (n % 7))];
    const pushAll = (client, n, from = 0, to = sizes[n]) =>
      box.pushMany(
        client,
        'jobs',
        range(to - from, from).map((place) => [n, place]),
      );
    // The first has rows on both sides of two others.
    const first = await begin();
    await pushAll(first, 0, 0, 10);
    for (const n of [1, 2]) await pushAll(pool, n);
    await pushAll(first, 0, 10);
    await first.query('COMMIT');
    // While the first folder holds each of its first batches, the second tries for one.
    const claimCounts = [0, 0];
    const takingTurns = (own) => async (text, run) => {
      const result = await run();
      if (isClaiming(text) && ++claimCounts[own] < 3 && own === 0)
        await expect.poll(() => claimCounts[1], { interval: 2 }).toBeGreaterThan(claimCounts[1] + 1);
      return result;
    };
    for (const [own, store] of stores.entries()) {
      const theirs = await outbox({ pool: watched(pool, takingTurns(own)), table });
      for (const _ of range(2)) theirs.relay(store);
      await expect.poll(() => claimCounts[own], { interval: 2 }).toBeGreaterThan(0);
    }
    await Promise.all(range(60, 3).map((n) => pushAll(pool, n)));
    await emptied();
    const arrived = await Promise.all(stores.map((store) => valuesOf(store)));
    for (const [n, size] of sizes.entries()) {
      const parts = arrived.map((values) => values.filter(([its]) => its === n).map(([, place]) => place));
      expect(parts.filter((part) => part.length > 0)).toEqual([range(size)]);
    }
  });

  test('two outboxes feed one store, and a second relay on a folder takes over from one that fails', async () => {
    const [one, two] = [await newOutbox(server), await newOutbox(server)];
    const { store } = await openStore();
    let isBroken = false;
    const breaking = watched(one.pool, (_, run) => (isBroken ? Promise.reject(new Error('broken')) : run()));
    (await outbox({ pool: breaking, table: one.table })).relay(store);
    one.box.relay(store);
    two.box.relay(store);
    await one.box.push(one.pool, 'jobs', 1);
    await one.emptied();
    await two.box.push(two.pool, 'jobs', 2);
    await two.emptied();
    isBroken = true;
    await one.box.push(one.pool, 'jobs', 3);
    await one.emptied();
    expect(await valuesOf(store)).toEqual([1, 2, 3]);
  });

  test('a claim that reaches the server after its relay gave up on it repeats nothing', async () => {
    const { pool, table, emptied } = await newOutbox(server);
    const { store } = await openStore();
    let late = null;
    let lateCount = 0;
    const around = async (text, run) => {
      if (isClaiming(text) && !late) {
        late = run;
        throw new Error('timeout');
      }
      // Just after a look that showed no claim, and later between the push of a batch and the deletion of its rows.
      if (isClaiming(text) && lateCount++ % 2 === 0 && lateCount < 4) await late();
      return run();
    };
    const box = await outbox({ pool: watched(pool, around), table });
    for (const values of [range(4000), range(100, 4000)]) await box.pushMany(pool, 'jobs', values);
    box.relay(store);
    await emptied();
    expect(await valuesOf(store)).toEqual(range(4100));
  });
});

describe('waking', () => {
  test('a commit wakes a relay that makes no requests meanwhile, also after its connection was cut', async () => {
    const proxy = await startProxy(server.port);
    onTestFinished(() => proxy.close());
    const { box, pool, table } = await newOutbox(server);
    const { store } = await openStore();
    let wakeCount = 0;
    class Client extends pg.Client {
      constructor(config) {
        super(config);
        this.on('notification', () => setImmediate(() => relayPool.idleCount === 0 && wakeCount++));
      }
    }
    const relayPool = newPool(server.urlAt(proxy.port), { max: 1, Client });
    const relay = (await outbox({ pool: relayPool, table })).relay(store);
    let requestCount = 0;
    relayPool.on('acquire', () => requestCount++);
    for (const n of range(2)) {
      await expect.poll(advisoryLocks, { interval: 5 }).toHaveLength(1);
      await sleep(30);
      requestCount = 0;
      await sleep(200);
      expect(requestCount).toBeLessThan(5);
      await box.push(pool, 'jobs', n);
      await expect.poll(() => wakeCount, { interval: 5 }).toBeGreaterThan(n);
      await expect.poll(() => valuesOf(store), { interval: 5 }).toEqual(range(n + 1));
      proxy.cut();
      await expect.poll(advisoryLocks, { interval: 5 }).toHaveLength(0);
      if (n === 1) await relay.close();
    }
    await expect.poll(() => proxy.openConnections).toBeLessThan(2);
  });

  test('through PgBouncer it polls, and leaves nothing in the session that others share', async () => {
    const { url } = await pooler();
    const { box, pool, table, begin, emptied } = await newOutbox(server, { url });
    const stores = [(await openStore()).store, (await openStore()).store];
    for (const store of stores) (await outbox({ pool, table })).relay(store);
    const client = await begin();
    for (const n of range(10)) {
      await box.pushMany(client, 'jobs', [2 * n, 2 * n + 1]);
      await client.query('COMMIT');
      await sleep(n);
      if (n < 9) await client.query('BEGIN');
    }
    await emptied();
    const arrived = await Promise.all(stores.map((store) => valuesOf(store)));
    expect(arrived.flat().sort((left, right) => left - right)).toEqual(range(20));
    const { rows } = await client.query(`SELECT current_setting('enable_seqscan') AS scans,
      (SELECT count(*)::int FROM pg_listening_channels()) AS channels,
      (SELECT count(*)::int FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()) AS locks`);
    expect(rows).toEqual([{ scans: 'on', channels: 0, locks: 0 }]);
  });
});

describe('closing', () => {
  test.each(['relay', 'store'])('closing the %s in a backlog leaves each message in one place', async (what) => {
    const { pool, table, rowCount, claimCount } = await newOutbox(server);
    const { store, path } = await openStore();
    let claimedCount = 0;
    const { promise: closed, resolve } = withResolvers();
    const around = (text, run) => {
      if (isClaiming(text) && ++claimedCount === 2)
        resolve((what === 'store' ? store : relay).close({ timeoutMs: 20_000 }));
      return run();
    };
    const box = await outbox({ pool: watched(pool, around), table });
    await box.pushMany(pool, 'jobs', range(9000));
    const relay = box.relay(store);
    await closed;
    expect(await claimCount()).toBe(0);
    expect(await valuesOf((await openStore({ path })).store)).toEqual(range(4000));
    expect(await rowCount()).toBe(5000);
  });

  test('a relay whose closing has timed out leaves the claim of the next one alone', async () => {
    const { box, pool, table, emptied } = await newOutbox(server);
    const { store } = await openStore();
    const [stalled, goOn] = [withResolvers(), withResolvers()];
    const lateRequests = [];
    const old = async (text, run) => {
      if (isClaiming(text)) stalled.resolve(first.close({ timeoutMs: 50 }));
      if (!isClaiming(text) && lateRequests.length > 0) await goOn.promise;
      lateRequests.push(...(isClaiming(text) || lateRequests.length > 0 ? [run()] : []));
      return lateRequests.at(-1) ?? run();
    };
    await box.pushMany(pool, 'jobs', range(3));
    const first = (await outbox({ pool: watched(pool, old), table })).relay(store);
    await stalled.promise;
    // The old relay's look is answered while the new one holds a claim that it has yet to push.
    const next = async (text, run) => {
      const result = await run();
      if (!isClaiming(text)) return result;
      goOn.resolve();
      await sleep(50);
      await Promise.all(lateRequests);
      return result;
    };
    (await outbox({ pool: watched(pool, next), table })).relay(store);
    await emptied();
    expect(await valuesOf(store)).toEqual(range(3));
  });

  test('a relay keeps the process alive until it closes, also while the server is silent', async () => {
    const { box, pool, table } = await newOutbox(server);
    const script = startScript(
      `import pg from 'pg';
      import { open } from 'spillway';
      import { outbox } from 'spillway/postgres';
      const { url, table, path } = JSON.parse(process.env.INPUT);
      const pool = new pg.Pool({ connectionString: url, allowExitOnIdle: true });
      const [store, box] = [await open({ path }), await outbox({ pool, table })];
      box.relay(store);
      const timer = setInterval(async () => {
        if ((await store.stats()).messages.waiting === 0) return;
        clearInterval(timer);
        pool.query = () => new Promise(() => {});
        console.log((await store.close({ timeoutMs: 50 })).remaining);
        await pool.end().catch(() => {});
      }, 20).unref();
      console.log('relaying');`,
      { url: server.url, table, path: tempFolder() },
    );
    await script.printed('relaying');
    await expect.poll(advisoryLocks).toHaveLength(1);
    await box.push(pool, 'jobs', 1);
    expect([await script.ended, script.lines[1], script.stderr]).toEqual([{ code: 0, signal: null }, '1', '']);
  });
});

describe('the manual', () => {
  function recipe(name) {
    const folder = folderInPackage();
    writeFilesOf('docs/outbox.md', folder);
    return pathToFileURL(join(folder, name)).href;
  }

  test('its tables do for a user who may create none, and its Kysely recipe commits with the sign-up', async () => {
    const { code } = blocksOf('docs/outbox.md').find(({ language }) => language === 'sql');
    await server.query(`CREATE USER app PASSWORD 'word'; ${code}
      CREATE TABLE users (email text PRIMARY KEY); GRANT INSERT ON users TO app`);
    const pool = newPool(server.urlAt(server.port, 'app:word'));
    const [box, { store }] = [await outbox({ pool }), await openStore()];
    const db = new Kysely({ dialect: new PostgresDialect({ pool }) });
    const { signUp } = await import(recipe('sign-up.mjs'));
    await signUp(db, box, 'ada');
    await expect(signUp(db, box, 'ada')).rejects.toThrow('duplicate key');
    await signUp(db, box, 'grace');
    box.relay(store);
    await expect.poll(() => valuesOf(store, 'emails')).toEqual([{ to: 'ada' }, { to: 'grace' }]);
  });

  test('its charge happens once, though the worker is killed just after the provider has made it', async () => {
    await server.query('CREATE TABLE payments (id serial, cents int, charge text)');
    const { box, pool, begin } = await newOutbox(server);
    const { store, path } = await openStore();
    const module = recipe('charge.mjs');
    const { order, chargeAll } = await import(module);
    const client = await begin();
    await order(client, box, 500);
    await client.query('COMMIT');
    box.relay(store);
    const worker = startScript(
      `import { writeSync } from 'node:fs';
      import pg from 'pg';
      import { open } from 'spillway';
      const { url, path, module } = JSON.parse(process.env.INPUT);
      const charge = (cents, { idempotencyKey }) => writeSync(1, idempotencyKey) && process.kill(process.pid, 'SIGKILL');
      (await import(module)).chargeAll(await open({ path }), new pg.Pool({ connectionString: url }), { charge });`,
      { url: server.url, path, module },
    );
    await worker.ended;
    const charges = new Map([[worker.lines[0], { id: 'first' }]]);
    chargeAll(store, pool, { charge: (_, { idempotencyKey }) => charges.get(idempotencyKey) ?? { id: 'second' } });
    await store.queue('charges').onEmpty();
    expect(await server.query('SELECT cents, charge FROM payments')).toEqual([{ cents: 500, charge: 'first' }]);
  });
});

function withResolvers() {
  let resolve = null;
  const promise = new Promise((given) => {
    resolve = given;
  });
  return { promise, resolve };
}
