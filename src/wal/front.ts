import { SpillwayError } from '../base/errors.js';
import type { Block } from './block.js';
import type { Key } from './keys.js';

const KEYS_AHEAD_MAX = 128;

export interface Blocks {
  keysFrom(rank: number, sequence: number, limit: number): Key[];
  blockAt(key: Key): Block;
}

/** Where a backlog's first waiting record is, so that no search for it passes over the same blocks twice. */
export class Front {
  /** No block before this rank and sequence has a waiting record. */
  rank = 0;
  #sequence = 0;
  readonly #blocks: Blocks;
  #block: Block | undefined;
  /** The keys after the block's, last first. They are read ahead, since a seek costs as much as dozens of keys. */
  #keysAhead: Key[] = [];
  /** How many blocks it has stepped through in a row. */
  #stepCount = 0;

  constructor(blocks: Blocks) {
    this.#blocks = blocks;
  }

  /** The block whose `next` is the first waiting record. There must be one. */
  find(): Block {
    while (!this.#block?.seekWaiting()) {
      const block = this.#blocks.blockAt(this.#nextKey());
      this.moveTo(block.rank, block.sequence);
      this.#block = block;
    }
    return this.#block;
  }

  moveTo(rank: number, sequence: number): void {
    this.rank = rank;
    this.#sequence = sequence;
    this.#block = undefined;
  }

  rewindTo(rank: number, sequence: number): void {
    if (rank < this.rank || (rank === this.rank && sequence < this.#sequence)) this.moveTo(rank, sequence);
  }

  /** Forgets its block, which the backlog may be about to take out of memory. */
  letGo(): void {
    this.#block = undefined;
  }

  /** A new block may lie between the keys that were read ahead. */
  forgetKeys(): void {
    this.#keysAhead = [];
  }

  /** The key of the next block that may hold a waiting record. */
  #nextKey(): Key {
    // Reads ahead about as many keys as the last walk used, and more the longer this one lasts.
    const expectedCount = this.#block ? 8 * (this.#stepCount + 1) : this.#stepCount + (this.#stepCount >> 3) + 1;
    this.#stepCount = this.#block ? this.#stepCount + 1 : 0;
    if (!this.#block || this.#keysAhead.length === 0) {
      const count = Math.min(KEYS_AHEAD_MAX, expectedCount);
      this.#keysAhead = this.#blocks.keysFrom(this.rank, this.#sequence + (this.#block ? 1 : 0), count).reverse();
    }
    const key = this.#keysAhead.pop();
    if (!key) throw new SpillwayError('ERR_DAMAGED', 'A queue counts messages that cannot be found.');
    return key;
  }
}
