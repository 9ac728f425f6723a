/** A worker thread of the service. It opens the store by its path and pushes its share of the input. */
import { openSync, readFileSync, writeSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { workerData } from 'node:worker_threads';
import { open } from 'spillway';
import { inputPath, messageText, type Plan, receiptPath, shareOf, THREADS } from './plan.js';

export interface Assignment extends Plan {
  thread: number;
  firstTurn: number;
  /** How far the run may go for now, in percent, so that each mishap comes mid-run on any machine. */
  allowedPercent: Int32Array;
}

/** Pushing would be over in a blink, so it pauses this often. */
const PAUSES = 400;

const { folder, total, thread, firstTurn, allowedPercent } = workerData as Assignment;
const lines = readFileSync(inputPath(folder), 'utf8').split('\n');
const receipt = openSync(receiptPath(folder, thread), 'r+');
const writeReceipt = (count: number): number => writeSync(receipt, Uint32Array.of(count), 0, 4, 0);
const share = shareOf(total, thread);

const store = await open({ path: join(folder, 'store') });
store.on('down', () => {}); // Expected here, and the main thread reports it.
const queue = store.queue<string>('demo', { codec: 'raw' });
writeReceipt(firstTurn);
for (let turn = firstTurn; turn < share; turn++) {
  while (turn * 100 >= share * Atomics.load(allowedPercent, 0)) await sleep(5);
  queue.push(messageText(lines, turn * THREADS + thread));
  writeReceipt(turn + 1);
  if (turn % Math.ceil(share / PAUSES) === 0) await sleep(8);
}
await store.close();
