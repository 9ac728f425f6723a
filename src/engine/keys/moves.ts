/** The moves that keys have decided on. They are made together, so that each row is read once. */

import { sizeAt, ticketAt } from '../../ring/record.js';
import { type Block, PARKED_RANK } from '../../wal/block.js';
import type { Budget } from '../../wal/context.js';
import { compareKeys, tallyOf } from '../../wal/keys.js';
import { Table } from '../../wal/tables.js';
import type { JobLeases } from '../jobs/leases.js';
import { findInBlock } from '../queues/lookup.js';
import type { QueueState } from '../queues/queue-state.js';

/** Moves parked messages whose turn has come to the back of the line, and leaves the rest to a later turn. */
export function unpark(queue: QueueState, tickets: readonly number[], budget: Budget | undefined): void {
  const { backlog, keys } = queue;
  const wanted = new Set(tickets);
  if (wanted.size === 0 || !backlog.tally.parkedCount) return;
  const rowKeys = queue.rowsHolding(tickets).filter((key) => key[0] === Table.BLOCK && key[2] === PARKED_RANK);
  const blocks: Block[] = [];
  let isCutShort = false;
  for (const key of rowKeys.sort(compareKeys)) {
    isCutShort = !budget || budget.isSpent;
    if (isCutShort) break;
    blocks.push(backlog.blockAt(key));
    budget?.spend(tallyOf(key).bytes, 1 / 4);
  }
  for (const block of blocks) {
    for (const { index, region, offset } of findInBlock(block, wanted)) {
      backlog.finish(block, index);
      queue.enqueue(region, offset, sizeAt(region, offset), true);
      if (isCutShort) wanted.delete(ticketAt(region, offset));
    }
  }
  if (isCutShort) keys.leaveOver(wanted);
}

/** Removes the messages that this turn's pushes have replaced. */
export function removeReplaced(queue: QueueState, leases: JobLeases): void {
  const replaced = queue.row.keys && queue.keys.replaced;
  if (!replaced?.size) return;
  for (const consumer of leases.consumersOf(queue)) leases.collectFrom(consumer);
  for (const key of queue.rowsHolding([...replaced].sort((left, right) => left - right))) {
    if (key[0] === Table.DELAYED) {
      queue.delayed.takeFrom(key, (region, offset) => {
        const isReplaced = replaced.has(ticketAt(region, offset));
        if (isReplaced) queue.end(region, offset, 'replaced');
        return isReplaced;
      });
    } else if (key[0] === Table.BLOCK) {
      for (const { block, index } of findInBlock(queue.backlog.blockAt(key), replaced))
        queue.drop(block, index, 'replaced');
    }
  }
  replaced.clear();
}
