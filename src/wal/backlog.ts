/**
 * One queue's waiting and active messages: blocks in order of rank, then sequence.
 *
 * A record is waiting, held or done. Only done is stored: the leases know who holds what. Between
 * commits, only blocks with a held record stay in memory.
 */

import { SpillwayError } from '../base/errors.js';
import type { Region } from '../base/region.js';
import { expiresAt, hasKeys } from '../ring/envelope.js';
import { sizeAt, ticketAt } from '../ring/record.js';
import { Block, expiryKey, leftOf, PARKED_RANK, progressKey, RecordState } from './block.js';
import { BlockWriter, type RecordRun } from './block-writer.js';
import { type Budget, ROWS_PER_TURN, type WalContext } from './context.js';
import { Front } from './front.js';
import { after, compareKeys, type Key, NO_VALUE, type Tally, tallyOf } from './keys.js';
import { isRepacked, LOST, parseRecordRow } from './record-row.js';
import type { BacklogTally, Span } from './schema.js';
import { Table } from './tables.js';
import type { TicketIndex } from './ticket-index.js';
import { noteBlocksGone } from './tombstones.js';

export class Backlog {
  /** Waiting and held together. */
  readonly tally: BacklogTally;
  readonly prefix: Key;
  heldCount = 0;
  /** The tickets of the held records that have keys. */
  heldWithKeys: Set<number> | undefined;
  /** No block needs `expire` before this. */
  nextExpiryAt = 0;
  readonly #context: WalContext;
  readonly #index: TicketIndex;
  readonly #writer: BlockWriter;
  readonly #open = new Map<number, Block>();
  /** For each rank, the highest sequence that this flush has removed. */
  readonly #removed = new Map<number, number>();
  /** The sequences of the damaged blocks that have been reported. */
  readonly #toldOf = new Set<number>();
  readonly #front = new Front(this);

  constructor(context: WalContext, queueKey: number, tally: BacklogTally, index: TicketIndex) {
    this.#index = index;
    this.#context = context;
    this.prefix = [Table.BLOCK, queueKey];
    this.tally = tally;
    this.#writer = new BlockWriter(context, queueKey, index, ([, , rank, sequence], expiryAt, addedWasteBytes) => {
      this.#front.forgetKeys();
      this.#addWaste(addedWasteBytes);
      this.#front.rewindTo(rank, sequence);
      this.nextExpiryAt = Math.min(this.nextExpiryAt, expiryAt);
    });
  }

  /** Waiting and held, without the parked. */
  get inLineCount(): number {
    return this.tally.count - (this.tally.parkedCount ?? 0);
  }

  /** Those that a reader could take. */
  get waitingCount(): number {
    return this.inLineCount - this.heldCount;
  }

  /** In order. */
  heldBlocks(): Block[] {
    const held = [...this.#open.values()].filter(({ heldCount }) => heldCount > 0);
    return held.sort((left, right) => compareKeys(left.key, right.key));
  }

  /** Writes the records that are still only in memory. */
  write(): void {
    this.#writer.flush();
  }

  append(rank: number, region: Region, offset: number, sizeBytes: number): void {
    this.#countNew(rank, 1, sizeBytes);
    this.#writer.append(rank, region, offset, sizeBytes);
  }

  appendAll(rank: number, run: RecordRun): void {
    this.#countNew(rank, run.count, run.end - run.start);
    this.#writer.appendAll(rank, run);
  }

  /** The block whose `next` is the first waiting record. */
  front(): Block | undefined {
    if (this.waitingCount === 0) return undefined;
    this.#writer.flush();
    return this.#front.find();
  }

  /** False if no waiting record has a lower rank. */
  mayWaitBefore(rank: number): boolean {
    this.#writer.flush();
    return this.waitingCount > 0 && this.#front.rank < rank;
  }

  /** The first block at or after the given place. */
  blockFrom(rank: number, sequence: number): Block | undefined {
    const [key] = this.keysFrom(rank, sequence, 1);
    return key && this.blockAt(key);
  }

  keysFrom(rank: number, sequence: number, limit: number): Key[] {
    this.#writer.flush();
    const from = [...this.prefix, rank, sequence];
    const keys = this.#context.rows.keys(from, after(this.prefix), limit);
    // A damaged tree can lead backwards, and a walk through it would never end.
    if (keys.some((key, place) => compareKeys(key, keys[place - 1] ?? from) < 0))
      throw new SpillwayError('ERR_DAMAGED', 'The keys are out of order.');
    return keys;
  }

  blockAt(key: Key): Block {
    return this.#open.get(key[3]) ?? this.#load(key);
  }

  /** The block that holds what is left of the records first written under `sequence`, if any is. */
  locate(rank: number, sequence: number): Block | undefined {
    const open = this.#open.get(sequence);
    if (open) return open;
    this.#writer.flush();
    const key = this.#context.rows.lastKey([...this.prefix, rank], after([...this.prefix, rank, sequence]));
    if (!key || (key[3] !== sequence && !isRepacked(key))) return undefined;
    const block = this.blockAt(key);
    return block.sequenceAt(block.offsets.length - 1) >= sequence ? block : undefined;
  }

  /** Visits the records that are in `state` and have an address in the span. */
  eachIn([rank, sequence, start, end]: Span, state: number, visit: (block: Block, index: number) => void): void {
    const block = this.locate(rank, sequence);
    if (!block) return;
    for (let index = block.seek(sequence, start), last = block.seek(sequence, end); index < last; index++) {
      if (block.states[index] === state) visit(block, index);
    }
  }

  /** What is not yet done of a block, without reading it. */
  leftOf(key: Key): Tally {
    const open = this.#open.get(key[3]);
    if (open) return open.left;
    const progress = this.#context.rows.get(progressKey(key));
    return leftOf(key, progress?.intact ? progress.bytes : undefined);
  }

  /** Deletes neighbouring blocks, whose records have been written again as `packed`. */
  replace(blocks: readonly Block[], packed: Block | undefined): void {
    for (const block of blocks) {
      this.#remove(block);
      this.#open.delete(block.sequence);
      this.tally.bytes -= block.left.bytes;
    }
    this.#front.letGo();
    if (!packed) return;
    this.#open.set(packed.sequence, packed);
    this.#index.add(packed.key, packed.ticketRange);
    this.tally.bytes += packed.left.bytes;
    this.nextExpiryAt = Math.min(this.nextExpiryAt, packed.expiryAt);
    this.#front.rewindTo(packed.rank, packed.sequence);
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
    if (!hasKeys(block.region, block.offsets[index])) return;
    this.heldWithKeys ??= new Set();
    this.heldWithKeys.add(ticketAt(block.region, block.offsets[index]));
  }

  /** For a block that `isWholly` waiting. */
  holdAll(block: Block): void {
    block.states.fill(RecordState.HELD);
    block.next = block.heldCount = block.states.length;
    this.heldCount += block.heldCount;
  }

  /** For a block that `isWholly` held. */
  finishAll(block: Block): void {
    this.heldCount -= block.heldCount;
    this.tally.count -= block.left.count;
    this.tally.bytes -= block.left.bytes;
    block.heldCount = block.left.count = block.left.bytes = 0;
    block.states.fill(RecordState.DONE);
    block.changed = true;
  }

  /** Puts a held record back in its place. */
  release(block: Block, index: number): void {
    block.states[index] = RecordState.WAITING;
    block.next = Math.min(block.next, index);
    this.#letGo(block, index);
    this.#front.rewindTo(block.rank, block.sequence);
  }

  /** Ends a waiting or held record. */
  finish(block: Block, index: number): void {
    if (block.states[index] === RecordState.HELD) this.#letGo(block, index);
    if (block.rank === PARKED_RANK) this.#countParked(-1);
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

  /** Has `drop` finish the expired waiting records of as many blocks as the budget allows. */
  expire(nowMs: number, budget: Budget, drop: (block: Block, index: number) => void): void {
    this.#writer.flush();
    const { rows } = this.#context;
    const prefix = [Table.EXPIRY, this.prefix[1]];
    for (const key of rows.keys(prefix, after([...prefix, nowMs]), ROWS_PER_TURN)) {
      rows.remove(key);
      const block = this.locate(key[3], key[4]);
      if (block?.sequence !== key[4]) continue;
      block.states.forEach((state, index) => {
        if (state === RecordState.WAITING && expiresAt(block.region, block.offsets[index]) <= nowMs) drop(block, index);
      });
      block.expiryAt = block.firstExpiry(nowMs);
      block.changed = true;
      if (block.expiryAt < Infinity) rows.put(expiryKey(block.key, block.expiryAt), NO_VALUE);
      budget.spend(tallyOf(block.key).bytes);
      if (budget.isSpent) break;
    }
    this.nextExpiryAt = rows.keys(prefix, after(prefix), 1)[0]?.[2] ?? Infinity;
  }

  /** Writes what has changed. Blocks in which nothing is held must not be used afterwards. */
  flush(): void {
    this.#writer.flush();
    for (const block of this.#open.values()) {
      if (block.changed) this.#save(block);
      if (block.heldCount > 0) continue;
      this.#open.delete(block.sequence);
      this.#context.rows.buffers.giveBack(block.region);
    }
    if (this.#removed.size > 0) noteBlocksGone(this.#context, this.prefix, this.tally, this.#removed);
    this.#removed.clear();
    this.#front.letGo();
  }

  /** Rebuilds the tally from the keys, after damage. */
  recount(): void {
    this.#writer.flush();
    Object.assign(this.tally, { count: 0, bytes: 0, parkedCount: undefined });
    for (const key of this.#context.rows.allKeys(this.prefix)) {
      const left = this.leftOf(key);
      if (key[2] === PARKED_RANK) this.#countParked(left.count);
      this.tally.count += left.count;
      this.tally.bytes += left.bytes;
    }
    this.#front.moveTo(0, 0);
  }

  #countNew(rank: number, count: number, sizeBytes: number): void {
    if (this.waitingCount === 0) this.#front.moveTo(Infinity, 0);
    if (rank === PARKED_RANK) this.#countParked(count);
    this.tally.count += count;
    this.tally.bytes += sizeBytes;
  }

  #letGo(block: Block, index: number): void {
    block.heldCount--;
    this.heldCount--;
    this.heldWithKeys?.delete(ticketAt(block.region, block.offsets[index]));
  }

  #countParked(count: number): void {
    this.tally.parkedCount = (this.tally.parkedCount ?? 0) + count || undefined;
  }

  #load(key: Key): Block {
    const { rows } = this.#context;
    this.#writer.freeze(key);
    const parsed = parseRecordRow(key, rows.getListed(key), rows.salt);
    const progress = rows.get(progressKey(key));
    const block = new Block(key, parsed, progress?.intact ? progress.bytes : undefined);
    this.#open.set(block.sequence, block);
    if (progress && !progress.intact) {
      // Without its progress, the block's finished records are delivered again, which is safer than losing any.
      this.#context.damaged(progressKey(key), progress.bytes, 0);
      rows.remove(progressKey(key));
      this.recount();
      this.#index.distrust();
    }
    if (!parsed.intact) this.#finishLost(block, parsed.isAmbiguous === true);
    return block;
  }

  #finishLost(block: Block, isAmbiguous: boolean): void {
    const countBefore = block.left.count;
    block.offsets.forEach((offset, index) => {
      if (offset === LOST && block.states[index] !== RecordState.DONE) this.finish(block, index);
    });
    const lostCount = countBefore - block.left.count;
    // A finished record may stand in for a lost one. Nothing in the block then changes, so only memory says that it was told.
    const isInDoubt = isAmbiguous && block.left.count < block.offsets.length && !this.#toldOf.has(block.sequence);
    if (lostCount === 0 && !isInDoubt) return;
    this.#toldOf.add(block.sequence);
    this.#context.damaged(block.key, block.region.bytes, lostCount || undefined);
    this.#index.distrust();
  }

  #save(block: Block): void {
    const { wasteBytes } = block;
    this.#addWaste(wasteBytes - block.countedWasteBytes);
    block.countedWasteBytes = wasteBytes;
    block.changed = false;
    if (block.left.count === 0) {
      this.#remove(block);
      this.#removed.set(block.rank, Math.max(block.sequence, this.#removed.get(block.rank) ?? 0));
      return;
    }
    this.#context.rows.put(progressKey(block.key), block.progress());
    block.hasProgressRow = true;
  }

  #addWaste(sizeBytes: number): void {
    this.tally.wasteBytes = this.tally.count === 0 ? 0 : Math.max(0, (this.tally.wasteBytes ?? 0) + sizeBytes);
  }

  #remove(block: Block): void {
    const { rows } = this.#context;
    rows.remove(block.key, tallyOf(block.key).bytes);
    this.#index.remove(block.key, block.ticketRange);
    if (block.hasProgressRow) rows.remove(progressKey(block.key));
    if (block.expiryAt < Infinity) rows.remove(expiryKey(block.key, block.expiryAt));
  }
}
