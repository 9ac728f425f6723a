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
 * The ways in which it leaves the line for good are in departures.ts.
 */

import type { Failure } from '../../base/failure.js';
import type { Region } from '../../base/region.js';
import {
  crashesAt,
  dueAt,
  type Extras,
  expiresAt,
  hasExtras,
  hasKeys,
  hasKin,
  keepsResultAt,
  PRIORITY_MIN,
  parseLabelsAt,
  priorityAt,
  readyAt,
  withExtras,
} from '../../ring/envelope.js';
import { sizeAt, ticketAt } from '../../ring/record.js';
import { type Block, PARKED_RANK, RecordState } from '../../wal/block.js';
import type { RecordRun } from '../../wal/block-writer.js';
import type { Budget } from '../../wal/context.js';
import { END_ROW_SHARE } from '../../wal/family-rows.js';
import type { Key } from '../../wal/keys.js';
import { wakeTimeOf } from '../../wal/sorted-records.js';
import { Table } from '../../wal/tables.js';
import { goneEndOf, type Removal } from '../results/verdicts.js';
import { Departures } from './departures.js';
import { type Found, findMessages, type InBacklog, type InSorted } from './lookup.js';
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

export class QueueState extends Departures {
  /** When `advance` last ran for it. */
  advancedAtMs = 0;
  /** A tick has found no room, and none is tried again before this. */
  tickRetryAt = 0;
  /** No delayed message is due before this. */
  #nextDueAt = 0;
  /** What `nextReady` has passed over in this turn. */
  #skippedBytes = 0;

  get wakeAt(): number {
    const { backlog, delayed, dead, schedules } = this.row;
    if (backlog.repackFrom || delayed.repackFrom || dead.repackFrom) return 0;
    const tickAt = schedules ? Math.max(schedules.nextAt, this.tickRetryAt) : Infinity;
    return Math.min(delayed.count > 0 ? this.#nextDueAt : Infinity, this.nextExpiryAt, tickAt, upkeepAt(this));
  }

  /** Takes a pushed record. One that came due in its lane is delayed all the same, so as not to overtake others. */
  admit(region: Region, offset: number, sizeBytes: number): void {
    this.edit().totals.pushed++;
    if (hasKeys(region, offset) && !this.#admitKeys(region, offset)) return;
    this.usage.pushedBytes += sizeBytes;
    if (dueAt(region, offset) === 0) this.enqueue(region, offset, sizeBytes);
    else this.#delay(region, offset, sizeBytes);
  }

  /** As `admit`, for neighbouring records without extras. */
  admitAll(run: RecordRun): void {
    this.edit().totals.pushed += run.count;
    this.usage.pushedBytes += run.end - run.start;
    this.backlog.appendAll(PLAIN_RANK, run);
    this.emptyAtTicket = undefined;
  }

  /**
   * Takes a record from another store. It was accepted there, so it is no duplicate. One that may have been sent in a
   * batch goes in line whatever its time and its group.
   */
  adopt(record: Region, as: 'messages' | 'batch' | 'dead'): void {
    const { totals } = this.edit();
    const sizeBytes = record.bytes.length;
    totals.pushed++;
    if (hasKin(record, 0)) this.families.arrive(this, record, 0, as === 'dead');
    if (as === 'dead') {
      totals.dead++;
      this.dead.records.add(record, 0, sizeBytes);
      return;
    }
    if (hasKeys(record, 0)) this.keys.rejoin(record, 0, 'join', true);
    const isDue = dueAt(record, 0) <= this.context.nowMs;
    if (as === 'batch' && !isDue) this.edit().hasEarly = true;
    if (as === 'batch' || isDue) this.enqueue(record, 0, sizeBytes, as === 'batch');
    else this.#delay(record, 0, sizeBytes);
  }

  #admitKeys(region: Region, offset: number): boolean {
    const beforeBytes = this.usedBytes;
    const isAsking = keepsResultAt(region, offset);
    if (isAsking) this.#withdrawUnclaimed(parseLabelsAt(region, offset).dedupeKey);
    const absorber = this.keys.admit(region, offset);
    if (absorber !== undefined) {
      this.edit().totals.deduplicated++;
      if (isAsking || this.row.keepResultsMs !== undefined)
        this.outcomes.claim(region, offset, absorber, this.keys.members.has(absorber));
      if (hasKin(region, offset)) this.families.discard(this, region, offset, goneEndOf('duplicate'));
    }
    this.usage.pushedBytes += Math.max(0, this.usedBytes - beforeBytes);
    return absorber === undefined;
  }

  /**
   * A consumer learns with each offer whether to send the job's result. So a prefetched job is taken back before it can
   * absorb the first push that asks for one.
   */
  #withdrawUnclaimed(dedupeKey: string | undefined): void {
    if (dedupeKey === undefined) return;
    for (const ticket of this.keys.holdersOf(dedupeKey))
      if (!this.outcomes.claimedMs(ticket)) this.offers?.get(ticket)?.withdraw();
  }

  /** Lines up the parked messages whose turn has come. With a budget, also those left by earlier turns. */
  unblock(leftOverBudget?: Budget): void {
    if (!this.row.keys || !(leftOverBudget || this.hasUnblocked)) return;
    const { keys, backlog, context } = this;
    const tickets = keys.takeUnblocked(leftOverBudget);
    if (tickets.length === 0 || !backlog.tally.parkedCount) return;
    const isParked = (key: Key): boolean => key[0] === Table.BLOCK && key[2] === PARKED_RANK;
    const { found, rest } = context.mayWrite
      ? findMessages(this, tickets, isParked, context.newBudget())
      : { found: [], rest: tickets };
    keys.leaveOver(rest);
    for (const { block, index, region, offset } of found as InBacklog[]) {
      // It may have become a dead letter since, and joined the back of its group again.
      if (block.states[index] !== RecordState.WAITING || this.#isBlocked(region, offset)) continue;
      backlog.finish(block, index);
      this.enqueue(region, offset, sizeAt(region, offset), true);
    }
  }

  /** Removes the messages that this turn's pushes have replaced. One that is out goes when it comes back. */
  removeReplaced(): void {
    const replaced = this.row.keys && this.keys.replaced;
    if (!replaced?.size) return;
    const tickets = [...replaced].sort((left, right) => left - right);
    replaced.clear();
    const { found } = findMessages(this, tickets, (key) => key[0] !== Table.DEAD);
    const isOut = (each: Found): boolean =>
      each.state === 'waiting' && each.block.states[each.index] === RecordState.HELD;
    this.remove(
      found.filter((each) => !isOut(each)),
      'replaced',
    );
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

  /** Whether it waits for an earlier job of its group, or for its children. */
  #isBlocked(region: Region, offset: number): boolean {
    if (hasKeys(region, offset) && this.keys.members.isBlocked(ticketAt(region, offset))) return true;
    return hasKin(region, offset) && this.families.isWaiting(this, region, offset);
  }

  /** `hasTurn`: it goes in line, whatever it may wait for. */
  enqueue(region: Region, offset: number, sizeBytes: number, hasTurn = false): void {
    let rank = PLAIN_RANK;
    if (hasExtras(region, offset)) {
      rank = rankOf(priorityAt(region, offset), crashesAt(region, offset) > 0 && dueAt(region, offset) === 0);
      if (!hasTurn && this.#isBlocked(region, offset)) rank = PARKED_RANK;
      // So that one that has already expired goes in this turn, before it can push a live one out.
      this.backlog.nextExpiryAt = Math.min(this.backlog.nextExpiryAt, expiresAt(region, offset));
    }
    this.backlog.append(rank, region, offset, sizeBytes);
    this.emptyAtTicket = undefined;
  }

  /** Moves what has come due, and drops what has expired. */
  advance(moves: Budget, expiries: Budget): void {
    const { nowMs } = this.context;
    this.edit(); // Also for a repacking, which the turn gives to each queue that has changed.
    if (this.row.delayed.count > 0 && this.#nextDueAt <= nowMs) this.#promote(nowMs, moves);
    if (this.nextExpiryAt <= nowMs) {
      this.backlog.expire(nowMs, expiries, (block, index) => {
        if (hasKin(block.region, block.offsets[index])) expiries.spend(0, END_ROW_SHARE);
        this.drop(block, index, 'expired');
      });
    }
    if (upkeepAt(this) > nowMs) return;
    keepUp(this, nowMs, expiries);
    this.unblock(expiries);
  }

  /** Moves delayed messages into line before they are due, for a broker that does its own delaying. */
  promoteEarly(): void {
    if (!this.context.mayMove) return;
    this.edit().hasEarly = true;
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

  /** The most urgent priority that is waiting, if that goes ahead of `priority`. Mostly known without reading a block. */
  priorityAhead(priority: number): number | undefined {
    const rank = rankOf(priority, true);
    const front = this.backlog.mayWaitBefore(rank) ? this.backlog.front() : undefined;
    return front && front.rank < rank ? priorityOfRank(front.rank) : undefined;
  }

  /** Whether the first waiting message has been ready for so long. A clock that was set back must not prolong the wait. */
  hasLingered(lingerMs: number): boolean {
    const block = this.backlog.front();
    return !!block && Math.abs(this.context.nowMs - readyAt(block.region, block.offsets[block.next])) >= lingerMs;
  }

  /** The block whose `next` record should be handed out, if this turn can reach one. With `early`, it need not be due. */
  nextReady(early: boolean): Block | undefined {
    for (let block = this.backlog.front(); block; block = this.backlog.front()) {
      const { region, next } = block;
      const offset = block.offsets[next];
      if (!hasExtras(region, offset)) return block;
      if (this.#skippedBytes >= SKIP_MAX_BYTES) break;
      const removal = this.#removalOf(region, offset);
      if (removal) {
        this.drop(block, next, removal);
      } else if (this.#isOutOfTurn(region, offset, early)) {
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

  /**
   * Whether a message is in line too soon: it was moved there before it was due, for a forwarder that has since gone, its
   * group was rebuilt and it is not the first, or a dead child of it has been retried.
   */
  #isOutOfTurn(region: Region, offset: number, early: boolean): boolean {
    if (!early && this.row.hasEarly && dueAt(region, offset) > this.context.nowMs) return true;
    return this.#isBlocked(region, offset);
  }

  /** Why a message may not be handed out again, if it may not. */
  #removalOf(region: Region, offset: number): Removal | undefined {
    if (this.#isReplaced(region, offset)) return 'replaced';
    return expiresAt(region, offset) <= this.context.nowMs ? 'expired' : undefined;
  }

  #isReplaced(region: Region, offset: number): boolean {
    return hasKeys(region, offset) && this.keys.members.isReplaced(ticketAt(region, offset));
  }

  /** Puts a held record back in its place, unless it was replaced or has expired meanwhile. */
  release(block: Block, index: number): void {
    const removal = this.#removalOf(block.region, block.offsets[index]);
    if (removal) this.drop(block, index, removal);
    else this.backlog.release(block, index);
  }

  reviveAll(found: readonly InSorted[]): void {
    this.takeOut(found);
    for (const { state, region, offset } of found) this.revive(state, region, offset);
  }

  /** Stores a changed copy of a record as waiting or delayed. */
  #placeChanged(region: Region, offset: number, changes: Partial<Extras>, rejoins = false): void {
    const copy = withExtras(region, offset, changes, this.context.rows.salt);
    if (rejoins && hasKeys(copy, 0)) this.keys.rejoin(copy, 0);
    this.#place(copy, 0, copy.bytes.length);
  }

  /** Without a `failure` it keeps its last error. It keeps its turn in its group. False if it was replaced, and has gone. */
  postpone(block: Block, index: number, changes: Partial<Extras>, failure?: Failure): boolean {
    const { region } = block;
    const offset = block.offsets[index];
    if (this.#isReplaced(region, offset)) {
      this.drop(block, index, 'replaced');
      return false;
    }
    const beforeBytes = this.usedBytes;
    const stored = failure && this.dead.addError(failure, this.storeBytesForErrors);
    if (failure) this.releaseError(region, offset);
    this.backlog.finish(block, index);
    const all = { ...changes, ...this.takeProgress(region, offset) };
    this.#placeChanged(region, offset, stored === undefined ? all : { ...all, failure: stored });
    this.usage.grownBytes += this.usedBytes - beforeBytes;
    return true;
  }

  retry(block: Block, index: number, changes: Partial<Extras>, failure?: Failure): boolean {
    if (!this.postpone(block, index, changes, failure)) return false;
    this.edit().totals.retried++;
    this.usage.failureStreak++;
    return true;
  }

  /** Gives a delayed message or a dead letter that has been taken out its turn now; a dead letter starts afresh. */
  revive(state: 'delayed' | 'dead', region: Region, offset: number): void {
    if (state === 'dead') this.releaseError(region, offset);
    if (state === 'dead' && hasKin(region, offset)) this.families.revive(this, region, offset);
    const afresh = { attempts: 0, crashes: 0, uncounted: 0, expiresAt: 0, failure: '' };
    if (hasExtras(region, offset))
      this.#placeChanged(region, offset, state === 'dead' ? afresh : { dueAt: 0 }, state === 'dead');
    else this.#place(region, offset, sizeAt(region, offset));
  }

  override save(): boolean {
    this.unblock();
    this.#skippedBytes = 0;
    return super.save();
  }
}
