/** A family that is half done goes through an export, a handoff or a salvage, and then ends as it would have. */
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { abandoned, spillway, spillwayJson, tempFile } from '../cli/support.js';
import { emptied, handOver, tempPlace } from '../handoff/support.js';
import { overwrite, spoil } from '../recovery/support.js';
import { openStore, range, tempFolder } from '../support/store.js';
import { childrenIn, HOUR_MS, runParents, summaryOf, take } from './support.js';

async function halfDone(store) {
  const [imports, chunks] = [store.queue('imports'), store.queue('chunks')];
  const nested = { queue: chunks, value: 'nested', options: { children: childrenIn('leaves', 2) } };
  const rest = range(2).map((n) => ({ queue: chunks, value: `<message ${n}>`, options: { group: 'g' } }));
  const delayed = { queue: 'leaves', value: 'delayed', options: { delayMs: HOUR_MS } };
  imports.push('parent', { children: [...childrenIn(chunks, 3), nested, ...rest, delayed] });
  imports.push('grouped', { group: 'g', children: childrenIn('leaves', 1) });
  await imports.cancel(imports.push('cancelled', { children: childrenIn('leaves', 1) }));
  await take(chunks, 3, (job) =>
    [() => job.ack(Buffer.from('bytes')), () => job.ack(), () => job.bury('no')][job.data](),
  );
  await chunks.purge({ state: 'dead' });
}

const WHOLE = [
  ['grouped', [0]],
  ['parent', [Buffer.from('bytes'), undefined, 'no', [0, 1], '<message 0>', '<message 1>', 'delayed']],
];

/** Returns what the parents have seen. Nothing may be left afterwards. */
async function finish(store, name = 'imports') {
  const parents = runParents(store.queue(name));
  await store.queue('leaves').promoteDelayed();
  for (const queue of [store.queue('chunks'), store.queue('leaves')])
    queue.consume(async (job) => (job.data === 'nested' ? summaryOf(await job.children()) : job.data));
  const seen = await parents;
  await store.queue('leaves').onEmpty();
  const { queues } = await store.stats();
  expect(Object.entries(queues).filter(([, { usedBytes }]) => usedBytes > 0)).toEqual([]);
  await store.close();
  expect(await spillwayJson(['verify', store.path])).toMatchObject({ ok: true });
  return seen.sort();
}

test('an export of each queue, pushed in any order and under another name', async () => {
  const from = await abandoned(halfDone);
  expect(await spillwayJson(['verify', from])).toMatchObject({ ok: true });
  const path = tempFolder();
  const { store } = await openStore({ path });
  const move = async (name, to = name) => {
    const { stdout } = await spillway(['export', from, name]);
    return (await spillwayJson(['push', path, to, tempFile(stdout)])).pushed;
  };
  expect(await move('leaves')).toBe(5);
  // These end before their parents have come.
  await take(store.queue('leaves'), 4, (job) => job.ack(job.data));
  expect([await move('chunks'), await move('imports', 'renamed')]).toEqual([3, 2]);
  expect(await finish(store, 'renamed')).toEqual(WHOLE);
});

test.each([
  ['"childOf":{"family":1,"index":2,"total":2},"codec":"json","data":1', /index must be below total/],
  ['"parentOf":{"family":1},"codec":"json","data":1', /total is required/],
  ['"endOf":{"family":1,"index":0,"total":2},"id":"x","state":"completed"', /id must be an id/],
  ['"endOf":{"family":1,"index":0,"total":2},"id":"","state":"dead"', /error/],
])('an exported line with %s is refused', async (fields, message) => {
  const { stderr } = await spillway(['push', tempFolder(), 'q', tempFile(`{"$spillway":1,${fields}}`), '--create']);
  expect(stderr).toMatch(message);
});

test('two handoffs', async () => {
  const handoff = tempPlace();
  await handOver(handoff, halfDone);
  await handOver(handoff, () => emptied(handoff));
  const { store } = await openStore({ handoff });
  await emptied(handoff);
  expect(await finish(store)).toEqual(WHOLE);
});

test('a salvage from the raw file', async () => {
  const path = await abandoned(halfDone);
  overwrite(join(path, 'data.mdb'), 0, Buffer.alloc(8192));
  expect(await spillwayJson(['salvage', path])).toMatchObject({ rebuilt: true });
  expect(await spillwayJson(['verify', path])).toMatchObject({ ok: true });
  expect(await finish((await openStore({ path })).store)).toEqual(WHOLE);
});

test.each([true, false])('a child that is lost to damage counts as gone (salvaged: %s)', async (isSalvaged) => {
  const path = await abandoned(halfDone);
  spoil(join(path, 'data.mdb'), 1);
  if (isSalvaged) expect(await spillwayJson(['salvage', path])).toMatchObject({ lostCount: 1 });
  const expected = [WHOLE[0], ['parent', WHOLE[1][1].with(5, 'ERR_DAMAGED')]];
  expect(await finish((await openStore({ path })).store)).toEqual(expected);
});

test("damage to the families' own rows loses no outcome", async () => {
  const path = await abandoned(halfDone);
  const file = join(path, 'data.mdb');
  const bytes = readFileSync(file);
  for (let at = bytes.indexOf('"parents"'); at >= 0; at = bytes.indexOf('"parents"', at + 1))
    overwrite(file, at, Buffer.from('#'));
  const { store, events } = await openStore({ path });
  expect(await finish(store)).toEqual(WHOLE);
  expect(events.error.map(({ code }) => code)).toContain('ERR_DAMAGED');
});
