import { Region } from '../base/region.js';
import { sizeAt } from '../ring/record.js';
import { Block, expiryKey, progressKey, RecordState } from './block.js';
import { type Key, NO_VALUE } from './keys.js';
import { RecordBuffer } from './record-buffer.js';
import { LOST, parseRecordRow } from './record-row.js';
import type { Rows } from './rows.js';

/** A jump stores the distance between two sequences in 32 bits. */
const SEQUENCE_STEP_MAX = 2 ** 31 - 1;

/** Makes one block of the records that are left in a run of neighbours. Each keeps its address and its state. */
export class BlockPacker {
  readonly blocks: Block[] = [];
  readonly #records = new RecordBuffer();
  readonly #states: number[] = [];
  #recordsBytes = 0;
  #sequence = 0;
  #nextIndex = 0;

  get sizeBytes(): number {
    return this.#records.sizeBytes;
  }

  /** Whether the block with this key may be added. Its version is above every sequence in it. */
  reaches(key: Key): boolean {
    const [first] = this.blocks;
    return !first || (key[2] === first.rank && (key[6] ?? key[3]) - first.sequence <= SEQUENCE_STEP_MAX);
  }

  add(block: Block): void {
    if (this.blocks.push(block) === 1) this.#sequence = block.sequence;
    const { region, offsets, states } = block;
    for (let index = 0; index < offsets.length; index++) {
      if (states[index] === RecordState.DONE || offsets[index] === LOST) continue;
      const sequence = block.sequenceAt(index);
      const firstIndex = block.firstIndexAt(index);
      if (sequence !== this.#sequence || firstIndex !== this.#nextIndex) {
        this.#records.appendWords(-1 - firstIndex, sequence - this.blocks[0].sequence);
      }
      this.#sequence = sequence;
      this.#nextIndex = firstIndex + 1;
      const sizeBytes = sizeAt(region, offsets[index]);
      this.#records.append(region, offsets[index], sizeBytes);
      this.#recordsBytes += sizeBytes;
      this.#states.push(states[index]);
    }
  }

  /** The new block, if any record is left. `version` is a new sequence. */
  pack(version: number): Block | undefined {
    const { count, bytes } = this.#records;
    if (count === 0) return undefined;
    const key = [...this.blocks[0].key.slice(0, 4), count, bytes.length, version];
    const exact = Region.allocate(bytes.length);
    exact.bytes.set(bytes);
    const block = new Block(key, parseRecordRow(key, { bytes: exact.bytes, intact: true }, 0), undefined);
    block.states.set(this.#states);
    block.heldCount = this.#states.filter((state) => state === RecordState.HELD).length;
    block.left.bytes = this.#recordsBytes;
    return block;
  }
}

/** A repacked block always has a progress row: the size in its key counts the jumps as well as the records. */
export function writePacked(rows: Rows, block: Block): void {
  rows.put(block.key, block.region.bytes);
  rows.put(progressKey(block.key), block.progress());
  block.hasProgressRow = true;
  if (block.expiryAt < Infinity) rows.put(expiryKey(block.key, block.expiryAt), NO_VALUE);
}
