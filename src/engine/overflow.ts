import { ticketAt } from '../ring/record.js';
import { type Block, RecordState } from '../wal/block.js';
import type { Ledger } from './ledger.js';
import { type QueueState, ROWS_PER_TURN } from './queue-state.js';

/** Enough that one turn can drop as much as one turn can take in. */
const STEPS_PER_TURN = 20 * ROWS_PER_TURN;

/** Drops the oldest waiting messages, of any queue and priority, until the store fits. False if there is more to do. */
export function dropOldest(ledger: Ledger): boolean {
  let excessBytes = ledger.usedBytes - ledger.row.maxBytes;
  for (let steps = STEPS_PER_TURN; excessBytes > 0; steps--) {
    if (steps === 0) return false;
    const { queue, rivalTicket } = likelyOldest(ledger);
    if (!queue) break;
    const heads = [...ledger.touch(queue).backlog.heads((state) => state === RecordState.WAITING)]
      .map(([block, index]) => ({ block, index, ticket: ticketOf(block, index) }))
      .sort((left, right) => left.ticket - right.ticket);
    queue.oldestTicket = heads[0]?.ticket ?? Infinity;
    if (heads.length === 0) continue;

    const { block } = heads[0];
    const lastTicket = Math.min(rivalTicket, heads[1]?.ticket ?? Infinity);
    for (let index = heads[0].index; index < block.states.length && excessBytes > 0; index++) {
      if (block.states[index] !== RecordState.WAITING) continue;
      if (ticketOf(block, index) > lastTicket) break;
      excessBytes -= queue.usedBytes;
      queue.drop(block, index, 'overflow');
      excessBytes += queue.usedBytes;
    }
    // Deletes the block if it is now empty, so that the next step does not walk over it.
    queue.backlog.flush();
  }
  return true;
}

function ticketOf(block: Block, index: number): number {
  return ticketAt(block.region, block.offsets[index]);
}

/** Goes by each queue's lower bound, which saves reading a block of every queue. */
function likelyOldest(ledger: Ledger): { queue: QueueState | undefined; rivalTicket: number } {
  let queue: QueueState | undefined;
  let rivalTicket = Infinity;
  for (const candidate of ledger.queues.values()) {
    if (candidate.backlog.waitingCount === 0) continue;
    if (candidate.oldestTicket < (queue?.oldestTicket ?? Infinity)) {
      rivalTicket = queue?.oldestTicket ?? Infinity;
      queue = candidate;
    } else {
      rivalTicket = Math.min(rivalTicket, candidate.oldestTicket);
    }
  }
  return { queue, rivalTicket };
}
