/** A flood of groups or dedupe keys beside another queue: see src/engine/queues/floods.ts. */
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { salvage, verify } from '../../dist/recovery/index.js';
import { ticketOf } from '../../dist/ring/id.js';
import { Table } from '../../dist/wal/tables.js';
import { Rig, readMessages, statsCall } from '../model/rig.js';
import { quickFolder, SteppedStore } from '../recovery/stepped-store.js';
import { junk, overwrite } from '../recovery/support.js';
import { range } from '../support/store.js';
import { jobsIn } from './rigged.js';

const MiB = 2 ** 20;
const COUNT = 8000;
const keyed = (n) => ({ dedupeKey: `key ${n}` });

async function start(laneBytes = 4 * MiB) {
  const rig = await Rig.start();
  onTestFinished(() => rig.stop());
  rig.turn(statsCall(), ['history', { queue: 'healthy' }]);
  const client = rig.connect(1, laneBytes);
  const { holder, pid } = client;
  const settings = { holder, pid, count: 9, concurrency: 9, attempts: 3, maxPerSecond: Infinity };
  const rowOf = (name) =>
    [...rig.rows.allKeys([Table.QUEUE])].map((key) => rig.rows.getJson(key)).find((row) => row.name === name);
  /** Turns until the call is answered. */
  const ask = (name, request) => {
    const call = rig.keepAsking(name, request);
    for (let left = 100; left > 0 && call.reply === undefined; left--) rig.turn();
    return call.reply;
  };
  return {
    rig,
    client,
    ask,
    takeJobs: (queue) => ['takeJobs', { ...settings, queue, consumer: queue.length }],
    flood: (optionsOf, count = COUNT) => range(count).map((n) => rig.push(client, 'flood', 10, optionsOf(n))),
    unadmittedCount: () => rowOf('flood').unadmitted?.count ?? 0,
    stats: () => ask(...statsCall('flood')).queues[0][1],
  };
}

test.each([
  ['dedupe keys', keyed],
  ['groups', (n) => ({ group: `group ${n}` })],
  ['replacements with delays', (n) => ({ ...keyed(n), replace: true, delayMs: 60_000 })],
])('a job behind a flood of %s is handed out in a turn that admits only a share of it', async (_, optionsOf) => {
  const { rig, client, flood, takeJobs, unadmittedCount, stats } = await start();
  flood(optionsOf);
  const id = rig.push(client, 'healthy', 10, keyed(0));
  const call = rig.keepAsking(...takeJobs('healthy'));
  for (const _ of range(2)) rig.turn();
  expect(jobsIn(call.reply)).toMatchObject([{ id }]);
  expect(unadmittedCount()).toBeGreaterThan(COUNT / 2);
  expect(rig.verify()).toMatchObject({ messageCount: COUNT + 1, problems: [] });
  const { waiting, delayed, totals } = stats();
  expect([waiting + delayed, totals.pushed, unadmittedCount()]).toEqual([COUNT, COUNT, 0]);
});

test('a large lane is stored whole before more of it is admitted', async () => {
  const { rig, client, flood, takeJobs, unadmittedCount } = await start(32 * MiB);
  const count = flood(keyed, 100_000).length;
  const id = rig.push(client, 'healthy', 10);
  const call = rig.keepAsking(...takeJobs('healthy'));
  rig.turn();
  const admittedCount = rig.turn() && count - unadmittedCount();
  expect([jobsIn(call.reply)[0].id, admittedCount]).toEqual([id, 2048]);
  expect(rig.verify()).toMatchObject({ messageCount: count + 1, problems: [] });
});

test('calls wait for the pushes of their own queue, and of no other', async () => {
  const { rig, client, flood, ask } = await start();
  const ids = flood(keyed);
  const get = (queue, id) => ['get', { queue, job: { id } }];
  const replies = rig.turn(
    get('healthy', rig.push(client, 'healthy', 10)),
    ['flush', {}],
    statsCall('healthy'),
    get('flood', ids.at(-1)),
    statsCall('flood'),
    statsCall(),
  );
  expect(replies.map((reply) => reply !== undefined)).toEqual([true, true, true, false, false, false]);
  expect(ask('cancel', { queue: 'flood', job: keyed(COUNT - 1) })).toBe(true);
});

test.each(['before', 'after'])('order and duplicates hold through a kill %s each commit', async (moment) => {
  const { rig, flood, ask, stats, unadmittedCount } = await start();
  const isKept = (n) => n % 10 === 0 || n < COUNT / 2;
  const ids = flood((n) => (n % 10 === 0 ? undefined : keyed(n % (COUNT / 2))));
  rig.turn();
  expect(unadmittedCount()).toBeGreaterThan(0);
  while (unadmittedCount() > 0) {
    rig.dieInTurn(moment);
    rig.restart();
    rig.turn();
  }
  const listed = readMessages(ask('list', { queue: 'flood', state: 'waiting', limit: COUNT }));
  expect(listed.map(({ id }) => id)).toEqual(ids.filter((_, n) => isKept(n)));
  expect(stats().totals).toMatchObject({ pushed: COUNT, deduplicated: COUNT - listed.length });
  expect([...rig.verify().problems, ...rig.errors]).toEqual([]);
});

test('a reader that asks after a burst finds all of it, and one that asks during it is not kept waiting', async () => {
  const { rig, flood, ask, takeJobs, unadmittedCount } = await start();
  const ids = flood((n) => ({ ...keyed(n), priority: n === COUNT - 1 ? -1 : 0 }));
  expect(jobsIn(ask(...takeJobs('flood')))[0].id).toBe(ids.at(-1));
  flood((n) => keyed(-n));
  const call = rig.keepAsking('takeJobs', { ...takeJobs('flood')[1], consumer: 99 });
  flood(keyed, 1);
  rig.turn();
  expect([jobsIn(call.reply).length > 0, unadmittedCount() > 0]).toEqual([true, true]);
});

test('a chain is admitted in one turn, also behind stored records', async () => {
  const { rig, client, flood, unadmittedCount } = await start();
  const chain = () => client.pusherOf('flood').pushMany(Array(5000).fill('x'), () => keyed('chain'));
  chain();
  flood(keyed, 10);
  chain();
  flood(keyed, 3);
  const counts = range(3).map(() => rig.turn() && unadmittedCount());
  expect(counts).toEqual([5013, 3, 0]);
});

test('unadmitted records keep their room in their own lane only, until they are admitted', async () => {
  const { rig, client, unadmittedCount, stats } = await start(MiB);
  const other = rig.connect(2, MiB);
  let count = 0;
  const fill = (pusher, queue, optionsOf) => {
    const from = count;
    while (rig.push(pusher, queue, 10, optionsOf(count))) count++;
    return count - from;
  };
  const laneCount = fill(client, 'flood', keyed);
  for (const _ of range(10)) {
    rig.turn();
    expect(unadmittedCount()).toBeLessThan(laneCount);
    expect(fill(client, 'flood', keyed)).toBeGreaterThan(1000);
  }
  expect(fill(other, 'healthy', keyed)).toBeGreaterThan(0.9 * laneCount);
  stats();
  expect(fill(client, 'flood', keyed)).toBeGreaterThan(0.9 * laneCount);
});

test('they take only a part of the room under a limit, and no message is dropped for a duplicate', async () => {
  const { rig, flood, stats, unadmittedCount } = await start();
  rig.turn(['configure', { maxBytes: MiB, overflow: 'drop-oldest' }]);
  flood((n) => keyed(n % 500), 4 * COUNT);
  let mostCount = 0;
  do {
    rig.turn();
    mostCount = Math.max(mostCount, unadmittedCount());
  } while (rig.engine.hasUnread() && mostCount < 1000);
  expect(mostCount).toBeGreaterThan(1000);
  expect(mostCount * 100).toBeLessThan(MiB / 3);
  rig.turn(['configure', { maxBytes: MiB / 8 }]);
  expect(stats()).toMatchObject({ waiting: 500, dropped: 0 });
});

test('with no other queue in use, a turn admits all that it has pages for', async () => {
  const rig = await Rig.start();
  onTestFinished(() => rig.stop());
  rig.turn();
  const client = rig.connect(1, 4 * MiB);
  for (const n of range(COUNT)) rig.push(client, 'flood', 10, keyed(n));
  expect(rig.turn(statsCall('flood'))[0].queues[0][1].waiting).toBe(COUNT);
});

test.each(['its tree', 'its raw bytes'])('a salvage from %s keeps each of them once, and in order', async (source) => {
  const folder = quickFolder();
  let store = await SteppedStore.open(folder, 1, 4 * MiB);
  store.push(['x'], 'healthy');
  const extrasOf = (n) => ({ hasKeys: true, labels: JSON.stringify(keyed(n)) });
  const tickets = range(COUNT).map((n) => ticketOf(store.push([`job ${n}.`], 'q', 0, extrasOf(n))[0]));
  for (const _ of range(2)) store.turn();
  const [key] = store.dataFile.rows.allKeys([Table.UNADMITTED]);
  expect(key).toBeDefined();
  store.dataFile.rows.transact(() => store.dataFile.rows.put([Table.HISTORY, key[1]], Buffer.from('to be spoilt')));
  store.abandon();
  const file = join(folder, 'data.mdb');
  overwrite(
    file,
    source === 'its tree' ? readFileSync(file).indexOf('to be spoilt') : 0,
    junk(source === 'its tree' ? 4 : 8192),
  );
  expect(await salvage(folder)).toMatchObject({ rebuilt: true, messageCount: COUNT + 1, lostCount: 0 });
  expect(await verify(folder)).toMatchObject({ ok: true, messageCount: COUNT + 1 });
  store = await SteppedStore.open(folder);
  const listed = store.waiting();
  store.abandon();
  expect(listed.map(({ id }) => ticketOf(id))).toEqual(tickets);
});
