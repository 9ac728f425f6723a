/** What a queue's readers have taken from the lanes, as their taps show it once the gate is closed. */
import { type Board, CellState, isDone, isRunning } from '../../ipc/board.js';
import { FORWARDER, type TapSlot } from '../../ipc/taps.js';
import type { UsedCell } from '../jobs/cells.js';

/**
 * `delivered`: only count it. `job`, `batch`: store it, and it is out with its reader. `maybe-sent`: store it, and send it
 * as a batch of its own. `untaken`: store it.
 */
export type Taking = 'delivered' | 'job' | 'batch' | 'maybe-sent' | 'untaken';

export class Takings {
  /** By ticket. */
  readonly jobs = new Map<number, UsedCell>();
  /** The number of the batch that is out: its last ticket. */
  batchNumber = -1;
  /** No ticket above this is taken. */
  highestTicket: number;
  readonly #board: Board;
  readonly #doubtBelow: number;
  #doneThrough = -1;

  /** Below `doubtBelow`, a once-only forwarder may have sent more than its tap shows. */
  constructor(board: Board, queueKey: number, slots: readonly TapSlot[], doubtBelow: number) {
    this.#board = board;
    this.#doubtBelow = doubtBelow;
    for (const slot of slots) {
      this.#doneThrough = Math.max(this.#doneThrough, slot.doneThrough);
      for (const cell of slot.cells) this.#read(cell, queueKey);
    }
    this.highestTicket = Math.max(this.#doneThrough, this.batchNumber, doubtBelow - 1, ...this.jobs.keys());
  }

  /** For a `direct` record. */
  of(ticket: number): Taking {
    if (ticket <= this.#doneThrough) return 'delivered';
    if (ticket < this.#doubtBelow) return 'maybe-sent';
    if (ticket <= this.batchNumber) return 'batch';
    const job = this.jobs.get(ticket);
    if (!job) return 'untaken';
    return this.#board.state(job.cell) === CellState.DONE ? 'delivered' : 'job';
  }

  #read(cell: number, queueKey: number): void {
    const job = this.#board.state(cell) === CellState.FREE ? undefined : this.#board.read(cell);
    // After a power cut, a slot may be older than its cells.
    if (job?.queueKey !== queueKey) return;
    const state = this.#board.withdraw(cell, job.serial); // T2
    // Its reader has just freed it (T3).
    if (state === CellState.FREE) return;
    if (job.consumer !== FORWARDER) {
      if (isRunning(state) || isDone(state)) this.jobs.set(job.sequence, { ...job, cell });
    } else if (state === CellState.DONE) this.#doneThrough = Math.max(this.#doneThrough, job.sequence);
    else if (isRunning(state)) this.batchNumber = Math.max(this.batchNumber, job.sequence);
  }
}
