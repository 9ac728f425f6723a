import { randomInt } from 'node:crypto';
import { type Assignment, type Board, CELL_COUNT, CellState, LEASE_CELL_COUNT, SERIAL_LIMIT } from '../../ipc/board.js';
import type { OnCell } from '../../ipc/calls.js';
import type { Context } from '../context.js';

export type UsedCell = Assignment & OnCell;

/** A crash can leave several cells for one job. The first one restored gets the job, so later states go first. */
const RESTORE_ORDER: readonly CellState[] = [
  CellState.DONE,
  CellState.DONE_KEPT,
  CellState.STARTED,
  CellState.EXCUSED,
  CellState.RETURNED,
];

/** Which cells of the board the engine has in use, and which it may offer. */
export class Cells {
  readonly board: Board;
  /** With a lease or a stand-in. */
  usedCount = 0;
  readonly #context: Context;
  readonly #free: number[] = [];
  #recovered: UsedCell[] = [];
  #spent: number[] = [];
  #nextSerial = randomInt(SERIAL_LIMIT);

  /** Reads the board as the last engine, or the last failed turn, has left it. */
  constructor(context: Context, board: Board) {
    this.board = board;
    this.#context = context;
    for (let cell = CELL_COUNT - 1; cell >= 0; cell--) {
      const isFree = board.state(cell) === CellState.FREE;
      const job = isFree ? undefined : board.read(cell);
      if (job) this.#recovered.push({ ...job, cell });
      else if (cell >= LEASE_CELL_COUNT) continue;
      else if (isFree) this.#free.push(cell);
      else this.#freeAfterCommit(cell);
    }
  }

  get freeCount(): number {
    return this.#free.length;
  }

  /** The cells that were in use, in the order to restore them. Offers are withdrawn, since they may never have arrived. */
  takeRecovered(): UsedCell[] {
    const used = this.#recovered;
    this.#recovered = [];
    used.sort((left, right) => left.rank - right.rank || left.sequence - right.sequence || left.index - right.index);
    for (const { cell, serial } of used.toReversed()) this.board.withdraw(cell, serial);
    // Read once, since living consumers go on moving their cells.
    const places = used.map((job) => ({ job, place: RESTORE_ORDER.indexOf(this.board.state(job.cell)) }));
    return places.sort((left, right) => left.place - right.place).map(({ job }) => job);
  }

  /** Successive offers have successive serials. */
  offer(job: Assignment): OnCell {
    const cell = this.#free.pop() as number;
    const serial = this.#nextSerial;
    this.#nextSerial = (serial + 1) % SERIAL_LIMIT;
    this.board.offer(cell, serial, job);
    return { cell, serial };
  }

  /** For a cell that has counted as used. */
  spend(cell: number): void {
    this.usedCount--;
    this.#freeAfterCommit(cell);
  }

  #freeAfterCommit(cell: number): void {
    if (this.#spent.push(cell) > 1) return;
    this.#context.afterCommit(() => {
      for (const spent of this.#spent) {
        this.board.clear(spent);
        if (spent < LEASE_CELL_COUNT) this.#free.push(spent);
      }
      this.#spent = [];
    });
  }
}
