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
  failureAt,
  hasExtras,
  hasKeys,
  PRIORITY_MIN,
  priorityAt,
  withExtras,
} from '../../ring/envelope.js';
import { idAt } from '../../ring/id.js';
import { sizeAt, ticketAt } from '../../ring/record.js';
import { type Block, PARKED_RANK, type Summary } from '../../wal/block.js';
import type { RecordRun } from '../../wal/block-writer.js';
import type { Budget } from '../../wal/context.js';
import { needsRepack, type OnRepacked, repack } from '../../wal/repack.js';
import { wakeTimeOf } from '../../wal/sorted-records.js';
import { unpark } from '../keys/moves.js';
import type { Completion } from '../results/outcomes.js';
import { NO_HOLDER } from '../results/recent-ends.js';
import { type Removal, removedError } from '../results/verdicts.js';
import type { InSorted } from './lookup.js';
import { StoredQueue } from './stored-queue.js';
import { keepUp, upkeepAt } from './upkeep.js';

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
const FORWARDED: Completion = { keepMs: 0, isReported: true, holder: NO_HOLDER };

export class QueueState extends StoredQueue {
  /** The ticket counter when the queue was seen to be empty, if nothing has joined the line since. */
  emptyAtTicket: number | undefined;
  /** When time last gave it work. */
  advancedAtMs = 0;
  /** A tick has found no room, and none is tried again before this. */
  tickRetryAt = 0;
  #drops: Map<DropReason, number> | undefined;
  /** No delayed message is due before this. */
  #nextDueAt = 0;
  /** What `nextReady` has passed over in this turn. */
  #skippedBytes = 0;

  get wakeAt(): number {
    const { backlog, delayed, dead, schedules } = this.row;
    if (backlog.repackFrom || delayed.repackFrom || dead.repackFrom) return 0;
    const expiryAt = backlog.count > 0 ? this.backlog.nextExpiryAt : Infinity;
    const tickAt = schedules ? Math.max(schedules.nextAt, this.tickRetryAt) : Infinity;
    return Math.min(delayed.count > 0 ? this.#nextDueAt : Infinity, expiryAt, tickAt, upkeepAt(this));
  }

  /** Takes a pushed record. One that came due in its lane is delayed all the same, so as not to overtake others. */
  admit(region: Region, offset: number, sizeBytes: number): void {
    this.row.totals.pushed++;
    if (hasKeys(region, offset) && !this.#admitKeys(region, offset)) return;
    this.usage.pushedBytes += sizeBytes;
    if (dueAt(region, offset) === 0) this.enqueue(region, offset, sizeBytes);
    else this.#delay(region, offset, sizeBytes);
  }

  /** As `admit`, for neighbouring records without extras. */
  admitAll(run: RecordRun): void {
    this.row.totals.pushed += run.count;
    this.usage.pushedBytes += run.end - run.start;
    this.backlog.appendAll(PLAIN_RANK, run);
    this.emptyAtTicket = undefined;
  }

  #admitKeys(region: Region, offset: number): boolean {
    const beforeBytes = this.usedBytes;
    const isNew = this.keys.admit(region, offset);
    if (isNew) this.usage.pushedBytes += this.usedBytes - beforeBytes;
    else this.row.totals.deduplicated++;
    return isNew;
  }

  /** Lines up the messages whose group has let them go since the last call. */
  unblock(): void {
    if (!this.row.keys || !this.keys.hasUnblocked) return;
    unpark(this, this.keys.takeUnblocked(), this.context.mayWrite ? this.context.newBudget() : undefined);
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

  /** `hasTurn`: it is known to be the first of its group. */
  enqueue(region: Region, offset: number, sizeBytes: number, hasTurn = false): void {
    let rank = PLAIN_RANK;
    if (hasExtras(region, offset)) {
      rank = rankOf(priorityAt(region, offset), crashesAt(region, offset) > 0 && dueAt(region, offset) === 0);
      if (!hasTurn && hasKeys(region, offset) && this.keys.members.isBlocked(ticketAt(region, offset)))
        rank = PARKED_RANK;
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
      this.backlog.expire(nowMs, expiries, (block, index) => this.drop(block, index, 'expired'));
    }
    if (upkeepAt(this) <= nowMs) keepUp(this, this.context, expiries);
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

  deliver(block: Block, index: number, completion: Completion = FORWARDED): void {
    const { region } = block;
    const offset = block.offsets[index];
    this.#countDelivered(1, this.context.nowMs - enqueuedAt(region, offset));
    this.backlog.finish(block, index);
    if (hasExtras(region, offset)) this.#leave(region, offset, true);
    if (completion.holder !== undefined) this.waiters.recent.add(ticketAt(region, offset), this.key, completion.holder);
    if (completion.keepMs > 0 || this.waiters.mayAwait(this.key)) {
      const otherResultBytes = this.store.sums.resultBytes - this.counted.resultBytes;
      // On a nearly full disk it takes the place of older results, or they would keep accepted messages out.
      const storeBytes = this.context.room.mayTidy ? this.#storeBytes : Infinity;
      this.outcomes.complete(region, offset, completion, { storeBytes, otherResultBytes });
    }
  }

  /** Someone may wait for a result of this queue. */
  get mayBeAwaited(): boolean {
    return this.waiters.mayAwait(this.key);
  }

  /** As `deliver` from a forwarder, for a block that `isWholly` held, unless `mayBeAwaited`. */
  deliverAll(block: Block): void {
    const { region, offsets } = block;
    const { firstTicket, hasTicketsInARow, enqueuedAtSum } = block.summary as Summary;
    const { recent } = this.waiters;
    for (let index = 0; index < offsets.length; index++) {
      recent.add(hasTicketsInARow ? firstTicket + index : ticketAt(region, offsets[index]), this.key, NO_HOLDER);
    }
    this.#countDelivered(offsets.length, offsets.length * this.context.nowMs - enqueuedAtSum);
    this.backlog.finishAll(block);
  }

  #countDelivered(count: number, residenceMs: number): void {
    this.row.totals.delivered += count;
    this.row.totals.residenceMs += Math.max(0, residenceMs);
    this.usage.failureStreak = 0;
  }

  drop(block: Block, index: number, reason: Removal): void {
    this.backlog.finish(block, index);
    this.end(block.region, block.offsets[index], reason);
  }

  dropSorted({ state, key, region, offset }: InSorted, reason: Removal): void {
    const ticket = ticketAt(region, offset);
    (state === 'dead' ? this.dead.records : this.delayed).takeFrom(key, (row, at) => ticketAt(row, at) === ticket);
    this.end(region, offset, reason);
  }

  /** For a message that has been taken out of its place for good, undelivered. */
  end(region: Region, offset: number, reason: Removal): void {
    if (hasExtras(region, offset)) this.#leave(region, offset, false);
    this.waiters.get(ticketAt(region, offset))?.settle(removedError(reason));
    if (reason === 'replaced') this.row.totals.deduplicated++;
    else this.countDrop(reason);
  }

  countDrop(reason: DropReason): void {
    this.row.totals.dropped++;
    this.#drops ??= new Map();
    this.#drops.set(reason, (this.#drops.get(reason) ?? 0) + 1);
  }

  #leave(region: Region, offset: number, hasRun: boolean): void {
    this.#releaseError(region, offset);
    if (hasKeys(region, offset)) this.keys.leave(region, offset, hasRun);
  }

  #releaseError(region: Region, offset: number): void {
    const stored = failureAt(region, offset);
    if (stored !== '') this.dead.releaseError(stored);
  }

  /** A full disk counts as a full store, in which errors are not kept. */
  get #storeBytes(): number {
    if (!this.context.room.mayGrow) return Infinity;
    return this.store.sums.usedBytes + this.usedBytes - this.counted.usedBytes;
  }

  /** Stores a changed copy of a record as waiting or delayed. */
  #placeChanged(region: Region, offset: number, changes: Partial<Extras>, rejoins = false): void {
    const copy = withExtras(region, offset, changes, this.context.rows.salt);
    if (rejoins && hasKeys(copy, 0)) this.keys.rejoin(copy, 0);
    this.#place(copy, 0, copy.bytes.length);
  }

  /** Without a `failure` it keeps its last error. Either way it keeps its turn in its group. */
  postpone(block: Block, index: number, changes: Partial<Extras>, failure?: Failure): void {
    const { region } = block;
    const offset = block.offsets[index];
    const beforeBytes = this.usedBytes;
    const stored = failure && this.dead.addError(failure, this.#storeBytes);
    if (failure) this.#releaseError(region, offset);
    this.backlog.finish(block, index);
    this.#placeChanged(region, offset, stored === undefined ? changes : { ...changes, failure: stored });
    this.usage.grownBytes += this.usedBytes - beforeBytes;
  }

  retry(block: Block, index: number, changes: Partial<Extras>, failure?: Failure): void {
    this.postpone(block, index, changes, failure);
    this.row.totals.retried++;
    this.usage.failureStreak++;
  }

  bury(block: Block, index: number, failure: Failure, attempts: number): void {
    const { region } = block;
    const offset = block.offsets[index];
    const [beforeBytes, storeBytes] = [this.usedBytes, this.#storeBytes];
    this.backlog.finish(block, index);
    this.dead.add(region, offset, failure, attempts, storeBytes);
    this.#leave(region, offset, true);
    this.waiters.get(ticketAt(region, offset))?.settle({ failure });
    this.context.noteMove(sizeAt(region, offset));
    this.row.totals.dead++;
    this.usage.grownBytes += this.usedBytes - beforeBytes;
    this.usage.failureStreak++;
    const detail = { queue: this.name, id: idAt(region, offset), reason: failure.message };
    this.context.emit({ event: 'dead', detail });
  }

  /** Gives a delayed message or a dead letter that has been taken out its turn now; a dead letter starts afresh. */
  revive(state: 'delayed' | 'dead', region: Region, offset: number): void {
    const afresh = { attempts: 0, crashes: 0, uncounted: 0, expiresAt: 0, failure: '' };
    if (hasExtras(region, offset))
      this.#placeChanged(region, offset, state === 'dead' ? afresh : { dueAt: 0 }, state === 'dead');
    else this.#place(region, offset, sizeAt(region, offset));
  }

  override save(): boolean {
    this.unblock();
    this.#skippedBytes = 0;
    for (const [reason, count] of this.#drops ?? []) {
      this.context.emit({ event: 'drop', detail: { queue: this.name, count, reason } });
    }
    this.#drops = undefined;
    return super.save();
  }
}
