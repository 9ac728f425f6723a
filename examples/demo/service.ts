/** The process that gets killed: worker threads push, and the main thread forwards. */
import { once } from 'node:events';
import { appendFileSync, closeSync, constants, openSync } from 'node:fs';
import { join } from 'node:path';
import { Worker } from 'node:worker_threads';
import { type Destination, open } from 'spillway';
import { redisList } from 'spillway/redis';
import { numberOf, type Plan, readReceipts, THREADS } from './plan.js';
import type { Assignment } from './producer.js';

/** A whole destination of your own. It is at least once: a kill between the write and its confirmation repeats a batch. */
function fileDestination(path: string): Destination<string> {
  return {
    async send(messages) {
      // Without O_CREAT this throws while the file is away, and the forwarder keeps the batch.
      const file = openSync(path, constants.O_WRONLY | constants.O_APPEND);
      try {
        appendFileSync(file, messages.map(({ data }) => `${data}\n`).join(''));
      } finally {
        closeSync(file);
      }
    },
  };
}

const allowedPercent = new Int32Array(new SharedArrayBuffer(4));
const plan = JSON.parse(process.env.DEMO_PLAN as string) as Plan;
process.on('message', (percent: number) => Atomics.store(allowedPercent, 0, percent));
process.on('disconnect', () => process.exit());

const store = await open({ path: join(plan.folder, 'store') });
const queue = store.queue<string>('demo', { codec: 'raw' });
store.on('down', () => process.send?.('down'));
store.on('blocked', ({ reason }) => {
  console.error(`The destination refuses the messages: ${reason}`);
  process.exit(1);
});

// The kill may fall between a push and its receipt. Such a message is in the store, and is not pushed again.
const firstTurns = readReceipts(plan.folder);
for await (const page of queue.pages()) {
  for (const n of page.map(({ data }) => numberOf(data))) {
    if (Math.floor(n / THREADS) === firstTurns[n % THREADS]) firstTurns[n % THREADS]++;
  }
}

const { destination } = plan;
queue.forward(
  'file' in destination ? fileDestination(destination.file) : redisList({ ...destination, command: 'RPUSH' }),
);
await Promise.all(
  firstTurns.map((firstTurn, thread) => {
    const workerData: Assignment = { ...plan, thread, firstTurn, allowedPercent };
    return once(new Worker(new URL('./producer.js', import.meta.url), { workerData }), 'exit');
  }),
);
await queue.onEmpty();
await store.close();
process.disconnect();
