/** How long Bull Board's poll takes on large stores: `npm run build:tools && node build/bench/board.js`. */
import { once } from 'node:events';
import type { AddressInfo } from 'node:net';
import { createBullBoard } from '@bull-board/api';
import { ExpressAdapter } from '@bull-board/express';
import express from 'express';
import type { Queue, Store } from 'spillway';
import { listQueues } from 'spillway/bull-board';
import { temporaryStore } from 'spillway/testing';

const [MILLION, HOUR_MS, POLLS] = [1_000_000, 3_600_000, 7];
const VALUE = 'x'.repeat(100);

async function measure(title: string, queries: string[], fill: (queue: Queue, store: Store) => void): Promise<void> {
  const store = await temporaryStore({ maxWaitMs: 30_000 });
  fill(store.queue('q'), store);
  await store.flush();
  const serverAdapter = new ExpressAdapter();
  createBullBoard({ queues: [], serverAdapter, options: { handlerHooks: { before: listQueues(store) } } });
  const server = express().use(serverAdapter.getRouter()).listen(0, '127.0.0.1');
  await once(server, 'listening');
  for (const query of queries) {
    const timesMs: number[] = [];
    while (timesMs.length < POLLS) {
      const startMs = performance.now();
      const response = await fetch(`http://127.0.0.1:${(server.address() as AddressInfo).port}/api/queues?${query}`);
      const body = await response.text();
      if (!response.ok) throw new Error(body);
      timesMs.push(performance.now() - startMs);
    }
    console.log(`${title}, ${query}: ${timesMs.sort((left, right) => left - right)[POLLS >> 1].toFixed(0)} ms`);
  }
  server.close().closeAllConnections();
  await store.close();
}

const pagesOf = (status: string, ...pages: number[]): string[] =>
  pages.map((page) => `activeQueue=q&status=${status}&page=${page}`);

await measure('A million waiting', pagesOf('waiting', 1, 50_000, 100_000), (queue) => {
  for (let n = 0; n < MILLION; n++) queue.push(VALUE);
});
await measure('A million delayed, scattered', pagesOf('delayed', 1, 50_000, 100_000), (queue) => {
  for (let n = 0; n < MILLION; n++) queue.push(VALUE, { delayMs: HOUR_MS + ((n * 7919) % HOUR_MS) });
});
await measure('Ten messages of 16 MB', pagesOf('waiting', 1), (queue) => {
  const value = Array.from({ length: 2 * MILLION }, () => ({ a: 1 }));
  const bytes = Buffer.from(JSON.stringify(value));
  for (let n = 0; n < 10; n++) queue.pushEncoded([{ bytes, codec: 'json' }]);
});
await measure('100,000 queues with a message each', ['page=1'], (_, store) => {
  for (let n = 0; n < 100_000; n++) store.queue(`tenant-${n}`).push(VALUE);
});
