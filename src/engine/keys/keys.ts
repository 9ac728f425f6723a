/**
 * What groups and dedupe keys do to one queue's messages.
 *
 * K1  Only the first member of a group stands in line. The others are parked: in the backlog, under a rank that the
 *     line never reaches. A delayed one stays among the delayed, and is parked if it comes due before its turn.
 * K2  When a member becomes the first, it moves to the back of the line, at its own priority. That is how groups take turns.
 * K3  A message absorbs a push with its key only if it has yet to start, so that some run begins after that push.
 *     One that had expired by then counts as gone, though it may have yet to be dropped.
 * K4  A message that is replaced while it is out finishes that run, and is discarded if it comes back.
 */
import type { Region } from '../../base/region.js';
import { enqueuedAt, expiresAt, keysAt } from '../../ring/envelope.js';
import { ticketAt } from '../../ring/record.js';
import type { Budget } from '../../wal/context.js';
import { PagedMap } from '../../wal/paged-map.js';
import type { KeysTally } from '../../wal/schema.js';
import { Table } from '../../wal/tables.js';
import type { Context } from '../context.js';
import { DedupeKeys } from './dedupe-keys.js';
import { groupHashOf, hashOf, type KeyHash } from './hash.js';
import { Members } from './members.js';

/** Caps how many retried dead letters may hold one key, since each push with that key reads all of its holders. */
const HOLDERS_MAX = 32;

/** Whether a message is out with a reader, as the queue knows it. */
export interface Readers {
  hasStarted(ticket: number): boolean;
  /** Makes sure that it does not start in this turn. False if it has. */
  withdraw(ticket: number): boolean;
}

/** A stand-in (jobs/cancelled-runs.ts) is a member with no message. Its ticket lies between two real ones. */
const STAND_IN_OFFSET = 0.5;

function groupOf(group: string | undefined): number | undefined {
  return group === undefined ? undefined : groupHashOf(group);
}

export class Keys {
  readonly members: Members;
  readonly dedupe: DedupeKeys;
  /** Messages that a push of this turn has replaced, and that have yet to be removed. */
  readonly replaced = new Set<number>();
  readonly #context: Context;
  readonly #tally: KeysTally;
  readonly #readers: Readers;
  /** Parked messages that may now go in line: since this turn, and since turns that had no time for them. */
  #unblocked: number[] = [];
  readonly #leftOver: PagedMap;

  constructor(context: Context, queueKey: number, tally: KeysTally, readers: Readers, onDamage: () => void) {
    this.members = new Members(context, queueKey, tally, onDamage);
    this.dedupe = new DedupeKeys(context, queueKey, tally, this.members, onDamage);
    this.#leftOver = new PagedMap(context, [Table.UNBLOCKED, queueKey], 1, tally.unblocked, onDamage);
    this.#context = context;
    this.#tally = tally;
    this.#readers = readers;
  }

  /** About how many pages this turn has to write for groups, keys and replaced messages. */
  get pageCount(): number {
    return this.members.openCount + this.dedupe.openCount + this.replaced.size;
  }

  get hasUnblocked(): boolean {
    return this.#unblocked.length > 0;
  }

  /** For a push. If it is a duplicate, returns the ticket of the message that absorbs it. */
  admit(region: Region, offset: number): number | undefined {
    const { group, dedupeKey, dedupeMs, replace } = keysAt(region, offset);
    if (dedupeKey !== undefined) {
      const pushedAt = enqueuedAt(region, offset);
      const untilAt = dedupeMs ? pushedAt + dedupeMs : 0;
      const absorber = this.#take(hashOf(dedupeKey), ticketAt(region, offset), pushedAt, untilAt, replace);
      if (absorber !== undefined) return absorber;
    }
    const keyExpiresAt = dedupeKey === undefined ? undefined : expiresAt(region, offset);
    this.members.join(ticketAt(region, offset), groupOf(group), keyExpiresAt);
    return undefined;
  }

  /** For a message that is in the store already, and so is no duplicate: it joins the back of its group. */
  rejoin(region: Region, offset: number, way: 'join' | 'enter' = 'join', keepsDedupeMs = false): void {
    const { group, dedupeKey, dedupeMs } = keysAt(region, offset);
    const ticket = ticketAt(region, offset);
    if (dedupeKey !== undefined) {
      const key = hashOf(dedupeKey);
      const holders = this.dedupe.holdersOf(key);
      const waitingCount = holders.filter((each) => each.isLive && !this.#readers.hasStarted(each.ticket)).length;
      if (waitingCount < HOLDERS_MAX && !holders.some((each) => each.ticket === ticket))
        this.dedupe.add(key, ticket, keepsDedupeMs && dedupeMs ? enqueuedAt(region, offset) + dedupeMs : 0);
    }
    const keyExpiresAt = dedupeKey === undefined ? undefined : expiresAt(region, offset);
    this.members[way](ticket, groupOf(group), keyExpiresAt);
  }

  /** `isRemoved`: it was cancelled, dropped or replaced, and so gives up its key at once, whatever its `dedupeMs`. */
  leave(region: Region, offset: number, isRemoved: boolean): void {
    const ticket = ticketAt(region, offset);
    if (this.#depart(ticket)) this.#tally.endedCount++;
    if (!isRemoved) return;
    const { dedupeKey, dedupeMs, replace } = keysAt(region, offset);
    // One that replaced another has taken over its `dedupeMs`.
    if (dedupeKey !== undefined && (dedupeMs || replace)) this.dedupe.delete(hashOf(dedupeKey), ticket);
  }

  /** Keeps the turn of a running job in its group, for when the job is removed. False if it has no group. */
  addStandIn(ticket: number, cell: number, serial: number): boolean {
    if (!this.members.joinBehind(ticket + STAND_IN_OFFSET, ticket)) return false;
    this.#tally.standIns ??= [];
    this.#tally.standIns.push([cell, serial, ticket]);
    return true;
  }

  removeStandIn(cell: number): void {
    const others = (this.#tally.standIns ?? []).filter(([itsCell, , ticket]) => {
      if (itsCell === cell) this.#depart(ticket + STAND_IN_OFFSET);
      return itsCell !== cell;
    });
    this.#tally.standIns = others.length > 0 ? others : undefined;
  }

  /** The tickets of the live messages with this key, the latest first. */
  holdersOf(dedupeKey: string): number[] {
    const live = this.dedupe.holdersOf(hashOf(JSON.stringify(dedupeKey))).filter(({ isLive }) => isLive);
    return live.map(({ ticket }) => ticket).sort((left, right) => right - left);
  }

  /** The sorted tickets of members whose turn has come. With a budget, also some that earlier turns had no time for. */
  takeUnblocked(budget?: Budget): number[] {
    const tickets = this.#unblocked;
    this.#unblocked = [];
    if (budget && this.#tally.unblocked.count > 0) {
      this.#leftOver.sweep(0, budget, (fields, at) => {
        tickets.push(fields[at]);
        budget.spend(0, 1 / 8);
        return false;
      });
    }
    return [...new Set(tickets)].sort((left, right) => left - right);
  }

  /** For a parent whose last child has ended. */
  wake(ticket: number): void {
    this.#unblocked.push(ticket);
  }

  leaveOver(tickets: Iterable<number>): void {
    for (const ticket of tickets) this.#leftOver.set([ticket]);
  }

  /** Deletes what relink.ts can rebuild from the messages. */
  clear(): void {
    this.members.clear();
    this.#leftOver.clear();
    this.#unblocked = [];
  }

  flush(): void {
    this.members.flush();
    this.dedupe.flush();
    this.#leftOver.flush();
  }

  /** Returns whether it had a dedupe key. */
  #depart(ticket: number): boolean {
    const departure = this.members.leave(ticket);
    if (departure?.next !== undefined) this.#unblocked.push(departure.next);
    return departure?.hadDedupeKey === true;
  }

  /** Gives the key to a push, or returns the ticket of the holder that absorbs it. */
  #take(key: KeyHash, ticket: number, pushedAt: number, ownUntilAt: number, replaces: boolean): number | undefined {
    const holders = this.dedupe
      .holdersOf(key)
      .filter(
        ({ ticket, isLive }) =>
          !isLive || !this.members.hasExpired(ticket, pushedAt) || this.#readers.hasStarted(ticket),
      );
    const waiting = holders.filter((holder) => holder.isLive && !this.#readers.hasStarted(holder.ticket)); // K3
    const absorbers = replaces ? [] : waiting.filter((holder) => this.members.absorbs(holder.ticket));
    if (absorbers.length > 0) return Math.max(...absorbers.map((holder) => holder.ticket));
    const replaced = replaces ? waiting.filter((holder) => this.#readers.withdraw(holder.ticket)) : [];
    const throttling = replaced.length === 0 ? holders.find(({ untilAt }) => untilAt > pushedAt) : undefined;
    if (throttling) return throttling.ticket;
    let untilAt = ownUntilAt;
    for (const holder of replaced) {
      this.replaced.add(holder.ticket);
      untilAt = Math.max(untilAt, holder.untilAt);
    }
    for (const holder of holders) {
      if (replaces && holder.isLive) this.members.setReplaced(holder.ticket); // K4
      const isSpent = !holder.isLive && holder.untilAt <= this.#context.nowMs;
      if (isSpent || replaced.includes(holder)) this.dedupe.delete(key, holder.ticket);
    }
    this.dedupe.add(key, ticket, untilAt);
    return undefined;
  }
}
