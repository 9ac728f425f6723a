/**
 * Parents and their children, over all queues.
 *
 * F1  A parent is parked, as a job behind another of its group is, while its family awaits a child.
 * F2  A child's end is stored in the commit in which it leaves its queue or becomes a dead letter. The latest counts,
 *     except that the removal of a child that has ended changes nothing.
 * F3  A family is made by whichever of its members comes first, since those from another store come in any order. It lasts
 *     until its parent has left and no child is yet to come.
 * F4  The children of a parent that is discarded as a duplicate are discarded too.
 */
import {
  awaitedCountOf,
  type Birth,
  type ChildCounts,
  type ChildEnd,
  formatEnd,
  type Kin,
  parseEnd,
  STOCK_FAILURES,
  stateOfEnd,
} from '../../base/family.js';
import type { Region } from '../../base/region.js';
import { bodyAt, hasKeys, keysAt, kinAt } from '../../ring/envelope.js';
import { idAt } from '../../ring/id.js';
import { sizeAt, ticketAt } from '../../ring/record.js';
import { ROWS_PER_TURN } from '../../wal/context.js';
import {
  ChildEnds,
  countEnd,
  endBytesOf,
  FAMILY_ROW_BYTES,
  type FamilyRow,
  newFamilyRow,
} from '../../wal/family-rows.js';
import { isTakingIn, readHolds } from '../../wal/holds.js';
import { after } from '../../wal/keys.js';
import type { QueueRow, StoreRow } from '../../wal/schema.js';
import { Table } from '../../wal/tables.js';
import type { Context } from '../context.js';

/** What families need of a queue. */
export interface Home {
  readonly key: number;
  edit(): QueueRow;
  /** Has a parked message looked at again. */
  wake(ticket: number): void;
}

export interface Homes {
  readonly row: StoreRow;
  byKey(key: number): Home;
}

export class Families {
  readonly ends: ChildEnds;
  /** Whether a queue could take a push of this size. */
  hasRoom: (queueKey: number, sizeBytes: number) => boolean = () => true;
  /** The keys of queues in which `revive` has made a parent wait again. A consumer may have prefetched it. */
  readonly waitingAgain = new Set<number>();
  readonly #context: Context;
  readonly #homes: Homes;
  /** The rows that this turn has read, and those that it has changed. One that has been deleted is `undefined`. */
  readonly #open = new Map<number, FamilyRow | undefined>();
  readonly #changed = new Set<number>();
  /** F4, in this turn. A parent and its children are pushed as one chain. */
  readonly #discarded = new Set<number>();
  #hasSpent: boolean;
  /** How many ends this turn has stored. Deleting keeps up with that. */
  #addedCount = 0;

  constructor(context: Context, homes: Homes) {
    this.#context = context;
    this.#homes = homes;
    this.ends = new ChildEnds(context);
    this.#hasSpent = this.ends.hasSpent;
  }

  /** The next turn has rows to delete, or to check. */
  get isDue(): boolean {
    return this.#hasSpent || this.needsAudit;
  }

  /** Not while parcels are being taken in, whose children would pass for lost. */
  get needsAudit(): boolean {
    return !!this.#homes.row.doubtsFamilies && this.#context.mayWrite && !isTakingIn(readHolds(this.#context.rows));
  }

  /** For a record that has just been pushed or taken in, and `hasKin`. False if it is not to be stored as a message. */
  arrive(home: Home, region: Region, offset: number, isDead = false): boolean {
    const { childOf, parentOf, endOf, isImported } = kinAt(region, offset);
    const meet = (number: number, total: number): FamilyRow => {
      this.#changed.add(number);
      return this.find(number, total, home.key) ?? Object.assign(this.#make(number, total, home.key), { isImported });
    };
    if (endOf) {
      const [family, end] = [meet(endOf[0], endOf[2]), bodyAt(region, offset)];
      if (stateOfEnd(end) !== 'retried') family.arrivedCount++;
      if (!this.ends.get(endOf[0], endOf[1])) this.#setEnd(endOf, family, end, undefined);
      return false;
    }
    if (childOf && this.#discarded.has(childOf[0])) {
      if (parentOf) this.#discarded.add(parentOf[0]);
      const { totals } = home.edit();
      totals.pushed++;
      totals.deduplicated++;
      return false;
    }
    if (childOf && !isDead) meet(childOf[0], childOf[2]).arrivedCount++;
    if (!parentOf) return true;
    const family = meet(...parentOf);
    family.parents.push([home.key, ticketAt(region, offset)]);
    family.isOrphaned = undefined;
    this.#update(parentOf[0], family);
    return true;
  }

  /** For a push that has been absorbed by its dedupe key. */
  discard(home: Home, region: Region, offset: number, end: Omit<ChildEnd, 'id'>): void {
    const { parentOf, isImported } = kinAt(region, offset);
    const family = parentOf && !isImported && this.find(parentOf[0], parentOf[1], home.key);
    if (family) {
      this.#discarded.add(parentOf[0]);
      this.#delete(parentOf[0], family);
    }
    this.depart(home, region, offset, end);
  }

  /** F1 */
  isWaiting(home: Home, region: Region, offset: number): boolean {
    const counts = this.countsOf(home, kinAt(region, offset));
    return !!counts && awaitedCountOf(counts) > 0;
  }

  countsOf(home: Home, { parentOf }: Kin): ChildCounts | undefined {
    const family = parentOf && this.find(parentOf[0], parentOf[1], home.key);
    return family && { total: family.total, completed: family.completed, dead: family.dead, gone: family.gone };
  }

  /** What a copy of a record has for its kin. A child without a parent must not make a family in another store. */
  kinOfCopy(home: Home, kin: Kin): Kin | undefined {
    const family = kin.childOf && this.find(kin.childOf[0], kin.childOf[2], home.key);
    return family && !family.isOrphaned ? kin : kin.parentOf && { parentOf: kin.parentOf };
  }

  /** F2, for a record that `hasKin`. A dead letter is still in the store, and so still a parent. */
  depart(home: Home, region: Region, offset: number, end: Omit<ChildEnd, 'id'>): void {
    const { childOf, parentOf } = kinAt(region, offset);
    if (childOf) this.#end(home, childOf, { ...end, id: idAt(region, offset) }, sizeAt(region, offset));
    const family = parentOf && end.state !== 'dead' && this.find(parentOf[0], parentOf[1], home.key);
    if (!family) return;
    family.parents = family.parents.filter(([, ticket]) => ticket !== ticketAt(region, offset));
    family.isOrphaned = family.parents.length === 0 || undefined;
    this.#update(parentOf[0], family);
  }

  /**
   * For a dead letter that is retried: its parent waits for it again. Not if it has a group, which it rejoins behind jobs
   * that may in turn be waiting for that parent.
   */
  revive(home: Home, region: Region, offset: number): void {
    const { childOf } = kinAt(region, offset);
    if (!childOf || (hasKeys(region, offset) && keysAt(region, offset).group !== undefined)) return;
    const family = this.find(childOf[0], childOf[2], home.key);
    const old = family && this.ends.get(childOf[0], childOf[1]);
    if (!old || stateOfEnd(old) !== 'dead') return;
    if (awaitedCountOf(family) === 0) for (const [queueKey] of family.parents) this.waitingAgain.add(queueKey);
    this.#setEnd(childOf, family, formatEnd({ ...parseEnd(old), state: 'retried' }), old);
  }

  /** For a queue that is being removed: the families that count against it, and have no parent to wait for them. */
  forgetOf(home: Home): void {
    for (const [number, family] of this.#all())
      if (family.queueKey === home.key && family.parents.length === 0) this.#delete(number, family);
  }

  /** Once all parcels are in. A family that still lacks a member has lost it, as with a store that vanished. */
  checkArrivals(): void {
    for (const [, { arrivedCount, total, parents, isOrphaned, isImported }] of this.#all())
      if (!isImported && (arrivedCount < total || !(isOrphaned ?? parents.length)))
        this.#homes.row.doubtsFamilies = true;
  }

  /** After any damage, since nobody can tell whose children the lost messages were. */
  doubt(): void {
    const prefix = [Table.FAMILY];
    if (this.#open.size > 0 || this.#context.rows.keys(prefix, after(prefix), 1).length > 0)
      this.#homes.row.doubtsFamilies = true;
  }

  /** A row that is damaged is made afresh from the other two arguments, and is put right by the audit. */
  find(number: number, total: number, queueKey: number): FamilyRow | undefined {
    if (this.#open.has(number)) return this.#open.get(number);
    const key = [Table.FAMILY, number];
    const family = this.#context.rows.getJson<FamilyRow>(key);
    this.#open.set(number, family ?? undefined);
    if (family !== null) return family;
    this.#context.damaged(key, this.#context.rows.getListed(key).bytes, 0);
    return this.#make(number, total, queueKey);
  }

  *#all(): Generator<readonly [number, FamilyRow]> {
    this.flush();
    for (const key of this.#context.rows.allKeys([Table.FAMILY])) {
      const family = this.#context.rows.getJson<FamilyRow>(key);
      if (family) yield [key[1], family];
      else this.doubt();
    }
  }

  /** F3 */
  #make(number: number, total: number, queueKey: number): FamilyRow {
    if (this.#hasSpent) this.ends.forgetSpent(number);
    const family = newFamilyRow(queueKey, total);
    this.#open.set(number, family);
    this.#changed.add(number);
    this.#charge(family, FAMILY_ROW_BYTES);
    return family;
  }

  #delete(number: number, family: FamilyRow): void {
    if (family.sizeBytes > FAMILY_ROW_BYTES) this.spend(number);
    this.#charge(family, -family.sizeBytes);
    this.#open.set(number, undefined);
    this.#changed.add(number);
  }

  spend(number: number): void {
    this.ends.spend(number);
    this.#hasSpent = true;
  }

  /** Writes what has changed, and deletes some rows of the families that are over. */
  flush(): void {
    const { rows, room } = this.#context;
    for (const number of this.#changed) {
      const family = this.#open.get(number);
      if (family) rows.putJson([Table.FAMILY, number], family);
      else rows.remove([Table.FAMILY, number]);
    }
    // On a full disk, even deleting needs free pages.
    if (this.#hasSpent) this.#hasSpent = this.ends.deleteSpent(room.mayGrow ? ROWS_PER_TURN + this.#addedCount : 16);
    this.#addedCount = 0;
    if (this.#open.size === 0) return;
    this.#open.clear();
    this.#changed.clear();
    this.#discarded.clear();
  }

  #end(home: Home, birth: Birth, end: ChildEnd, childBytes: number): void {
    const [number, index, total] = birth;
    const family = this.find(number, total, home.key);
    if (!family) return;
    const old = this.ends.get(number, index);
    if (old && end.state === 'gone' && stateOfEnd(old) !== 'retried') return;
    const bytes = formatEnd(end);
    const isBare = end.state === 'gone' || !(end.value ?? end.failure);
    // An outcome that is no larger than its child takes the child's room. A full disk has none for its row as well.
    const takesChildsRoom = (this.#context.room.mayGrow ? bytes.length : endBytesOf(bytes)) <= childBytes;
    const fits = isBare || takesChildsRoom || this.hasRoom(family.queueKey, bytes.length);
    this.#setEnd(birth, family, fits ? bytes : formatEnd({ ...end, failure: STOCK_FAILURES.noRoom }), old);
  }

  #setEnd([number, index]: Birth, family: FamilyRow, end: Uint8Array, old: Uint8Array | undefined): void {
    // The lines of an import may disagree about the total.
    if (index >= family.total) return;
    this.ends.put(number, index, end, old);
    this.#addedCount++;
    countEnd(family, old, -1);
    countEnd(family, end, 1);
    this.#charge(family, endBytesOf(end) - endBytesOf(old));
    this.#update(number, family);
  }

  #update(number: number, family: FamilyRow): void {
    this.#changed.add(number);
    const [[queueKey] = [family.queueKey]] = family.parents;
    if (queueKey !== family.queueKey) {
      const { sizeBytes } = family;
      this.#charge(family, -sizeBytes);
      family.queueKey = queueKey;
      this.#charge(family, sizeBytes);
    }
    const isComplete = awaitedCountOf(family) === 0;
    if (family.isOrphaned && (isComplete || family.arrivedCount >= family.total)) this.#delete(number, family); // F3
    if (isComplete) for (const [key, ticket] of family.parents) this.#homes.byKey(key).wake(ticket);
  }

  #charge(family: FamilyRow, sizeBytes: number): void {
    const row = this.#homes.byKey(family.queueKey).edit();
    family.sizeBytes += sizeBytes;
    // It can only be short after damage, until the audit.
    row.familyBytes = Math.max(0, (row.familyBytes ?? 0) + sizeBytes) || undefined;
  }
}
