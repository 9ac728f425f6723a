/**
 * A retry of KafkaJS's own deals the records out to partitions anew, skips the brokers that have answered, and reports
 * success without the records that now fall to those. The producer's settings turn retries off, but a user's function
 * may ignore them. KafkaJS deals with `reduce`, so a second deal is seen there, and ends the retry.
 */
import type { KafkaRecord } from './record.js';

export function forOneTry(records: KafkaRecord[]): KafkaRecord[] {
  let dealCount = 0;
  return Object.defineProperty(records, 'reduce', {
    value(...args: Parameters<typeof records.reduce>) {
      const result = Array.prototype.reduce.apply(records, args);
      if (isDeal(result) && ++dealCount > 1) throw new Error('a request failed');
      return result;
    },
  });
}

/** Lists by partition number. A wrapper round the producer may use `reduce` for something else. */
function isDeal(result: unknown): boolean {
  if (result?.constructor !== Object) return false;
  const lists = Object.entries(result);
  return lists.length > 0 && lists.every(([partition, list]) => /^\d+$/.test(partition) && Array.isArray(list));
}
