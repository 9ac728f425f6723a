/** Works out a queue's groups and dedupe keys afresh from its messages, after a salvage or damage. */
import type { Region } from '../../base/region.js';
import { attemptsAt, hasKeys } from '../../ring/envelope.js';
import { ticketAt } from '../../ring/record.js';
import { PARKED_RANK, RecordState } from '../../wal/block.js';
import { LOST } from '../../wal/record-row.js';
import type { QueueState } from '../queues/queue-state.js';

type Visit = (region: Region, offset: number, isHeld: boolean) => void;

/** In each group, whatever had its turn goes first, and the rest follow in the order pushed. */
export function relink(queue: QueueState): void {
  const { backlog, keys } = queue;
  const eachInBacklog = (from: number, below: number, visit: Visit): void => {
    let block = backlog.blockFrom(from, 0);
    for (; block && block.rank < below; block = backlog.blockFrom(block.rank, block.sequence + 1)) {
      const { region, offsets, states } = block;
      offsets.forEach((offset, index) => {
        if (offset !== LOST && states[index] !== RecordState.DONE && hasKeys(region, offset))
          visit(region, offset, states[index] === RecordState.HELD);
      });
      backlog.flush(); // Lets go of the block.
    }
  };
  keys.clear();
  eachInBacklog(0, PARKED_RANK, (region, offset) => keys.rejoin(region, offset));
  queue.delayed.read([0, 0], (region, offset) => {
    if (hasKeys(region, offset)) keys.rejoin(region, offset, attemptsAt(region, offset) > 0 ? 'join' : 'enter');
    return true;
  });
  eachInBacklog(PARKED_RANK, Infinity, (region, offset, isHeld) => {
    keys.rejoin(region, offset, isHeld ? 'join' : 'enter');
    if (isHeld) keys.leaveOver([ticketAt(region, offset)]);
  });
  keys.members.linkEntered((ticket) => keys.leaveOver([ticket]));
  keys.dedupe.recount();
  queue.row.isUnlinked = undefined;
}
