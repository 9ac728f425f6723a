/**
 * One queue inside the engine, and every move that a message can make:
 *
 *   push ─► delayed ─► waiting ─► active ─► delivered
 *              ▲          │         ├─► dead ─► waiting
 *              │          ▼         │
 *              │       dropped      │
 *              └────────────────────┘ retry
 *
 * A move takes the message out of one place and puts it in the next within one commit, so it is always in exactly one.
 */

import type { Failure } from '../../base/failure.js';
import type { Region } from '../../base/region.js';
import type { DropReason } from '../../base/stats.js';
import {
  crashesAt,
  dueAt,
  type Extras,
  enqueuedAt,
  expiresAt,
  hasExtras,
  PRIORITY_MIN,
  priorityAt,
  withExtras,
} from '../../ring/envelope.js';
import { idAt } from '../../ring/id.js';
import { sizeAt, ticketAt } from '../../ring/record.js';
import { Backlog } from '../../wal/backlog.js';
import type { Block } from '../../wal/block.js';
import { type Key, Table, tallyOf } from '../../wal/keys.js';
import type { QueueRow } from '../../wal/schema.js';
import { SortedRecords } from '../../wal/sorted-records.js';
import type { Context } from '../context.js';
import { History } from './history.js';

/** How many rows one turn changes for one purpose. Commits that delete many more stall LMDB. */
export const ROWS_PER_TURN = 500;
/** And how much of them it reads, all of which is in memory until the commit. */
export const BYTES_PER_TURN = 8 * 2 ** 20;
const SHORT_BYTES_PER_TURN = 2 ** 17;

/** Each priority has two ranks: first the jobs whose consumer died while running them, then the rest. */
function rankOf(priority: number, crashed: boolean): number {
  return (priority - PRIORITY_MIN) * 2 + (crashed ? 0 : 1);
}

export function priorityOfRank(rank: number): number {
  return (rank >> 1) + PRIORITY_MIN;
}

const PLAIN_RANK = rankOf(0, false);

export class QueueState {
  readonly key: number;
  readonly row: QueueRow;
  readonly backlog: Backlog;
  readonly delayed: SortedRecords;
  readonly dead: SortedRecords;
  readonly history: History;
  /** No waiting message has a lower ticket. */
  oldestTicket = 0;
  /** The ticket counter when the queue was seen to be empty, if nothing has joined the line since. */
  emptyAtTicket: number | undefined;

  #savedRow: string;
  readonly #context: Context;
  readonly #drops = new Map<DropReason, number>();
  /** No delayed message is due before this. */
  #nextDueAt = 0;
  /** What `nextReady` has passed over in this turn. */
  #skippedBytes = 0;

  constructor(context: Context, key: number, row: QueueRow) {
    this.#context = context;
    this.key = key;
    this.row = row;
    this.#savedRow = JSON.stringify(row);
    this.backlog = new Backlog(context, key, row.backlog);
    this.delayed = new SortedRecords(context, [Table.DELAYED, key], row.delayed);
    this.dead = new SortedRecords(context, [Table.DEAD, key], row.dead);
    this.history = new History(context, key);
  }

  get name(): string {
    return this.row.name ?? `unnamed-${this.key}`;
  }

  get usedBytes(): number {
    return this.row.backlog.bytes + this.row.delayed.bytes + this.row.dead.bytes;
  }

  /** When `advance` next has work. */
  get wakeAt(): number {
    const expiryAt = this.row.backlog.count > 0 ? this.backlog.nextExpiryAt : Infinity;
    return this.row.delayed.count > 0 ? Math.min(this.#nextDueAt, expiryAt) : expiryAt;
  }

  /** Takes a pushed record. One that came due in its lane goes by way of the shelf, so as not to overtake those on it. */
  admit(region: Region, offset: number, sizeBytes: number): void {
    if (dueAt(region, offset) === 0) this.enqueue(region, offset, sizeBytes);
    else this.#shelve(region, offset, sizeBytes);
  }

  /** Stores a record as waiting, or as delayed if it is not due. */
  #place(region: Region, offset: number, sizeBytes: number): void {
    if (dueAt(region, offset) <= this.#context.nowMs) this.enqueue(region, offset, sizeBytes);
    else this.#shelve(region, offset, sizeBytes);
  }

  #shelve(region: Region, offset: number, sizeBytes: number): void {
    const wakeAt = Math.min(dueAt(region, offset), expiresAt(region, offset));
    this.delayed.add(wakeAt, region, offset, sizeBytes);
    this.#nextDueAt = Math.min(this.#nextDueAt, wakeAt);
  }

  enqueue(region: Region, offset: number, sizeBytes: number): void {
    let rank = PLAIN_RANK;
    if (hasExtras(region, offset)) {
      rank = rankOf(priorityAt(region, offset), crashesAt(region, offset) > 0 && dueAt(region, offset) === 0);
      // So that one that has already expired goes in this turn, before it can push a live one out.
      this.backlog.nextExpiryAt = Math.min(this.backlog.nextExpiryAt, expiresAt(region, offset));
    }
    this.backlog.append(rank, region, offset, sizeBytes);
    this.emptyAtTicket = undefined;
    const ticket = ticketAt(region, offset);
    if (ticket < this.oldestTicket) this.oldestTicket = ticket;
  }

  /** Moves what has come due, and drops what has expired. */
  advance(): void {
    const { nowMs } = this.#context;
    if (this.#nextDueAt <= nowMs) this.#promote(nowMs);
    if (this.backlog.nextExpiryAt <= nowMs)
      this.countDrops('expired', this.backlog.expire(nowMs, ROWS_PER_TURN, BYTES_PER_TURN));
  }

  /** For a broker that does its own delaying. */
  promoteEarly(): void {
    if (!this.#context.mayMove) return;
    this.row.hasEarly = true;
    this.#promote(Infinity);
  }

  /** Moves a turn's worth of the messages that are due by `dueByMs` to the back of the line. */
  #promote(dueByMs: number): void {
    let sizeBytes = 0;
    for (const key of this.delayed.keys([], dueByMs, ROWS_PER_TURN)) {
      this.delayed.take(key, (region, offset) => this.enqueue(region, offset, sizeAt(region, offset)));
      sizeBytes += tallyOf(key).bytes;
      if (sizeBytes >= (this.#context.isShortOfSpace ? SHORT_BYTES_PER_TURN : BYTES_PER_TURN)) break;
    }
    this.#nextDueAt = this.delayed.keys([], Infinity, 1)[0]?.[2] ?? Infinity;
  }

  /** The most urgent priority that is waiting, if that goes ahead of `priority`. Mostly known without reading a block. */
  priorityAhead(priority: number): number | undefined {
    const rank = rankOf(priority, true);
    const front = this.backlog.mayWaitBefore(rank) ? this.backlog.front() : undefined;
    return front && front.rank < rank ? priorityOfRank(front.rank) : undefined;
  }

  /** The block whose `next` record should be handed out, if this turn can reach one. With `early`, it need not be due. */
  nextReady(early: boolean): Block | undefined {
    for (let block = this.backlog.front(); block; block = this.backlog.front()) {
      const { region, next } = block;
      const offset = block.offsets[next];
      if (!hasExtras(region, offset)) return block;
      if (this.#skippedBytes >= BYTES_PER_TURN) break;
      if (expiresAt(region, offset) <= this.#context.nowMs) {
        this.drop(block, next, 'expired');
      } else if (!early && this.row.hasEarly && dueAt(region, offset) > this.#context.nowMs) {
        // It was lined up for a broker that does its own delaying, and that forwarder has gone.
        if (!this.#context.mayMove) break;
        this.backlog.finish(block, next);
        this.#place(region, offset, sizeAt(region, offset));
      } else {
        return block;
      }
      this.#skippedBytes += sizeAt(region, offset);
    }
    return undefined;
  }

  /** Puts a held record back in its place, unless it has expired: expiry passes over held records and does not return. */
  release(block: Block, index: number): void {
    if (expiresAt(block.region, block.offsets[index]) <= this.#context.nowMs) this.drop(block, index, 'expired');
    else this.backlog.release(block, index);
    this.oldestTicket = 0;
  }

  deliver(block: Block, index: number): void {
    const { totals } = this.row;
    totals.delivered++;
    totals.residenceMs += Math.max(0, this.#context.nowMs - enqueuedAt(block.region, block.offsets[index]));
    this.backlog.finish(block, index);
  }

  drop(block: Block, index: number, reason: DropReason): void {
    this.backlog.finish(block, index);
    this.countDrops(reason, 1);
  }

  countDrops(reason: DropReason, count: number): void {
    if (count === 0) return;
    this.row.totals.dropped += count;
    this.#drops.set(reason, (this.#drops.get(reason) ?? 0) + count);
  }

  /** Stores a changed copy of a record as waiting or delayed. */
  placeChanged(region: Region, offset: number, changes: Partial<Extras>): void {
    const copy = withExtras(region, offset, changes, this.#context.rows.salt);
    this.#place(copy, 0, copy.bytes.length);
  }

  retry(block: Block, index: number, changes: Partial<Extras>): void {
    this.backlog.finish(block, index);
    this.placeChanged(block.region, block.offsets[index], changes);
    this.row.totals.retried++;
  }

  bury(block: Block, index: number, failure: Failure, attempts: number): void {
    const { region } = block;
    const offset = block.offsets[index];
    const stored = JSON.stringify({ ...failure, failedAt: this.#context.nowMs });
    const copy = withExtras(region, offset, { attempts, failure: stored }, this.#context.rows.salt);
    this.backlog.finish(block, index);
    this.dead.add(ticketAt(region, offset), copy, 0, copy.bytes.length);
    this.row.totals.dead++;
    const detail = { queue: this.name, id: idAt(region, offset), reason: failure.message };
    this.#context.emit({ event: 'dead', detail });
  }

  /** Gives a delayed message or a dead letter its turn now; a dead letter starts afresh. Returns how many. */
  revive(shelf: SortedRecords, key: Key): number {
    const afresh = { attempts: 0, crashes: 0, uncounted: 0, expiresAt: 0, failure: '' };
    let count = 0;
    shelf.take(key, (region, offset) => {
      this.placeChanged(region, offset, shelf === this.dead ? afresh : { dueAt: 0 });
      count++;
    });
    return count;
  }

  /** Writes what this turn changed. */
  flush(): void {
    this.backlog.flush();
    this.delayed.flush();
    this.dead.flush();
    this.#skippedBytes = 0;
    if (this.row.hasEarly && this.row.backlog.count === 0) this.row.hasEarly = undefined;
    const row = JSON.stringify(this.row);
    if (row !== this.#savedRow) this.#context.rows.put([Table.QUEUE, this.key], Buffer.from(row));
    this.#savedRow = row;
    for (const [reason, count] of this.#drops) {
      this.#context.emit({ event: 'drop', detail: { queue: this.name, count, reason } });
    }
    this.#drops.clear();
  }
}
