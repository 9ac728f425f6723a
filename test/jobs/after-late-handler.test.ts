import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { openStore } from '../support/store.js';

test('the job after a handler that outlasted its own job gets the whole of timeoutMs', async () => {
  const { store } = await openStore();
  const queue = store.queue('jobs');
  // Quick jobs come first, so that the last one is prefetched by the time that the slow handler returns.
  const ids = queue.pushMany([...Array(3000).fill('quick'), 'slow', 'last']);
  queue.consumeBatch(
    async ([job]) => {
      if (job.data === 'last') await sleep(1);
      job.ack(job.data === 'last' || undefined);
      if (job.data === 'slow') await sleep(1500);
    },
    { batchSize: 1, attempts: 1, timeoutMs: 1000, keepResultsMs: 60_000 },
  );
  expect(await queue.result(ids[3001])).toBe(true);
});
