/** The store's JSON rows. */
import { randomBytes } from 'node:crypto';
import { FORMAT_VERSION } from '../base/format.js';
import type { Overflow, QueueTotals } from '../base/stats.js';
import type { LaneMark } from '../ring/lane-cursor.js';
import { Table, type Tally } from './keys.js';
import type { BacklogTally, SortedTally } from './tombstones.js';

export interface StoreRow {
  format: number;
  id: string;
  maxBytes: number;
  overflow: Overflow;
  /** The last sequence given to a row. */
  sequence: number;
  /** Every record with this ticket or a higher one is still in its lane. */
  ticket: number;
  /** How far each lane has been stored. This overrides the lane's own head. */
  lanes: [index: number, position: number, ticket: number][];
  /** The kernel's boot id while an engine runs; `null` after it stopped in good order. */
  boot: string | null;
}

export interface BatchRow {
  epoch: string;
  number: number;
  onceOnly: boolean;
  /** Its messages: those records of each span that are not done. */
  spans: [rank: number, sequence: number, start: number, end: number][];
}

export interface QueueRow {
  /** `null` if the queue's declaration was lost and nobody has named it since. */
  name: string | null;
  backlog: BacklogTally;
  delayed: SortedTally;
  dead: SortedTally;
  totals: QueueTotals;
  paused: boolean;
  /** The backlog may hold messages that are not due. Without it, one that came due stays due if the clock goes back. */
  hasEarly?: true;
  forwarder: { epoch: string; holder: number } | null;
  /** Batches that a forwarder may have sent, oldest first. */
  batches: BatchRow[];
}

const DEFAULT_MAX_BYTES = 2 ** 30;

export function newStoreId(): string {
  return randomBytes(16).toString('hex');
}

export function newStoreRow(id: string): StoreRow {
  return {
    format: FORMAT_VERSION,
    id,
    maxBytes: DEFAULT_MAX_BYTES,
    overflow: 'reject',
    sequence: 0,
    ticket: 0,
    lanes: [],
    boot: null,
  };
}

export function storedMarks({ lanes }: StoreRow): Map<number, LaneMark> {
  return new Map(lanes.map(([index, position, ticket]) => [index, { position, ticket }]));
}

export function newQueueRow(): QueueRow {
  return {
    name: null,
    backlog: { count: 0, bytes: 0 },
    delayed: { count: 0, bytes: 0 },
    dead: { count: 0, bytes: 0 },
    totals: { pushed: 0, delivered: 0, retried: 0, dead: 0, dropped: 0, residenceMs: 0 },
    paused: false,
    forwarder: null,
    batches: [],
  };
}

/** The tally for the rows of the BLOCK, DELAYED or DEAD table. */
export function tallyIn(row: QueueRow, table: number): Tally {
  return table === Table.BLOCK ? row.backlog : table === Table.DELAYED ? row.delayed : row.dead;
}

export function messageCountOf({ backlog, delayed, dead }: QueueRow): number {
  return backlog.count + delayed.count + dead.count;
}
