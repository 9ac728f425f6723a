/** What is left of a store that has handed everything over: its settings and those of its queues. */
import type { Holds } from '../base/parcel.js';
import { noteUnscheduled, readUnscheduled, writeHolds } from './holds.js';
import { STORE_KEY } from './keys.js';
import { putUnloaded } from './queue-index.js';
import type { Rows } from './rows.js';
import { newQueueRow, newSums, type QueueRow, type StoreRow } from './schema.js';
import { Table } from './tables.js';

/** Inside a transaction of each. */
export function writeEmptied(source: Rows, target: Rows, store: StoreRow, holds: Holds): void {
  const sums = newSums();
  for (const key of source.allKeys([Table.QUEUE])) {
    const { name, paused, maxBytes, overflow, keepResultsMs } = source.getJson<QueueRow>(key) ?? newQueueRow();
    putUnloaded(target, sums, key[1], { ...newQueueRow(), name, paused, maxBytes, overflow, keepResultsMs });
  }
  for (const hash of readUnscheduled(source)) noteUnscheduled(target, hash);
  writeHolds(target, holds);
  target.putJson(STORE_KEY, { ...store, sums, historyBytes: 0, largestStepBytes: undefined });
}
