/** One process of the soak, or one of its worker threads. */
import { isMainThread, parentPort, Worker, workerData } from 'node:worker_threads';
import { type Setting, Work } from './work.js';

/** An order for a seat that is taken terminates the worker in it. Seat 0 is the main thread. */
export type Order = { seat: number; name: string; setting: Setting };

async function work({ setting, name }: Order, ready: (name: string) => void): Promise<void> {
  (await Work.start(setting, name)).keepPushing();
  ready(name);
}

if (isMainThread) {
  const workers = new Map<number, Worker>();
  const ready = (name: string): unknown => process.send?.(name);
  process.on('disconnect', () => process.exit());
  process.on('message', (order: Order) => {
    if (order.seat === 0) return work(order, ready);
    workers.get(order.seat)?.terminate();
    return workers.set(order.seat, new Worker(new URL(import.meta.url), { workerData: order }).on('message', ready));
  });
} else {
  await work(workerData, (name) => parentPort?.postMessage(name));
}
