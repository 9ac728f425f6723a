// A pool whose workers alone open the store, and are terminated at all moments. Prints how many pushes each one made.
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { isMainThread, parentPort, Worker, workerData } from 'node:worker_threads';

const { path, count } = JSON.parse(process.env.INPUT);
const OPENING = -1;

if (isMainThread) {
  const accepted = new Int32Array(new SharedArrayBuffer(4 * count)).fill(OPENING);
  let next = 0;
  const seat = async () => {
    while (next < count) {
      const index = next++;
      const worker = new Worker(new URL(import.meta.url), { workerData: { index, accepted } });
      await once(worker, 'message');
      if (index % 2 === 0) await sleep((index * 23) % 400);
      else while (Atomics.load(accepted, index) < 1 + ((index * 131) % 2000)) await sleep(1);
      await worker.terminate();
    }
  };
  await Promise.all([seat(), seat(), seat()]);
  console.log(JSON.stringify([...accepted]));
} else {
  const { index, accepted } = workerData;
  const { open } = await import('spillway');
  // The first open binds koffi's calls, which aborts the process if its thread is terminated just then.
  await (await open({ path, laneBytes: 65_536 })).close();
  parentPort.postMessage('bound');
  const queue = (await open({ path, laneBytes: 65_536, maxWaitMs: 20_000 })).queue('q');
  for (let number = 0; ; number++) {
    queue.push([index, number]);
    Atomics.store(accepted, index, number + 1);
    if (number % 100 === 99) await sleep(1);
  }
}
