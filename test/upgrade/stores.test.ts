import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { redisList } from 'spillway/redis';
import { expect, onTestFinished, test, vi } from 'vitest';
import { readIdentity, saltOf } from '../../dist/folder/folder.js';
import { salvage, verify } from '../../dist/recovery/index.js';
import { openDataFile } from '../../dist/recovery/open.js';
import { valuesIn } from '../../dist/recovery/scan.js';
import { holdsRecords } from '../../dist/wal/keys.js';
import { Rows } from '../../dist/wal/rows.js';
import { isFormat1 } from '../../dist/wal/sorted-reader.js';
import { Table } from '../../dist/wal/tables.js';
import { digestsOf, overwrite } from '../recovery/support.js';
import { numbersIn, upRedis } from '../redis/support.js';
import { openStore, range, statsOf, tempFolder } from '../support/store.js';
import { copyOf, killedStore, openReleased, releasedContents, TENANT_COUNT, upgradedContents } from './released.js';

const MESSAGE_COUNT = 2202 + TENANT_COUNT + 1 + 100 + 2;

/** Of a store that nobody has open. */
function sortedKeysIn(path) {
  const rows = new Rows(join(path, 'data.mdb'));
  const keys = [Table.DELAYED, Table.DEAD].flatMap((table) => [...rows.allKeys([table])]);
  rows.close();
  return keys;
}

test('a killed store opens with all that the released version finds in it', async (context) => {
  const path = await killedStore(context);
  expect(readdirSync(join(path, 'side'))).toHaveLength(1);
  const released = await releasedContents(context, path);
  const { contents, errors } = await upgradedContents(path);
  expect(errors).toEqual([]);
  expect(contents).toEqual(released);

  const { jobs, out, paused, q } = contents.queues;
  expect(contents.maxBytes).toBe(50_000_000);
  expect(Object.keys(contents.queues)).toHaveLength(TENANT_COUNT + 4);
  expect(jobs).toMatchObject({ waiting: 1002, delayed: 1000, dead: 200, totals: { pushed: 2302, delivered: 100 } });
  expect(jobs.messages.slice(0, 2).map(({ data }) => data)).toEqual(['running 0', 'running 1']);
  expect(jobs.letters[0].error).toMatchObject({ name: 'RangeError', message: 'No luck with dead 1.' });
  expect(jobs.history.length).toBeGreaterThan(0);
  expect(out).toMatchObject({ active: 0, waiting: 100 });
  expect(paused).toMatchObject({ paused: true, waiting: 1 });
  expect(q.messages.map(({ data }) => data)).toEqual(['in a lane', 's'.repeat(40_000)]);
});

test('its work goes on: a batch in doubt arrives once, every job runs, and the overflow policy holds', async (context) => {
  const server = await upRedis();
  const path = await killedStore(context, server.url);
  expect(await numbersIn(server.client(), 'out')).toEqual(range(50));
  const { store, events } = await openStore({ path });
  store.queue('out').forward(redisList({ url: server.url, key: 'out', command: 'RPUSH' }));
  await store.queue('out').onEmpty();
  expect(await numbersIn(server.client(), 'out')).toEqual(range(100));

  const jobs = store.queue('jobs');
  expect([await jobs.retryDead(), await jobs.promoteDelayed()]).toEqual([200, 1000]);
  const ran = [];
  jobs.consume(({ data }) => void ran.push(data), { attempts: 5 });
  await jobs.onEmpty();
  expect([ran.length, new Set(ran).size]).toEqual([2202, 2202]);

  for (const _ of range(60)) store.queue('flood').push(Buffer.alloc(2 ** 20));
  expect((await statsOf(store, 'flood')).dropped).toBeGreaterThan(0);
  expect(events.error).toEqual([]);
});

test('its rows are repacked unasked, and it is sound afterwards', async (context) => {
  const path = await killedStore(context);
  const released = await releasedContents(context, path);
  expect(sortedKeysIn(copyOf(path)).filter(isFormat1)).toHaveLength(1200);
  const { rowCount } = await verify(path);
  const { store } = await openStore({ path });
  // Each queue has gained an entry in an index.
  await expect.poll(async () => (await verify(path)).rowCount).toBeLessThan(rowCount + TENANT_COUNT - 1150);
  await store.close();
  expect(sortedKeysIn(copyOf(path)).filter(isFormat1)).toEqual([]);
  expect(await verify(path)).toMatchObject({ ok: true, live: false, messageCount: MESSAGE_COUNT });
  expect((await upgradedContents(path)).contents).toEqual(released);
});

test('verify changes nothing, and the released version still opens the store', async (context) => {
  const path = await killedStore(context);
  const digests = digestsOf(path);
  expect(await verify(path)).toMatchObject({ ok: true, messageCount: MESSAGE_COUNT });
  expect(digestsOf(path)).toEqual(digests);
  expect(await (await openReleased(context, { path })).events()).toEqual([]);
});

const DAMAGE = {
  nothing() {},
  'the row of a queue'(file, salt) {
    for (const [{ bytes }, position] of valuesIn(file, salt)) {
      if (bytes.includes('"name":"tenant-7"')) overwrite(file, position + 60, Buffer.from('####'));
    }
  },
  "LMDB's header": (file) => overwrite(file, 0, Buffer.alloc(8192)),
};

test.for(Object.keys(DAMAGE))('salvage keeps every message, with damage to %s', async (what, context) => {
  const path = await killedStore(context);
  const released = await releasedContents(context, path);
  DAMAGE[what](join(path, 'data.mdb'), saltOf(readIdentity(path)));
  expect(await salvage(path)).toMatchObject({ ok: true, rebuilt: what !== 'nothing', lostCount: 0 });
  expect(await verify(path)).toMatchObject({ ok: true, messageCount: MESSAGE_COUNT });
  // A queue that has lost its row gets its name back when it is next used.
  const { store } = await openStore({ path });
  expect(await store.queue('tenant-7').peek()).toMatchObject([{ data: 7 }]);
  const { contents, errors } = await upgradedContents(path);
  const idsIn = ({ queues }) =>
    Object.values(queues).flatMap(({ messages, letters }) => [...messages, ...letters].map(({ id }) => id));
  expect(errors).toEqual([]);
  expect(idsIn(contents).sort()).toEqual(idsIn(released).sort());
  expect(contents.queues.jobs).toEqual(released.queues.jobs);
});

test('the migration reads and writes no message, so its time does not depend on the backlog', async (context) => {
  const path = tempFolder();
  const peer = await openReleased(context, { path, maxWaitMs: 30_000 });
  await peer.run(async ({ store, queue }) => {
    for (let number = 0; number < 100_000; number++) queue.push(number, { delayMs: number % 20 ? 0 : 1e9 + number });
    await store.close();
  });
  const spies = ['get', 'put', 'keys'].map((method) => vi.spyOn(Rows.prototype, method));
  onTestFinished(() => void vi.restoreAllMocks());
  const dataFile = await openDataFile(path, () => {});
  const [got, put] = spies.map(({ mock }) => mock.calls.map(([key]) => key));
  const touched = [...got, ...put, ...spies[2].mock.results.flatMap(({ value }) => value)];
  expect(dataFile.rows.getJson([Table.STORE, 0])).toMatchObject({
    format: 2,
    sums: { backlogCount: 95_000, delayedCount: 5000 },
  });
  dataFile.close();
  expect(touched.filter(holdsRecords)).toEqual([]);
  expect(touched.length).toBeLessThan(20);
});
