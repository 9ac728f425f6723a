/** The store's JSON rows. */

import { randomBytes } from 'node:crypto';
import { FORMAT_VERSION } from '../base/format.js';
import type { Overflow, QueueTotals } from '../base/stats.js';
import type { Checkpoint } from '../ring/lane-cursor.js';
import type { Count, Tally } from './keys.js';
import { Table } from './tables.js';

export interface StoreRow {
  format: number;
  id: string;
  maxBytes: number;
  overflow: Overflow;
  /** Absent unless it was given. */
  syncIntervalMs?: number | undefined;
  /** The last sequence given to a row. */
  sequence: number;
  /** No record with this ticket or a higher one has been stored yet. */
  ticket: number;
  /** How far each lane has been stored. This overrides the lane's own head. */
  lanes: [index: number, position: number, ticket: number][];
  /** The kernel's boot id while an engine runs; `null` after it stopped in good order. */
  boot: string | null;
  sums: Sums;
  /** The size of all HISTORY rows. */
  historyBytes: number;
  /** The most that one step which cannot be split may write, since the store was empty. Absent if that is little. */
  largestStepBytes?: number | undefined;
  /** Messages may have been lost, and its families have yet to be checked against its messages. */
  doubtsFamilies?: true | undefined;
}

/** Totals over all queues, stored so that no queue has to be read to know them. */
export interface Sums {
  queueCount: number;
  backlogCount: number;
  delayedCount: number;
  deadCount: number;
  usedBytes: number;
  /** The backlogs of the queues that follow the store's `overflow`, and of those whose own is `'drop-oldest'`. */
  followingBytes: number;
  droppingBytes: number;
  /** The queues that are paused or have limits of their own. */
  configuredCount: number;
  /** What the rows of queues with no messages take. */
  idleBytes: number;
  grownBytes: number;
  resultBytes: number;
}

/** Records of one rank, by address: those first written under `sequence`, from index `start` to just before `end`. */
export type Span = readonly [rank: number, sequence: number, start: number, end: number];

export interface BatchRow {
  epoch: string;
  number: number;
  onceOnly: boolean;
  /** It was not handed out as this batch, but its messages may have been sent from a tap that is lost. */
  isMaybeSent?: true | undefined;
  /** Its messages: those records of each span that are not done. */
  spans: readonly Span[];
}

interface Emptied extends Tally {
  /** A tombstone: every row with a lower sequence is gone. */
  emptiedAt?: number | undefined;
}

export interface BacklogTally extends Emptied {
  /** How many of them wait for an earlier job of their group. */
  parkedCount?: number | undefined;
  /** Tombstones by rank: every block up to the first sequence is gone, except the stragglers that follow it. */
  gone?: Record<number, [through: number, ...stragglers: number[]]> | undefined;
  /** What repacking could save, counted since the last pass began. */
  wasteBytes?: number | undefined;
  /** The rank and sequence that a pass has reached. */
  repackFrom?: number[] | undefined;
}

export interface SortedTally extends Emptied {
  /** A tombstone: every row that is older than `asOf`, and whose key sorts before the other two, is gone. */
  gone?: [asOf: number, order: number, ticket: number] | undefined;
  /** The key of the row that is not yet full, without its table and queue. */
  tail?: number[] | undefined;
  unmergedCount?: number | undefined;
  /** No record has a higher order, and no row's first and last lie further apart. */
  highestOrder?: number | undefined;
  widestSpan?: number | undefined;
  /** Rows of format 1 may lie from this order and sequence on. */
  repackFrom?: number[] | undefined;
}

/** A row of records in the ticket index: its lowest and highest ticket, then its key without the queue. */
export type Listing = readonly number[];

/** See ticket-index.ts. It counts ordered and loose rows, mapped messages, and (`count`) the map's entries. */
export interface IndexTally extends Count {
  orderedCount: number;
  looseCount: number;
  mappedCount: number;
  /** Of the ordered rows. */
  highestTicket: number;
  sweepFrom?: number | undefined;
}

export const MEMBER_FIELDS = 5;
export const GROUP_FIELDS = 2;
export const DEDUPE_FIELDS = 4;

export interface KeysTally {
  readonly members: Count;
  readonly groups: Count;
  readonly dedupe: Count;
  readonly unblocked: Count;
  /** Holders of dedupe keys that have ended since the last pass over the keys, when the next is due, and how far it is. */
  endedCount: number;
  passAt?: number | undefined;
  passFrom?: number | undefined;
  /** Cancelled jobs whose handlers may still run, and so hold up their groups. */
  standIns?: [cell: number, serial: number, ticket: number][] | undefined;
}

export interface QueueRow {
  /** `null` if the queue's declaration was lost and nobody has named it since. */
  name: string | null;
  backlog: BacklogTally;
  delayed: SortedTally;
  dead: SortedTally;
  /** Pushes that are stored, but count as none of its messages yet. */
  unadmitted?: SortedTally | undefined;
  totals: QueueTotals;
  paused: boolean;
  /** Its own limits. Where one is absent, the store's applies. */
  maxBytes?: number | undefined;
  overflow?: Overflow | undefined;
  /** The size of its FAILURE rows. */
  failureBytes?: number | undefined;
  /** The size of its ORIGIN rows. */
  originBytes?: number | undefined;
  /** What the families of its parents take. */
  familyBytes?: number | undefined;
  /** What retries and dead letters have added past a limit. Nothing is dropped for it, and no other queue refused. */
  grownBytes?: number | undefined;
  /** How much headroom it has taken since the store became full. */
  borrowedBytes?: number | undefined;
  /** While it is not loaded: when time alone gives it work, and when its oldest message in line was pushed. */
  wakeAt?: number | undefined;
  oldestAt?: number | undefined;
  /** The backlog may hold messages that are not due, for a broker that delays them. Only then are due times checked. */
  hasEarly?: true;
  /** A forwarder has postponed a message until then. Meanwhile none is sent before it is due, or that one would be. */
  asideUntil?: number | undefined;
  /** When a job was last handed out under a rate limit. */
  limitedAt?: number | undefined;
  recent?: Listing[] | undefined;
  index?: IndexTally | undefined;
  keys?: KeysTally | undefined;
  /** The ticket index (`recent` and `index`) must be rebuilt from its messages. */
  isUnlisted?: true | undefined;
  /** The same for the links of its groups. */
  isUnlinked?: true | undefined;
  /** Its groups are still as format 2 had them, one for each priority. */
  hasSplitGroups?: true | undefined;
  results?: { bytes: number; nextAt: number } | undefined;
  /** `gone` holds tombstones: the hashes of the last few that were removed. */
  schedules?: (Tally & { nextAt: number; gone: number[] }) | undefined;
  /** Its consumers', for duplicates, and for jobs that end before their consumer has found a new engine. */
  keepResultsMs?: number | undefined;
  forwarder: { epoch: string; holder: number; sendsEarly?: boolean } | null;
  /** A forwarder with this epoch may have sent messages that are still in the lanes, since this boot of the machine. */
  direct?: { epoch: string; onceOnly: boolean; boot: string | null } | undefined;
  /** The dead letters that its forwarders have made since one of them last delivered a message. */
  buriedInARow?: number | undefined;
  /** Batches that a forwarder may have sent, oldest first. */
  batches: BatchRow[];
}

/** A row, or a part of one, for whoever only reads it. */
export type ReadonlyRow<Part = QueueRow> = { readonly [Field in keyof Part]: ReadonlyRow<Part[Field]> };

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
    sums: newSums(),
    historyBytes: 0,
  };
}

export function newSums(): Sums {
  const counts = { queueCount: 0, configuredCount: 0, backlogCount: 0, delayedCount: 0, deadCount: 0 };
  return { ...counts, usedBytes: 0, followingBytes: 0, droppingBytes: 0, idleBytes: 0, grownBytes: 0, resultBytes: 0 };
}

export function storedCheckpoints({ lanes }: StoreRow): Map<number, Checkpoint> {
  return new Map(lanes.map(([index, position, ticket]) => [index, { position, ticket }]));
}

export function newQueueRow(): QueueRow {
  return {
    name: null,
    backlog: newBacklogTally(),
    delayed: { count: 0, bytes: 0 },
    dead: { count: 0, bytes: 0 },
    totals: { pushed: 0, delivered: 0, retried: 0, dead: 0, dropped: 0, deduplicated: 0, residenceMs: 0 },
    paused: false,
    forwarder: null,
    batches: [],
    // Every row in memory has every field, so that they all have one shape.
    unadmitted: undefined,
    hasEarly: undefined,
    maxBytes: undefined,
    overflow: undefined,
    failureBytes: undefined,
    originBytes: undefined,
    familyBytes: undefined,
    grownBytes: undefined,
    borrowedBytes: undefined,
    wakeAt: undefined,
    oldestAt: undefined,
    recent: undefined,
    index: undefined,
    keys: undefined,
    isUnlisted: undefined,
    isUnlinked: undefined,
    hasSplitGroups: undefined,
    results: undefined,
    schedules: undefined,
    keepResultsMs: undefined,
    direct: undefined,
  };
}

export function newBacklogTally(): BacklogTally {
  return {
    count: 0,
    bytes: 0,
    emptiedAt: undefined,
    parkedCount: undefined,
    gone: undefined,
    wasteBytes: undefined,
    repackFrom: undefined,
  };
}

export function newKeysTally(): KeysTally {
  return { members: { count: 0 }, groups: { count: 0 }, dedupe: { count: 0 }, unblocked: { count: 0 }, endedCount: 0 };
}

/** The tally for a table of records. It is made if the row has none. */
export function tallyIn(row: QueueRow, table: number): Tally {
  if (table === Table.UNADMITTED) {
    row.unadmitted ??= { count: 0, bytes: 0 };
    return row.unadmitted;
  }
  return table === Table.BLOCK ? row.backlog : table === Table.DELAYED ? row.delayed : row.dead;
}

export function messageCountOf({ backlog, delayed, dead }: ReadonlyRow): number {
  return backlog.count + delayed.count + dead.count;
}

export function messageCountIn({ backlogCount, delayedCount, deadCount }: Sums): number {
  return backlogCount + delayedCount + deadCount;
}

export function usedBytesOf(row: ReadonlyRow): number {
  const { backlog, delayed, dead, unadmitted, failureBytes = 0, originBytes = 0, keys, results, schedules } = row;
  const keyFields = keys
    ? keys.members.count * MEMBER_FIELDS + keys.groups.count * GROUP_FIELDS + keys.dedupe.count * DEDUPE_FIELDS
    : 0;
  const keptBytes = (results?.bytes ?? 0) + (schedules?.bytes ?? 0) + (row.familyBytes ?? 0);
  const otherBytes = failureBytes + originBytes + keyFields * 8 + keptBytes;
  return backlog.bytes + delayed.bytes + dead.bytes + (unadmitted?.bytes ?? 0) + otherBytes;
}

/** Whether it has rows beside its own and its history. */
export function hasContents(row: ReadonlyRow): boolean {
  if (messageCountOf(row) > 0 || row.unadmitted?.count) return true;
  return !!(row.index ?? row.keys ?? row.results ?? row.schedules ?? row.familyBytes ?? row.isUnlinked);
}

export function hasOwnLimits({ maxBytes, overflow }: ReadonlyRow): boolean {
  return maxBytes !== undefined || overflow !== undefined;
}
