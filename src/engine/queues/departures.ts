import type { Failure } from '../../base/failure.js';
import type { Region } from '../../base/region.js';
import type { DropReason } from '../../base/stats.js';
import {
  type Extras,
  enqueuedAt,
  failureAt,
  hasExtras,
  hasKeys,
  hasKin,
  hasOrigin,
  keepsResultAt,
  kinAt,
  parseLabelsAt,
  relabelled,
  withExtras,
} from '../../ring/envelope.js';
import { idAt } from '../../ring/id.js';
import { sizeAt, ticketAt } from '../../ring/record.js';
import type { Block, Summary } from '../../wal/block.js';
import type { Key } from '../../wal/keys.js';
import { isClaim } from '../../wal/results.js';
import { Outcomes } from '../results/outcomes.js';
import { goneEndOf, notKeptError, type Removal, removedError } from '../results/verdicts.js';
import { type Found, type InSorted, ticketOfFound } from './lookup.js';
import { StoredQueue } from './stored-queue.js';

/** What a reader says of a message that it has delivered: how long it wants the result kept, and the result. */
type Report = Readonly<{ keepMs: number; value?: Uint8Array | undefined }>;
const FORWARDED: Report = { keepMs: 0 };
/** Progress is stored while the queue and the store are emptier than this, so that it never takes the room of a push. */
const PROGRESS_UNTIL_RATIO = 0.5;

/** How a queue's messages end: delivered, dead or removed. Each way counts it, lets its group go on and tells who waits. */
export abstract class Departures extends StoredQueue {
  /** The ticket counter when the queue was seen to be empty, if nothing has joined the line or ended since. */
  emptyAtTicket: number | undefined;
  #drops: Map<DropReason, number> | undefined;
  /** By ticket, what running jobs have last reported. It is stored only when the job next moves, and so costs no commit. */
  #progress: Map<number, unknown> | undefined;

  noteProgress(ticket: number, progress: unknown): void {
    this.#progress ??= new Map();
    this.#progress.set(ticket, progress);
  }

  /** For a job whose run is over: the changes that keep its progress, or else drop that of an earlier run. */
  protected takeProgress(region: Region, offset: number): Partial<Extras> | undefined {
    const progress = this.#progress?.get(ticketAt(region, offset));
    if (progress === undefined) return undefined;
    this.#progress?.delete(ticketAt(region, offset));
    const sizeBytes = Buffer.byteLength(JSON.stringify(progress));
    const hasRoom =
      this.storeBytesForErrors + sizeBytes <= this.store.maxBytes * PROGRESS_UNTIL_RATIO &&
      this.usedBytes + sizeBytes <= (this.row.maxBytes ?? Infinity) * PROGRESS_UNTIL_RATIO;
    if (!hasRoom && parseLabelsAt(region, offset).progress === undefined) return undefined;
    return relabelled(region, offset, { progress: hasRoom ? progress : undefined });
  }

  /** A copy of a record with its latest progress and the counts of its children, if it has either. */
  shown(region: Region, offset: number): Region | undefined {
    const progress = this.#progress?.get(ticketAt(region, offset));
    if (progress === undefined && !hasKin(region, offset)) return undefined;
    const kin = kinAt(region, offset);
    const added = { kin: this.families.kinOfCopy(this, kin), children: this.families.countsOf(this, kin) };
    const changes = relabelled(region, offset, progress === undefined ? added : { ...added, progress });
    return withExtras(region, offset, changes, this.context.rows.salt);
  }

  /** A copy of a child that is no longer one, if its parent has left. */
  orphaned(region: Region, offset: number): Region | undefined {
    const stored = kinAt(region, offset);
    const kin = this.families.kinOfCopy(this, stored);
    if (!stored.childOf || kin === stored) return undefined;
    return withExtras(region, offset, relabelled(region, offset, { kin }), this.context.rows.salt);
  }

  /** A record as clients get it, if that differs from how it is stored. */
  expanded(region: Region, offset: number, isDead: boolean): Region | undefined {
    const shown = this.shown(region, offset);
    if (!isDead && failureAt(region, offset) === '') return shown;
    return this.dead.expand(shown ?? region, shown ? 0 : offset);
  }

  /** The report is `null` if the consumer was not asked for the result, and so has not said what its handler returned. */
  deliver(block: Block, index: number, report: Report | null = FORWARDED): void {
    const { region } = block;
    const offset = block.offsets[index];
    this.#countDelivered(1, this.context.nowMs - enqueuedAt(region, offset));
    this.backlog.finish(block, index);
    let keepMs = report?.keepMs ?? 0;
    if (hasExtras(region, offset)) {
      this.#leave(region, offset, false);
      if (report) keepMs = Math.max(keepMs, Outcomes.askedMs(region, offset), this.claimedMs(region, offset));
    }
    if (keepMs > 0) this.outcomes.complete(region, offset, keepMs, report?.value, this.shown(region, offset));
    this.#progress?.delete(ticketAt(region, offset));
    if (hasKin(region, offset))
      this.families.depart(this, region, offset, { state: 'completed', value: report?.value });
    // Its result is found by its id too.
    if (hasOrigin(region, offset) && !this.#hasResult(ticketAt(region, offset)))
      this.origins.forget(ticketAt(region, offset));
    this.waiters.get(ticketAt(region, offset))?.settle(keepMs > 0 ? { value: report?.value } : notKeptError());
  }

  #hasResult(ticket: number): boolean {
    const kept = this.row.results && this.outcomes.kept(ticket);
    return !!kept && !isClaim(kept);
  }

  /** How long the duplicates that a job has absorbed have asked for its result to be kept. */
  claimedMs(region: Region, offset: number): number {
    if (!hasKeys(region, offset)) return 0;
    const ticket = ticketAt(region, offset);
    return Math.max(this.row.results ? this.outcomes.claimedMs(ticket) : 0, this.waiters.get(ticket)?.claimedMs ?? 0);
  }

  /** As `deliver` from a forwarder, for a block that `isWholly` held. Its messages have no options. */
  deliverAll(block: Block): void {
    const { region, offsets } = block;
    if (!this.waiters.isEmpty)
      for (const offset of offsets) this.waiters.get(ticketAt(region, offset))?.settle(notKeptError());
    this.#countDelivered(
      offsets.length,
      offsets.length * this.context.nowMs - (block.summary as Summary).enqueuedAtSum,
    );
    this.backlog.finishAll(block);
  }

  /** For a message that its reader has delivered straight from the lane. */
  deliverFromLane(region: Region, offset: number, residenceMs: number): void {
    this.edit().totals.pushed++;
    this.#countDelivered(1, residenceMs);
    this.emptyAtTicket = undefined;
    if (keepsResultAt(region, offset))
      this.outcomes.complete(region, offset, Outcomes.askedMs(region, offset), undefined);
    if (this.row.direct) return;
    const finishedAt = enqueuedAt(region, offset) + residenceMs;
    this.history.record({ region, offsets: [offset] }, 0, 'completed', 1, undefined, finishedAt);
  }

  #countDelivered(count: number, residenceMs: number): void {
    this.edit().totals.delivered += count;
    this.edit().totals.residenceMs += Math.max(0, residenceMs);
    this.usage.failureStreak = 0;
  }

  drop(block: Block, index: number, reason: Removal): void {
    this.backlog.finish(block, index);
    this.end(block.region, block.offsets[index], reason);
  }

  remove(found: readonly Found[], reason: Removal): void {
    this.takeOut(found);
    for (const { region, offset } of found) this.end(region, offset, reason);
  }

  /** Each row is written once, however many of its messages go. */
  protected takeOut(found: readonly Found[]): void {
    const tickets = new Set(found.map(ticketOfFound));
    const rows = new Map<Key, InSorted['state']>();
    for (const each of found) {
      if (each.state === 'waiting') this.backlog.finish(each.block, each.index);
      else rows.set(each.key, each.state);
    }
    for (const [key, state] of rows) this.sorted(state).takeFrom(key, (row, at) => tickets.has(ticketAt(row, at)));
  }

  /** For a message that has been taken out of its place for good, undelivered. */
  end(region: Region, offset: number, reason: Removal): void {
    if (hasExtras(region, offset)) this.#leave(region, offset, true);
    if (hasOrigin(region, offset)) this.origins.forget(ticketAt(region, offset));
    this.#progress?.delete(ticketAt(region, offset));
    if (hasKin(region, offset)) this.families.depart(this, region, offset, goneEndOf(reason));
    this.waiters.get(ticketAt(region, offset))?.settle(removedError(reason));
    if (reason === 'replaced') this.edit().totals.deduplicated++;
    else this.#countDrop(reason);
  }

  /** For a message that has expired before it could be stored. */
  countExpired(): void {
    this.edit().totals.pushed++;
    this.#countDrop('expired');
  }

  #countDrop(reason: DropReason): void {
    this.edit().totals.dropped++;
    this.#drops ??= new Map();
    this.#drops.set(reason, (this.#drops.get(reason) ?? 0) + 1);
  }

  #leave(region: Region, offset: number, isRemoved: boolean): void {
    this.releaseError(region, offset);
    if (hasKeys(region, offset)) this.keys.leave(region, offset, isRemoved);
  }

  protected releaseError(region: Region, offset: number): void {
    const stored = failureAt(region, offset);
    if (stored !== '') this.dead.releaseError(stored);
  }

  /** A full disk counts as a full store, in which errors are not kept. */
  protected get storeBytesForErrors(): number {
    return this.context.room.mayGrow ? this.storeBytes : Infinity;
  }

  bury(block: Block, index: number, failure: Failure, attempts: number): void {
    const { region } = block;
    const offset = block.offsets[index];
    const [beforeBytes, storeBytes] = [this.usedBytes, this.storeBytesForErrors];
    this.backlog.finish(block, index);
    this.dead.add(region, offset, failure, { ...this.takeProgress(region, offset), attempts }, storeBytes);
    this.#leave(region, offset, false);
    this.waiters.get(ticketAt(region, offset))?.settle({ failure });
    this.context.noteMove(sizeAt(region, offset));
    this.edit().totals.dead++;
    this.usage.grownBytes += this.usedBytes - beforeBytes;
    this.usage.failureStreak++;
    if (hasKin(region, offset)) this.families.depart(this, region, offset, { state: 'dead', failure });
    const detail = { queue: this.name, id: idAt(region, offset), reason: failure.message };
    this.context.emit({ event: 'dead', detail });
  }

  override save(): boolean {
    for (const [reason, count] of this.#drops ?? []) {
      this.context.emit({ event: 'drop', detail: { queue: this.name, count, reason } });
    }
    this.#drops = undefined;
    return super.save();
  }
}
