/**
 * One unfinished record keeps its whole block on disk, and slow pushes make blocks that fill their pages badly. So a
 * backlog counts its waste, and once that is worth it a pass goes through its blocks, a step each turn, and merges the
 * wasteful ones with their neighbours. A queue that simply drains never needs one.
 */

import type { Backlog } from './backlog.js';
import { type Block, wasteIn } from './block.js';
import { BlockPacker, writePacked } from './block-packer.js';
import type { Budget, WalContext } from './context.js';
import { after, type Key, tallyOf } from './keys.js';
import { isWellPacked, LARGE_ROW_BYTES } from './packing.js';
import type { BacklogTally, ReadonlyRow } from './schema.js';
import { Table } from './tables.js';

/** A pass reads every key, so it waits for waste in proportion to the backlog. */
const WASTE_SHARE = 1 / 8;
const KEYS_PER_STEP = 4000;

/** Held records have moved from the first block to the second, under the same addresses. */
export type OnRepacked = (from: Block, to: Block) => void;

export function needsRepack(tally: ReadonlyRow<BacklogTally>, toleratedBytes: number): boolean {
  return tally.repackFrom !== undefined || (tally.wasteBytes ?? 0) > tally.bytes * WASTE_SHARE + toleratedBytes;
}

function replaceRun(context: WalContext, backlog: Backlog, packer: BlockPacker, onRepacked: OnRepacked): void {
  const { blocks } = packer;
  if (blocks.length === 1 && blocks[0].left.count === tallyOf(blocks[0].key).count) return;
  const packed = packer.pack(context.nextSequence());
  backlog.replace(blocks, packed);
  if (packed) writePacked(context.rows, packed);
  for (const block of blocks) if (packed && block.heldCount > 0) onRepacked(block, packed);
}

/**
 * One step of writing again every block that holds a finished record, however little that saves. `from` is a rank and a
 * sequence, or empty. Returns where to go on, if there is more.
 */
export function shedFinished(
  context: WalContext,
  backlog: Backlog,
  from: Key,
  budget: Budget,
  onRepacked: OnRepacked,
): Key | undefined {
  backlog.flush();
  const prefix = [Table.PROGRESS, backlog.prefix[1]];
  for (const [, , rank, sequence] of context.rows.keysFrom([...prefix, ...from], after(prefix))) {
    if (budget.isSpent) return [rank, sequence];
    const [key] = backlog.keysFrom(rank, sequence, 1);
    const hasFinished = key !== undefined && backlog.leftOf(key).count < tallyOf(key).count;
    budget.spend(hasFinished ? tallyOf(key).bytes : 0);
    if (!hasFinished) continue;
    const packer = new BlockPacker();
    packer.add(backlog.blockAt(key));
    replaceRun(context, backlog, packer, onRepacked);
  }
  return undefined;
}

/** One step of a pass. */
export function repack(context: WalContext, backlog: Backlog, budget: Budget, onRepacked: OnRepacked): void {
  const { tally, prefix } = backlog;
  backlog.flush();
  if (!tally.repackFrom?.length) tally.wasteBytes = 0;
  const keys = context.rows.keys([...prefix, ...(tally.repackFrom ?? [])], after(prefix), KEYS_PER_STEP + 1);
  let packer = new BlockPacker();
  const finishRun = (): void => {
    if (packer.blocks.length === 0) return;
    replaceRun(context, backlog, packer, onRepacked);
    packer = new BlockPacker();
  };

  let next: Key | undefined;
  for (const [place, key] of keys.entries()) {
    if (place === KEYS_PER_STEP || (place > 0 && budget.isSpent)) {
      next = key;
      break;
    }
    const left = backlog.leftOf(key);
    // A large record is never copied for the sake of a small neighbour, nor for a little waste of its own.
    const isLarge = left.bytes > LARGE_ROW_BYTES;
    if (isLarge || !packer.reaches(key)) finishRun();
    if (packer.blocks.length === 0 && wasteIn(key, left) === 0) continue;
    packer.add(backlog.blockAt(key));
    budget.spend(left.bytes);
    if (isLarge || isWellPacked(packer.sizeBytes)) finishRun();
  }
  finishRun();
  tally.repackFrom = next && [next[2], next[3]];
}
