/**
 * The board: one cell in the ring file for each job that is out with a consumer.
 *
 * The engine fills a cell and the consumer moves its state, without a system call. Being in the mapped file, the cells
 * outlive both: after a crash they say exactly which jobs had not started, which were running and which had finished,
 * and after a takeover they are the leases.
 *
 *   cell | serial × 8 + state: i32 | checksum: i32 | holder: i32 | pid: i32 | consumer: i32 |
 *          rank × 65536 + solo × 32768 + address's index: i32 | address's sequence: f64 | queue key: f64 |
 *
 * The cells from `LEASE_CELL_COUNT` on belong to taps (taps.ts). There the reader makes the offer, with the rank
 * `BY_TICKET` and a ticket in place of the sequence.
 * After the cells come their start times: the low 32 bits of the system clock, or 0.
 *
 *   engine offers ─► OFFERED ─ consumer ─► STARTED ─ consumer ─► DONE
 *                       └─ either side ─► RETURNED ◄─ consumer ─┘
 *
 * DONE_KEPT is DONE for a job whose result is wanted, and that returned nothing. EXCUSED takes the place of STARTED while
 * the consumer expects to be stopped from outside. The engine moves a running job of a group to CANCELLED, and its
 * consumer moves that to RETURNED once the handler has ended.
 *
 * B1  Every move is a compare-and-swap that includes the serial, which is new for each offer. So the engine can take
 *     back a job that has not started, even from a blocked thread, and a stale consumer can change nothing.
 * B2  A cell is cleared only after the commit that records its outcome.
 * B3  Addresses are never reused, so a cell that power loss left stale still states a true, older fact.
 */
import { checksum } from '../base/checksum.js';
import type { Region } from '../base/region.js';

export const CellState = {
  FREE: 0,
  OFFERED: 1,
  STARTED: 2,
  DONE: 3,
  RETURNED: 4,
  EXCUSED: 5,
  CANCELLED: 6,
  DONE_KEPT: 7,
} as const;
export type CellState = (typeof CellState)[keyof typeof CellState];

export const CELL_COUNT = 32_768;
export const LEASE_CELL_COUNT = 24_576;
export const SERIAL_LIMIT = 2 ** 28;
export const BY_TICKET = 1023;
const CELL_WORDS = 10;
const STARTS_INDEX = CELL_COUNT * CELL_WORDS;
export const BOARD_BYTES = (STARTS_INDEX + CELL_COUNT) * 4;
const STATE_MASK = 7;
const SOLO = 0x8000;
const RUNNING = [CellState.STARTED, CellState.EXCUSED];

export function isRunning(state: CellState): boolean {
  return state === CellState.STARTED || state === CellState.EXCUSED;
}

export function isDone(state: CellState): boolean {
  return state === CellState.DONE || state === CellState.DONE_KEPT;
}

export interface Assignment {
  readonly holder: number;
  /** Only groups the jobs that die together. Whether anyone lives is for `holder` to say. */
  readonly pid: number;
  readonly consumer: number;
  readonly queueKey: number;
  readonly rank: number;
  readonly sequence: number;
  readonly index: number;
  /** It is the prime suspect in its process. */
  readonly solo: boolean;
}

export class Board {
  readonly #words: Int32Array;
  readonly #floats: Float64Array;

  constructor(region: Region) {
    this.#words = region.words;
    this.#floats = region.floats;
  }

  state(cell: number): CellState {
    return (Atomics.load(this.#words, cell * CELL_WORDS) & STATE_MASK) as CellState;
  }

  /** B1 */
  move(cell: number, serial: number, from: CellState, to: CellState): boolean {
    const expected = (serial << 3) | from;
    return Atomics.compareExchange(this.#words, cell * CELL_WORDS, expected, (serial << 3) | to) === expected;
  }

  /** Takes back an offer unless it has started. Returns the cell's state after that. */
  withdraw(cell: number, serial: number): CellState {
    return this.move(cell, serial, CellState.OFFERED, CellState.RETURNED) ? CellState.RETURNED : this.state(cell);
  }

  /** For a job that is running. */
  cancel(cell: number, serial: number): void {
    RUNNING.some((from) => this.move(cell, serial, from, CellState.CANCELLED));
  }

  /** For a cancelled job, whose cell may still say that it runs. */
  release(cell: number, serial: number): void {
    [...RUNNING, CellState.CANCELLED].some((from) => this.move(cell, serial, from, CellState.RETURNED));
  }

  noteStart(cell: number, nowMs: number): void {
    this.#words[STARTS_INDEX + cell] = nowMs;
  }

  /** For a running job. One that has yet to note its start, or seems to start in the future, starts now. */
  startedAt(cell: number, nowMs: number): number {
    const low = this.#words[STARTS_INDEX + cell];
    return low === 0 ? nowMs : nowMs - Math.max(0, (nowMs - low) | 0);
  }

  /** Whether the cell is still this offer's, and its job has not been cancelled. */
  holds(cell: number, serial: number): boolean {
    const state = this.state(cell);
    return state !== CellState.FREE && state !== CellState.CANCELLED && this.#words[cell * CELL_WORDS] >> 3 === serial;
  }

  offer(cell: number, serial: number, job: Assignment): void {
    const words = this.#words;
    const at = cell * CELL_WORDS;
    words[STARTS_INDEX + cell] = 0;
    words[at + 2] = job.holder;
    words[at + 3] = job.pid;
    words[at + 4] = job.consumer;
    words[at + 5] = (job.rank << 16) | (job.solo ? SOLO : 0) | job.index;
    this.#floats[(at >> 1) + 3] = job.sequence;
    this.#floats[(at >> 1) + 4] = job.queueKey;
    words[at + 1] = checksum(words, at + 2, at + CELL_WORDS, serial);
    Atomics.store(words, at, (serial << 3) | CellState.OFFERED);
  }

  /** What a cell that is not free holds; `undefined` if it is torn. */
  read(cell: number): (Assignment & { serial: number }) | undefined {
    const words = this.#words;
    const at = cell * CELL_WORDS;
    const serial = Atomics.load(words, at) >> 3;
    if (words[at + 1] !== checksum(words, at + 2, at + CELL_WORDS, serial)) return undefined;
    return {
      serial,
      holder: words[at + 2],
      pid: words[at + 3],
      consumer: words[at + 4],
      rank: words[at + 5] >> 16,
      solo: (words[at + 5] & SOLO) !== 0,
      index: words[at + 5] & (SOLO - 1),
      sequence: this.#floats[(at >> 1) + 3],
      queueKey: this.#floats[(at >> 1) + 4],
    };
  }

  /** B2 */
  clear(cell: number): void {
    Atomics.store(this.#words, cell * CELL_WORDS, CellState.FREE);
  }
}
