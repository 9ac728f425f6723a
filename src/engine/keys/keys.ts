/**
 * What groups and dedupe keys do to one queue's messages.
 *
 * K1  Only the first member of a group stands in line. The others are parked: in the backlog, under a rank that the
 *     line never reaches. A delayed one stays among the delayed, and is parked if it comes due before its turn.
 * K2  When a member becomes the first, it moves to the back of the line. That is how groups take turns. If it is
 *     handed out in that turn, it may stay where it is: see heads.ts.
 * K3  A message absorbs a push with its key only if it has yet to start, so that some run begins after that push.
 *     One that had expired by then counts as gone, though it may have yet to be dropped.
 */
import type { Region } from '../../base/region.js';
import { enqueuedAt, expiresAt, keysAt, priorityAt } from '../../ring/envelope.js';
import { ticketAt } from '../../ring/record.js';
import type { Budget } from '../../wal/context.js';
import { PagedMap } from '../../wal/paged-map.js';
import type { KeysTally } from '../../wal/schema.js';
import { Table } from '../../wal/tables.js';
import type { Context } from '../context.js';
import { DedupeKeys } from './dedupe-keys.js';
import { groupHashOf, hashOf, type KeyHash } from './hash.js';
import { Members } from './members.js';

/** Any number of dead letters may share a key, and each push with it reads all of its holders. */
const HOLDERS_MAX = 32;

/** Whether a message is out with a reader, as the queue knows it. */
export interface Readers {
  hasStarted(ticket: number): boolean;
  /** Makes sure that it does not start in this turn. False if it has. */
  withdraw(ticket: number): boolean;
}

function groupOf(region: Region, offset: number, group: string | undefined): number | undefined {
  return group === undefined ? undefined : groupHashOf(group, priorityAt(region, offset));
}

export class Keys {
  readonly members: Members;
  readonly dedupe: DedupeKeys;
  /** Messages that a push of this turn has replaced, and that have yet to be removed. */
  readonly replaced = new Set<number>();
  readonly #context: Context;
  readonly #tally: KeysTally;
  readonly #readers: Readers;
  /** Members that have become the first of their group: in this turn, and in turns that had no time for them. */
  #unblocked: number[] = [];
  readonly #leftOver: PagedMap;
  /** Where the last sweep of those stopped. The held stay among them, and may use up a whole budget. */
  #sweepFrom = 0;

  constructor(context: Context, queueKey: number, tally: KeysTally, readers: Readers, onDamage: () => void) {
    this.members = new Members(context, queueKey, tally, onDamage);
    this.dedupe = new DedupeKeys(context, queueKey, tally, this.members, onDamage);
    this.#leftOver = new PagedMap(context, [Table.UNBLOCKED, queueKey], 1, tally.unblocked, onDamage);
    this.#context = context;
    this.#tally = tally;
    this.#readers = readers;
  }

  /** About how many pages this turn has to write for them, and for the rows of what they replace. */
  get pageCount(): number {
    return this.members.openCount + this.dedupe.openCount + this.replaced.size;
  }

  get hasUnblocked(): boolean {
    return this.#unblocked.length > 0;
  }

  get unblockedCount(): number {
    return this.#unblocked.length;
  }

  /** For a push. False if it is a duplicate. */
  admit(region: Region, offset: number): boolean {
    const { group, dedupeKey, dedupeMs, replace } = keysAt(region, offset);
    if (dedupeKey !== undefined) {
      const pushedAt = enqueuedAt(region, offset);
      const untilAt = dedupeMs ? pushedAt + dedupeMs : 0;
      if (!this.#take(hashOf(dedupeKey), ticketAt(region, offset), pushedAt, untilAt, replace)) return false;
    }
    const keyExpiresAt = dedupeKey === undefined ? undefined : expiresAt(region, offset);
    this.members.join(ticketAt(region, offset), groupOf(region, offset, group), keyExpiresAt);
    return true;
  }

  /** For a message that is in the store already, and so is no duplicate: it joins the back of its group. */
  rejoin(region: Region, offset: number, way: 'join' | 'enter' = 'join'): void {
    const { group, dedupeKey } = keysAt(region, offset);
    const ticket = ticketAt(region, offset);
    if (dedupeKey !== undefined) {
      const key = hashOf(dedupeKey);
      const holders = this.dedupe.holdersOf(key);
      const waitingCount = holders.filter((each) => each.isLive && !this.#readers.hasStarted(each.ticket)).length;
      if (waitingCount < HOLDERS_MAX && !holders.some((each) => each.ticket === ticket))
        this.dedupe.add(key, ticket, 0);
    }
    const keyExpiresAt = dedupeKey === undefined ? undefined : expiresAt(region, offset);
    this.members[way](ticket, groupOf(region, offset, group), keyExpiresAt);
  }

  /** A message that is removed without having had its runs gives up its key at once, whatever its `dedupeMs`. */
  leave(region: Region, offset: number, hasRun: boolean): void {
    const ticket = ticketAt(region, offset);
    const departure = this.members.leave(ticket);
    if (departure?.next !== undefined) this.#unblocked.push(departure.next);
    if (!departure?.hadDedupeKey) return;
    this.#tally.endedCount++;
    if (hasRun) return;
    const { dedupeKey, dedupeMs, replace } = keysAt(region, offset);
    // One that replaced another has taken over its time.
    if (dedupeKey !== undefined && (dedupeMs || replace)) this.dedupe.delete(hashOf(dedupeKey), ticket);
  }

  /** The ticket of the latest live message with this key. */
  latestOf(dedupeKey: string): number | undefined {
    const live = this.dedupe.holdersOf(hashOf(JSON.stringify(dedupeKey))).filter(({ isLive }) => isLive);
    return live.length === 0 ? undefined : Math.max(...live.map(({ ticket }) => ticket));
  }

  /** In order, and with a budget also some that earlier turns left over and that are not `held`. The caller moves them. */
  takeUnblocked(budget?: Budget, held?: ReadonlySet<number>): number[] {
    const tickets = this.#unblocked;
    this.#unblocked = [];
    if (budget && this.#tally.unblocked.count > 0) {
      const next = this.#leftOver.sweep(this.#sweepFrom, budget, (fields, at) => {
        if (held?.has(fields[at])) return true;
        tickets.push(fields[at]);
        budget.spend(0, 1 / 8);
        return false;
      });
      this.#sweepFrom = next ?? 0;
    }
    return tickets.sort((left, right) => left - right);
  }

  leaveOver(tickets: Iterable<number>): void {
    for (const ticket of tickets) this.#leftOver.set([ticket]);
  }

  /** The lease of a parked member has ended. One that `waits` again has to be lined up. */
  endParkedLease(ticket: number, waits: boolean): void {
    this.#leftOver.delete(ticket);
    if (waits) this.#unblocked.push(ticket);
  }

  /** Forgets all that the messages can tell again. */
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

  #take(key: KeyHash, ticket: number, pushedAt: number, ownUntilAt: number, replaces: boolean): boolean {
    const holders = this.dedupe
      .holdersOf(key)
      .filter(
        ({ ticket, isLive }) =>
          !isLive || !this.members.hasExpired(ticket, pushedAt) || this.#readers.hasStarted(ticket),
      );
    const waiting = holders.filter((holder) => holder.isLive && !this.#readers.hasStarted(holder.ticket)); // K3
    if (waiting.length > 0 && !replaces) return false;
    const replaced = waiting.filter((holder) => this.#readers.withdraw(holder.ticket));
    if (replaced.length === 0 && holders.some(({ untilAt }) => untilAt > pushedAt)) return false;
    let untilAt = ownUntilAt;
    for (const holder of replaced) {
      this.replaced.add(holder.ticket);
      untilAt = Math.max(untilAt, holder.untilAt);
    }
    for (const holder of holders) {
      const isSpent = !holder.isLive && holder.untilAt <= this.#context.nowMs;
      if (isSpent || replaced.includes(holder)) this.dedupe.delete(key, holder.ticket);
    }
    this.dedupe.add(key, ticket, untilAt);
    return true;
  }
}
