import { expect, test } from 'vitest';
import { idsOf, rigged } from './rigged.js';

test.each([1, 3])(
  'a job whose death may have been its last attempt absorbs no push (of %i attempts)',
  async (attempts) => {
    const { rig, client, push, run, take } = await rigged();
    const other = rig.connect(2);
    push({ dedupeKey: 'key' });
    expect(run({ attempts })).toHaveLength(1);
    rig.kill(client);
    rig.turn();
    const id = rig.push(other, 'jobs', 10, { dedupeKey: 'key' });
    expect(idsOf(take({ attempts: 1 }, other))).toEqual([id]);
  },
);

test('such a job can still be replaced', async () => {
  const { rig, client, push, run, take } = await rigged();
  const other = rig.connect(2);
  push({ dedupeKey: 'key' });
  expect(run({ attempts: 3 })).toHaveLength(1);
  rig.kill(client);
  rig.turn();
  const id = rig.push(other, 'jobs', 10, { dedupeKey: 'key', replace: true });
  expect(idsOf(take({ attempts: 3 }, other))).toEqual([id]);
  rig.turn();
  expect(idsOf(take({ attempts: 3 }, other))).toEqual([]);
});

test('such a job keeps its key for its dedupeMs', async () => {
  const { rig, client, push, run, take } = await rigged();
  const other = rig.connect(2);
  const id = push({ dedupeKey: 'key', dedupeMs: 60_000 });
  expect(run({ attempts: 3 })).toHaveLength(1);
  rig.kill(client);
  rig.turn();
  rig.push(other, 'jobs', 10, { dedupeKey: 'key' });
  expect(idsOf(take({ attempts: 3 }, other))).toEqual([id]);
});
