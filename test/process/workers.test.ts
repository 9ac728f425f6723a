import { expect, test } from 'vitest';
import { need } from '../support/need.js';
import { startScript } from '../support/script.js';
import { openStore, range, tempFolder } from '../support/store.js';
import { laneCount, RACE_TIMEOUT_MS, startPeer, storedIn, times } from './support.js';

test(
  'workers that alone open the store are terminated at any moment, with no hang and no loss',
  async () => {
    const path = tempFolder();
    const pool = startScript(new URL('pool.mjs', import.meta.url), { path, count: times(24) });
    expect(await pool.ended, pool.stderr).toEqual({ code: 0, signal: null });
    const accepted = JSON.parse(pool.lines[0]);
    const stored = accepted.map(() => []);
    for (const [worker, number] of await storedIn(path)) stored[worker].push(number);
    for (const [worker, numbers] of stored.entries()) {
      // The push that was under way may have been published before it could be counted.
      expect(numbers.length - Math.max(0, accepted[worker])).toBeOneOf([0, 1]);
      expect(numbers.join()).toBe(range(numbers.length).join());
    }
    // A lane is passed over while an engine is looking at it.
    expect(laneCount(path)).toBeLessThanOrEqual(7);
  },
  RACE_TIMEOUT_MS,
);

test.each([
  ['calls process.exit', (worker) => void worker.run(() => process.exit())],
  ['is terminated', (worker) => void worker.kill()],
])('the jobs of a worker that %s go to another consumer, and finished ones do not', async (_, end) => {
  const path = tempFolder();
  const worker = await startPeer('worker').open({ path });
  const queue = (await openStore({ path })).store.queue('q');
  queue.pushMany(range(20));
  await worker.run(({ queue, say }) => void queue.consume(({ data }) => data < 5 || new Promise(() => say(data))));
  await worker.said(5);
  end(worker);
  await worker.ended;
  const runs = [];
  queue.consume(({ data, attempt }) => runs.push([data, attempt]));
  await queue.onEmpty();
  expect(runs.sort(([left], [right]) => left - right)).toEqual(range(15, 5).map((job) => [job, job === 5 ? 2 : 1]));
});

test.for([
  ['its own engine', 15],
  ["another process's engine", 100],
  ['terminated workers', 12],
])(
  'cycles of open and close with %s leak nothing',
  { timeout: RACE_TIMEOUT_MS },
  async ([mode, count], { annotate }) => {
    need('Linux');
    const path = tempFolder();
    if (mode === "another process's engine") await openStore({ path });
    const input = { path, mode, count: times(count) };
    // Left to grow, the young generation alone adds over a hundred mappings.
    const flags = ['--expose-gc', '--max-semi-space-size=1'];
    const script = startScript(new URL('cycles.mjs', import.meta.url), input, { flags });
    expect([await script.ended, script.stderr]).toEqual([{ code: 0, signal: null }, '']);
    await annotate(script.lines.join('\n'));
    const [before, after] = script.lines.map((line) => JSON.parse(line));
    expect(after.storeMappings).toBe(0);
    for (const name of ['descriptors', 'threads', 'listeners']) expect(after[name], name).toBe(before[name]);
    // An engine that ended after its worker is collected by the next open, and a lane can be passed over once.
    const slack = { children: 2, files: 1, mappings: 100, diskBytes: 5e6, heapBytes: 3e6, residentBytes: 100e6 };
    for (const name of Object.keys(slack)) expect(after[name] - before[name], name).toBeLessThanOrEqual(slack[name]);
  },
);
