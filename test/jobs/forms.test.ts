import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test } from 'vitest';
import { startScript } from '../support/script.js';
import { range } from '../support/store.js';
import { AT_ONCE, latch, openJobs, workplace } from './support.js';

describe('consumeBatch', () => {
  test.each([0, 30, 80])(
    'gives full batches in order while there is a backlog (handler of %i ms)',
    async (handlerMs) => {
      const { store, queue } = await openJobs();
      const batches = [];
      queue.consumeBatch((jobs) => batches.push(jobs.map(({ data }) => data)) && handlerMs && sleep(handlerMs));
      queue.push(0);
      await store.stats();
      await expect.poll(() => batches, { interval: 1 }).toEqual([[0]]);
      queue.pushMany(range(1000, 1));
      await queue.onEmpty();
      expect(batches.flat()).toEqual(range(1001));
      expect(batches.map(({ length }) => length)).toEqual([1, ...range(10).fill(100)]);
    },
  );

  test("the handler's outcome applies to the jobs that it has not ended", async () => {
    const { queue, stats } = await openJobs();
    const batches = [];
    queue.pushMany(['ack', 'bury', 'retry', 'rest']);
    queue.consumeBatch(
      (jobs) => {
        if (batches.push(jobs.map(({ data, attempt }) => `${data} ${attempt}`)) > 1) return;
        for (const job of jobs.splice(0, 3)) job[job.data]();
        throw new Error('no');
      },
      { backoff: AT_ONCE },
    );
    await queue.onEmpty();
    expect(batches.flat()).toEqual(['ack 1', 'bury 1', 'retry 1', 'rest 1', 'retry 2', 'rest 2']);
    expect((await stats()).totals).toMatchObject({ delivered: 3, dead: 1, retried: 2 });
  });

  test('a timeout aborts and fails every job of the batch', async () => {
    const { queue } = await openJobs();
    const signals = [];
    queue.pushMany(range(5));
    queue.consumeBatch((jobs) => signals.push(...jobs.map(({ signal }) => signal)) && latch().opened, {
      timeoutMs: 20,
      attempts: 1,
    });
    await queue.onEmpty();
    expect(signals.map(({ reason }) => reason?.code)).toEqual(range(5).fill('ERR_JOB_TIMEOUT'));
    expect((await queue.deadLetters()).map(({ error }) => error.code)).toEqual(range(5).fill('ERR_JOB_TIMEOUT'));
  });
});

describe('pull', () => {
  test('yields every job in order', async () => {
    const { queue, stats } = await openJobs();
    queue.pushMany(range(20_000));
    const seen = [];
    for await (const job of queue.pull()) {
      job.ack();
      if (seen.push(job.data) === 15_000) break;
    }
    expect(seen).toEqual(range(15_000));
    expect(await stats()).toMatchObject({ waiting: 5000, active: 0, totals: { retried: 0 } });
  });

  test('jobs may be held together and ended in any order, and only the first outcome counts', async () => {
    const { queue, stats } = await openJobs();
    queue.pushMany(range(4));
    const stream = queue.pull({ attempts: 2 });
    const jobs = (await Promise.all(range(3).map(() => stream.next()))).map(({ value }) => value);
    expect(await stats()).toMatchObject({ active: 3, waiting: 1 });
    expect(() => jobs[0].retry({ delayMs: -1 })).toThrow('delayMs');
    expect([jobs[2].bury(new Error('bad')), jobs[1].ack(), jobs[0].retry({ delayMs: 0 })]).toEqual([true, true, true]);
    expect([jobs[2].ack(), jobs[1].retry(), jobs[0].bury()]).toEqual([false, false, false]);
    expect((await stream.next()).value).toMatchObject({ data: 3 });
    const { value: again } = await stream.next();
    expect(again).toMatchObject({ data: 0, attempt: 2 });
    again.retry({ error: 'still bad' });
    expect((await queue.deadLetters()).map(({ error }) => error.message)).toEqual(['still bad', 'bad']);
  });

  test('a job that is never ended times out', async () => {
    const { queue } = await openJobs();
    queue.push('x');
    const stream = queue.pull({ timeoutMs: 20, backoff: AT_ONCE });
    const { value: first } = await stream.next();
    expect((await stream.next()).value.attempt).toBe(2);
    expect([first.signal.aborted, first.ack()]).toEqual([true, false]);
  });

  test('a loop that throws uses an attempt, so that its job cannot come first for ever', async () => {
    const { queue } = await openJobs();
    queue.push('x');
    const loop = async () => {
      for await (const job of queue.pull({ attempts: 1 })) throw new Error(job.data);
    };
    await expect(loop()).rejects.toThrow('x');
    expect(await queue.deadLetters()).toMatchObject([
      { attempts: 1, error: { message: expect.stringContaining('without ack') } },
    ]);
  });

  test('closing ends a loop that is waiting, and returns a held job for nothing', async () => {
    const { queue } = await openJobs();
    queue.push('x');
    const stream = queue.pull();
    await stream.next();
    const waiting = stream.next();
    await stream.close({ timeoutMs: 0 });
    expect(await waiting).toEqual({ done: true, value: undefined });
    expect(await queue.peek()).toMatchObject([{ state: 'waiting', attempts: 0 }]);
  });
});

describe('pause and close', () => {
  test('pausing from a handler stops after that job, and resuming goes on in order', async () => {
    const { queue, stats } = await openJobs();
    queue.pushMany(range(10_000));
    const seen = [];
    const consumer = queue.consume(({ data }) => {
      seen.push(data);
      if (data === 4999 || data % 700 === 0) consumer.pause();
      if (data % 700 === 0) consumer.resume();
    });
    await expect.poll(stats).toMatchObject({ active: 0, waiting: 5000 });
    await sleep(50);
    expect(seen).toHaveLength(5000);
    consumer.resume();
    await queue.onEmpty();
    expect(seen).toEqual(range(10_000));
  });

  test('a paused queue stays paused through a restart', async () => {
    const first = await openJobs();
    await first.queue.pause();
    first.queue.push('x');
    await first.store.close();
    const { queue, stats } = await openJobs({ path: first.path });
    queue.consume(() => {});
    await sleep(50);
    expect(await stats()).toMatchObject({ paused: true, waiting: 1 });
    await queue.resume();
    await queue.onEmpty();
  });

  test.each(['consumer', 'store'])(
    'closing the %s lets jobs finish in time, and returns the rest for nothing',
    async (which) => {
      const { store, path, queue } = await openJobs();
      const gates = [latch(), latch()];
      const signals = [];
      queue.pushMany(range(4));
      const consumer = queue.consume(({ data, signal }) => signals.push(signal) && gates[data].opened, {
        concurrency: 2,
      });
      await expect.poll(() => signals.length).toBe(2);
      const closed = { consumer, store }[which].close({ timeoutMs: 200 });
      gates[0].open();
      await closed;
      gates[1].open();
      expect(signals.map(({ reason }) => reason?.code)).toEqual([undefined, 'ERR_CLOSED']);
      const left = await (await openJobs({ path })).queue.peek();
      expect(left).toMatchObject([1, 2, 3].map((data) => ({ data, state: 'waiting', attempts: 0 })));
    },
  );

  test.each(['consumer', 'store'])('closing the %s from a handler ends after that job', async (which) => {
    const { store, path, queue } = await openJobs();
    const closed = latch();
    queue.pushMany(range(1000));
    const consumer = queue.consume(async ({ data }) => {
      if (data !== 499) return;
      closed.open({ consumer, store }[which].close({ timeoutMs: Infinity }));
      await sleep(10);
      queue.push('follow-up');
    });
    await closed.opened;
    const left = await (await openJobs({ path })).queue.peek({ limit: Infinity });
    expect(left.map(({ data }) => data)).toEqual([...range(500, 500), 'follow-up']);
  });

  test.each(['consumer', 'store'])('closing the %s gives a job more than a second by default', async (which) => {
    const { store, path, queue } = await openJobs();
    const started = latch();
    queue.push('x');
    const consumer = queue.consume(() => started.open() ?? sleep(1500));
    await started.opened;
    await { consumer, store }[which].close();
    expect(await (await openJobs({ path })).stats()).toMatchObject({ waiting: 0, totals: { delivered: 1 } });
  });

  test.each([
    ['consumer', {}],
    ['store', {}],
    ['store', { timeoutMs: 60_000 }],
  ])(
    'handlers that await closing the %s go on after the others, and their outcomes count: %o',
    async (which, options) => {
      const { store, path, queue } = await openJobs();
      const steps = [];
      const close = async (except) => ({ consumer, store })[which].close({ timeoutMs: Infinity, except });
      queue.pushMany(['returns', 'throws', 'other']);
      const consumer = queue.consume(
        async (job) => {
          const { data } = job;
          await sleep(data === 'other' ? 200 : 20);
          // In a way that no stack trace shows.
          if (data !== 'other') await new Promise((resolve) => close(job).then(resolve));
          steps.push(data);
          if (data === 'throws') throw new Error('no');
        },
        { concurrency: 3, attempts: 1, ...options },
      );
      await expect.poll(() => steps.length).toBe(3);
      await close();
      expect(steps[0]).toBe('other');
      expect(await (await openJobs({ path })).stats()).toMatchObject({ waiting: 0, dead: 1, totals: { delivered: 2 } });
    },
  );

  test("except takes a handler's batch or a loop's jobs, and nothing else", async () => {
    const { store, path, queue } = await openJobs();
    queue.pushMany(range(4));
    const stream = queue.pull();
    const held = [(await stream.next()).value, (await stream.next()).value];
    expect(() => store.close({ except: { ...held[0] } })).toThrow("except must be the handler's job");
    await stream.close({ except: held, timeoutMs: Infinity });
    expect(held.map((job) => job.ack())).toEqual([true, true]);
    const closed = latch();
    queue.consumeBatch((jobs) => store.close({ except: jobs, timeoutMs: Infinity }).then(closed.open));
    await closed.opened;
    await store.close();
    expect(await (await openJobs({ path })).stats()).toMatchObject({ waiting: 0, totals: { delivered: 4 } });
  });

  test('a handler that awaits closing and then exits has done its job', async () => {
    const place = workplace();
    const source = `import { open } from 'spillway';
      const store = await open({ path: JSON.parse(process.env.INPUT).path });
      store.queue('jobs').push('x');
      store.queue('jobs').consume(async (job) => {
        await store.close({ timeoutMs: 0, except: job });
        process.exit();
      });`;
    expect(await startScript(source, place.input).ended).toMatchObject({ code: 0 });
    expect(await place.visit(({ stats }) => stats())).toMatchObject({ waiting: 0, totals: { delivered: 1 } });
  });

  test('consumers that come and go neither lose nor repeat a job', async () => {
    const { queue } = await openJobs();
    queue.pushMany(range(30_000));
    const seen = [];
    for (const round of range(40)) {
      const consumer = queue.consume(({ data }) => seen.push(data));
      if (round % 4 > 0) await sleep(round % 4);
      await Promise.all([consumer.close(), consumer.close()]);
      consumer.resume();
    }
    queue.consume(({ data }) => seen.push(data));
    await queue.onEmpty();
    expect(seen).toEqual(range(30_000));
  });

  test('a queue is forwarded only once its consumer has closed, and a closed store starts none', async () => {
    const { store, queue } = await openJobs();
    const sent = [];
    const destination = { send: async (messages) => void sent.push(...messages.map(({ data }) => data)) };
    const consumer = queue.consume(() => {});
    expect(() => queue.forward(destination)).toThrow(expect.objectContaining({ code: 'ERR_QUEUE_MODE' }));
    await consumer.close();
    queue.forward(destination);
    queue.push('x');
    await expect.poll(() => sent).toEqual(['x']);
    await store.close();
    expect(() => queue.pull()).toThrow(expect.objectContaining({ code: 'ERR_CLOSED' }));
  });
});
