/** A reader's end of its tap: it takes records from the lanes, and says when they are delivered. ipc/taps.ts has the rules. */
import { setImmediate, wallMs } from '../../base/clock.js';
import { Region } from '../../base/region.js';
import { type Board, BY_TICKET, CellState, SERIAL_LIMIT } from '../../ipc/board.js';
import type { OnCell } from '../../ipc/calls.js';
import { CELLS_PER_TAP, type TapSlot } from '../../ipc/taps.js';
import { expiresAt, priorityAt, queueKeyOf } from '../../ring/envelope.js';
import { sizeAt } from '../../ring/record.js';
import type { Session } from '../session.js';
import type { LaneReader, Receiver, Sighting } from './lane-reader.js';

/** A private copy of records. */
type Copy = Readonly<{ region: Region; start: number; end: number }>;
/** The same with the cell on which they are offered. `ticket` is that of the last. */
export type Taken = Copy & Readonly<OnCell & { ticket: number }>;

/** Small copies share a region of this size, since making one costs a fifth of an empty job. */
const SHARED_BYTES = 8192;
let shared = Region.allocate(0);
let sharedEnd = 0;

export class Tap implements Receiver {
  readonly queueKey: number;
  readonly #session: Session;
  readonly #lanes: LaneReader;
  readonly #board: Board;
  readonly #consumer: number;
  readonly #onRecords: () => void;
  #slot: TapSlot | undefined;
  #opening = 0;
  /** The value of the gate for which the rest of these fields hold. */
  #gate = 0;
  #waiting: Sighting[] = [];
  #nextIndex = 0;
  #takenThrough = -1;
  /** What it has taken under this gate and `doneThrough` does not yet cover, oldest first. */
  #out: Taken[] = [];
  #serial = Math.floor(Math.random() * SERIAL_LIMIT);
  #isBlocked = false;
  #isPoked = false;

  /** `onRecords` is called when there may be something to take. */
  constructor(session: Session, queue: string, consumer: number, onRecords: () => void) {
    this.queueKey = queueKeyOf(queue);
    this.#session = session;
    this.#lanes = session.lanes;
    this.#board = session.board;
    this.#consumer = consumer;
    this.#onRecords = onRecords;
  }

  /** As of the last `read` or `take`. */
  get hasWaiting(): boolean {
    return this.#nextIndex < this.#waiting.length;
  }

  /** The engine says that the tap is open, and that the lanes may hold records for it. */
  readonly wake = (index: number): void => {
    const slot = this.#slot?.index === index ? this.#slot : this.#session.taps.slot(index);
    const { opening } = slot;
    if (opening !== this.#opening || slot !== this.#slot || !this.#lanes.has(this)) {
      this.#slot = slot;
      this.#opening = opening;
      this.#lanes.add(this);
    }
    this.#onRecords();
  };

  /** The reader has left. It writes no more to the slot, which may go to another. */
  close(): void {
    this.#lanes.delete(this);
    this.#slot = undefined;
    this.restart(0);
  }

  /** Returns `hasWaiting`. */
  read(): boolean {
    if (!this.#isOpen || !this.#lanes.read()) this.#dropWaiting();
    return this.hasWaiting;
  }

  /**
   * Offers itself the next records: at least one, and then as many as `fits`. The caller starts the cell.
   * `takeCount`: it would go on to take this often in a row, for one batch of jobs.
   */
  take(fits: (count: number, sizeBytes: number) => boolean, takeCount = 1): Taken | undefined {
    if (!this.read()) return undefined;
    if (Math.min(takeCount, this.#waiting.length - this.#nextIndex) + this.#out.length > CELLS_PER_TAP)
      return this.#giveUp();
    const copy = this.#copyNext(fits);
    const cell = this.#freeCell();
    if (!copy || cell === undefined) return this.#giveUp();
    const { ticket } = this.#waiting[this.#nextIndex - 1];
    if (!this.hasWaiting) this.#dropWaiting();
    const serial = (this.#serial + 1) % SERIAL_LIMIT;
    this.#serial = serial;
    this.#slot?.noteUse(cell);
    this.#board.offer(cell, serial, {
      holder: this.#session.producer.holder,
      pid: process.pid,
      consumer: this.#consumer,
      queueKey: this.queueKey,
      rank: BY_TICKET,
      sequence: ticket,
      index: 0,
      solo: false,
    });
    const taken = { cell, serial, ticket, region: copy.region, start: copy.start, end: copy.end };
    if (!this.#isOpen || !this.#isGateUnchanged) return this.giveBack(taken); // T2
    this.#takenThrough = ticket;
    this.#out.push(taken);
    return taken;
  }

  /** For an offer that was not started, because the engine has closed the gate or the tap. */
  giveBack({ cell, serial }: Taken): undefined {
    this.#board.withdraw(cell, serial);
    this.#board.move(cell, serial, CellState.RETURNED, CellState.FREE);
    this.#isBlocked = true;
    this.#dropWaiting();
  }

  /** T3. Returns false if the engine may have stored some of what was taken, and so still has to hear of its outcome. */
  collect(): boolean {
    const out = this.#out;
    while (out.length > 0 && this.#board.state(out[0].cell) === CellState.DONE) {
      if (!this.#isGateUnchanged) return false;
      this.#slot?.noteDone(out[0].ticket);
      if (!this.#isGateUnchanged) return false;
      const { cell, serial } = out.shift() as Taken;
      this.#board.move(cell, serial, CellState.DONE, CellState.FREE);
    }
    // A cell that is no longer DONE may have been freed by an engine that last saw it running.
    return this.#isGateUnchanged;
  }

  /** A consumer with no free slot leaves what comes to the others, if there are any. */
  setBusy(isBusy: boolean): void {
    if (!this.#slot) return;
    this.#slot.isBusy = isBusy;
    if (isBusy && this.#slot.isShared && this.read()) this.#giveUp();
  }

  receive(sighting: Sighting): void {
    if (this.#isBlocked || sighting.ticket <= this.#takenThrough) return;
    const last = this.hasWaiting ? this.#waiting.at(-1) : undefined;
    // It would have to overtake, which only the store can let it do.
    if (last && priorityAt(sighting.frames, sighting.offset) < priorityAt(last.frames, last.offset)) this.block();
    else this.#waiting.push(sighting);
  }

  restart(gate: number): void {
    this.#dropWaiting();
    if (gate === this.#gate) return;
    // G2
    this.#gate = gate;
    this.#isBlocked = false;
    this.#takenThrough = -1;
    this.#out = [];
  }

  block(): void {
    if (!this.#isBlocked) this.#giveUp();
  }

  poke(): boolean {
    if (!this.#isOpen || this.#isBlocked) return false;
    if (!this.#isPoked) setImmediate(this.#poked);
    this.#isPoked = true;
    return true;
  }

  readonly #poked = (): void => {
    this.#isPoked = false;
    this.#onRecords();
  };

  /** G1 */
  get #isGateUnchanged(): boolean {
    return this.#session.producer.control.gate.value === this.#gate;
  }

  get #isOpen(): boolean {
    return this.#opening !== 0 && this.#slot?.opening === this.#opening;
  }

  /** Leaves the lanes to the engine until it has stored them. */
  #giveUp(): undefined {
    this.#isBlocked = true;
    this.#dropWaiting();
    this.#session.client.nudge('store');
  }

  #dropWaiting(): void {
    this.#waiting.length = 0;
    this.#nextIndex = 0;
  }

  /** `undefined` if one has expired, which is for the engine to count. */
  #copyNext(fits: (count: number, sizeBytes: number) => boolean): Copy | undefined {
    const first = this.#nextIndex;
    const sizes: number[] = [];
    let sizeBytes = 0;
    for (; this.hasWaiting; this.#nextIndex++) {
      const { frames, offset } = this.#waiting[this.#nextIndex];
      const size = sizeAt(frames, offset);
      if (sizes.length > 0 && !fits(sizes.length + 1, sizeBytes + size)) break;
      const expiryAt = expiresAt(frames, offset);
      if (expiryAt < Infinity && expiryAt <= wallMs()) return undefined;
      sizes.push(size);
      sizeBytes += size;
    }
    // Otherwise the sizes may have been read from bytes that were overwritten.
    if (!this.#isGateUnchanged) return undefined;
    if (sharedEnd + sizeBytes > shared.bytes.length && sizeBytes <= SHARED_BYTES / 2) {
      shared = Region.allocate(SHARED_BYTES);
      sharedEnd = 0;
    }
    const isShared = sharedEnd + sizeBytes <= shared.bytes.length;
    const region = isShared ? shared : Region.allocate(sizeBytes);
    const start = isShared ? sharedEnd : 0;
    if (isShared) sharedEnd += sizeBytes;
    for (let place = 0, to = start; place < sizes.length; to += sizes[place++]) {
      const { frames, offset } = this.#waiting[first + place];
      region.copyFrom(frames, offset, sizes[place], to);
    }
    return { region, start, end: start + sizeBytes };
  }

  #freeCell(): number | undefined {
    const { firstCell } = this.#slot as TapSlot;
    for (let cell = firstCell; cell < firstCell + CELLS_PER_TAP; cell++)
      if (this.#board.state(cell) === CellState.FREE) return cell;
    return undefined;
  }
}
