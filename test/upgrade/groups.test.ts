import { setImmediate as nextTurn } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { verify } from '../../dist/recovery/index.js';
import { openStore, range, tempFolder } from '../support/store.js';
import { killReleased, openReleased, RELEASES } from './released.js';

const [GROUP_COUNT, JOB_COUNT] = [40, 30];

/** Runs in the released version, which ran a group's jobs one at a time only within each priority. */
async function pushGroups({ store }, { groupCount, jobCount }) {
  const queue = store.queue('jobs');
  const revived = queue.push(['revived', 'last'], { group: 'revived', priority: 1 });
  queue.push(['revived', 'first'], { group: 'revived', priority: 1 });
  await queue.bury([revived]);
  await queue.retryDead();
  for (let n = 0; n < jobCount; n++) {
    for (let group = 0; group < groupCount; group++) {
      const delayMs = (n + group) % 7 === 0 ? 3_600_000 : 0;
      queue.push([group, n], { group: `g${group}`, priority: ((n * (group % 4)) % 5) - 2, delayMs });
    }
  }
  // The second of these is leased where it is parked, and is running at the kill.
  const busy = store.queue('busy');
  busy.pushMany([0, 1, 2], { group: 'g' });
  await new Promise((resolve) => busy.consume(({ data }) => data > 0 && new Promise(() => resolve())));
  await store.stats();
}

test('groups of format 2 become one line each, in the order pushed, and lose no job', async () => {
  const path = tempFolder();
  const peer = await openReleased(RELEASES[1], { path });
  await peer.run(pushGroups, { groupCount: GROUP_COUNT, jobCount: JOB_COUNT });
  await killReleased(peer, path);

  const { store } = await openStore({ path });
  const [queue, busy] = [store.queue('jobs'), store.queue('busy')];
  for (const group of range(GROUP_COUNT)) queue.push([group, JOB_COUNT], { group: `g${group}`, priority: -9 });
  await queue.promoteDelayed();
  const seen = { busy: [] };
  const running = new Set();
  let overlapCount = 0;
  const handle = async ({ data: [group, n] }) => {
    if (running.has(group)) overlapCount++;
    running.add(group);
    seen[group] = [...(seen[group] ?? []), n];
    await nextTurn();
    running.delete(group);
  };
  queue.consume(handle, { concurrency: 200 });
  busy.consume(({ data }) => seen.busy.push(data));
  await Promise.all([queue.onEmpty(), busy.onEmpty()]);
  expect(overlapCount).toBe(0);
  expect(seen).toEqual({
    ...range(GROUP_COUNT).map(() => range(JOB_COUNT + 1)),
    revived: ['first', 'last'],
    busy: [1, 2],
  });
  expect((await store.stats()).usedBytes).toBe(0);
  await store.close();
  expect((await verify(path)).problems).toEqual([]);
});
