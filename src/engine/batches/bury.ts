import type { Failure } from '../../base/failure.js';
import type { Reply, Request } from '../../ipc/calls.js';
import { attemptsAt } from '../../ring/envelope.js';
import { idAt } from '../../ring/id.js';
import { RecordState } from '../../wal/block.js';
import type { Budget } from '../../wal/context.js';
import { tallyOf } from '../../wal/keys.js';
import { blocksFrom } from '../queues/browse.js';
import type { QueueState } from '../queues/queue-state.js';

const BY_HAND: Failure = { name: 'Buried', message: 'It was set aside by hand.' };

/** One step of making dead letters of messages that wait, or are in a forwarder's batch. A consumer's jobs are left. */
export function bury(queue: QueueState, { ids, from = [0, 0] }: Request<'bury'>, budget: Budget): Reply<'bury'> {
  const wanted = new Set(ids);
  let count = 0;
  for (const block of blocksFrom(queue, from[0], from[1])) {
    if (budget.isSpent) return { count, next: [block.rank, block.sequence] };
    const { region, offsets, states } = block;
    for (const [index, state] of states.entries()) {
      const isFree = state === RecordState.WAITING || (state === RecordState.HELD && queue.consumerCount === 0);
      if (!isFree || !wanted.delete(idAt(region, offsets[index]))) continue;
      queue.bury(block, index, BY_HAND, attemptsAt(region, offsets[index]));
      count++;
    }
    if (wanted.size === 0) break;
    budget.spend(tallyOf(block.key).bytes);
  }
  return { count, next: undefined };
}
