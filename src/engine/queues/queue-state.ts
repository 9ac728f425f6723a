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
  type QueueSettings,
  withExtras,
} from '../../ring/envelope.js';
import { idAt } from '../../ring/id.js';
import { sizeAt } from '../../ring/record.js';
import type { Block } from '../../wal/block.js';
import type { Budget } from '../../wal/context.js';
import { needsRepack, type OnRepacked, repack } from '../../wal/repack.js';
import { wakeTimeOf } from '../../wal/sorted-records.js';
import { StoredQueue } from './stored-queue.js';

/** How much `nextReady` passes over in one turn, all of which is in memory until the commit. */
const SKIP_MAX_BYTES = 8 * 2 ** 20;

/** Each priority has two ranks: first the jobs whose consumer died while running them, then the rest. */
function rankOf(priority: number, crashed: boolean): number {
  return (priority - PRIORITY_MIN) * 2 + (crashed ? 0 : 1);
}

export function priorityOfRank(rank: number): number {
  return (rank >> 1) + PRIORITY_MIN;
}

const PLAIN_RANK = rankOf(0, false);

export class QueueState extends StoredQueue {
  /** The ticket counter when the queue was seen to be empty, if nothing has joined the line since. */
  emptyAtTicket: number | undefined;
  /** When time last gave it work. */
  advancedAtMs = 0;
  #drops: Map<DropReason, number> | undefined;
  /** No delayed message is due before this. */
  #nextDueAt = 0;
  /** What `nextReady` has passed over in this turn. */
  #skippedBytes = 0;

  get wakeAt(): number {
    const { backlog, delayed, dead } = this.row;
    if (backlog.repackFrom || delayed.repackFrom || dead.repackFrom) return 0;
    const expiryAt = backlog.count > 0 ? this.backlog.nextExpiryAt : Infinity;
    return delayed.count > 0 ? Math.min(this.#nextDueAt, expiryAt) : expiryAt;
  }

  /** A pusher says what the queue is called. */
  declare(name: string): void {
    this.row.name = name;
    // Stored even if no push follows, since the pusher will not say it again.
    if (!this.isStored) this.markChanged();
  }

  configure({ maxBytes = this.row.maxBytes, overflow = this.row.overflow }: QueueSettings): void {
    Object.assign(this.row, { maxBytes: maxBytes ?? undefined, overflow });
    this.usage.hasNewLimits = true;
  }

  /** Takes a pushed record. One that came due in its lane is delayed all the same, so as not to overtake others. */
  admit(region: Region, offset: number, sizeBytes: number): void {
    this.row.totals.pushed++;
    this.usage.pushedBytes += sizeBytes;
    if (dueAt(region, offset) === 0) this.enqueue(region, offset, sizeBytes);
    else this.#delay(region, offset, sizeBytes);
  }

  /** Stores a record as waiting, or as delayed if it is not due. */
  #place(region: Region, offset: number, sizeBytes: number): void {
    this.context.noteMove(sizeBytes);
    if (dueAt(region, offset) <= this.context.nowMs) this.enqueue(region, offset, sizeBytes);
    else this.#delay(region, offset, sizeBytes);
  }

  #delay(region: Region, offset: number, sizeBytes: number): void {
    this.delayed.add(region, offset, sizeBytes);
    this.#nextDueAt = Math.min(this.#nextDueAt, wakeTimeOf(region, offset));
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
  }

  /** Moves what has come due, and drops what has expired. */
  advance(moves: Budget, expiries: Budget): void {
    const { nowMs } = this.context;
    if (this.row.delayed.count > 0 && this.#nextDueAt <= nowMs) this.#promote(nowMs, moves);
    if (this.row.backlog.count > 0 && this.backlog.nextExpiryAt <= nowMs) {
      this.countDrops('expired', this.backlog.expire(nowMs, expiries));
    }
  }

  /** For a broker that does its own delaying. */
  promoteEarly(): void {
    if (!this.context.mayMove) return;
    this.row.hasEarly = true;
    this.#promote(Infinity, this.context.newBudget());
  }

  /** Moves messages that are due by `dueByMs` to the back of the line. */
  #promote(dueByMs: number, budget: Budget): void {
    this.delayed.take({ lastOrder: dueByMs }, budget, (region, offset) => {
      this.enqueue(region, offset, sizeAt(region, offset));
      return true;
    });
    this.#nextDueAt = this.delayed.firstOrder();
  }

  /** One step of making its rows take less room, if they waste more than is tolerated. */
  repack(toleratedBytes: number, budget: Budget, onRepacked: OnRepacked): void {
    const { backlog, row } = this;
    if (toleratedBytes < Infinity) backlog.flush();
    if (needsRepack(backlog, toleratedBytes)) {
      if (budget.isSpent) row.backlog.repackFrom ??= [];
      else repack(this.context, backlog, budget, onRepacked);
    }
    if (row.delayed.repackFrom && !budget.isSpent) this.delayed.repack(budget);
    if (row.dead.repackFrom && !budget.isSpent) this.dead.records.repack(budget);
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
      if (this.#skippedBytes >= SKIP_MAX_BYTES) break;
      if (expiresAt(region, offset) <= this.context.nowMs) {
        this.drop(block, next, 'expired');
      } else if (!early && this.row.hasEarly && dueAt(region, offset) > this.context.nowMs) {
        // It was lined up for a broker that does its own delaying, and that forwarder has gone.
        if (!this.context.mayMove) break;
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
    if (expiresAt(block.region, block.offsets[index]) <= this.context.nowMs) this.drop(block, index, 'expired');
    else this.backlog.release(block, index);
  }

  deliver(block: Block, index: number): void {
    const { totals } = this.row;
    totals.delivered++;
    this.usage.failureStreak = 0;
    totals.residenceMs += Math.max(0, this.context.nowMs - enqueuedAt(block.region, block.offsets[index]));
    this.backlog.finish(block, index);
  }

  drop(block: Block, index: number, reason: DropReason): void {
    this.backlog.finish(block, index);
    this.countDrops(reason, 1);
  }

  countDrops(reason: DropReason, count: number): void {
    if (count === 0) return;
    this.row.totals.dropped += count;
    this.#drops ??= new Map();
    this.#drops.set(reason, (this.#drops.get(reason) ?? 0) + count);
  }

  /** Stores a changed copy of a record as waiting or delayed. */
  placeChanged(region: Region, offset: number, changes: Partial<Extras>): void {
    const copy = withExtras(region, offset, changes, this.context.rows.salt);
    this.#place(copy, 0, copy.bytes.length);
  }

  retry(block: Block, index: number, changes: Partial<Extras>): void {
    const beforeBytes = this.usedBytes;
    this.backlog.finish(block, index);
    this.placeChanged(block.region, block.offsets[index], changes);
    this.row.totals.retried++;
    this.#noteFailure(beforeBytes);
  }

  bury(block: Block, index: number, failure: Failure, attempts: number): void {
    const { region } = block;
    const offset = block.offsets[index];
    const beforeBytes = this.usedBytes;
    this.backlog.finish(block, index);
    this.dead.add(region, offset, failure, attempts, this.store.sums.usedBytes + beforeBytes - this.counted.usedBytes);
    this.context.noteMove(sizeAt(region, offset));
    this.row.totals.dead++;
    this.#noteFailure(beforeBytes);
    const detail = { queue: this.name, id: idAt(region, offset), reason: failure.message };
    this.context.emit({ event: 'dead', detail });
  }

  #noteFailure(beforeBytes: number): void {
    this.usage.grownBytes += this.usedBytes - beforeBytes;
    this.usage.failureStreak++;
  }

  /** Gives a delayed message or a dead letter that has been taken out its turn now; a dead letter starts afresh. */
  revive(state: 'delayed' | 'dead', region: Region, offset: number): void {
    const afresh = { attempts: 0, crashes: 0, uncounted: 0, expiresAt: 0, failure: '' };
    if (hasExtras(region, offset)) this.placeChanged(region, offset, state === 'dead' ? afresh : { dueAt: 0 });
    else this.#place(region, offset, sizeAt(region, offset));
  }

  override save(): boolean {
    this.#skippedBytes = 0;
    for (const [reason, count] of this.#drops ?? []) {
      this.context.emit({ event: 'drop', detail: { queue: this.name, count, reason } });
    }
    this.#drops = undefined;
    return super.save();
  }
}
