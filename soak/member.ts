/** One process of the soak, or one of its worker threads. */
import { isMainThread, type MessagePort, parentPort, Worker, workerData } from 'node:worker_threads';
import { type Setting, Work } from './work.js';

/** One for a seat that is taken terminates the worker in it. Seat 0 is the main thread. */
export type Seating = { seat: number; name: string; setting: Setting };
/** A thread answers each with its name, once it has carried it out. */
export type Order = Seating | 'settle';

type Inbox = { on(event: 'message', listener: (order: Order) => void): unknown };

async function work({ setting, name }: Seating, orders: Inbox, ready: (name: string) => void): Promise<void> {
  const started = await Work.start(setting, name);
  started.keepPushing();
  orders.on('message', async (order) => {
    if (order !== 'settle') return;
    await started.features?.settle();
    ready(name);
  });
  ready(name);
}

if (isMainThread) {
  const workers = new Map<number, Worker>();
  const ready = (name: string): unknown => process.send?.(name);
  process.on('disconnect', () => process.exit());
  process.on('message', (order: Order) => {
    if (order === 'settle') {
      for (const worker of workers.values()) worker.postMessage(order);
    } else if (order.seat === 0) {
      work(order, process, ready);
    } else {
      workers.get(order.seat)?.terminate();
      workers.set(order.seat, new Worker(new URL(import.meta.url), { workerData: order }).on('message', ready));
    }
  });
} else {
  const port = parentPort as MessagePort;
  await work(workerData, port, (name) => port.postMessage(name));
}
