import { type Board, CellState } from '../../ipc/board.js';

/** A leased job with a key, as a later push with that key sees it. */
export class Offer {
  readonly #board: Board;
  readonly #cell: number;
  readonly #serial: number;

  constructor(board: Board, cell: number, serial: number) {
    this.#board = board;
    this.#cell = cell;
    this.#serial = serial;
  }

  get hasStarted(): boolean {
    const state = this.#board.state(this.#cell);
    return state !== CellState.OFFERED && state !== CellState.RETURNED;
  }

  withdraw(): boolean {
    return this.#board.withdraw(this.#cell, this.#serial) === CellState.RETURNED;
  }
}
