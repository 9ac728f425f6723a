/** One machine: pushes without end until it is told to stop, consumes, and declares the schedule. It logs with sync writes. */
import { appendFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { Queue } from 'bullmq';
import { open } from 'spillway';
import { distributed } from 'spillway/bullmq';

const { path, log, port, host } = JSON.parse(process.env.INPUT);
const write = (...entry) => appendFileSync(log, `${JSON.stringify(entry)}\n`);

const store = await open({ path });
store.on('error', () => {}).on('down', () => {});
const queue = distributed(store, new Queue('jobs', { connection: { host, port, retryStrategy: () => 50 } }), {
  stallMs: 1500,
});

queue
  .consume(
    async ({ id, schedule }) => {
      write('start', id, schedule?.tickAt);
      await sleep(5);
      write('end', id);
    },
    { concurrency: 10 },
  )
  .on('completed', ({ id }) => write('completed', id));
const pushing = setInterval(() => {
  for (const id of queue.pushMany([1, 2])) write('pushed', id);
}, 20);
process.stdin.on('data', (line) =>
  String(line).includes('close') ? store.close().then(() => process.stdin.destroy()) : clearInterval(pushing),
);
await queue.schedule('each second', { cron: '* * * * * *' }, 0);
console.log('ready');
