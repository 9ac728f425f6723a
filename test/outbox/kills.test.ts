import { rmSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { outbox } from 'spillway/postgres';
import { afterAll, expect, onTestFinished, test } from 'vitest';
import { cutPower, snapshot } from '../recovery/power-cut.js';
import { freezeOwner, resume } from '../support/freeze.js';
import { isRunning } from '../support/owner.js';
import { startPgbouncer } from '../support/pgbouncer.js';
import { startPostgres } from '../support/postgres.js';
import { SELF_KILLED, startScript } from '../support/script.js';
import { openStore, range, tempFolder } from '../support/store.js';
import { isClaiming, newOutbox, valuesOf, watched } from './support.js';

const server = await startPostgres();
afterAll(() => server.dispose());
// A commit that is not synced then stays in the server's memory for ten seconds.
await server.query('ALTER SYSTEM SET synchronous_commit = off');
await server.query("ALTER SYSTEM SET wal_writer_delay = '10s'");
await server.query("ALTER SYSTEM SET default_transaction_isolation = 'repeatable read'");
await server.query('SELECT pg_reload_conf()');

async function restart() {
  await server.crash();
  await server.start();
}

const start = (name, input) => startScript(new URL(`${name}.mjs`, import.meta.url), { url: server.url, ...input });
const valuesIn = async (path) => valuesOf((await openStore({ path })).store);

test('a sign-up and its emails commit together, through kills of the application, the relays and the server', async () => {
  const pgbouncer = await startPgbouncer(server);
  onTestFinished(() => pgbouncer.dispose());
  const { table, emptied } = await newOutbox(server);
  await server.query(`CREATE TABLE ${table}_users (id serial); CHECKPOINT`);
  const [shared, own] = [tempFolder(), tempFolder()];
  const roles = [
    ['application', { table }],
    ['application', { table, url: pgbouncer.url }],
    ['relay', { table, path: shared }],
    ['relay', { table, path: shared, url: pgbouncer.url }],
    ['relay', { table, path: own, url: pgbouncer.url }],
  ];
  const running = roles.map((role) => start(...role));
  const allReady = () => Promise.all(running.map((script) => script.printed('ready')));
  const userCount = async () => (await server.query(`SELECT FROM ${table}_users`)).length;
  for (const victims of [[0, 2, 4], 'server', [1, 3, 4]]) {
    await allReady();
    await expect.poll(userCount, { interval: 5 }).toBeGreaterThan((await userCount()) + 20);
    if (victims === 'server') await restart();
    else {
      await Promise.all(victims.map((index) => running[index].kill()));
      // One that starts while the pooler has yet to reach the server again would fail.
      await expect.poll(() => newOutbox(server, { url: pgbouncer.url })).toBeDefined();
      for (const index of victims) running[index] = start(...roles[index]);
    }
  }
  await allReady();
  await Promise.all(running.slice(0, 2).map((script) => script.kill()));
  await expect
    .poll(() => server.query('SELECT FROM pg_locks WHERE relation = $1::regclass', [`${table}_users`]))
    .toEqual([]);
  await emptied();

  const users = (await server.query(`SELECT id FROM ${table}_users ORDER BY id`)).map(({ id }) => id);
  const arrived = [...(await valuesIn(shared)), ...(await valuesIn(own))];
  // The sort is stable, so each user's emails keep their order.
  expect(arrived.sort(([left], [right]) => left - right)).toEqual(
    users.flatMap((id) => [
      [id, 'welcome'],
      [id, 'tips'],
    ]),
  );
});

test('a relay that is killed at each point of a batch repeats nothing, even of what has been handled', async () => {
  const { box, pool, table, emptied } = await newOutbox(server);
  const { store, path } = await openStore();
  const seen = [];
  store.queue('jobs').consume(({ data }) => void seen.push(data));
  await box.pushMany(pool, 'jobs', range(8010));
  // Claimed and not pushed; pushed and not deleted; deleted, with the next one claimed.
  for (const stop of [
    { when: 'after', nth: 1 },
    { when: 'before', nth: 2 },
    { when: 'after', nth: 1 },
  ]) {
    expect(await start('relay', { table, path, stop }).ended).toEqual(SELF_KILLED);
    await store.queue('jobs').onEmpty();
  }
  expect(seen.length).toBe(4000);
  box.relay(store);
  await emptied();
  await store.queue('jobs').onEmpty();
  expect(seen).toEqual(range(8010));
});

test('a crash of the server forgets no claim, and its outage takes none away', async () => {
  const { box, pool, table, emptied } = await newOutbox(server);
  const [first, second] = [await openStore(), await openStore()];
  await box.pushMany(pool, 'jobs', range(10));
  await server.query('CHECKPOINT');
  let isCutOff = false;
  let isBack = false;
  const around = async (text, run) => {
    if (isCutOff && !isBack) throw new Error('cut off');
    const result = await run();
    isCutOff ||= isClaiming(text);
    return result;
  };
  (await outbox({ pool: watched(pool, around), table })).relay(first.store);
  await expect.poll(() => valuesOf(first.store), { interval: 5 }).toEqual(range(10));
  let lookCount = 0;
  const counting = (_, run) => run().then((result) => ++lookCount && result);
  (await outbox({ pool: watched(pool, counting), table })).relay(second.store, { lostAfterMs: 1000 });
  await expect.poll(() => lookCount, { interval: 5 }).toBeGreaterThan(4);
  await server.crash();
  await sleep(1000);
  await server.start();
  await expect.poll(() => lookCount, { interval: 5 }).toBeGreaterThan(lookCount + 4);
  isBack = true;
  await emptied();
  expect([await valuesOf(first.store), await valuesOf(second.store)]).toEqual([range(10), []]);
  expect(second.events.error).toMatchObject([{ code: 'ERR_UNREACHABLE' }]);
});

test('a batch is deleted only once it would survive a power cut, and keeps its claim until then', async () => {
  const { box, pool, table, rowCount, claimCount, emptied } = await newOutbox(server);
  const path = tempFolder();
  const relay = start('relay', { table, path, options: { lostAfterMs: 1000 } });
  await box.push(pool, 'jobs', 0);
  await emptied();
  const owner = freezeOwner(path);
  resume(relay.child.pid);
  const before = snapshot(path);
  await box.pushMany(pool, 'jobs', [1, 2]);
  await expect.poll(claimCount, { interval: 5 }).toBe(1);
  const other = await openStore();
  const otherRelay = box.relay(other.store, { lostAfterMs: 1000 });
  await box.push(pool, 'jobs', 'passes');
  await sleep(1300);
  await otherRelay.close();
  expect(
    snapshot(path)
      .get(join('lanes', '0.lane'))
      .equals(before.get(join('lanes', '0.lane'))),
  ).toBe(false);
  expect([await rowCount(), await valuesOf(other.store)]).toEqual([2, ['passes']]);

  owner.kill();
  await relay.ended;
  await expect.poll(() => isRunning(owner.engine)).toBe(false);
  cutPower(path, [before], Math.random);
  const { store } = await openStore({ path });
  expect(await valuesOf(store)).toEqual([0]);
  box.relay(store);
  await emptied();
  expect(await valuesOf(store)).toEqual([0, 1, 2]);
});

test('the batches of relays that never return go to another folder, and one that only stood still repeats nothing', async () => {
  const { box, pool, table, emptied } = await newOutbox(server);
  const [lost, frozen] = [tempFolder(), tempFolder()];
  const options = { lostAfterMs: 1000 };
  await box.pushMany(pool, 'jobs', ['a1', 'a2']);
  await start('relay', { table, path: lost, stop: { when: 'before', nth: 2 } }).ended;
  rmSync(lost, { recursive: true, maxRetries: 10 });
  await box.pushMany(pool, 'jobs', ['b1', 'b2']);
  const sleeper = start('relay', { table, path: frozen, options, stop: { when: 'after', nth: 1, signal: 'SIGSTOP' } });
  await sleeper.printed('stopping');
  await box.push(pool, 'jobs', 'c');
  const { store } = await openStore();
  const relay = box.relay(store, options);
  await emptied();
  await relay.close();
  expect(await valuesOf(store)).toEqual(['c', 'a1', 'a2', 'b1', 'b2']);

  resume(sleeper.child.pid);
  await box.push(pool, 'jobs', 'd');
  await emptied();
  expect(await valuesIn(frozen)).toEqual(['d']);
});
