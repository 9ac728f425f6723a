/** Groups and dedupe keys in such numbers that their entries are moved: see src/wal/hashed-map.ts. */
import { expect, onTestFinished, test } from 'vitest';
import { hashOf } from '../../dist/engine/keys/hash.js';
import { Budget } from '../../dist/wal/context.js';
import { HashedMap, hashAt } from '../../dist/wal/hashed-map.js';
import { PagedMap } from '../../dist/wal/paged-map.js';
import { PAGE_BYTES } from '../../dist/wal/row-format.js';
import { Table } from '../../dist/wal/tables.js';
import { Rig, statsCall } from '../model/rig.js';
import { range } from '../support/store.js';

const MOVED = 2 ** 52;
const BUCKET_SPAN = MOVED / 512;
const hashFor = (n) => hashOf(String(n))[0];

async function startRig() {
  const rig = await Rig.start();
  onTestFinished(() => rig.stop());
  return rig;
}

/** Names whose hashes share a bucket, so that a few hundred do what a flood does. */
function crowdedNames(count) {
  const names = [];
  for (let n = 0; names.length < count; n++) if (hashOf(`"${n}"`)[0] < BUCKET_SPAN) names.push(String(n));
  return names;
}

const countMovedPages = ({ rows }, table) => [...rows.allKeys([table])].filter((key) => key[2] >= MOVED).length;

// Each count makes a map of more pages than a turn may change. If nothing moved, a key would cost over half a page.
test.each([
  ['dedupeKey', 400_000],
  ['group', 700_000],
])('in a flood, each new %s costs a fraction of a page', async (option, count) => {
  const rig = await startRig();
  const client = rig.connect(1, 4 * 2 ** 20);
  const lastCount = count / 4;
  let touchedBytes = 0;
  for (let n = 0; n < count; ) {
    while (n < count && rig.push(client, 'jobs', 5, { [option]: String(n) })) n++;
    do {
      rig.turn();
      if (n > count - lastCount) touchedBytes += rig.rows.touchedBytes;
    } while (rig.engine.hasUnread());
  }
  expect(touchedBytes / PAGE_BYTES / lastCount).toBeLessThan(0.6);
  expect(rig.verify()).toMatchObject({ messageCount: count, problems: [] });
});

test('a map that format 2 wrote is read whole while its entries move, with and without filters', async () => {
  const { rows } = await startRig();
  const tally = { count: 0 };
  const openPages = () => new PagedMap({ rows }, [Table.GROUP, 1], 2, tally, () => {});
  const crowded = (n) => (hashFor(n) % (2 * BUCKET_SPAN)) + (n % 2) * (MOVED - 2 * BUCKET_SPAN);
  const model = new Map(range(3000).map((n) => [crowded(n), n]));
  rows.transact(() => {
    const old = openPages();
    for (const entry of model) old.set(entry);
    old.flush();
  });
  let map = new HashedMap(openPages());
  for (let turn = 0; turn < 12; turn++) {
    if (turn % 4 === 3) map = new HashedMap(openPages());
    rows.transact(() => {
      for (const step of range(2000)) {
        const hash = crowded(hashFor(`${turn} ${step}`) % 9000);
        expect(map.getField(hash, 1)).toBe(model.get(hash));
        for (const each of [map, model]) if (step % 4 === 0) each.delete(hash);
        if (step % 4 === 0) continue;
        map.set([hash, step]);
        model.set(hash, step);
      }
      map.pages.flush();
    });
  }
  const found = new Map();
  map.pages.sweep(0, new Budget(Infinity), (fields, at) => !!found.set(hashAt(fields, at), fields[at + 1]));
  expect(found).toEqual(model);
  expect(tally.count).toBe(model.size);
  expect(countMovedPages({ rows }, Table.GROUP)).toBeGreaterThan(20);
});

test.each(['before', 'after'])('moved keys and groups hold through a kill %s the commit', async (moment) => {
  const rig = await startRig();
  const client = rig.connect(1, 2 ** 20);
  rig.turn();
  const names = crowdedNames(600);
  for (const name of names) rig.push(client, 'jobs', 5, { dedupeKey: name, group: name });
  rig.dieInTurn(moment);
  rig.restart();
  for (const name of names) {
    rig.push(client, 'jobs', 5, { dedupeKey: name });
    rig.push(client, 'jobs', 5, { group: name });
  }
  rig.turn(statsCall('jobs'));
  const [queueKey] = rig.rows.allKeys([Table.QUEUE]);
  const { backlog, keys } = rig.rows.getJson(queueKey);
  expect(backlog).toMatchObject({ count: 1200, parkedCount: 600 });
  expect(keys).toMatchObject({ groups: { count: 600 }, dedupe: { count: 600 } });
  for (const table of [Table.DEDUPE, Table.GROUP]) expect(countMovedPages(rig, table)).toBeGreaterThan(0);
  expect([...rig.verify().problems, ...rig.errors]).toEqual([]);
});

test('taken keys are listed by their own hashes, and none is missed if they move meanwhile', async () => {
  const rig = await startRig();
  const taken = range(2000).map((n) => [hashFor(n) % (4 * BUCKET_SPAN), n, rig.wallMs + 60_000]);
  rig.turn(['takeKeys', { queue: 'jobs', keys: taken.slice(0, 1000) }]);
  const listed = [];
  for (let from = 0; from !== undefined; ) {
    const [page] = rig.turn(['takenKeys', { queue: 'jobs', from }]);
    if (from === 0) rig.turn(['takeKeys', { queue: 'jobs', keys: taken.slice(1000) }]);
    listed.push(...page.keys);
    from = page.next;
  }
  expect(countMovedPages(rig, Table.DEDUPE)).toBeGreaterThan(0);
  expect(listed).toEqual(expect.arrayContaining(taken.slice(0, 1000)));
});
