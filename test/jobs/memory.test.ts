/** The heap is read after a collection, since a process's size shows little but how far V8 lets garbage grow. */
import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';
import { expect, onTestFinished, test } from 'vitest';
import { CellState, SERIAL_LIMIT } from '../../dist/ipc/board.js';
import { Rig, statsCall } from '../model/rig.js';
import { openStore, range } from '../support/store.js';

const STEP = 500;
const [WARM_COUNT, COUNT] = [20_000, 100_000];
/** An entry in a `Map` alone takes more than twice this. */
const BYTES_EACH_MAX = 12;
const keepResultsMs = 3_600_000;
const OPTIONS = {
  keys: (n) => ({ dedupeKey: `customer ${n}` }),
  groups: (n) => ({ group: `customer ${n}` }),
  results: () => ({}),
};

setFlagsFromString('--expose-gc');
const collect = runInNewContext('gc');

async function bytesKeptForEach(addStep) {
  const heaps = [];
  let added = 0;
  for (const count of [WARM_COUNT, WARM_COUNT + COUNT]) {
    for (; added < count; added += STEP) await addStep(range(STEP).map((n) => added + n));
    collect();
    heaps.push(process.memoryUsage().heapUsed);
  }
  return (heaps[1] - heaps[0]) / COUNT;
}

test.each(Object.keys(OPTIONS))("the engine's heap does not grow with %s", async (kind) => {
  const rig = await Rig.start();
  onTestFinished(() => rig.stop());
  const client = rig.connect(1, 2 ** 20);
  client.declare('jobs');
  rig.turn(['flush', {}]);
  const { holder, board } = client;
  const limits = { attempts: 1, maxPerSecond: Infinity, count: STEP, concurrency: STEP, keepResultsMs };
  let lastId = '';
  const bytes = await bytesKeptForEach((numbers) => {
    for (const n of numbers) lastId = rig.push(client, 'jobs', 5, OPTIONS[kind](n));
    rig.turn(['flush', {}]);
    if (kind !== 'results') return;
    const [{ cells, serial }] = rig.turn(['takeJobs', { queue: 'jobs', consumer: 1, holder, pid: 1, ...limits }]);
    const leases = Array.from(cells, (cell, index) => ({ cell, serial: (serial + index) % SERIAL_LIMIT }));
    for (const lease of leases) board.move(lease.cell, lease.serial, CellState.OFFERED, CellState.STARTED);
    rig.turn(...leases.map((lease) => ['finishJob', { ...lease, keepResultsMs, value: Uint8Array.of(1) }]));
  });
  const [stats, last] = rig.turn(statsCall('jobs'), ['get', { queue: 'jobs', job: { id: lastId } }]);
  expect(last.state).toBe(kind === 'results' ? 'completed' : 'waiting');
  expect(stats.queues[0][1].usedBytes).toBeGreaterThan(100 * COUNT);
  expect(bytes).toBeLessThan(BYTES_EACH_MAX);
});

test.each(Object.keys(OPTIONS))("the application's heap does not grow with %s", async (kind) => {
  const { store } = await openStore();
  const queue = store.queue('jobs');
  queue.consume(({ data }) => data, { concurrency: 100, keepResultsMs });
  const bytes = await bytesKeptForEach(async (numbers) => {
    const ids = numbers.map((n) => queue.push(n, OPTIONS[kind](n)));
    expect(await queue.result(ids.at(-1))).toBe(numbers.at(-1));
  });
  expect(bytes).toBeLessThan(BYTES_EACH_MAX);
});
