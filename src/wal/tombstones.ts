/**
 * LMDB leaves deleted rows lying in its free pages, where a salvage that searches the file finds them. So a queue's
 * row says, in a few numbers, which of its rows are gone. It may leave some out, which then come again; it never
 * names a live one, and what it says stays true for ever.
 */

import { after, compareKeys, type Key, Table, type Tally } from './keys.js';
import type { WalContext } from './record-row.js';
import type { QueueRow } from './schema.js';

const STRAGGLERS_MAX = 32;

interface Emptied extends Tally {
  /** Every row with a lower sequence is gone. */
  emptiedAt?: number;
}

export interface BacklogTally extends Emptied {
  /** By rank: every block up to the first sequence is gone, except the stragglers that follow it. */
  gone?: Record<number, [through: number, ...stragglers: number[]]> | undefined;
}

export interface SortedTally extends Emptied {
  /** Every row that is older than `asOf` and sorts before the order and sequence is gone. */
  gone?: [asOf: number, order: number, sequence: number] | undefined;
}

function noteEmptied(context: WalContext, tally: BacklogTally | SortedTally): void {
  tally.emptiedAt = context.nextSequence();
  tally.gone = undefined;
}

/** `removed` holds, for some ranks, the highest sequence that was just removed. */
export function noteBlocksGone(
  context: WalContext,
  prefix: Key,
  tally: BacklogTally,
  removed: ReadonlyMap<number, number>,
): void {
  if (tally.count === 0) {
    noteEmptied(context, tally);
    return;
  }
  tally.gone ??= {};
  for (const [rank, sequence] of removed) {
    const through = Math.max(sequence, tally.gone[rank]?.[0] ?? 0);
    const keys = context.rows.keys([...prefix, rank], after([...prefix, rank, through]), STRAGGLERS_MAX);
    const stragglers = keys.map((key) => key[3]);
    tally.gone[rank] = [stragglers[STRAGGLERS_MAX - 1] ?? through, ...stragglers];
  }
}

export function noteSortedGone(context: WalContext, prefix: Key, tally: SortedTally): void {
  const [first] = context.rows.keys(prefix, after(prefix), 1);
  if (first) tally.gone = [context.nextSequence(), first[2], first[3]];
  else noteEmptied(context, tally);
}

/** For the key of a BLOCK, DELAYED or DEAD row. */
export function isGone([table, , place, sequence]: Key, queue: QueueRow): boolean {
  if (table === Table.BLOCK) {
    const [through = 0, ...stragglers] = queue.backlog.gone?.[place] ?? [];
    return sequence < (queue.backlog.emptiedAt ?? 0) || (sequence <= through && !stragglers.includes(sequence));
  }
  const { emptiedAt = 0, gone } = table === Table.DELAYED ? queue.delayed : queue.dead;
  return sequence < emptiedAt || (!!gone && sequence < gone[0] && compareKeys([place, sequence], gone.slice(1)) < 0);
}
