/**
 * One queue's live messages that have a group or a dedupe key. Each group is a list, linked by tickets, and only its
 * first member may run. Entries lie in ticket order, so jobs that end in about the order pushed touch few pages.
 */
import type { WalContext } from '../../wal/context.js';
import { PagedMap } from '../../wal/paged-map.js';
import { GROUP_FIELDS, type KeysTally, MEMBER_FIELDS } from '../../wal/schema.js';
import { Table } from '../../wal/tables.js';

const NONE = -1;
const PREVIOUS = 2;
const NEXT = 3;

/** `next` is the member that has become the first of its group. */
export type Departure = Readonly<{ hadDedupeKey: boolean; next: number | undefined }>;

export class Members {
  /** `ticket, group, previous, next, has a dedupe key` */
  readonly #members: PagedMap;
  /** `group, its last member` */
  readonly #groups: PagedMap;

  constructor(context: WalContext, queueKey: number, tally: KeysTally, onDamage: () => void) {
    this.#members = new PagedMap(context, [Table.MEMBER, queueKey], MEMBER_FIELDS, tally.members, onDamage);
    this.#groups = new PagedMap(context, [Table.GROUP, queueKey], GROUP_FIELDS, tally.groups, onDamage);
  }

  get openCount(): number {
    return this.#members.openCount + this.#groups.openCount;
  }

  has(ticket: number): boolean {
    return this.#members.getField(ticket, 0) !== undefined;
  }

  isBlocked(ticket: number): boolean {
    return (this.#members.getField(ticket, PREVIOUS) ?? NONE) !== NONE;
  }

  /** At the back of its group, if it has one. */
  join(ticket: number, group: number | undefined, hasDedupeKey: boolean): void {
    const previous = group === undefined ? NONE : (this.#groups.getField(group, 1) ?? NONE);
    if (group !== undefined) this.#groups.set([group, ticket]);
    this.#link(previous, NEXT, ticket);
    this.#members.set([ticket, group ?? NONE, previous, NONE, Number(hasDedupeKey)]);
  }

  leave(ticket: number): Departure | undefined {
    const entry = this.#members.get(ticket);
    if (!entry) return undefined;
    const [, group, previous, next, hasDedupeKey] = entry;
    this.#members.delete(ticket);
    this.#link(previous, NEXT, next);
    this.#link(next, PREVIOUS, previous);
    if (group !== NONE && next === NONE) {
      if (previous === NONE) this.#groups.delete(group);
      else this.#groups.set([group, previous]);
    }
    return { hadDedupeKey: hasDedupeKey === 1, next: previous === NONE && next !== NONE ? next : undefined };
  }

  clear(): void {
    this.#members.clear();
    this.#groups.clear();
  }

  flush(): void {
    this.#members.flush();
    this.#groups.flush();
  }

  #link(ticket: number, field: number, to: number): void {
    if (ticket !== NONE) this.#members.setField(ticket, field, to);
  }
}
