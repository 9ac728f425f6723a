/**
 * A tap lets one reader take its queue's messages straight from the lanes, while the queue has none waiting in the store.
 * Taps lie behind the board in the ring file, and each has cells of the board to itself.
 *
 *   tap | checksum: i32 | opening: i32 | holder: i32 | consumer: i32 | queue key: f64 | is shared: i32 | is busy: i32 |
 *         done through: 2 × f64 | their checksums: 2 × i32 | has left: i32 | cells used: i32 |
 *   After the taps, by the low bits of a ticket: the milliseconds from its push to its delivery: u16.
 *
 * T1  A reader takes the `direct` records of its queue in ticket order, and leaves none out. So a ticket names them all.
 * T2  To take a job it offers itself a cell with the job's ticket, and for a batch, with the batch's last. It then checks
 *     that the gate and the tap are still open, and starts the cell. The engine closes first and then withdraws such offers,
 *     so a record goes to exactly one of the two.
 * T3  Every `direct` record up to `doneThrough` is delivered. The reader frees a cell once that covers it, and only if the
 *     gate has stayed open. Any other cell is the engine's to free.
 * T4  Only delivery is ever stated, and it stays true. So pages that a power cut left stale can repeat a message, but
 *     never lose one.
 */
import { checksum } from '../base/checksum.js';
import { Region } from '../base/region.js';
import { BOARD_BYTES, CELL_COUNT, LEASE_CELL_COUNT } from './board.js';

export const TAP_COUNT = 128;
export const CELLS_PER_TAP = (CELL_COUNT - LEASE_CELL_COUNT) / TAP_COUNT;
/** Stands for the consumer in a forwarder's tap. */
export const FORWARDER = 0;
const TAP_BYTES = 64;
const [CHECKSUM, OPENING, HOLDER, CONSUMER, IS_SHARED, IS_BUSY, DONE_CHECKSUMS, HAS_LEFT, CELLS_USED] = [
  0, 1, 2, 3, 6, 7, 12, 14, 15,
];
const [QUEUE_KEY_FLOAT, DONE_FLOATS] = [2, 4];
const RESIDENCE_COUNT = 16_384;
const RESIDENCE_MAX_MS = 0xffff;
const scratch = Region.allocate(8);

export type TapOwner = Readonly<{ holder: number; consumer: number; queueKey: number }>;

export class TapTable {
  readonly #spare: Region;
  readonly #salt: number;
  readonly #residences: Uint16Array;

  constructor(spare: Region, salt: number) {
    this.#spare = spare;
    this.#salt = salt;
    const { buffer, byteOffset } = spare.words;
    this.#residences = new Uint16Array(buffer, byteOffset + BOARD_BYTES + TAP_COUNT * TAP_BYTES, RESIDENCE_COUNT);
  }

  slot(index: number): TapSlot {
    const start = BOARD_BYTES + index * TAP_BYTES;
    return new TapSlot(index, Region.of(this.#spare.view(start, start + TAP_BYTES)), this.#salt);
  }

  /** For `stats` and `history` alone, so it does not matter that a later message can overwrite it. */
  noteResidence(ticket: number, residenceMs: number): void {
    this.#residences[ticket % RESIDENCE_COUNT] = Math.max(0, Math.min(RESIDENCE_MAX_MS, residenceMs));
  }

  residenceOf(ticket: number): number {
    return this.#residences[ticket % RESIDENCE_COUNT];
  }
}

export class TapSlot {
  readonly index: number;
  readonly firstCell: number;
  readonly #words: Int32Array;
  readonly #floats: Float64Array;
  readonly #salt: number;

  constructor(index: number, { words, floats }: Region, salt: number) {
    this.index = index;
    this.firstCell = LEASE_CELL_COUNT + index * CELLS_PER_TAP;
    this.#words = words;
    this.#floats = floats;
    this.#salt = salt;
  }

  get allCells(): number[] {
    return this.#firstCells(CELLS_PER_TAP);
  }

  /** Those that its reader has ever used. It takes the first that is free, so they are mostly one or two. */
  get cells(): number[] {
    return this.#firstCells(Math.min(CELLS_PER_TAP, this.#words[CELLS_USED]));
  }

  /** Call this before the cell is offered. */
  noteUse(cell: number): void {
    if (cell >= this.firstCell + this.#words[CELLS_USED]) this.#words[CELLS_USED] = cell - this.firstCell + 1;
  }

  /** `undefined` if it is free or torn. */
  get owner(): TapOwner | undefined {
    const words = this.#words;
    if (words[HOLDER] === 0 || words[CHECKSUM] !== this.#ownerChecksum()) return undefined;
    return { holder: words[HOLDER], consumer: words[CONSUMER], queueKey: this.#floats[QUEUE_KEY_FLOAT] };
  }

  /** Engine only. */
  assign(owner: TapOwner | undefined): void {
    const words = this.#words;
    words.fill(0);
    if (!owner) return;
    words[HOLDER] = owner.holder;
    words[CONSUMER] = owner.consumer;
    this.#floats[QUEUE_KEY_FLOAT] = owner.queueKey;
    words[CHECKSUM] = this.#ownerChecksum();
    this.noteDone(0);
  }

  /** 0 while it is closed, and new for each opening. */
  get opening(): number {
    return Atomics.load(this.#words, OPENING);
  }

  /** Engine only. */
  set opening(value: number) {
    Atomics.store(this.#words, OPENING, value);
  }

  /** From the engine: other consumers wait too, so a job that this one cannot start now is for them. */
  get isShared(): boolean {
    return this.#words[IS_SHARED] !== 0;
  }

  set isShared(isShared: boolean) {
    this.#words[IS_SHARED] = Number(isShared);
  }

  /** From the consumer: it could start no job now. */
  get isBusy(): boolean {
    return this.#words[IS_BUSY] !== 0;
  }

  set isBusy(isBusy: boolean) {
    this.#words[IS_BUSY] = Number(isBusy);
  }

  /** From the engine, for the next one: its reader writes to it no more. */
  get hasLeft(): boolean {
    return this.#words[HAS_LEFT] !== 0;
  }

  set hasLeft(hasLeft: boolean) {
    this.#words[HAS_LEFT] = Number(hasLeft);
  }

  /** T3. -1 if it is damaged. */
  get doneThrough(): number {
    return Math.max(this.#doneAt(0), this.#doneAt(1));
  }

  /** Overwrites the older of two copies, so that a kill in between leaves the other. */
  noteDone(ticket: number): void {
    const copy = Number(this.#doneAt(1) < this.#doneAt(0));
    this.#floats[DONE_FLOATS + copy] = ticket;
    Atomics.store(this.#words, DONE_CHECKSUMS + copy, this.#doneChecksum(ticket));
  }

  #firstCells(count: number): number[] {
    const cells: number[] = [];
    while (cells.length < count) cells.push(this.firstCell + cells.length);
    return cells;
  }

  #doneAt(copy: number): number {
    const stated = Atomics.load(this.#words, DONE_CHECKSUMS + copy);
    const ticket = this.#floats[DONE_FLOATS + copy];
    return stated === this.#doneChecksum(ticket) ? ticket : -1;
  }

  #doneChecksum(ticket: number): number {
    scratch.floats[0] = ticket;
    return checksum(scratch.words, 0, 2, this.#words[CHECKSUM]);
  }

  #ownerChecksum(): number {
    return checksum(this.#words, HOLDER, HOLDER + 4, this.#salt);
  }
}
