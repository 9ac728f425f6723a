import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { redisList } from 'spillway/redis';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { FORMAT_VERSION } from '../../dist/base/format.js';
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
import {
  copyOf,
  killedStore,
  killReleased,
  openReleased,
  RELEASES,
  releasedContents,
  TENANT_COUNT,
  upgradedContents,
  useKilledStores,
} from './released.js';

const MESSAGE_COUNT = 2202 + TENANT_COUNT + 1 + 100 + 2;
const killedCopy = useKilledStores();

/** Of a store that nobody has open. */
function sortedKeysIn(path) {
  const rows = new Rows(join(path, 'data.mdb'));
  const keys = [Table.DELAYED, Table.DEAD].flatMap((table) => [...rows.allKeys([table])]);
  rows.close();
  return keys;
}

const DAMAGE = {
  nothing() {},
  'the row of a queue'(file, salt) {
    for (const [{ bytes }, position] of valuesIn(file, salt)) {
      if (bytes.includes('"name":"tenant-7"')) overwrite(file, position + 60, Buffer.from('####'));
    }
  },
  "LMDB's header": (file) => overwrite(file, 0, Buffer.alloc(8192)),
};

describe.for(RELEASES)('from $version', (release) => {
  test('a killed store opens with all that the released version finds in it', async () => {
    const path = await killedStore(release);
    expect(readdirSync(join(path, 'side'))).toHaveLength(1);
    const released = await releasedContents(release, path);
    const { contents, errors } = await upgradedContents(path);
    expect(errors).toEqual([]);
    expect(contents).toEqual(released);

    const { jobs, out, paused, q } = contents.queues;
    expect(contents.maxBytes).toBe(50_000_000);
    expect(Object.keys(contents.queues)).toHaveLength(TENANT_COUNT + 4);
    expect(jobs).toMatchObject({ waiting: 1002, delayed: 1000, dead: 200, totals: { pushed: 2302, delivered: 100 } });
    expect(jobs.messages.slice(0, 2).map(({ data }) => data)).toEqual(['running 0', 'running 1']);
    expect(jobs.letters[0].error).toMatchObject({ name: 'RangeError', message: 'No luck with dead 1.' });
    expect(jobs.history).toHaveLength(100);
    expect(out).toMatchObject({ active: 0, waiting: 100 });
    expect(paused).toMatchObject({ paused: true, waiting: 1 });
    expect(q.messages.map(({ data }) => data)).toEqual(['in a lane', 's'.repeat(40_000)]);
  });

  test('its work goes on: a batch in doubt arrives once, every job runs, and the overflow policy holds', async () => {
    const server = await upRedis();
    const path = await killedStore(release, server.url);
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

  test('verify changes nothing, and the released version still opens the store', async () => {
    const { path } = await killedCopy(release);
    const digests = digestsOf(path);
    expect(await verify(path)).toMatchObject({ ok: true, messageCount: MESSAGE_COUNT });
    expect(digestsOf(path)).toEqual(digests);
    expect(await (await openReleased(release, { path })).events()).toEqual([]);
  });

  test.for(Object.keys(DAMAGE))('salvage keeps every message, with damage to %s', async (what) => {
    const { path, released } = await killedCopy(release);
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

  test('the migration reads and writes no message, so its time does not depend on the backlog', async () => {
    const path = tempFolder();
    const peer = await openReleased(release, { path, maxWaitMs: 30_000 });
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
      format: FORMAT_VERSION,
      sums: { backlogCount: 95_000, delayedCount: 5000 },
    });
    dataFile.close();
    expect(touched.filter(holdsRecords)).toEqual([]);
    expect(touched.length).toBeLessThan(20);
  });
});

test('the rows of format 1 are repacked unasked, and the store is sound afterwards', async () => {
  const [release] = RELEASES;
  const { path, released } = await killedCopy(release);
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

test.for(RELEASES.filter(({ format }) => format > 1))(
  'groups, keys, schedules and results of $version hold',
  async (release) => {
    const path = tempFolder();
    const peer = await openReleased(release, { path });
    const { id, nextAt } = await peer.run(async ({ store, queue }) => {
      const done = store.queue('done');
      done.consume(({ data }) => data * 2, { keepResultsMs: 3_600_000 });
      const id = done.push(21, { dedupeKey: 'spent', dedupeMs: 3_600_000 });
      await done.result(id);
      for (let number = 0; number < 30; number++) queue.push(number, { group: `group ${number % 3}` });
      queue.push('first', { dedupeKey: 'taken' });
      await queue.schedule('yearly', { cron: '0 0 1 1 *', timezone: 'Europe/Berlin' }, 'tick');
      return { id, nextAt: (await queue.schedules())[0].nextAt };
    });
    await killReleased(peer, path);

    const { store, events } = await openStore({ path });
    const [queue, done] = [store.queue('q'), store.queue('done')];
    queue.push('second', { dedupeKey: 'taken' });
    done.push(0, { dedupeKey: 'spent' });
    expect([await done.result(id), (await done.stats()).waiting]).toEqual([42, 0]);
    expect(await queue.schedules()).toMatchObject([{ name: 'yearly', data: 'tick', nextAt }]);
    const ended = [];
    // The earlier a job of a group, the longer it takes, so any that overlapped would end out of order.
    queue.consume(({ data }) => sleep(30 - (Number(data) || 0)).then(() => void ended.push(data)), { concurrency: 10 });
    await queue.onEmpty();
    for (const group of range(3))
      expect(ended.filter((data) => data % 3 === group)).toEqual(range(10).map((place) => 3 * place + group));
    expect([ended.filter((data) => typeof data === 'string'), events.error]).toEqual([['first'], []]);
    expect(await verify(path)).toMatchObject({ ok: true });
  },
);
