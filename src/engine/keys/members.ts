/**
 * One queue's live messages that have a group or a dedupe key. Each group is a list, linked by tickets, and only its
 * first member may run. Entries lie in ticket order, so jobs that end in about the order pushed touch few pages.
 */
import { Budget, type WalContext } from '../../wal/context.js';
import { HashedMap } from '../../wal/hashed-map.js';
import { PagedMap } from '../../wal/paged-map.js';
import { GROUP_FIELDS, type KeysTally, MEMBER_FIELDS } from '../../wal/schema.js';
import { Table } from '../../wal/tables.js';

const NONE = -1;
const GROUP = 1;
const PREVIOUS = 2;
const NEXT = 3;
const DEDUPE = 4;
/** In `previous`, until `linkEntered`. */
const UNLINKED = -2;
/** In `dedupe`, which is otherwise the time at which a member with a dedupe key expires. */
const NO_KEY = 0;
const NEVER_EXPIRES = 1;
/** A member that may not run again. It absorbs no push, and can still be replaced. */
const NOT_ABSORBING = -1;
/** A time long past, so that a member that was replaced counts as gone. */
const REPLACED = 2;
const LINK_STEP_BYTES = 2 ** 16;

function dedupeFieldOf(keyExpiresAt: number | undefined): number {
  return keyExpiresAt === Infinity ? NEVER_EXPIRES : (keyExpiresAt ?? NO_KEY);
}

/** `next` is the member that has become the first of its group. */
export type Departure = Readonly<{ hadDedupeKey: boolean; next: number | undefined }>;

export class Members {
  /** `ticket, group, previous, next, dedupe` */
  readonly #members: PagedMap;
  /** `group, its last member` */
  readonly #groups: HashedMap;

  constructor(context: WalContext, queueKey: number, tally: KeysTally, onDamage: () => void) {
    this.#members = new PagedMap(context, [Table.MEMBER, queueKey], MEMBER_FIELDS, tally.members, onDamage);
    this.#groups = new HashedMap(new PagedMap(context, [Table.GROUP, queueKey], GROUP_FIELDS, tally.groups, onDamage));
  }

  get openCount(): number {
    return this.#members.openCount + this.#groups.pages.openCount;
  }

  has(ticket: number): boolean {
    return this.#members.getField(ticket, 0) !== undefined;
  }

  isBlocked(ticket: number): boolean {
    return (this.#members.getField(ticket, PREVIOUS) ?? NONE) !== NONE;
  }

  groupOf(ticket: number): number | undefined {
    const group = this.#members.getField(ticket, GROUP);
    return group === NONE ? undefined : group;
  }

  hasExpired(ticket: number, byMs: number): boolean {
    const expiresAt = this.#members.getField(ticket, DEDUPE) ?? NO_KEY;
    return expiresAt > NEVER_EXPIRES && expiresAt <= byMs;
  }

  isReplaced(ticket: number): boolean {
    return this.#members.getField(ticket, DEDUPE) === REPLACED;
  }

  setReplaced(ticket: number): void {
    this.#members.setField(ticket, DEDUPE, REPLACED);
  }

  absorbs(ticket: number): boolean {
    return this.#members.getField(ticket, DEDUPE) !== NOT_ABSORBING;
  }

  stopAbsorbing(ticket: number): void {
    const dedupe = this.#members.getField(ticket, DEDUPE);
    if (dedupe !== NO_KEY && dedupe !== REPLACED) this.#members.setField(ticket, DEDUPE, NOT_ABSORBING);
  }

  /** Right behind another member. False if that has no group. */
  joinBehind(ticket: number, previous: number): boolean {
    const [, group = NONE, , next = NONE] = this.#members.get(previous) ?? [];
    if (group === NONE) return false;
    this.#members.set([ticket, group, previous, next, NO_KEY]);
    this.#link(previous, NEXT, ticket);
    if (next === NONE) this.#groups.set([group, ticket]);
    else this.#link(next, PREVIOUS, ticket);
    return true;
  }

  /** Makes one group of two, in the order pushed as far as that keeps the order of each. It works from their ends. */
  merge(from: number, into: number): void {
    const lasts = [from, into].map((group) => this.#groups.getField(group, 1) ?? NONE);
    this.#groups.delete(from);
    this.#groups.set([into, Math.max(...lasts)]);
    let next = NONE;
    while (lasts[0] !== NONE) {
      const side = lasts[0] > lasts[1] ? 0 : 1;
      const ticket = lasts[side];
      lasts[side] = this.#members.getField(ticket, PREVIOUS) ?? NONE;
      this.#link(ticket, GROUP, into);
      this.#link(ticket, NEXT, next);
      this.#link(next, PREVIOUS, ticket);
      next = ticket;
    }
    this.#link(next, PREVIOUS, lasts[1]);
    this.#link(lasts[1], NEXT, next);
  }

  /** At the back of its group, if it has one. `keyExpiresAt` is its expiry, if it has a dedupe key. */
  join(ticket: number, group: number | undefined, keyExpiresAt: number | undefined): void {
    this.#append(ticket, group ?? NONE, dedupeFieldOf(keyExpiresAt));
  }

  /** Like `join`, in any order. Its place in its group is left to `linkEntered`. */
  enter(ticket: number, group: number | undefined, keyExpiresAt: number | undefined): void {
    const previous = group === undefined ? NONE : UNLINKED;
    this.#members.set([ticket, group ?? NONE, previous, NONE, dedupeFieldOf(keyExpiresAt)]);
  }

  /** In the order pushed. */
  linkEntered(onFirst: (ticket: number) => void): void {
    for (let from: number | undefined = 0; from !== undefined; ) {
      const entered: Float64Array[] = [];
      from = this.#members.sweep(from, new Budget(LINK_STEP_BYTES), (fields, at) => {
        if (fields[at + PREVIOUS] === UNLINKED) entered.push(fields.slice(at, at + MEMBER_FIELDS));
        return true;
      });
      for (const [ticket, group, , , dedupe] of entered) {
        this.#append(ticket, group, dedupe);
        if (!this.isBlocked(ticket)) onFirst(ticket);
      }
    }
  }

  /** The members of all groups, a few pages at a time: by ticket, except that none comes before the one that it follows. */
  *inOrder(): Generator<number[]> {
    /** A retried dead letter has joined the back of its group with its old ticket. It waits here, as do its followers. */
    const putOff = new Map<number, number>();
    for (let from: number | undefined = 0; from !== undefined; ) {
      const tickets: number[] = [];
      from = this.#members.sweep(from, new Budget(4 * LINK_STEP_BYTES), (fields, at) => {
        if (fields[at + GROUP] === NONE) return true;
        const [ticket, previous] = [fields[at], fields[at + PREVIOUS]];
        if (previous > ticket || putOff.has(previous)) {
          putOff.set(ticket, fields[at + NEXT]);
          return true;
        }
        tickets.push(ticket);
        for (let next = fields[at + NEXT]; putOff.has(next); ) {
          const member = next;
          next = putOff.get(member) as number;
          putOff.delete(member);
          tickets.push(member);
        }
        return true;
      });
      yield tickets;
    }
  }

  leave(ticket: number): Departure | undefined {
    const entry = this.#members.get(ticket);
    if (!entry) return undefined;
    const [, group, previous, next, dedupe] = entry;
    this.#members.delete(ticket);
    this.#link(previous, NEXT, next);
    this.#link(next, PREVIOUS, previous);
    if (group !== NONE && next === NONE) {
      if (previous === NONE) this.#groups.delete(group);
      else this.#groups.set([group, previous]);
    }
    return { hadDedupeKey: dedupe !== NO_KEY, next: previous === NONE && next !== NONE ? next : undefined };
  }

  clear(): void {
    this.#members.clear();
    this.#groups.clear();
  }

  flush(): void {
    this.#members.flush();
    this.#groups.pages.flush();
  }

  #append(ticket: number, group: number, dedupe: number): void {
    const previous = group === NONE ? NONE : (this.#groups.getField(group, 1) ?? NONE);
    if (group !== NONE) this.#groups.set([group, ticket]);
    this.#link(previous, NEXT, ticket);
    this.#members.set([ticket, group, previous, NONE, dedupe]);
  }

  #link(ticket: number, field: number, to: number): void {
    if (ticket !== NONE) this.#members.setField(ticket, field, to);
  }
}
