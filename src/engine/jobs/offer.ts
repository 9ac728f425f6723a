import { type Board, CellState } from '../../ipc/board.js';
import type { OnCell } from '../../ipc/calls.js';

/** A leased job, as a call or a push that would remove it sees it. */
export class Offer {
  readonly #board: Board;
  readonly #cell: number;
  readonly #consumer: { readonly leases: readonly OnCell[] };

  constructor(board: Board, { cell }: OnCell, consumer: { readonly leases: readonly OnCell[] }) {
    this.#board = board;
    this.#cell = cell;
    this.#consumer = consumer;
  }

  get hasStarted(): boolean {
    const state = this.#board.state(this.#cell);
    return state !== CellState.OFFERED && state !== CellState.RETURNED;
  }

  /**
   * False if the job has started. The offers behind it go back too, and first. They would otherwise overtake it if it is
   * offered again, as even a cancelled or replaced job is when its commit fails.
   */
  withdraw(): boolean {
    const { leases } = this.#consumer;
    for (let position = leases.length - 1; this.#board.state(this.#cell) === CellState.OFFERED; position--)
      this.#board.withdraw(leases[position].cell, leases[position].serial);
    return this.#board.state(this.#cell) === CellState.RETURNED;
  }
}
