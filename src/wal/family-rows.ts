/** The rows of families. Each child's end is a row of its own, so it costs the same however many siblings it has. */
import { type ChildCounts, type EndState, stateOfEnd } from '../base/family.js';
import { ROWS_PER_TURN, type WalContext } from './context.js';
import { after, type Key, NO_VALUE } from './keys.js';
import { Table } from './tables.js';

/** About what a family's row takes, and the row of a child's end beyond its contents. */
export const FAMILY_ROW_BYTES = 256;
const END_ROW_BYTES = 96;

/** What storing an end costs a turn, in rows of messages. Ends are small, and mostly lie side by side. */
export const END_ROW_SHARE = 1 / 8;

export interface FamilyRow extends ChildCounts {
  /** The queue whose limits it counts against, and with how much. */
  queueKey: number;
  sizeBytes: number;
  /** One, unless that is yet to come from another store, has left, or was imported twice. */
  parents: [queueKey: number, ticket: number][];
  /** How many children have come to this store, alive or ended. */
  arrivedCount: number;
  /** It was made by an import, whose other files may yet be pushed. */
  isImported?: true | undefined;
  /** Its parent has left. */
  isOrphaned?: true | undefined;
}

export function newFamilyRow(queueKey: number, total: number): FamilyRow {
  return { queueKey, sizeBytes: 0, parents: [], arrivedCount: 0, total, completed: 0, dead: 0, gone: 0 };
}

export function endBytesOf(end: Uint8Array | undefined): number {
  return end ? END_ROW_BYTES + end.length : 0;
}

export function countEnd(counts: ChildCounts, end: Uint8Array | undefined, step: 1 | -1): void {
  const state: EndState | undefined = end && stateOfEnd(end);
  if (state && state !== 'retried') counts[state] += step;
}

/** The ends of all families' children. */
export class ChildEnds {
  readonly #context: WalContext;

  constructor(context: WalContext) {
    this.#context = context;
  }

  get hasSpent(): boolean {
    return this.#firstKeys([Table.SPENT_FAMILY], 1).length > 0;
  }

  /** A damaged one is reported, and deleted. */
  get(family: number, index: number): Buffer | undefined {
    const key = [Table.CHILD_END, family, index];
    const row = this.#context.rows.get(key);
    if (!row || row.intact) return row?.bytes;
    this.#context.damaged(key, row.bytes, 0);
    this.#context.rows.removeAll([Table.PART, ...key]);
    this.#context.rows.remove(key);
    return undefined;
  }

  put(family: number, index: number, end: Uint8Array, old: Uint8Array | undefined): void {
    this.#context.rows.replace([Table.CHILD_END, family, index], end, old?.length ?? 0);
  }

  /** In order. */
  *of(family: number): Generator<readonly [index: number, end: Buffer]> {
    for (const [, , index] of this.#context.rows.allKeys([Table.CHILD_END, family])) {
      const end = this.get(family, index);
      if (end) yield [index, end];
    }
  }

  /** For a family that is over. Its ends may be too many for one commit. */
  spend(family: number): void {
    this.#context.rows.put([Table.SPENT_FAMILY, family], NO_VALUE);
  }

  /** For a family that is made anew, as when its export is pushed back. */
  forgetSpent(family: number): void {
    const { rows } = this.#context;
    if (rows.remove([Table.SPENT_FAMILY, family])) rows.removeAll([Table.CHILD_END, family]);
  }

  /** Deletes up to `rowCount` rows of the families that are over. True if there may be more. */
  deleteSpent(rowCount: number): boolean {
    const { rows } = this.#context;
    let leftCount = rowCount;
    const spent = this.#firstKeys([Table.SPENT_FAMILY], ROWS_PER_TURN);
    for (const key of spent) {
      const prefix = [Table.CHILD_END, key[1]];
      // The rest of a long value first, so that no part is ever without its row.
      for (const start of [[Table.PART, ...prefix], prefix]) {
        for (const each of this.#firstKeys(start, leftCount)) leftCount -= Number(rows.remove(each));
        if (leftCount <= 0) return true;
      }
      rows.remove(key);
    }
    return spent.length === ROWS_PER_TURN;
  }

  #firstKeys(prefix: Key, limit: number): Key[] {
    return this.#context.rows.keys(prefix, after(prefix), limit);
  }
}
