import { type FailureRow, parseReference } from './failures.js';
import { after } from './keys.js';
import type { Rows } from './rows.js';
import { Table } from './tables.js';

/** Counts afresh who refers to each of a queue's errors, for a rebuild that may have lost letters or found more. */
export class FailureCounts {
  readonly #letterCounts = new Map<number, number>();

  /** `stored` is a record's `failure`. */
  add(stored: string): void {
    const { hash } = parseReference(stored);
    this.#letterCounts.set(hash, (this.#letterCounts.get(hash) ?? 0) + 1);
  }

  /** Corrects the FAILURE rows, and deletes those that nothing refers to. */
  write(rows: Rows, queueKey: number): void {
    const prefix = [Table.FAILURE, queueKey];
    const counts = new Map(this.#letterCounts);
    for (const hash of this.#letterCounts.keys()) {
      const stack = rows.getJson<FailureRow>([...prefix, hash])?.stack;
      if (stack !== undefined) counts.set(stack, (counts.get(stack) ?? 0) + 1);
    }
    for (const key of rows.keys(prefix, after(prefix), Infinity)) {
      const { bytes } = rows.getListed(key);
      const row: FailureRow = JSON.parse(bytes.toString());
      const count = counts.get(key[2]);
      if (count === undefined) rows.remove(key, bytes.length);
      else if (count !== row.count) rows.replace(key, Buffer.from(JSON.stringify({ ...row, count })), bytes.length);
    }
  }
}
