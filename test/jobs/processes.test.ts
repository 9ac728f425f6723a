import { statSync, writeFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { Worker } from 'node:worker_threads';
import fc from 'fast-check';
import { describe, expect, onTestFinished, test } from 'vitest';
import { dataPath, readIdentity, saltOf } from '../../dist/folder/folder.js';
import { queueKeyOf } from '../../dist/ring/envelope.js';
import { Rows } from '../../dist/wal/rows.js';
import { Table } from '../../dist/wal/tables.js';
import { RACE_TIMEOUT_MS, times } from '../process/support.js';
import { IMPORT_MEMORY } from '../support/memory.js';
import { need } from '../support/need.js';
import { SELF_KILLED, startScript } from '../support/script.js';
import { range, tempFolder } from '../support/store.js';
import { AT_ONCE, ascending, CONSUMER, latch, numbersOf, openJobs, workplace } from './support.js';

const jobs = (count, fieldsOf = () => ({})) => range(count).map((n) => ({ n, ...fieldsOf(n) }));
const runsOf = (entries, n) => entries.filter((entry) => entry.n === n);

/** Of a closed store: how many rows of scattered due times the engine has not indexed. It leaves up to eight. */
function looseRowCount(path) {
  const rows = new Rows(dataPath(path));
  rows.salt = saltOf(readIdentity(path));
  const { index } = rows.getJson([Table.QUEUE, queueKeyOf('jobs')]);
  rows.close();
  return index.looseCount;
}

function startThread(place, settings) {
  const thread = new Worker(CONSUMER, { workerData: { ...place.input, ...settings }, stdout: true });
  onTestFinished(() => thread.terminate());
  return thread;
}

/** Restarts the consumer, as a supervisor would, until it has emptied the queue. Returns how often it died. */
async function supervise(place, settings) {
  for (let deaths = 0; deaths < 20; deaths++) {
    const script = place.start({ ...settings, untilEmpty: true });
    const { code, signal } = await script.ended;
    if (signal === SELF_KILLED.signal && code === SELF_KILLED.code && !script.stderr) continue;
    expect({ code, stderr: script.stderr }).toEqual({ code: 0, stderr: '' });
    return deaths;
  }
}

describe('a consumer that dies', () => {
  test('during job 2 of 5: jobs 2 to 5 finish after a restart', async () => {
    const place = workplace();
    await place.visit(({ queue }) => queue.pushMany(jobs(5, (n) => ({ blocks: n === 1 }))));
    const first = place.start();
    await expect.poll(() => numbersOf(place.starts())).toEqual([0, 1]);
    await first.kill();
    expect(await supervise(place, { obeys: false })).toBe(0);
    expect(place.ends().map(({ n, attempt }) => [n, attempt])).toEqual([
      [0, 1],
      [1, 2],
      [2, 1],
      [3, 1],
      [4, 1],
    ]);
    expect(await place.visit(({ stats }) => stats())).toMatchObject({ waiting: 0, active: 0, delayed: 0, dead: 0 });
  });

  test.each([
    { concurrency: 1, ownsStore: true },
    { concurrency: 4, ownsStore: true },
    { concurrency: 4, ownsStore: false },
  ])(
    'of one job makes it a dead letter after 3 runs, at no cost to the others: %o',
    async ({ concurrency, ownsStore }) => {
      const place = workplace();
      // Jobs 21 and 22 are still running whenever job 20 kills the process.
      const fieldsOf = (n) => (n === 20 ? { kills: true, sleepMs: 100 } : { sleepMs: n === 21 || n === 22 ? 500 : 0 });
      await place.visit(({ queue }) => queue.pushMany(jobs(60, fieldsOf)));
      if (!ownsStore) await openJobs({ path: place.path });
      expect(await supervise(place, { options: { concurrency } })).toBe(3);
      expect(runsOf(place.starts(), 20)).toHaveLength(3);
      expect(runsOf(place.starts(), 21).length > 1).toBe(concurrency > 1);
      expect(ascending(numbersOf(place.ends()))).toEqual(range(60).filter((n) => n !== 20));
      expect(place.starts().filter(({ n, attempt }) => n !== 20 && attempt > 1)).toEqual([]);
      const letters = await place.visit(({ queue }) => queue.deadLetters());
      expect(letters).toMatchObject([{ data: { n: 20 }, attempts: 3, error: { name: 'ConsumerDied' } }]);
    },
  );

  test.each(['process', 'thread'])('as a %s hands its job on at once, and not before', async (kind) => {
    const place = workplace();
    const { queue, stats } = await openJobs({ path: place.path });
    queue.push({ n: 0, waits: true });
    const doomed = kind === 'process' ? place.start() : startThread(place);
    await expect.poll(() => place.starts()).toHaveLength(1);
    const attempts = [];
    queue.consume(({ attempt }) => attempts.push(attempt), { backoff: { type: 'fixed', delayMs: 3_600_000 } });
    await sleep(300);
    expect([attempts, (await stats()).active]).toEqual([[], 1]);
    await (kind === 'process' ? doomed.kill() : doomed.terminate());
    await expect.poll(() => attempts).toEqual([2]);
  });

  test('with one slow job repeats none of those that finished around it', async () => {
    const place = workplace();
    await place.visit(({ queue }) => queue.pushMany(jobs(2000, (n) => ({ waits: n === 0, blocks: n === 1999 }))));
    const first = place.start({ options: { concurrency: 2 } });
    await expect.poll(() => place.starts().length).toBe(2000);
    await first.kill();
    await supervise(place, { obeys: false });
    expect(numbersOf(place.starts().slice(2000))).toEqual([0, 1999]);
  });

  test('at random moments, while jobs time out, retry and die, leaves each job in one state', {
    timeout: 4 * RACE_TIMEOUT_MS,
  }, async () => {
    const place = workplace();
    const kinds = [{}, { sleepMs: 2 }, { fails: 1 }, { fails: 99 }, { sleepMs: 60_000 }];
    const options = { concurrency: 6, timeoutMs: 25, backoff: { type: 'fixed', delayMs: 10 } };
    const pushed = [];
    const numRuns = times(50);
    for (const [round, lifeMs] of fc.sample(fc.nat(60), { seed: 5, numRuns, unbiased: true }).entries()) {
      // In turns, the consumer takes the engine with it or leaves it running.
      const { store, queue } = await openJobs({ path: place.path });
      for (const n of range(40, pushed.length)) pushed.push({ n, id: queue.push({ n, ...kinds[n % 5] }) });
      if (round % 2 === 0) await store.close();
      const script = place.start({ options });
      await script.printed('consuming');
      await sleep(lifeMs);
      await script.kill();
      await store.close();
    }
    await supervise(place, { options });

    const { queue, stats } = await openJobs({ path: place.path });
    const letters = await queue.deadLetters({ limit: Infinity });
    const dead = new Set(letters.map(({ id }) => id));
    const ended = new Set(numbersOf(place.ends()));
    expect(dead.size).toBe(letters.length);
    expect(pushed.filter(({ n, id }) => !dead.has(id) && !ended.has(n))).toEqual([]);
    expect(pushed.filter(({ n, id }) => n % 5 >= 3 && !dead.has(id))).toEqual([]);
    expect(letters.filter(({ attempts }) => attempts < 3)).toEqual([]);
    // Only a job that was running at a kill can have finished twice.
    expect(place.ends().length - ended.size).toBeLessThanOrEqual(numRuns);
    const totals = { pushed: pushed.length, delivered: pushed.length - dead.size, dead: dead.size, dropped: 0 };
    expect(await stats()).toMatchObject({ waiting: 0, delayed: 0, active: 0, totals });
  });
});

describe('several consumers', () => {
  test('a blocked thread keeps its running job, but not its prefetched ones', async () => {
    const place = workplace();
    const { queue, stats } = await openJobs({ path: place.path });
    queue.pushMany(jobs(3000, (n) => ({ blocks: n === 2000 })));
    startThread(place);
    await expect.poll(() => place.starts().length).toBe(2001);
    const taken = [];
    queue.consume(({ data, attempt }) => taken.push(attempt === 1 && data.n));
    await expect.poll(() => ascending(taken)).toEqual(range(999, 2001));
    await sleep(500);
    expect(await stats()).toMatchObject({ active: 1, waiting: 0 });
    writeFileSync(place.release, '');
    await queue.onEmpty();
    expect([numbersOf(place.ends()), taken.length]).toEqual([range(2001), 999]);
  });

  test('four processes share a backlog, and a trickle', async () => {
    const place = workplace();
    const { queue } = await openJobs({ path: place.path });
    await Promise.all(range(4).map((name) => place.start({ name }).printed('consuming')));
    const leastShare = (entries) =>
      Math.min(...range(4).map((name) => entries.filter((entry) => entry.name === name).length));
    queue.pushMany(jobs(1200, () => ({ sleepMs: 2 })));
    await queue.onEmpty();
    expect(ascending(numbersOf(place.starts()))).toEqual(range(1200));
    expect(leastShare(place.starts())).toBeGreaterThan(150);
    for (const job of jobs(40)) {
      queue.push(job);
      await queue.onEmpty();
    }
    expect(leastShare(place.starts().slice(1200))).toBeGreaterThan(3);
  });

  test('a rate limit holds across processes, and idle time earns no credit', async () => {
    const place = workplace();
    const { queue } = await openJobs({ path: place.path });
    const options = { maxPerSecond: 100, concurrency: 20 };
    await Promise.all(range(3).map((name) => place.start({ name, options }).printed('consuming')));
    await sleep(300);
    const pushedAt = Date.now();
    queue.pushMany(jobs(150));
    await queue.onEmpty();
    const starts = place.starts();
    // The burst is a twentieth of a second's worth.
    expect(
      ascending(starts.map(({ at }) => at - pushedAt)).filter((ms, index) => ms + 2 < (index + 1 - 5) * 10),
    ).toEqual([]);
    expect([starts.length, new Set(starts.map(({ name }) => name)).size]).toEqual([150, 3]);
  });

  test('jobs that are running when the owner dies run once, and their outcomes count', async () => {
    const place = workplace();
    const source = `import { open } from 'spillway';
      await open({ path: JSON.parse(process.env.INPUT).path });
      console.log('open');
      setInterval(() => {}, 1000);`;
    const owner = startScript(source, place.input);
    await owner.printed('open');
    const { queue, stats } = await openJobs({ path: place.path });
    const gates = [latch(), latch()];
    const runs = [];
    queue.pushMany(range(3000));
    queue.consume(
      async ({ data, attempt }) => {
        runs.push(`${data} ${attempt}`);
        if (data < 1000 || data > 1003 || attempt > 1) return;
        await gates[data % 2].opened;
        if (data > 1001) throw new Error('no');
      },
      { concurrency: 4, backoff: AT_ONCE },
    );
    await expect.poll(() => runs.length).toBe(1004);
    const killed = owner.kill();
    gates[0].open(); // These end while there is no engine, and the others under the next one.
    await killed;
    await expect.poll(stats).toMatchObject({ active: 2, waiting: 0, delayed: 0 });
    gates[1].open();
    await queue.onEmpty();
    expect(runs.toSorted()).toEqual([...range(3000).map((n) => `${n} 1`), '1002 2', '1003 2'].sort());
    expect((await stats()).totals).toMatchObject({ delivered: 3000, retried: 2 });
  });
});

describe('resources', () => {
  test('one slow job does not hold back the space of later ones', async () => {
    const { path, queue, stats } = await openJobs({ maxBytes: 2 ** 21 });
    const gate = latch();
    queue.consume(({ data }) => data === 'slow' && gate.opened, { concurrency: 2 });
    queue.push('slow');
    for (const _ of range(60)) {
      queue.pushMany(range(1000).fill('x'.repeat(1000)));
      await expect.poll(async () => (await stats()).usedBytes, { interval: 2 }).toBeLessThan(100);
    }
    expect(await stats()).toMatchObject({ active: 1, totals: { delivered: 60_000 } });
    expect(statSync(dataPath(path)).blocks * 512).toBeLessThan(15e6);
    gate.open();
  });

  test('a million delayed jobs are not in memory, and do not stand in the way', async () => {
    need('Linux');
    const path = tempFolder();
    const prelude = `${IMPORT_MEMORY}
      import { open } from 'spillway';
      const store = await open({ path: JSON.parse(process.env.INPUT).path, maxWaitMs: 30_000 });
      const queue = store.queue('jobs');`;
    const measure = async () => {
      const script = startScript(
        `${prelude}
        queue.push('plain');
        const { data } = await new Promise((resolve) => queue.consume(resolve));
        const { delayed } = (await store.stats()).queues.jobs;
        console.log(JSON.stringify({ data, delayed, bytes: anonymousBytes() }));
        await store.close();`,
        { path },
      );
      await script.ended;
      return JSON.parse(script.lines[0]);
    };
    const empty = await measure();
    const filler = startScript(
      `${prelude}
      for (let n = 0; n < 20_000; n++) queue.pushMany(Array(50).fill(n), { delayMs: 3_600_000 + ((n * 7919) % 1_000_000) });
      await store.close();`,
      { path },
      { flags: ['--max-old-space-size=48'] },
    );
    expect(await filler.ended, filler.stderr).toEqual({ code: 0, signal: null });
    // Indexing takes working memory, the same for any backlog, and would begin before or after the measure by chance.
    do {
      const indexer = startScript(`${prelude} await queue.stats(); setTimeout(() => store.close(), 1500);`, { path });
      expect(await indexer.ended, indexer.stderr).toEqual({ code: 0, signal: null });
    } while (looseRowCount(path) > 8);
    const full = await measure();
    expect(full).toMatchObject({ data: 'plain', delayed: 1_000_000 });
    expect(full.bytes - empty.bytes).toBeLessThan(16e6);
  });
});
