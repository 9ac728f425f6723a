import type { Key } from './keys.js';
import type { Rows } from './rows.js';
import type { Room } from './space.js';

/** How many rows one turn changes for one purpose. Commits that delete many more stall LMDB. */
export const ROWS_PER_TURN = 500;

/** What the store's parts need from whoever runs them. */
export interface WalContext {
  readonly rows: Rows;
  /** Absent where the disk is not a concern. */
  readonly room?: Room;
  /** Never repeats, and is saved in the same commit. */
  nextSequence(): number;
  /** `lostCount` messages of this row cannot be read, if that is known. The row is about to go, so keep `bytes`. */
  damaged(key: Key, bytes: Buffer, lostCount: number | undefined): void;
}

/** What is left of a turn's work for one purpose. All that it reads is in memory until the commit. */
export class Budget {
  #bytes: number;
  #rowCount = ROWS_PER_TURN;

  constructor(bytes: number) {
    this.#bytes = bytes;
  }

  get isSpent(): boolean {
    return this.#bytes <= 0 || this.#rowCount <= 0;
  }

  spend(sizeBytes: number, rowCount = 1): void {
    this.#bytes -= sizeBytes;
    this.#rowCount -= rowCount;
  }
}
