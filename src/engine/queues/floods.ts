/**
 * Admitting a push with a group or a dedupe key costs many times what storing it does. So a turn admits only a share of
 * them, and stores the rest as they are, to get to the pushes of other queues behind them in the lanes.
 *
 * U1  While a queue has unadmitted records, all its pushes join them, and later turns admit them in the order pushed.
 * U2  They are treated as if they were still in their lanes. They keep their room there, so a flood is slowed as by a full
 *     lane. Calls that see every push wait for them, and nothing finds, drops or expires them.
 * U3  They take only a small part of the room that is left under a limit or on the disk. Beyond that, the lanes wait.
 * U4  Admitting them may use a full disk's reserve as far as a tick may, since they hold room that only draining frees.
 * U5  A parent is never left unadmitted, since its children in other queues go by whether it is a duplicate. Nor is a
 *     follow-up, whose run ends with it. What is ahead of either in its queue is admitted first.
 */
import { SpillwayError } from '../../base/errors.js';
import type { Region } from '../../base/region.js';
import type { Call, Request } from '../../ipc/calls.js';
import { enqueuedAt, hasKeys, queueKeyOf } from '../../ring/envelope.js';
import { hasFlag, MORE, sizeAt } from '../../ring/record.js';
import type { RecordRun } from '../../wal/block-writer.js';
import { PAGE_BYTES } from '../../wal/row-format.js';
import type { Context } from '../context.js';
import type { Catalog } from './catalog.js';
import type { QueueState } from './queue-state.js';

const KEYS_PER_TURN = 2048;
/** How many queues divide one turn's share for stored records. */
const QUEUES_PER_TURN = 16;
/** U3. A record's keys may take twice its own size once it is admitted. */
const ROOM_FACTOR = 4;
/** U3. Side files take no room in a lane, so only this holds back a flood of them. */
const UNADMITTED_MAX_BYTES = 64 * 2 ** 20;
/** A turn that has stored this much is probably behind the lanes, and the next one first catches up. */
const BEHIND_BYTES = 2 ** 20;

/** A part of what one turn may admit. */
class Share {
  /** Scattered keys cost a page each, however small their messages. */
  leftBytes: number;
  #leftKeyCount: number;
  /** When the last record with keys was pushed, if its chain goes on. */
  #chainAt: number | undefined;

  constructor({ turnBytes }: Context, partCount = 1) {
    this.leftBytes = turnBytes / partCount;
    this.#leftKeyCount = KEYS_PER_TURN / partCount;
  }

  get isSpent(): boolean {
    return this.leftBytes <= 0 || this.#leftKeyCount <= 0;
  }

  /** A chain is admitted in one turn, or a job of it could start before its duplicates were seen. */
  isInChain(region: Region, offset: number): boolean {
    return enqueuedAt(region, offset) === this.#chainAt;
  }

  admit(queue: QueueState, region: Region, offset: number, sizeBytes: number): void {
    if (!hasKeys(region, offset)) {
      queue.admit(region, offset, sizeBytes);
      return;
    }
    const { keys } = queue;
    const { pageCount } = keys;
    queue.admit(region, offset, sizeBytes);
    this.leftBytes -= Math.abs(keys.pageCount - pageCount) * PAGE_BYTES;
    this.#leftKeyCount--;
    this.#chainAt = hasFlag(region, offset, MORE) ? enqueuedAt(region, offset) : undefined;
  }
}

/** Good for one turn. Making it admits a share of what earlier turns have stored. */
export class Floods {
  /** The turn should take no more from the lanes. */
  hasEnough = false;
  /** What it has admitted must fit as new messages must. */
  hasAdded = false;
  readonly #context: Context;
  readonly #catalog: Catalog;
  readonly #share: Share;
  readonly #mayAdmit: boolean;
  /** What this turn has stored unadmitted, by the frames of the lane that it came from. */
  readonly #deferredBytes = new Map<Region, number>();
  readonly #firstTickets = new Map<QueueState, number>();
  /** Of all queues: what is unadmitted now, and what this turn has admitted of that. */
  #unadmittedBytes = 0;
  #admittedBytes = 0;

  constructor(context: Context, catalog: Catalog, takesIn: boolean, isStill = false) {
    this.#context = context;
    this.#catalog = catalog;
    this.#share = new Share(context);
    this.#mayAdmit = !isStill && context.mayWrite && (takesIn || context.room.mayGrow); // U4
    if (catalog.flooded.size === 0) return;
    this.#unadmittedBytes = catalog.unadmittedBytes;
    const isBehind = catalog.justDeferredBytes >= BEHIND_BYTES;
    catalog.justDeferredBytes = 0;
    if (!this.#mayAdmit || (isBehind && !this.#isShortOfRoom())) return;
    const queues = [...catalog.flooded].slice(0, Math.min(QUEUES_PER_TURN, context.queuesPerTurn));
    for (const queue of queues) this.#admitStored(queue, new Share(context, queues.length));
    this.hasAdded = !context.room.mayGrow;
    this.hasEnough = this.#isShortOfRoom();
  }

  /** The next turn has some to admit. */
  get isDue(): boolean {
    return this.#mayAdmit && this.#catalog.flooded.size > 0;
  }

  /** Whether a record from a lane is for `store`, and not to be admitted in this turn. */
  defers(queue: QueueState, region: Region, offset: number): boolean {
    if (queue.hasUnadmitted) return true;
    const share = this.#share;
    return share.isSpent && hasKeys(region, offset) && !share.isInChain(region, offset) && this.#mayDefer(queue);
  }

  /** U5 */
  admitAllOf(queue: QueueState): void {
    while (queue.hasUnadmitted) this.#admitStored(queue, new Share(this.#context));
  }

  admit(queue: QueueState, region: Region, offset: number, sizeBytes: number): void {
    this.#share.admit(queue, region, offset, sizeBytes);
    this.hasEnough ||= this.#share.leftBytes <= 0 && hasKeys(region, offset) && !this.#mayDefer(queue);
  }

  store(queue: QueueState, run: RecordRun): void {
    const { region } = run;
    const sizeBytes = run.end - run.start;
    queue.unadmitted.addAll(run);
    this.#catalog.justDeferredBytes += sizeBytes;
    queue.usage.startBytes += sizeBytes; // It counts as the queue's growth once it is admitted.
    this.#catalog.flooded.add(queue);
    this.#deferredBytes.set(region, (this.#deferredBytes.get(region) ?? 0) + sizeBytes);
    this.#unadmittedBytes += sizeBytes;
    this.hasEnough ||= !this.#hasRoom(queue);
  }

  /** U2. What a lane holds back from its thread after this turn. Each lane gets back its part of what was admitted. */
  readonly heldBytesOf = (frames: Region, heldBytes: number): number =>
    this.#unadmittedBytes &&
    ((heldBytes + (this.#deferredBytes.get(frames) ?? 0)) * this.#unadmittedBytes) /
      (this.#unadmittedBytes + this.#admittedBytes);

  /** After the intake: the lowest unadmitted ticket in the queues that a call asks about, or in any. */
  firstTicket(call?: Call): number {
    let ticket = Infinity;
    for (const queue of this.#floodedOf(call)) {
      if (!this.#firstTickets.has(queue)) this.#firstTickets.set(queue, queue.unadmitted.firstOrder());
      ticket = Math.min(ticket, this.#firstTickets.get(queue) as number);
    }
    return ticket;
  }

  /**
   * A reader that asks after a burst waits for all of it, so that its duplicates and priorities count. One that asks
   * while the pushes go on does not, or it would be served only once for each lane of them.
   */
  holdsReader(call: Call, ticket: number): boolean {
    if ((call.name !== 'takeJobs' && call.name !== 'takeBatch') || this.firstTicket(call) >= ticket) return false;
    return this.#floodedOf(call).some(({ row }) => (row.unadmitted?.highestOrder ?? 0) < ticket);
  }

  #floodedOf(call: Call | undefined): QueueState[] {
    const { flooded, loaded } = this.#catalog;
    if (flooded.size === 0 || call?.name === 'flush' || call?.name === 'verify') return [];
    const { queue, names, queueLimit } = (call?.request ?? {}) as Partial<Request<'stats'> & Request<'empty'>>;
    const name = queue ?? (names?.length === 1 && (queueLimit as number) <= 1 ? names[0] : undefined);
    if (name === undefined) return [...flooded];
    const named = loaded.get(queueKeyOf(name));
    return named?.hasUnadmitted ? [named] : [];
  }

  /** With no other queue in use, nobody waits behind the flood, and larger turns cost less. */
  #mayDefer(queue: QueueState): boolean {
    return this.#catalog.loaded.size > 1 && this.#hasRoom(queue);
  }

  #isShortOfRoom(): boolean {
    return [...this.#catalog.flooded].some((queue) => !this.#hasRoom(queue));
  }

  /** U3 */
  #hasRoom({ row, usedBytes, unadmittedBytes }: QueueState): boolean {
    const { maxBytes, sums } = this.#catalog.row;
    return (
      this.#context.room.mayTidy &&
      this.#unadmittedBytes < UNADMITTED_MAX_BYTES &&
      ROOM_FACTOR * this.#unadmittedBytes < maxBytes - sums.usedBytes - this.#context.overheadBytes &&
      (row.maxBytes === undefined || ROOM_FACTOR * unadmittedBytes < row.maxBytes - usedBytes)
    );
  }

  #admitStored(queue: QueueState, share: Share): void {
    const beforeBytes = queue.unadmittedBytes;
    // A nearly full disk may have no room for a second copy of a whole chain.
    const keepsChains = this.#context.room.mayTidy;
    const budget = { isSpent: false, spend: (): void => {} };
    queue.unadmitted.take({}, budget, (region, offset) => {
      budget.isSpent ||= share.isSpent && !(keepsChains && share.isInChain(region, offset));
      if (budget.isSpent) return false;
      share.leftBytes -= sizeAt(region, offset);
      share.admit(queue, region, offset, sizeAt(region, offset));
      return true;
    });
    const admittedBytes = beforeBytes - queue.unadmittedBytes;
    if (admittedBytes === 0) throw new SpillwayError('ERR_DAMAGED', 'A queue counts messages that cannot be found.');
    queue.usage.startBytes -= admittedBytes;
    this.#unadmittedBytes -= admittedBytes;
    this.#admittedBytes += admittedBytes;
    // To the back, so that the queues take turns.
    this.#catalog.flooded.delete(queue);
    if (queue.hasUnadmitted) this.#catalog.flooded.add(queue);
  }
}
