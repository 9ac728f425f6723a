/**
 * Which messages hold each of one queue's dedupe keys. A key has several holders when a job was pushed while another
 * ran. Keys lie scattered, so an entry is not deleted when its job ends: it stops counting, and goes in a later pass.
 */
import type { TakenKey } from '../../base/message.js';
import type { Reply } from '../../ipc/calls.js';
import { Budget, type WalContext } from '../../wal/context.js';
import { HashedMap, hashAt } from '../../wal/hashed-map.js';
import { PagedMap } from '../../wal/paged-map.js';
import { DEDUPE_FIELDS, type KeysTally, type ReadonlyRow } from '../../wal/schema.js';
import { Table } from '../../wal/tables.js';
import type { KeyHash } from './hash.js';
import type { Members } from './members.js';

/** A pass for the sake of time alone waits at least this long, and longer for each key that it would read. */
const PASS_EVERY_MS = 1000;
const PASS_MS_PER_KEY = 0.05;
/** For a key that was taken in another queue. No message has it. */
const NO_TICKET = Number.MAX_SAFE_INTEGER;

/** `isLive`: it is waiting, delayed or active. `untilAt` is when its `dedupeMs` are over. */
export type KeyHolder = Readonly<{ ticket: number; isLive: boolean; untilAt: number }>;

export class DedupeKeys {
  /** `first hash, ticket, second hash, untilAt` */
  readonly #map: HashedMap;
  readonly #tally: KeysTally;
  readonly #members: Members;

  constructor(context: WalContext, queueKey: number, tally: KeysTally, members: Members, onDamage: () => void) {
    this.#map = new HashedMap(new PagedMap(context, [Table.DEDUPE, queueKey], DEDUPE_FIELDS, tally.dedupe, onDamage));
    this.#tally = tally;
    this.#members = members;
  }

  static wakeAtOf({ dedupe, endedCount, passAt = Infinity, passFrom }: ReadonlyRow<KeysTally>): number {
    if (dedupe.count === 0) return Infinity;
    return passFrom !== undefined || 2 * endedCount > dedupe.count ? 0 : passAt;
  }

  get openCount(): number {
    return this.#map.pages.openCount;
  }

  holdersOf([first, second]: KeyHash): KeyHolder[] {
    return this.#map
      .getAll(first)
      .filter((entry) => entry[2] === second)
      .map(([, ticket, , untilAt]) => ({ ticket, isLive: this.#members.has(ticket), untilAt }));
  }

  add([first, second]: KeyHash, ticket: number, untilAt: number): void {
    this.#map.add([first, ticket, second, untilAt]);
  }

  delete([first]: KeyHash, ticket: number): void {
    this.#map.delete(first, ticket);
  }

  /** Those that only their `dedupeMs` still hold, as far as the budget goes. */
  listTaken(from: number, nowMs: number, budget: Budget): Reply<'takenKeys'> {
    const keys: TakenKey[] = [];
    const next = this.#map.pages.sweep(from, budget, (fields, at) => {
      const untilAt = fields[at + 3];
      if (untilAt > nowMs && !this.#members.has(fields[at + 1]))
        keys.push([hashAt(fields, at), fields[at + 2], untilAt]);
      return true;
    });
    return { keys, next };
  }

  addTaken([first, second, untilAt]: TakenKey): void {
    if (this.holdersOf([first, second]).some((holder) => !holder.isLive && holder.untilAt >= untilAt)) return;
    this.add([first, second], NO_TICKET, untilAt);
    this.#tally.passAt = Math.min(this.#tally.passAt ?? Infinity, untilAt);
  }

  /** One step of deleting the entries that no longer count by `byMs`. True at the end of the pass. */
  pass(nowMs: number, byMs: number, budget: Budget): boolean {
    const tally = this.#tally;
    if (tally.passFrom === undefined) Object.assign(tally, { endedCount: 0, passAt: undefined });
    const notBefore = nowMs + Math.max(PASS_EVERY_MS, Math.round(tally.dedupe.count * PASS_MS_PER_KEY));
    tally.passFrom = this.#map.pages.sweep(tally.passFrom ?? 0, budget, (fields, at) => {
      if (tally.members.count > 0 && this.#members.has(fields[at + 1])) return true;
      const untilAt = fields[at + 3];
      if (untilAt > byMs) tally.passAt = Math.min(tally.passAt ?? Infinity, Math.max(untilAt, notBefore));
      return untilAt > byMs;
    });
    return tally.passFrom === undefined;
  }

  /** The first step of a new pass. The queue's upkeep does the rest. */
  restartPass(nowMs: number, budget: Budget): void {
    this.#tally.passFrom = undefined;
    this.pass(nowMs, nowMs, budget);
  }

  /** After damage or a salvage. */
  recount(): void {
    let count = 0;
    for (let from: number | undefined = 0; from !== undefined; ) {
      from = this.#map.pages.sweep(from, new Budget(Infinity), () => ++count > 0);
    }
    Object.assign(this.#tally, { endedCount: count, passFrom: undefined });
    this.#tally.dedupe.count = count;
  }

  flush(): void {
    this.#map.pages.flush();
  }
}
