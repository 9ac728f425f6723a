/** The moves that keys have decided on. They are made together, so that each row is read once. */

import { sizeAt, ticketAt } from '../../ring/record.js';
import { PARKED_RANK, RecordState } from '../../wal/block.js';
import type { Budget } from '../../wal/context.js';
import { compareKeys, tallyOf } from '../../wal/keys.js';
import { Table } from '../../wal/tables.js';
import type { JobLeases } from '../jobs/leases.js';
import { findInBlock, type InBacklog } from '../queues/lookup.js';
import type { QueueState } from '../queues/queue-state.js';

/** Moves parked messages whose turn has come to the back of the line, and leaves the rest to a later turn. */
export function unpark(queue: QueueState, tickets: readonly number[], budget: Budget | undefined): void {
  lineUp(queue, findParked(queue, tickets, budget));
}

export function lineUp(queue: QueueState, parked: readonly InBacklog[]): void {
  for (const { block, index, region, offset } of parked) {
    queue.backlog.finish(block, index);
    queue.enqueue(region, offset, sizeAt(region, offset), true);
  }
}

/** Those of the sorted tickets that wait parked. What the budget does not reach is left to a later turn. */
export function findParked(queue: QueueState, tickets: readonly number[], budget: Budget | undefined): InBacklog[] {
  const { backlog, keys } = queue;
  const found: InBacklog[] = [];
  if (tickets.length === 0 || !backlog.tally.parkedCount) return found;
  const rowKeys = queue.rowsHolding(tickets).filter((key) => key[0] === Table.BLOCK && key[2] === PARKED_RANK);
  for (const key of rowKeys.sort(compareKeys)) {
    if (!budget || budget.isSpent) {
      const reached = new Set(found.map(({ region, offset }) => ticketAt(region, offset)));
      keys.leaveOver(tickets.filter((ticket) => !reached.has(ticket)));
      break;
    }
    budget.spend(tallyOf(key).bytes, 1 / 4);
    for (const each of findInBlock(backlog.blockAt(key), tickets)) {
      // It may have become a dead letter since, and joined the back of its group again.
      if (keys.members.isBlocked(ticketAt(each.region, each.offset))) continue;
      if (each.block.states[each.index] === RecordState.WAITING) found.push(each);
    }
  }
  return found;
}

/** Removes the messages that this turn's pushes have replaced. */
export function removeReplaced(queue: QueueState, leases: JobLeases): void {
  const replaced = queue.row.keys && queue.keys.replaced;
  if (!replaced?.size) return;
  for (const consumer of leases.consumersOf(queue)) leases.collectFrom(consumer);
  const tickets = [...replaced].sort((left, right) => left - right);
  for (const key of queue.rowsHolding(tickets)) {
    if (key[0] === Table.DELAYED) {
      queue.delayed.takeFrom(key, (region, offset) => {
        const isReplaced = replaced.has(ticketAt(region, offset));
        if (isReplaced) queue.end(region, offset, 'replaced');
        return isReplaced;
      });
    } else if (key[0] === Table.BLOCK) {
      for (const { block, index } of findInBlock(queue.backlog.blockAt(key), tickets))
        queue.drop(block, index, 'replaced');
    }
  }
  replaced.clear();
}
