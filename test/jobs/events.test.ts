import { once } from 'node:events';
import { expect, test } from 'vitest';
import { AT_ONCE, latch, openJobs } from './support.js';

function record(consumer) {
  const heard = [];
  for (const event of ['completed', 'failed'])
    consumer.on(event, (job, detail) => heard.push([event, job.data, job.attempt, detail]));
  return heard;
}

test("a consumer tells of each of its own runs, with the handler's own value or error", async () => {
  const { queue } = await openJobs();
  const [value, error] = [{ notEncodable: 1n }, new RangeError('no')];
  const idle = queue.consume(() => {});
  idle.pause();
  const consumer = queue.consume(
    ({ attempt }) => {
      if (attempt === 1) throw error;
      return value;
    },
    { backoff: AT_ONCE },
  );
  const [heard, heardByIdle] = [record(consumer), record(idle)];
  queue.push('a');
  await queue.onEmpty();
  expect(heard).toEqual([
    ['failed', 'a', 1, error],
    ['completed', 'a', 2, value],
  ]);
  expect(heard[0][3]).toBe(error);
  expect(heard[1][3]).toBe(value);
  expect(heardByIdle).toEqual([]);
  expect(() => consumer.on('complete', () => {})).toThrow(/unknown event "complete"/);
});

test('a timeout is a failure, and a run that is postponed or cancelled has no event', async () => {
  const { queue } = await openJobs();
  const started = latch();
  const handle = (job) => {
    if (job.data === 'postponed') return job.postpone(3_600_000);
    if (job.data === 'cancelled') started.open();
    return once(job.signal, 'abort');
  };
  const patient = queue.consume(handle);
  const heard = record(patient);
  const [, cancelled] = queue.pushMany(['postponed', 'cancelled']);
  await started.opened;
  await queue.cancel(cancelled);
  await patient.close();
  expect(heard).toEqual([]);

  queue.push('slow');
  const [job, error] = await once(queue.consume(handle, { timeoutMs: 5, attempts: 1 }), 'failed');
  expect([job.data, error.code]).toEqual(['slow', 'ERR_JOB_TIMEOUT']);
});

test('a listener that throws, rejects or meddles changes no outcome, and the next listener is called', async () => {
  const { queue, events } = await openJobs();
  const consumer = queue.consume(({ data }) => (data === 'good' ? { n: 1 } : Promise.reject(new Error('bad'))), {
    attempts: 1,
  });
  consumer.on('completed', (job, value) => {
    value.n = 2;
    job.postpone(0);
    throw new Error('thrown');
  });
  consumer.on('failed', () => Promise.reject(new Error('rejected')));
  const heard = record(consumer);
  expect(await queue.request('good')).toEqual({ n: 1 });
  await expect(queue.request('bad')).rejects.toThrow('bad');
  expect(heard.map(([event]) => event)).toEqual(['completed', 'failed']);
  expect(events.error.map(({ code, message }) => `${code} ${message}`)).toEqual([
    `ERR_LISTENER A consumer's 'completed' listener failed: "thrown".`,
    `ERR_LISTENER A consumer's 'failed' listener failed: "rejected".`,
  ]);
  expect(await queue.stats()).toMatchObject({ waiting: 0, dead: 1, totals: { delivered: 1, retried: 0 } });
});

test('a batch has an event for each job', async () => {
  const { queue } = await openJobs();
  queue.pushMany(['acked', 'buried', 'left']);
  const heard = record(
    queue.consumeBatch((jobs) => {
      for (const job of jobs) if (job.data === 'acked') job.ack(7);
      for (const job of jobs) if (job.data === 'buried') job.bury('why');
    }),
  );
  await queue.onEmpty();
  expect(heard).toEqual([
    ['completed', 'acked', 1, 7],
    ['failed', 'buried', 1, 'why'],
    ['completed', 'left', 1, undefined],
  ]);
});
