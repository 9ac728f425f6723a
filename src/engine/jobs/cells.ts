import { randomInt } from 'node:crypto';
import { type Assignment, type Board, STAMP_LIMIT } from '../../ipc/board.js';
import type { OnCell } from '../../ipc/calls.js';
import type { Context } from '../context.js';

/** Which cells of the board are free. */
export class Cells {
  readonly board: Board;
  readonly #context: Context;
  readonly #free: number[];
  #spent: number[] = [];
  #nextStamp = randomInt(STAMP_LIMIT);

  constructor(context: Context, board: Board, free: number[]) {
    this.board = board;
    this.#context = context;
    this.#free = free;
  }

  get freeCount(): number {
    return this.#free.length;
  }

  /** Successive offers have successive stamps. */
  offer(job: Assignment): OnCell {
    const cell = this.#free.pop() as number;
    const stamp = this.#nextStamp;
    this.#nextStamp = (stamp + 1) % STAMP_LIMIT;
    this.board.offer(cell, stamp, job);
    return { cell, stamp };
  }

  /** It is free once the turn commits. */
  spend(cell: number): void {
    if (this.#spent.push(cell) > 1) return;
    this.#context.afterCommit(() => {
      for (const spent of this.#spent) {
        this.board.clear(spent);
        this.#free.push(spent);
      }
      this.#spent = [];
    });
  }
}
