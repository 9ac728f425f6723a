import { spawnSync } from 'node:child_process';
import { setTimeout as sleep } from 'node:timers/promises';
import { UnrecoverableError } from 'spillway';
import { describe, expect, test, vi } from 'vitest';
import { need } from '../support/need.js';
import { range } from '../support/store.js';
import { AT_ONCE, ascending, latch, openJobs } from './support.js';

const failing = () => {
  throw new Error('no');
};

describe('running', () => {
  test('a job has what was pushed', async () => {
    const { queue } = await openJobs();
    const before = Date.now();
    const id = queue.push({ to: 'é' }, { name: 'welcome', headers: { trace: 7 } });
    const job = await new Promise((resolve) => queue.consume(resolve));
    expect(job).toMatchObject({ id, data: { to: 'é' }, name: 'welcome', headers: { trace: 7 }, attempt: 1 });
    expect(job.enqueuedAt).toBeGreaterThanOrEqual(before);
    expect(job.signal.aborted).toBe(false);
  });

  test('one consumer runs every job once, in order, and lets timers run meanwhile', async () => {
    const { queue, stats } = await openJobs();
    queue.pushMany(range(50_000));
    const seen = [];
    let seenAtTimer = Infinity;
    queue.consume(({ data }) => {
      if (seen.push(data) === 1) setTimeout(() => (seenAtTimer = seen.length));
    });
    await queue.onEmpty();
    expect(seen).toEqual(range(50_000));
    expect(seenAtTimer).toBeLessThan(50_000);
    expect(await stats()).toMatchObject({
      waiting: 0,
      active: 0,
      usedBytes: 0,
      totals: { delivered: 50_000, retried: 0 },
    });
  });

  test.each([1, 7, 3000])('concurrency %i is reached and never passed', async (concurrency) => {
    const { queue, stats } = await openJobs();
    const gate = latch();
    let running = 0;
    let most = 0;
    queue.pushMany(range(concurrency * 3));
    queue.consume(
      async () => {
        most = Math.max(most, ++running);
        await gate.opened;
        await sleep(1);
        running--;
      },
      { concurrency },
    );
    await expect.poll(() => running).toBe(concurrency);
    expect(await stats()).toMatchObject({ active: concurrency, waiting: concurrency * 2 });
    gate.open();
    await queue.onEmpty();
    expect(most).toBe(concurrency);
  });

  test('large jobs fill every slot', async () => {
    const { queue } = await openJobs();
    const gate = latch();
    const sizes = [];
    for (const n of range(6)) queue.push(Buffer.alloc(2 ** 21 + n));
    queue.consume(({ data }) => sizes.push(data.length - 2 ** 21) && gate.opened, { concurrency: 6 });
    await expect.poll(() => sizes).toEqual(range(6));
    gate.open();
    await queue.onEmpty();
  });

  test('onEmpty waits for jobs that jobs push', async () => {
    const { queue } = await openJobs();
    let runs = 0;
    queue.consume(({ data }) => ++runs && data > 1 && queue.push(data - 1));
    queue.push(200);
    await queue.onEmpty();
    expect(runs).toBe(200);
  });

  test('types flow from the queue to its handlers', () => {
    need("TypeScript's native compiler");
    const flags = [
      '--ignoreConfig',
      '--noEmit',
      '--strict',
      '--skipLibCheck',
      '--module',
      'nodenext',
      '--types',
      'node',
    ];
    const args = ['node_modules/typescript/bin/tsc', ...flags, 'test/jobs/fixtures/types.mts'];
    const { status, stdout } = spawnSync(process.execPath, args, { encoding: 'utf8' });
    expect({ status, stdout }).toEqual({ status: 0, stdout: '' });
  });
});

describe('scheduling', () => {
  test('lower priorities go first, each in the order pushed', async () => {
    const { queue } = await openJobs();
    const jobs = range(3000).map((n) => ({ n, priority: [0, 127, -128, 1, -1][n % 5] }));
    for (const job of jobs) queue.push(job, { priority: job.priority });
    const seen = [];
    queue.consume(({ data }) => seen.push(data));
    await queue.onEmpty();
    expect(seen).toEqual(jobs.toSorted((left, right) => left.priority - right.priority));
  });

  test('a delayed job never starts early, and holds up nothing', async () => {
    const { queue, stats } = await openJobs();
    const lateness = [];
    queue.consume(({ data }) => lateness.push(Date.now() - data));
    queue.push(Number.MAX_SAFE_INTEGER, { delayMs: 3_600_000 });
    for (const delayMs of range(300)) queue.push(Date.now() + delayMs, { delayMs });
    await expect.poll(() => lateness.length).toBe(300);
    expect(Math.min(...lateness)).toBeGreaterThanOrEqual(0);
    expect(await stats()).toMatchObject({ delayed: 1, waiting: 0 });
    expect(await queue.promoteDelayed()).toBe(1);
    await expect.poll(() => lateness.length).toBe(301);
  });

  test('a rate limit holds over a restart', async () => {
    const first = await openJobs();
    const beforeMs = Date.now();
    const start = ({ queue }) => new Promise((resolve) => queue.consume(resolve, { maxPerSecond: 0.4 }));
    first.queue.push(1);
    await start(first);
    await first.store.close();
    const second = await openJobs({ path: first.path });
    second.queue.push(2);
    await start(second);
    expect(Date.now() - beforeMs).toBeGreaterThan(2490);
  });

  test('an expired job is dropped and reported, but a running one is left to finish', async () => {
    const { queue, stats, events } = await openJobs();
    const gate = latch();
    const seen = [];
    queue.consume(({ data }) => seen.push(data) && gate.opened);
    queue.push('running', { ttlMs: 1000 });
    queue.push('expired', { ttlMs: 1000 });
    queue.push('kept');
    await expect.poll(() => events.drop).toEqual([{ queue: 'jobs', count: 1, reason: 'expired' }]);
    gate.open();
    await queue.onEmpty();
    expect(seen).toEqual(['running', 'kept']);
    expect((await stats()).totals).toMatchObject({ delivered: 2, dropped: 1 });
  });
});

describe('prefetched jobs', () => {
  /** A consumer that has learnt that jobs are quick, and is now inside a slow one with 50 more in hand. */
  async function stuckWithPrefetch(options) {
    const jobs = await openJobs();
    const gate = latch();
    const seen = [];
    const consumer = jobs.queue.consume(({ data }) => data !== 'quick' && seen.push(data) === 1 && gate.opened);
    jobs.queue.pushMany(range(5000).fill('quick'));
    await jobs.queue.onEmpty();
    await jobs.queue.pause();
    jobs.queue.push('slow');
    jobs.queue.pushMany(range(50), options);
    await jobs.store.stats();
    await jobs.queue.resume();
    await expect.poll(() => seen).toEqual(['slow']);
    const finish = async () => {
      gate.open();
      await jobs.queue.onEmpty();
      return seen.slice(1);
    };
    return { ...jobs, consumer, finish };
  }

  test('count as waiting', async () => {
    const { queue, stats, finish } = await stuckWithPrefetch();
    expect(await stats()).toMatchObject({ active: 1, waiting: 50 });
    expect((await queue.peek()).map(({ state }) => state)).toEqual(['active', ...range(50).fill('waiting')]);
    expect(await finish()).toEqual(range(50));
  });

  test('are overtaken by an urgent one', async () => {
    const { store, queue, finish } = await stuckWithPrefetch();
    queue.push('urgent', { priority: -1 });
    await store.stats();
    expect(await finish()).toEqual(['urgent', ...range(50)]);
  });

  test('are purged', async () => {
    const { queue, finish } = await stuckWithPrefetch();
    expect(await queue.purge({ state: 'waiting' })).toBe(50);
    expect(await finish()).toEqual([]);
  });

  test('expire', async () => {
    const { stats, finish } = await stuckWithPrefetch({ ttlMs: 500 });
    await expect.poll(stats).toMatchObject({ dropped: 50 });
    expect(await finish()).toEqual([]);
  });

  test.each(['queue', 'consumer'])('do not start once the %s is paused', async (which) => {
    const stuck = await stuckWithPrefetch();
    await stuck[which].pause();
    const finished = stuck.finish();
    await expect.poll(stuck.stats).toMatchObject({ active: 0, waiting: 50 });
    await stuck[which].resume();
    expect(await finished).toEqual(range(50));
  });

  test('go to an idle consumer', async () => {
    const { queue, finish } = await stuckWithPrefetch();
    const taken = [];
    queue.consume(({ data }) => taken.push(data));
    await expect.poll(() => ascending(taken)).toEqual(range(50));
    expect(await finish()).toEqual([]);
  });
});

describe('retries', () => {
  test.each([
    ['fixed', { type: 'fixed', delayMs: 40 }, [40, 40, 40]],
    ['exponential', { type: 'exponential', delayMs: 30 }, [30, 60, 120]],
    ['a function', (attempt, error) => (error.message === 'no' ? 100 / attempt : 0), [100, 50, 33]],
  ])('backoff: %s', async (_, backoff, waits) => {
    const { queue } = await openJobs();
    const runs = [];
    queue.push('x');
    queue.consume(({ attempt }) => runs.push({ attempt, at: Date.now() }) && failing(), { attempts: 4, backoff });
    await queue.onEmpty();
    expect(runs.map(({ attempt }) => attempt)).toEqual([1, 2, 3, 4]);
    for (const [index, waitMs] of waits.entries())
      expect(runs[index + 1].at - runs[index].at).toBeGreaterThanOrEqual(waitMs);
  });

  test('by default there are three attempts, one and then two seconds apart', async () => {
    const { queue, stats } = await openJobs();
    const failures = [];
    queue.push('x');
    queue.consume(() => failures.push(Date.now()) && failing());
    for (const [index, waitMs] of [1000, 2000].entries()) {
      await expect.poll(stats).toMatchObject({ delayed: 1, totals: { retried: index + 1 } });
      const [{ dueAt }] = await queue.peek();
      expect(dueAt - failures[index]).toBeGreaterThanOrEqual(waitMs);
      expect(dueAt).toBeLessThanOrEqual(Date.now() + waitMs);
      await queue.promoteDelayed();
    }
    await expect.poll(() => queue.deadLetters()).toMatchObject([{ attempts: 3 }]);
  });

  test.each([[() => Number.NaN], [() => -1], [failing], [async () => 5]])(
    'a faulty backoff function is reported, and the job is kept (%#)',
    async (backoff) => {
      const { queue, stats, events } = await openJobs();
      queue.push('x');
      queue.consume(failing, { backoff });
      await expect.poll(stats).toMatchObject({ delayed: 1 });
      expect(events.error[0].code).toBe('ERR_INVALID_OPTION');
    },
  );

  test.each(['returns', 'throws'])(
    'a run that times out overlaps nothing, and has failed though it %s',
    async (how) => {
      const { queue, stats } = await openJobs();
      const steps = [];
      queue.push('x');
      const handler = async ({ signal }) => {
        steps.push('start');
        await sleep(150);
        steps.push(signal.reason.code);
        if (how === 'throws') throw new UnrecoverableError();
      };
      for (const _ of range(2)) queue.consume(handler, { timeoutMs: 20, backoff: AT_ONCE });
      await expect.poll(() => steps).toEqual(range(3).flatMap(() => ['start', 'ERR_JOB_TIMEOUT']));
      expect(await stats()).toMatchObject({ dead: 1, totals: { delivered: 0, retried: 2 } });
    },
  );

  test('a handler that never ends gives up its slot and its job after the grace', async () => {
    const { queue } = await openJobs();
    const attempts = [];
    queue.push('x');
    queue.consume(({ attempt }) => attempts.push(attempt) === 1 && latch().opened, { timeoutMs: 20, backoff: AT_ONCE });
    await queue.onEmpty();
    expect(attempts).toEqual([1, 2]);
  });

  test('closing during the grace does not undo the timeout', async () => {
    const { queue } = await openJobs();
    const aborted = latch();
    queue.push('x');
    const consumer = queue.consume(({ signal }) => new Promise(() => signal.addEventListener('abort', aborted.open)), {
      timeoutMs: 20,
    });
    await aborted.opened;
    await consumer.close({ timeoutMs: 0 });
    expect(await queue.peek()).toMatchObject([{ state: 'delayed', attempts: 1 }]);
  });

  test('thousands of failures each use exactly their attempts', async () => {
    const { queue, stats } = await openJobs();
    const runs = range(6000).fill(0);
    queue.pushMany(range(6000));
    queue.consume(({ data }) => ++runs[data] <= data % 4 && failing(), { concurrency: 50, backoff: AT_ONCE });
    await queue.onEmpty();
    expect(runs).toEqual(range(6000).map((n) => Math.min(3, (n % 4) + 1)));
    expect((await stats()).totals).toMatchObject({ delivered: 4500, dead: 1500, retried: 7500 });
  });
});

describe('dead letters', () => {
  test('keep the error, the stack, the attempts and the times', async () => {
    const { queue, events } = await openJobs();
    const id = queue.push({ n: 1 }, { name: 'n', priority: 3 });
    const error = Object.assign(new RangeError('too far'), { code: 'E_FAR' });
    queue.consume(() => Promise.reject(error), { attempts: 2, backoff: AT_ONCE });
    await queue.onEmpty();
    const [letter] = await queue.deadLetters();
    expect(letter).toMatchObject({ id, data: { n: 1 }, name: 'n', priority: 3, attempts: 2, state: 'dead' });
    expect(letter.error).toEqual({ name: 'RangeError', message: 'too far', code: 'E_FAR', stack: error.stack });
    expect(letter.failedAt).toBeGreaterThanOrEqual(letter.enqueuedAt);
    expect(events.dead).toEqual([{ queue: 'jobs', id, reason: 'too far' }]);
  });

  test('UnrecoverableError skips the retries', async () => {
    const { queue } = await openJobs();
    queue.push('x');
    queue.consume(() => Promise.reject(new UnrecoverableError('bad address')));
    await queue.onEmpty();
    expect(await queue.deadLetters()).toMatchObject([
      { attempts: 1, error: { name: 'UnrecoverableError', message: 'bad address' } },
    ]);
  });

  test('keep the reason, wherever it is', async () => {
    const { queue } = await openJobs();
    const loop = new Error('loop');
    loop.cause = loop;
    const refused = new AggregateError([new Error('refused ::1'), new Error('refused 127.0.0.1')]);
    const cases = [
      [
        new TypeError('fetch failed', { cause: refused }),
        'fetch failed: AggregateError: refused ::1; refused 127.0.0.1',
      ],
      [new Error('saving: full', { cause: new Error('full') }), 'saving: full'],
      [new Error('bad', { cause: { status: 503 } }), 'bad: { status: 503 }'],
      [{ status: 429, body: { wait: 3 } }, '{ status: 429, body: { wait: 3 } }'],
      [{ message: 'plain', cause: 'text' }, 'plain: text'],
      [loop, 'loop'],
    ];
    queue.pushMany(range(cases.length));
    queue.consume(({ data }) => Promise.reject(cases[data][0]), { attempts: 1 });
    await queue.onEmpty();
    expect((await queue.deadLetters()).map(({ error }) => error.message)).toEqual(cases.map(([, reason]) => reason));
  });

  test('anything may be thrown', async () => {
    const { queue } = await openJobs();
    const huge = Object.assign(new Error('\0'.repeat(1e5)), { name: '\0'.repeat(1e5), code: '\ud800'.repeat(1e5) });
    const thrown = [undefined, null, 7n, Symbol('s'), Object.create(null), huge];
    queue.pushMany(range(thrown.length));
    queue.consume(({ data }) => Promise.reject(thrown[data]), { attempts: 1 });
    await queue.onEmpty();
    const letters = await queue.deadLetters();
    expect(letters.map(({ data, error }) => [data, typeof error.message])).toEqual(thrown.map((_, n) => [n, 'string']));
  });

  test('a record that cannot be decoded becomes one, with the reason', async () => {
    const { store, queue } = await openJobs();
    queue.push(1);
    const stringify = vi.spyOn(JSON, 'stringify').mockReturnValueOnce('{"cut off');
    queue.push({});
    stringify.mockRestore();
    store.queue('jobs', { codec: 'msgpack' }).push(2);
    const seen = [];
    queue.consume(({ data }) => seen.push(data));
    await queue.onEmpty();
    expect(seen).toEqual([1, 2]);
    const [letter] = await queue.deadLetters();
    expect(letter.error).toMatchObject({ code: 'ERR_DECODE', message: expect.stringContaining('json') });
    expect(letter.bytes.toString()).toBe('{"cut off');
  });

  test('are listed, retried and purged beyond one page', async () => {
    const { queue, stats } = await openJobs();
    const ids = queue.pushMany(range(3000).map((n) => ({ n, padding: 'x'.repeat(500) })));
    const killer = queue.consume(failing, { attempts: 1, concurrency: 8 });
    await queue.onEmpty();
    expect(await queue.deadLetters()).toHaveLength(100);
    expect((await queue.deadLetters({ limit: Infinity })).map(({ id }) => id)).toEqual(ids);

    // They die again meanwhile, and are not retried twice.
    expect(await queue.retryDead()).toBe(3000);
    await queue.onEmpty();
    expect(await stats()).toMatchObject({ dead: 3000, totals: { dead: 6000 } });
    await killer.close();

    const runs = [];
    queue.consume(({ data, attempt }) => runs.push([data.n, attempt]));
    const foreign = `${ids[2000].slice(0, 12)}${'0'.repeat(14)}`;
    expect(await queue.retryDead([...ids.slice(0, 1200), ids[0], foreign, 'nonsense'])).toBe(1200);
    await queue.onEmpty();
    expect(runs).toEqual(range(1200).map((n) => [n, 1]));
    expect(await queue.purge({ state: 'dead' })).toBe(1800);
    expect(await stats()).toMatchObject({ dead: 0, dropped: 1800, usedBytes: 0 });
  });
});

test('history has the last 100 outcomes, newest first, and outlasts the store', async () => {
  const { store, path, queue } = await openJobs();
  queue.consume(({ data }) => data === 'bad' && failing(), { attempts: 2, backoff: AT_ONCE });
  const good = queue.pushMany(range(500));
  await queue.onEmpty();
  const bad = queue.push('bad');
  await queue.onEmpty();
  const history = await queue.history();
  expect(history).toMatchObject([
    { id: bad, outcome: 'failed', attempt: 2, error: 'no' },
    { id: bad, outcome: 'retried', attempt: 1, error: 'no' },
    ...good
      .slice(-98)
      .reverse()
      .map((id) => ({ id, outcome: 'completed', attempt: 1 })),
  ]);
  await store.close();
  expect(await (await openJobs({ path })).queue.history()).toEqual(history);
});

test("a forwarder's lastError keeps the cause too", async () => {
  const { queue, stats } = await openJobs();
  queue.push('x');
  queue.forward({ send: () => Promise.reject(new TypeError('fetch failed', { cause: new Error('refused') })) });
  await expect.poll(async () => (await stats()).forwarder?.lastError).toContain('fetch failed: refused');
});

test.each(['on', 'once', 'prependListener'])('store.%s refuses an event that does not exist', async (method) => {
  const { store } = await openJobs();
  expect(() => store[method]('completed', () => {})).toThrow(/unknown event "completed". The events are down, /);
  expect(store.listenerCount('completed')).toBe(0);
});

test('bad options are refused by name, and start nothing', async () => {
  const { queue, stats } = await openJobs();
  const handler = () => {};
  queue.push('x');
  const refusals = [
    ['handler', () => queue.consume()],
    ['options', () => queue.consume(handler, 4)],
    ['"concurency"', () => queue.consume(handler, { concurency: 2 })],
    ...[0, 1.5, Infinity, '2', 10_001].map((concurrency) => [
      'concurrency',
      () => queue.consume(handler, { concurrency }),
    ]),
    ['attempts', () => queue.consume(handler, { attempts: 0 })],
    ['timeoutMs', () => queue.consume(handler, { timeoutMs: 2 ** 31 })],
    ['maxPerSecond', () => queue.consume(handler, { maxPerSecond: 0 })],
    ['backoff', () => queue.consume(handler, { backoff: 1000 })],
    ['type', () => queue.consume(handler, { backoff: { type: 'linear', delayMs: 1 } })],
    ['delayMs', () => queue.consume(handler, { backoff: { type: 'fixed' } })],
    ['batchSize', () => queue.consumeBatch(handler, { batchSize: 0 })],
    ['batchSize', () => queue.consumeBatch(handler, { batchSize: 5000, concurrency: 3 })],
    ['"concurrency"', () => queue.pull({ concurrency: 2 })],
  ];
  for (const [name, call] of refusals) {
    expect(call).toThrow(
      expect.objectContaining({ code: 'ERR_INVALID_OPTION', message: expect.stringContaining(name) }),
    );
  }
  expect(await stats()).toMatchObject({ waiting: 1, active: 0 });
});
