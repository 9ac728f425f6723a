/**
 * A job that is cancelled while it runs leaves the store at once, but its handler may go on. So a stand-in takes its
 * place at the head of its group, and leaves when the consumer lets go of the job's cell, or dies.
 */
import { CellState, isRunning } from '../../ipc/board.js';
import type { OnCell } from '../../ipc/calls.js';
import type { Context } from '../context.js';
import type { QueueState } from '../queues/queue-state.js';
import type { Cells } from './cells.js';

type Consumer = Readonly<{ holder: number; consumer: number }>;
type CancelledRun = OnCell & Consumer & Readonly<{ queue: QueueState }>;

export class CancelledRuns {
  readonly #context: Context;
  readonly #cells: Cells;
  readonly #byCell = new Map<number, CancelledRun>();

  constructor(context: Context, cells: Cells) {
    this.#context = context;
    this.#cells = cells;
  }

  get count(): number {
    return this.#byCell.size;
  }

  /** Keeps the cell of a cancelled run in use. Its queue must already have the stand-in. */
  add(run: CancelledRun): void {
    this.#byCell.set(run.cell, run);
    this.#context.afterCommit(() => this.#cells.board.cancel(run.cell, run.serial));
  }

  collect(): void {
    for (const run of this.#byCell.values()) {
      const state = this.#cells.board.state(run.cell);
      const isOn = state === CellState.CANCELLED || isRunning(state);
      if (!isOn || !this.#context.isAlive(run.holder)) this.#end(run);
    }
  }

  /** Its consumer has reported an outcome, before it heard of the cancel. */
  endOn({ cell, serial }: OnCell): void {
    const run = this.#byCell.get(cell);
    if (run?.serial === serial) this.#end(run);
  }

  endAllOf({ holder, consumer }: Consumer): void {
    for (const run of this.#byCell.values()) if (run.holder === holder && run.consumer === consumer) this.#end(run);
  }

  #end({ cell, queue }: CancelledRun): void {
    this.#byCell.delete(cell);
    queue.keys.removeStandIn(cell);
    this.#cells.spend(cell);
  }
}
