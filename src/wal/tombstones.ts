/**
 * LMDB leaves deleted rows lying in its free pages, where a salvage that searches the file finds them. So a queue's
 * row holds tombstones that say, in a few numbers, which of its rows are gone. They may miss some, whose messages a
 * salvage then delivers again, but they never name a live row.
 */

import type { WalContext } from './context.js';
import { after, compareKeys, type Key, sequenceOf } from './keys.js';
import { type BacklogTally, type QueueRow, type SortedTally, tallyIn } from './schema.js';
import { Table } from './tables.js';

const STRAGGLERS_MAX = 32;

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

/** For the key of a row of records. */
export function isGone(key: Key, queue: QueueRow): boolean {
  const [table, , place, sequence] = key;
  if (table === Table.BLOCK) {
    const [through = 0, ...stragglers] = queue.backlog.gone?.[place] ?? [];
    return sequence < (queue.backlog.emptiedAt ?? 0) || (sequence <= through && !stragglers.includes(sequence));
  }
  const { emptiedAt = 0, gone } = tallyIn(queue, table) as SortedTally;
  const writtenAt = sequenceOf(key);
  return writtenAt < emptiedAt || (!!gone && writtenAt < gone[0] && compareKeys(key.slice(2, 4), gone.slice(1)) < 0);
}
