import { type Board, CellState } from '../../ipc/board.js';

type OnCell = Readonly<{ cell: number; serial: number }>;

/** A leased job with a key, as a later push with that key sees it. */
export class Offer {
  readonly #board: Board;
  readonly #cell: number;
  readonly #serial: number;
  readonly #consumer: { readonly leases: readonly OnCell[] };

  constructor(board: Board, { cell, serial }: OnCell, consumer: { readonly leases: readonly OnCell[] }) {
    this.#board = board;
    this.#cell = cell;
    this.#serial = serial;
    this.#consumer = consumer;
  }

  get hasStarted(): boolean {
    const state = this.#board.state(this.#cell);
    return state !== CellState.OFFERED && state !== CellState.RETURNED;
  }

  withdraw(): boolean {
    return this.#board.withdraw(this.#cell, this.#serial) === CellState.RETURNED;
  }

  /** For a job that will be offered again. Those behind it go back too, and first, or they would overtake it. */
  withdrawInOrder(): void {
    const { leases } = this.#consumer;
    for (let position = leases.length - 1; this.#board.state(this.#cell) === CellState.OFFERED; position--)
      this.#board.withdraw(leases[position].cell, leases[position].serial);
  }
}
