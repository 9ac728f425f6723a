import { AsyncLocalStorage } from 'node:async_hooks';
import { expect, test } from 'vitest';
import { startScript } from '../support/script.js';
import { range, tempFolder } from '../support/store.js';
import { openJobs } from './support.js';

async function tenantJobs(count) {
  const als = new AsyncLocalStorage();
  const opened = await als.run('open', openJobs);
  opened.queue.pushMany(range(count));
  const seen = [];
  const enter = () => {
    seen.push(als.getStore());
    als.enterWith('acme');
  };
  return { ...opened, als, seen, enter };
}

const HANDLERS = {
  'at once': (enter) => enter,
  'after an await': (enter) => async () => enter(await null),
  // biome-ignore lint/suspicious/noThenProperty: as a query builder has.
  'in a thenable': (enter) => () => ({ then: (resolve) => resolve(enter()) }),
};

test.each(Object.keys(HANDLERS))('a context that a handler enters %s does not reach the next job', async (when) => {
  for (const [method, options] of [
    ['consume', { concurrency: 2 }],
    ['consumeBatch', { batchSize: 1 }],
  ]) {
    const { als, queue, seen, enter } = await tenantJobs(20);
    als.run('consumer', () => queue[method](HANDLERS[when](enter), options));
    await queue.onEmpty();
    expect(seen).toEqual(Array(20).fill('consumer'));
  }
});

test('nor does the first context that a process ever enters', async () => {
  const script = startScript(new URL('fixtures/first-context.mjs', import.meta.url), { path: tempFolder() });
  expect(await script.ended, script.stderr).toEqual({ code: 0, signal: null });
  expect(script.lines).toEqual(Array(3).fill('undefined'));
});

test("backoff and abort listeners start from the consumer's context, on a timeout and on close", async () => {
  const { als, queue, seen, enter } = await tenantJobs(2);
  const handler = ({ signal }) => {
    als.enterWith('handler');
    return new Promise((resolve) => signal.addEventListener('abort', () => resolve(enter())));
  };
  const backoff = () => enter() ?? 0;
  const timed = als.run('consumer', () => queue.consume(handler, { timeoutMs: 20, attempts: 2, backoff }));
  await queue.onEmpty();
  await timed.close();
  queue.pushMany(range(2));
  const closed = als.run('consumer', () => queue.consume(handler, { concurrency: 2 }));
  await expect.poll(async () => (await queue.peek()).map(({ state }) => state)).toEqual(['active', 'active']);
  await als.run('closer', () => closed.close({ timeoutMs: 0 }));
  expect(seen).toEqual(Array(8).fill('consumer'));
});

test("a pull loop and its backoff function do not see each other's context", async () => {
  const { als, queue, seen, enter } = await tenantJobs(2);
  const jobs = als.run('consumer', () => queue.pull({ backoff: () => enter() ?? 60_000 }));
  for (const _ of range(2)) {
    const { value: job } = await jobs.next();
    const afterRetry = als.run('loop', () => job.retry() && als.getStore());
    expect(afterRetry).toBe('loop');
  }
  expect(seen).toEqual(['consumer', 'consumer']);
});

// Vitest fails the run on an unhandled rejection.
test.each([
  ['rejects', () => Promise.reject(new Error('no'))],
  ['resolves', async () => 0],
])('an async backoff that %s is reported, and the default is used', async (_, backoff) => {
  const { queue, events, stats } = await openJobs();
  queue.push(1);
  queue.consume(() => Promise.reject(new Error('failed')), { backoff });
  await expect.poll(stats).toMatchObject({ delayed: 1 });
  expect(events.error[0].message).toContain('backoff must return its result, not a promise');
});
