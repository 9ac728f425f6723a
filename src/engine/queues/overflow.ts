import { ticketAt } from '../../ring/record.js';
import { type Block, RecordState } from '../../wal/block.js';
import type { Catalog } from './catalog.js';
import type { QueueState } from './queue-state.js';

/** More than one turn takes in, so that dropping keeps up; bounded, for when `maxBytes` has been lowered a long way. */
const DROP_MAX_BYTES = 16 * 2 ** 20;

/** The first waiting record of one rank. Without a block it stands for a whole queue that has not been read yet. */
type Head = { ticket: number; readonly queue: QueueState; block?: Block; index: number };

/** Drops the oldest waiting messages, of any queue and priority, until the store fits. False if there is more to do. */
export function dropOldest(catalog: Catalog): boolean {
  const excessBytes = catalog.usedBytes - catalog.row.maxBytes;
  if (excessBytes <= 0) return true;
  const heads: Head[] = [...catalog.queues.values()]
    .filter(({ backlog }) => backlog.waitingCount > 0)
    .map((queue) => ({ ticket: queue.oldestTicket, queue, index: 0 }))
    .sort((left, right) => right.ticket - left.ticket);

  let droppedBytes = 0;
  while (droppedBytes < Math.min(excessBytes, DROP_MAX_BYTES)) {
    const head = heads.pop();
    if (!head) return true;
    const { queue, block } = head;
    if (block) {
      droppedBytes += queue.usedBytes;
      queue.drop(block, head.index, 'overflow');
      droppedBytes -= queue.usedBytes;
      if (advance(head, block)) insert(heads, head);
      continue;
    }
    for (const [first, index] of catalog.touch(queue).backlog.heads((state) => state === RecordState.WAITING)) {
      insert(heads, { ticket: ticketAt(first.region, first.offsets[index]), queue, block: first, index });
    }
  }
  for (const { queue, ticket } of heads) queue.oldestTicket = ticket;
  return droppedBytes >= excessBytes;
}

/** Moves to the next waiting record of the same rank. False if there is none. */
function advance(head: Head, from: Block): boolean {
  let block: Block | undefined = from;
  for (let start = head.index; block?.rank === from.rank; start = 0) {
    const index = block.states.indexOf(RecordState.WAITING, start);
    if (index >= 0) {
      Object.assign(head, { block, index, ticket: ticketAt(block.region, block.offsets[index]) });
      return true;
    }
    block = head.queue.backlog.blockFrom(block.rank, block.sequence + 1);
  }
  return false;
}

/** Keeps `heads` sorted with the oldest last. */
function insert(heads: Head[], head: Head): void {
  let place = heads.push(head) - 1;
  for (; place > 0 && heads[place - 1].ticket < head.ticket; place--) heads[place] = heads[place - 1];
  heads[place] = head;
}
