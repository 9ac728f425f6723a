/**
 * One queue's waiting and active messages: blocks in order of rank, then sequence.
 *
 * A record is waiting, held or done. Only done is stored; who holds what is for the leases to remember. Between
 * commits, only blocks with a held record stay in memory, and a slow one keeps just its own block on disk.
 */
import { SpillwayError } from '../base/errors.js';
import type { Region } from '../base/region.js';
import { expiresAt } from '../ring/envelope.js';
import { sizeAt } from '../ring/record.js';
import { Block, leftOf, progressKey, RecordState } from './block.js';
import { BlockWriter, expiryKey } from './block-writer.js';
import { after, compareKeys, type Key, Table, tallyOf } from './keys.js';
import { LOST, parseRecordRow, type WalContext } from './record-row.js';
import { type BacklogTally, noteBlocksGone } from './tombstones.js';

export class Backlog {
  /** Waiting and held together. */
  readonly tally: BacklogTally;
  heldCount = 0;
  /** No block needs `expire` before this. */
  nextExpiryAt = 0;
  readonly #context: WalContext;
  readonly #prefix: Key;
  readonly #writer: BlockWriter;
  readonly #open = new Map<number, Block>();
  /** For each rank, the highest sequence that this flush has removed. */
  readonly #removed = new Map<number, number>();
  /** No block before this rank and sequence has a waiting record. */
  #fromRank = 0;
  #fromSequence = 0;
  #front: Block | undefined;

  constructor(context: WalContext, queueKey: number, tally: BacklogTally) {
    this.#context = context;
    this.#prefix = [Table.BLOCK, queueKey];
    this.tally = tally;
    this.#writer = new BlockWriter(context, queueKey, ([, , rank, sequence], expiryAt) => {
      this.#rewindTo(rank, sequence);
      this.nextExpiryAt = Math.min(this.nextExpiryAt, expiryAt);
    });
  }

  get waitingCount(): number {
    return this.tally.count - this.heldCount;
  }

  append(rank: number, region: Region, offset: number, sizeBytes: number): void {
    if (this.waitingCount === 0) this.#moveTo(Infinity, 0);
    this.#writer.append(rank, region, offset, sizeBytes);
    this.tally.count++;
    this.tally.bytes += sizeBytes;
  }

  /** The block whose `next` is the first waiting record. */
  front(): Block | undefined {
    if (this.waitingCount === 0) return undefined;
    this.#writer.flush();
    while (!this.#front?.seekWaiting()) {
      const block = this.blockFrom(this.#fromRank, this.#fromSequence + (this.#front ? 1 : 0));
      if (!block) throw new SpillwayError('ERR_DAMAGED', 'A queue counts messages that cannot be found.');
      this.#moveTo(block.rank, block.sequence);
      this.#front = block;
    }
    return this.#front;
  }

  /** False if no waiting record has a lower rank. */
  mayWaitBefore(rank: number): boolean {
    this.#writer.flush();
    return this.waitingCount > 0 && this.#fromRank < rank;
  }

  /** The first block at or after the given place. */
  blockFrom(rank: number, sequence: number): Block | undefined {
    this.#writer.flush();
    const from = [...this.#prefix, rank, sequence];
    const [key] = this.#context.rows.keys(from, after(this.#prefix), 1);
    // A damaged tree can lead backwards, and a walk through it would never end.
    if (key && compareKeys(key, from) < 0) throw new SpillwayError('ERR_DAMAGED', 'The keys are out of order.');
    return key && (this.#open.get(key[3]) ?? this.#load(key));
  }

  block(rank: number, sequence: number): Block | undefined {
    const block = this.#open.get(sequence) ?? this.blockFrom(rank, sequence);
    return block?.sequence === sequence ? block : undefined;
  }

  /** For each rank, its first record that `accepts`. */
  *heads(accepts: (state: number) => boolean): Generator<readonly [Block, number]> {
    for (let block = this.blockFrom(0, 0); block; ) {
      const index = block.states.findIndex(accepts);
      if (index >= 0) yield [block, index];
      block = index >= 0 ? this.blockFrom(block.rank + 1, 0) : this.blockFrom(block.rank, block.sequence + 1);
    }
  }

  hold(block: Block, index: number): void {
    block.states[index] = RecordState.HELD;
    block.heldCount++;
    this.heldCount++;
  }

  /** Puts a held record back in its place. */
  release(block: Block, index: number): void {
    block.states[index] = RecordState.WAITING;
    block.next = Math.min(block.next, index);
    block.heldCount--;
    this.heldCount--;
    this.#rewindTo(block.rank, block.sequence);
  }

  /** Ends a waiting or held record. */
  finish(block: Block, index: number): void {
    if (block.states[index] === RecordState.HELD) {
      block.heldCount--;
      this.heldCount--;
    }
    block.states[index] = RecordState.DONE;
    block.changed = true;
    block.left.count--;
    this.tally.count--;
    // The size of a lost record is unknown, and leaves with the block's last record.
    const offset = block.offsets[index];
    const sizeBytes = block.left.count === 0 ? block.left.bytes : offset === LOST ? 0 : sizeAt(block.region, offset);
    block.left.bytes -= sizeBytes;
    this.tally.bytes -= sizeBytes;
  }

  /** Finishes the expired waiting records of up to `blockCount` blocks or about `maxBytes`, and returns how many. */
  expire(nowMs: number, blockCount: number, maxBytes: number): number {
    this.#writer.flush();
    const { rows } = this.#context;
    const prefix = [Table.EXPIRY, this.#prefix[1]];
    let expiredCount = 0;
    let readBytes = 0;
    for (const key of rows.keys(prefix, after([...prefix, nowMs]), blockCount)) {
      rows.remove(key);
      const block = this.block(key[3], key[4]);
      if (!block) continue;
      block.states.forEach((state, index) => {
        if (state !== RecordState.WAITING || expiresAt(block.region, block.offsets[index]) > nowMs) return;
        this.finish(block, index);
        expiredCount++;
      });
      block.expiryAt = block.firstExpiry(nowMs);
      block.changed = true;
      if (block.expiryAt < Infinity) rows.put(expiryKey(block.key, block.expiryAt), new Uint8Array());
      readBytes += tallyOf(block.key).bytes;
      if (readBytes >= maxBytes) break;
    }
    this.nextExpiryAt = rows.keys(prefix, after(prefix), 1)[0]?.[2] ?? Infinity;
    return expiredCount;
  }

  /** Writes what has changed. Blocks in which nothing is held must not be used afterwards. */
  flush(): void {
    this.#writer.flush();
    for (const block of this.#open.values()) {
      if (block.changed) this.#save(block);
      if (block.heldCount === 0) this.#open.delete(block.sequence);
    }
    if (this.#removed.size > 0) noteBlocksGone(this.#context, this.#prefix, this.tally, this.#removed);
    this.#removed.clear();
    this.#front = undefined;
  }

  /** Rebuilds the tally from the keys, after damage. */
  recount(): void {
    this.#writer.flush();
    Object.assign(this.tally, { count: 0, bytes: 0 });
    for (const key of this.#context.rows.allKeys(this.#prefix)) {
      const progress = this.#context.rows.get(progressKey(key));
      const left = this.#open.get(key[3])?.left ?? leftOf(key, progress?.intact ? progress.bytes : undefined);
      this.tally.count += left.count;
      this.tally.bytes += left.bytes;
    }
    this.#moveTo(0, 0);
  }

  #moveTo(rank: number, sequence: number): void {
    this.#fromRank = rank;
    this.#fromSequence = sequence;
    this.#front = undefined;
  }

  #rewindTo(rank: number, sequence: number): void {
    if (rank < this.#fromRank || (rank === this.#fromRank && sequence < this.#fromSequence))
      this.#moveTo(rank, sequence);
  }

  #load(key: Key): Block {
    const { rows } = this.#context;
    this.#writer.freeze(key);
    const parsed = parseRecordRow(key, rows.getListed(key), rows.salt);
    const progress = rows.get(progressKey(key));
    const block = new Block(key, parsed, progress?.intact ? progress.bytes : undefined);
    this.#open.set(block.sequence, block);
    if (progress && !progress.intact) {
      // Without it the block's finished records come again, which is the safe side.
      this.#context.damaged(progressKey(key), progress.bytes, 0);
      rows.remove(progressKey(key));
      this.recount();
    }
    if (!parsed.intact) this.#finishLost(block);
    return block;
  }

  #finishLost(block: Block): void {
    const countBefore = block.left.count;
    block.offsets.forEach((offset, index) => {
      if (offset === LOST && block.states[index] !== RecordState.DONE) this.finish(block, index);
    });
    const lostCount = countBefore - block.left.count;
    if (lostCount > 0) this.#context.damaged(block.key, block.region.bytes, lostCount);
  }

  #save(block: Block): void {
    const { rows } = this.#context;
    block.changed = false;
    if (block.left.count > 0) {
      rows.put(progressKey(block.key), block.progress());
      block.hasProgressRow = true;
      return;
    }
    rows.remove(block.key, tallyOf(block.key).bytes);
    this.#removed.set(block.rank, Math.max(block.sequence, this.#removed.get(block.rank) ?? 0));
    if (block.hasProgressRow) rows.remove(progressKey(block.key));
    if (block.expiryAt < Infinity) rows.remove(expiryKey(block.key, block.expiryAt));
  }
}
