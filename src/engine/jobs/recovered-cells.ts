import { type Assignment, type Board, CELL_COUNT, CellState } from '../../ipc/board.js';
import type { OnCell } from '../../ipc/calls.js';

/** A crash can leave several cells for one job. Then the one that got furthest is the latest. */
const RESTORE_ORDER: readonly CellState[] = [CellState.DONE, CellState.STARTED, CellState.EXCUSED, CellState.RETURNED];

export type UsedCell = Assignment & OnCell;

/** The board as a new engine finds it. Offers are withdrawn, since they may never have arrived. */
export function recoverCells(board: Board): { free: number[]; torn: number[]; used: UsedCell[] } {
  const free: number[] = [];
  const torn: number[] = [];
  const used: UsedCell[] = [];
  for (let cell = CELL_COUNT - 1; cell >= 0; cell--) {
    const isFree = board.state(cell) === CellState.FREE;
    const job = isFree ? undefined : board.read(cell);
    if (job) used.push({ ...job, cell });
    else (isFree ? free : torn).push(cell);
  }
  used.sort((left, right) => left.rank - right.rank || left.sequence - right.sequence || left.index - right.index);
  for (const { cell, stamp } of used.toReversed()) board.withdraw(cell, stamp);
  // Read once, since living consumers go on moving their cells.
  const turns = used.map((job) => ({ job, turn: RESTORE_ORDER.indexOf(board.state(job.cell)) }));
  return { free, torn, used: turns.sort((left, right) => left.turn - right.turn).map(({ job }) => job) };
}
