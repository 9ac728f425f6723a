/**
 * CPU-bound jobs on a pool of threads. Each thread opens the folder itself, so nothing is passed between them.
 *
 *   npm run build:tools && node build/examples/worker-pool.js
 *
 * Kill it and run it again: it takes up the jobs that are left. A job that was cut short runs again.
 */
import { pbkdf2Sync } from 'node:crypto';
import { once } from 'node:events';
import { isMainThread, parentPort, threadId, Worker } from 'node:worker_threads';
import { open } from 'spillway';

const { STORE_PATH = './data/pool', THREADS = '4', JOBS = '100' } = process.env;

const store = await open({ path: STORE_PATH });
const jobs = store.queue<{ number: number }>('hashes');

if (isMainThread) {
  const { waiting, delayed, active } = (await store.stats()).queues.hashes;
  const left = waiting + delayed + active;
  if (left > 0) console.log(`taking up ${left} jobs`);
  else jobs.pushMany(Array.from({ length: Number(JOBS) }, (_, number) => ({ number })));

  const pool = Array.from({ length: Number(THREADS) }, () => new Worker(new URL(import.meta.url)));
  const ended = pool.map((worker) => once(worker, 'exit'));
  await jobs.onEmpty();
  for (const worker of pool) worker.postMessage('stop');
  await Promise.all(ended);
} else if (parentPort) {
  jobs.consume(({ data }) => {
    const hash = pbkdf2Sync(String(data.number), 'salt', 20_000, 8, 'sha256').toString('hex');
    console.log(`job ${data.number} on thread ${threadId}: ${hash}`);
  });
  await once(parentPort, 'message');
}
await store.close();
