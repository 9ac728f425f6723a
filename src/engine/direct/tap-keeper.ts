/**
 * The engine's side of ipc/taps.ts: which readers have a tap, and when those and the gate are open.
 *
 * D1  A tap is open only while its queue has nothing that could be handed out, so nothing that it takes overtakes.
 * D2  Closing a tap closes the gate. What readers have taken is **accounted for** once the intake has passed every push before
 *     that: each record is then counted as delivered, or stored with its lease or batch. Only then does the gate open again.
 * D3  A forwarder's tap opens only after a commit that names its epoch, in the queue's `direct`.
 */
import { CellState, isRunning } from '../../ipc/board.js';
import type { Call, Request } from '../../ipc/calls.js';
import { FORWARDER, TAP_COUNT, type TapOwner, type TapSlot, TapTable } from '../../ipc/taps.js';
import { currentBoot } from '../../platform/boot.js';
import type { Control } from '../../ring/control.js';
import type { RecordSink } from '../../ring/intake.js';
import type { Context } from '../context.js';
import type { JobLeases } from '../jobs/leases.js';
import type { Catalog } from '../queues/catalog.js';
import type { QueueState } from '../queues/queue-state.js';
import { Takings } from './takings.js';
import { TakingsSink, type Tapped } from './takings-sink.js';

export interface TapState extends TapOwner {
  readonly slot: TapSlot;
  /** The call that its reader waits on, while it is open. */
  call: Call | undefined;
  /** Its reader asks for it whenever the queue is empty, so new messages may be left in the lanes for it. */
  isWanted: boolean;
  /** It has been open since the gate last opened. */
  mayHaveTaken: boolean;
}

type Reader = Pick<TapOwner, 'holder' | 'consumer'>;

export class TapKeeper {
  readonly #context: Context;
  readonly #catalog: Catalog;
  readonly #leases: JobLeases;
  readonly #control: Control;
  readonly #table: TapTable;
  readonly #boot = currentBoot();
  /** A queue whose tap was lost with the ring file has an empty list until it is accounted for. */
  readonly #byQueue = new Map<number, TapState[]>();
  readonly #freeSlots: TapSlot[] = [];
  /** Those whose cells have to be looked through before the gate opens. */
  readonly #used = new Set<TapState>();
  readonly #toTell = new Set<TapState>();
  /** The ticket counter just after the gate was closed. `undefined` while it is open. */
  #closedAtTicket: number | undefined;
  #isAccounted = false;
  #spentCells: number[] = [];

  /** The gate is closed already. */
  constructor(context: Context, catalog: Catalog, leases: JobLeases, control: Control) {
    this.#context = context;
    this.#catalog = catalog;
    this.#leases = leases;
    this.#control = control;
    this.#table = new TapTable(control.spare, control.salt);
    this.#closedAtTicket = control.nextTicket();
    for (const { key, row } of catalog.loaded.values()) if (row.direct) this.#byQueue.set(key, []);
    for (let index = TAP_COUNT - 1; index >= 0; index--) {
      const slot = this.#table.slot(index);
      const { owner } = slot;
      if (!owner) {
        this.#freeSlots.push(slot);
        continue;
      }
      slot.opening = 0;
      this.#used.add(Object.assign(this.#add(slot, owner), { mayHaveTaken: true }));
    }
  }

  /** Turns must take in the lanes until it is open again. */
  get isGateClosed(): boolean {
    return this.#closedAtTicket !== undefined;
  }

  /** The tap for which a new `direct` message of the queue may be left in its lane. */
  takerOf(queueKey: number): TapState | undefined {
    const taps = this.#byQueue.get(queueKey);
    if (!taps) return undefined;
    const open = taps.find(({ call }) => call);
    if (open) return open.slot.isShared && open.slot.isBusy ? undefined : open;
    // A lone reader that is still at work on stored messages will be back for it.
    const queue = this.#catalog.loaded.get(queueKey);
    const hasParkedCall = queue?.onChange !== undefined;
    const isAtWork = queue && queue.consumerCount < 2 && (queue.heldCount > 0 || !hasParkedCall);
    return isAtWork && this.#isClear(queue) ? taps.find(({ isWanted }) => isWanted) : undefined;
  }

  /** D2, in this turn. */
  get isAccounted(): boolean {
    return this.#isAccounted;
  }

  /** Some of what readers have taken is about to be stored, and whoever needs all of it should wait for that. */
  get isAccounting(): boolean {
    return this.isGateClosed && !this.#isAccounted && !this.#context.areLanesStuck;
  }

  /** How many of the queue's jobs or batches are out with their readers, and not yet stored in whole. */
  unstoredCountOf(queue: QueueState): number {
    return this.#unstoredCells(queue).length;
  }

  /** Has the lanes stored if the queue has any such. Returns whether it has. */
  urgeIntakeFor(queue: QueueState): boolean {
    const hasUnstored = this.unstoredCountOf(queue) > 0;
    if (hasUnstored) this.#closeGate();
    return hasUnstored;
  }

  /** For a forwarder that puts back a batch which cannot be stored now. Its messages are then waiting like any others. */
  returnUnstored(queue: QueueState): void {
    const { board } = this.#leases;
    for (const cell of this.#unstoredCells(queue)) board.release(cell, board.read(cell)?.serial ?? 0);
  }

  /** With each call of a reader for messages. `mayTap`: as far as it and its fellow readers are concerned. */
  want(queue: QueueState, reader: Reader, mayTap: boolean): void {
    const isFirst = mayTap && !this.#byQueue.get(queue.key)?.some(({ isWanted }) => isWanted);
    const own = this.#find(queue, reader) ?? (isFirst ? this.#assign(queue, reader) : undefined);
    if (!own) return;
    own.isWanted = mayTap;
    if (mayTap) own.slot.hasLeft = false;
    else this.#close(own);
  }

  /** For a reader that wants a tap and finds nothing waiting. Returns whether its tap is open. */
  open(queue: QueueState, reader: Reader, call: Call): boolean {
    const own = this.#find(queue, reader);
    if (own?.call === call) return true;
    const isInTheWay = (tap: TapState): boolean => (tap.call ? tap !== own : tap.mayHaveTaken && !this.#isAccounted);
    if (!this.#mayBeOpen(queue) || this.#byQueue.get(queue.key)?.some(isInTheWay)) return false;
    const tap = own ?? this.#assign(queue, reader);
    if (tap) this.#toTell.add(Object.assign(tap, { call, isWanted: true }));
    return tap !== undefined;
  }

  /** D3 */
  openForForwarder(queue: QueueState, { tapEpoch, holder, onceOnly }: Request<'takeBatch'>, call: Call): void {
    if (tapEpoch && this.open(queue, { holder, consumer: FORWARDER }, call) && queue.row.direct?.epoch !== tapEpoch)
      queue.edit().direct = { epoch: tapEpoch, onceOnly, boot: this.#boot };
  }

  /** Whether a forwarder may have a tap under this epoch. What was sent under another is accounted for first. */
  isFreeFor(queue: QueueState, tapEpoch: string | undefined): boolean {
    return tapEpoch !== undefined && (this.#isAccounted || (queue.row.direct?.epoch ?? tapEpoch) === tapEpoch);
  }

  /** D1. Call this before anything of the queue is handed out. */
  close(queue: QueueState): void {
    for (const tap of this.#byQueue.get(queue.key) ?? []) this.#close(tap);
  }

  leave(queue: QueueState, reader: Reader): void {
    const tap = this.#find(queue, reader);
    if (tap) this.#retire(tap);
  }

  /** Before the intake, so that a dead reader's jobs are all known when its death is judged. */
  collectDead(): void {
    for (const taps of this.#byQueue.values())
      for (const tap of taps) if (!tap.slot.hasLeft && !this.#context.isAlive(tap.holder)) this.#retire(tap);
  }

  /** G1. Returns what the intake is to read into, unless that is `sink` itself. */
  beforeIntake(sink: RecordSink): TakingsSink | undefined {
    this.#closeGate();
    return this.#byQueue.size > 0 ? new TakingsSink(sink, this.#table, this.#tappedOf) : undefined;
  }

  /** Once the taken records have their leases. */
  afterIntake(belowTicket: number): void {
    this.#isAccounted = belowTicket >= (this.#closedAtTicket as number);
    if (!this.#isAccounted) return;
    const { board } = this.#leases;
    for (const { slot, consumer } of this.#used) {
      for (const cell of slot.cells) {
        const state = board.state(cell);
        if (state === CellState.FREE || this.#leases.isLeased(cell)) continue;
        this.#spentCells.push(cell);
        // The job may have been cancelled, and the last engine may have died before it told the consumer.
        const job = consumer !== FORWARDER && isRunning(state) ? board.read(cell) : undefined;
        if (job) this.#context.emit({ event: 'revoked', detail: { cell, serial: job.serial } });
      }
    }
    this.#used.clear();
  }

  /** Before the turn's queues are written. */
  review(): void {
    const catalog = this.#catalog;
    const keys = this.#isAccounted ? this.#byQueue.keys() : Array.from(catalog.changed, ({ key }) => key);
    for (const key of keys) {
      const taps = this.#byQueue.get(key);
      const queue = taps && catalog.loaded.get(key);
      if (!queue) continue;
      const open = taps.find(({ call }) => call);
      const lacksEpoch = open?.consumer === FORWARDER && !queue.row.direct; // D3
      if (open && (lacksEpoch || !this.#mayBeOpen(queue))) this.#close(open);
      else if (open) open.slot.isShared = queue.consumerCount > 1;
      if (this.#isAccounted && queue.row.direct && open?.consumer !== FORWARDER) queue.edit().direct = undefined;
    }
  }

  afterCommit(): void {
    if (this.#isAccounted) this.#reopen();
    for (const tap of this.#toTell) {
      if (!tap.call) continue;
      tap.mayHaveTaken = true;
      // A tap closes with the gate, so the gate's value is new for each of its openings.
      if (tap.slot.opening === 0) tap.slot.opening = this.#control.gate.value + 1 || 1;
      tap.call.tell?.(tap.slot.index);
    }
    this.#toTell.clear();
  }

  #reopen(): void {
    for (const cell of this.#spentCells.splice(0)) this.#leases.board.clear(cell);
    for (const [key, taps] of this.#byQueue) {
      for (const tap of taps) tap.mayHaveTaken = !!tap.call;
      if (taps.length > 0 && !taps.some(({ slot }) => slot.hasLeft)) continue;
      const kept = taps.filter((tap) => !this.#free(tap));
      if (kept.length > 0) this.#byQueue.set(key, kept);
      else this.#byQueue.delete(key);
    }
    this.#isAccounted = false;
    this.#closedAtTicket = undefined;
    this.#control.gate.setOpen(true);
  }

  #free({ slot }: TapState): boolean {
    if (!slot.hasLeft || slot.allCells.some((cell) => this.#leases.isLeased(cell))) return false;
    slot.assign(undefined);
    this.#freeSlots.push(slot);
    return true;
  }

  readonly #tappedOf = (queueKey: number): Tapped | undefined => {
    const all = this.#byQueue.get(queueKey);
    if (!all) return undefined;
    const taps = all.filter(({ mayHaveTaken }) => mayHaveTaken);
    const queue = this.#catalog.byKey(queueKey);
    if (taps.length === 0 && !queue.row.direct) return undefined;
    for (const tap of taps) this.#used.add(tap);
    const { direct } = queue.row;
    const isTrusted = ({ consumer, holder, slot }: TapState): boolean =>
      consumer === FORWARDER &&
      slot.doneThrough >= 0 &&
      (this.#boot === null ? this.#context.isAlive(holder) : this.#boot === direct?.boot);
    const doubtBelow = direct?.onceOnly && !all.some(isTrusted) ? (this.#closedAtTicket as number) : 0;
    const slots = taps.map(({ slot }) => slot);
    return { queue, takings: new Takings(this.#leases.board, queueKey, slots, doubtBelow) };
  };

  #mayBeOpen(queue: QueueState): boolean {
    return queue.row.batches.length === 0 && this.#isClear(queue);
  }

  /** D1. Delivered messages count against the limits until their lanes are freed, so there must be room to spare too. */
  #isClear(queue: QueueState): boolean {
    const { row, waitingCount, hasUnadmitted } = queue;
    return !row.paused && waitingCount === 0 && !hasUnadmitted && !row.buriedInARow && this.hasSpareRoom(queue);
  }

  /** Whether it has room for what the lanes can hold before the engine is asked to store them. */
  hasSpareRoom({ row, usedBytes }: QueueState): boolean {
    const { maxBytes, sums } = this.#catalog.row;
    return Math.min(maxBytes - sums.usedBytes, (row.maxBytes ?? Infinity) - usedBytes) >= this.#context.laneBytes / 2;
  }

  #unstoredCells({ key }: QueueState): number[] {
    const taps = this.#isAccounted ? [] : (this.#byQueue.get(key) ?? []);
    const cells = taps.flatMap(({ slot, mayHaveTaken }) => (mayHaveTaken ? slot.cells : []));
    return cells.filter((cell) => isRunning(this.#leases.board.state(cell)) && !this.#leases.isLeased(cell));
  }

  #find({ key }: QueueState, { holder, consumer }: Reader): TapState | undefined {
    return this.#byQueue.get(key)?.find((tap) => tap.holder === holder && tap.consumer === consumer);
  }

  #assign({ key: queueKey }: QueueState, { holder, consumer }: Reader): TapState | undefined {
    const owner = { holder, consumer, queueKey };
    const slot = this.#freeSlots.find(({ allCells }) => !allCells.some((cell) => this.#leases.isLeased(cell)));
    if (!slot) return undefined;
    this.#freeSlots.splice(this.#freeSlots.indexOf(slot), 1);
    for (const cell of slot.allCells) this.#leases.board.clear(cell);
    slot.assign(owner);
    return this.#add(slot, owner);
  }

  #add(slot: TapSlot, owner: TapOwner): TapState {
    const tap = { ...owner, slot, call: undefined, isWanted: false, mayHaveTaken: false };
    this.#byQueue.set(owner.queueKey, [...(this.#byQueue.get(owner.queueKey) ?? []), tap]);
    return tap;
  }

  #retire(tap: TapState): void {
    tap.slot.hasLeft = true;
    tap.isWanted = false;
    this.#close(tap);
    this.#closeGate();
  }

  #close(tap: TapState): void {
    if (!tap.call) return;
    tap.call = undefined;
    tap.slot.opening = 0;
    this.#closeGate();
    // Or a job could start just after `pause` has resolved.
    const { board } = this.#leases;
    for (const cell of tap.slot.cells) {
      const job = board.state(cell) === CellState.OFFERED ? board.read(cell) : undefined;
      if (job) board.withdraw(cell, job.serial); // T2
    }
  }

  #closeGate(): void {
    this.#control.gate.setOpen(false);
    this.#closedAtTicket ??= this.#control.nextTicket();
  }
}
