/**
 * A scan also finds what lies in free pages: rows that were deleted, blocks that a repacked one has taken in, and a
 * message in each row that it has ever been part of. Only its latest place counts, which is also its latest state.
 */
import { ticketAt } from '../ring/record.js';
import { Block, progressKey, RecordState } from '../wal/block.js';
import { compareKeys, holdsRecords, type Key } from '../wal/keys.js';
import { isRepacked, LOST, parseRecordRow } from '../wal/record-row.js';
import { parseJson } from '../wal/row-format.js';
import { newQueueRow, type QueueRow } from '../wal/schema.js';
import { Table } from '../wal/tables.js';
import { isGone } from '../wal/tombstones.js';
import type { Scan } from './scan.js';

/** For each row to copy, by its joined key: the indexes of its records that a newer row holds too. */
export type StaleRecords = Map<string, number[]>;

export function findStaleRecords(scan: Scan, salt: number): StaleRecords {
  const byQueue = new Map<number, Key[]>();
  for (const key of scan.keys().filter(holdsRecords)) {
    if (!byQueue.has(key[1])) byQueue.set(key[1], []);
    byQueue.get(key[1])?.push(key);
  }
  const stale: StaleRecords = new Map();
  for (const [queueKey, found] of byQueue) {
    const queue = parseJson<QueueRow>(scan.get([Table.QUEUE, queueKey])) ?? newQueueRow();
    const keys = withoutAbsorbed(
      scan,
      found.filter((key) => !isGone(key, queue)),
      salt,
    );
    const tickets = new TicketSet();
    for (const key of keys.sort((left, right) => scan.compareAge(left, right))) {
      const contents = parseRecordRow(key, scan.get(key), salt);
      const progress = key[0] === Table.BLOCK ? scan.get(progressKey(key)) : undefined;
      const states = progress?.intact ? new Block(key, contents, progress.bytes).states : undefined;
      const indexes: number[] = [];
      contents.offsets.forEach((offset, index) => {
        if (offset === LOST || states?.[index] === RecordState.DONE) return;
        if (!tickets.add(ticketAt(contents.region, offset))) indexes.push(index);
      });
      stale.set(key.join(), indexes);
    }
  }
  return stale;
}

/** `keys` are in order. */
function withoutAbsorbed(scan: Scan, keys: readonly Key[], salt: number): Key[] {
  let coveredKey: Key = [];
  return keys.filter((key) => {
    if (compareKeys(key.slice(0, 4), coveredKey) <= 0) return false;
    const last = isRepacked(key) ? parseRecordRow(key, scan.get(key), salt).addresses?.sequences.at(-1) : undefined;
    if (last !== undefined) coveredKey = [...key.slice(0, 3), last];
    return true;
  });
}

/** A bit for each ticket, since a `Set` holds only so many. */
class TicketSet {
  readonly #bits = new Map<number, number>();

  /** False if it was there already. */
  add(ticket: number): boolean {
    const bit = 1 << (ticket % 32);
    const place = Math.floor(ticket / 32);
    const bits = this.#bits.get(place) ?? 0;
    this.#bits.set(place, bits | bit);
    return (bits & bit) === 0;
  }
}
