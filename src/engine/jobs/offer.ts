import { type Board, CellState } from '../../ipc/board.js';

/** A leased job with a key, as a later push with that key sees it. */
export class Offer {
  readonly #board: Board;
  readonly #cell: number;
  readonly #stamp: number;

  constructor(board: Board, cell: number, stamp: number) {
    this.#board = board;
    this.#cell = cell;
    this.#stamp = stamp;
  }

  get hasStarted(): boolean {
    const state = this.#board.state(this.#cell);
    return state !== CellState.OFFERED && state !== CellState.RETURNED;
  }

  withdraw(): boolean {
    return this.#board.withdraw(this.#cell, this.#stamp) === CellState.RETURNED;
  }
}
