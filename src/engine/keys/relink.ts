/** Works out a queue's groups and dedupe keys from its messages: afresh after damage, and in part after an upgrade. */
import type { Region } from '../../base/region.js';
import { attemptsAt, hasKeys, keysAt } from '../../ring/envelope.js';
import { ticketAt } from '../../ring/record.js';
import { PARKED_RANK, RecordState } from '../../wal/block.js';
import { LOST } from '../../wal/record-row.js';
import type { StoredQueue } from '../queues/stored-queue.js';
import { groupHashOf } from './hash.js';

/** `hasHadTurn`: it is in line, or is a retry. `discard` is there for one that waits. */
type Visit = (region: Region, offset: number, hasHadTurn: boolean, discard?: () => void) => void;

export function needsRelink({ row }: StoredQueue): boolean {
  return !!(row.isUnlinked ?? row.hasSplitGroups);
}

export function relink(queue: StoredQueue): void {
  if (queue.row.isUnlinked) linkAfresh(queue);
  else mergeSplitGroups(queue);
  Object.assign(queue.edit(), { isUnlinked: undefined, hasSplitGroups: undefined });
}

/** In each group, whatever had its turn goes first, and the rest follow in the order pushed. */
function linkAfresh(queue: StoredQueue): void {
  const { keys } = queue;
  keys.clear();
  eachWithKeys(queue, (region, offset, hasHadTurn, discard) => {
    // A block that has lost its progress shows again the messages that have moved out of it.
    if (keys.members.has(ticketAt(region, offset))) discard?.();
    else keys.rejoin(region, offset, hasHadTurn ? 'join' : 'enter');
  });
  keys.members.linkEntered((ticket) => keys.leaveOver([ticket]));
  keys.dedupe.recount();
  // Which parents were about to go in line has been cleared with the rest.
  queue.doubtFamilies();
}

/** Format 2 split a group by priority, so several of its jobs may be in line. `nextReady` parks all but the first. */
function mergeSplitGroups(queue: StoredQueue): void {
  const { members } = queue.keys;
  eachWithKeys(queue, (region, offset) => {
    const { group } = keysAt(region, offset);
    const stored = members.groupOf(ticketAt(region, offset));
    if (group !== undefined && stored !== undefined && stored !== groupHashOf(group))
      members.merge(stored, groupHashOf(group));
  });
}

function eachWithKeys({ backlog, delayed }: StoredQueue, visit: Visit): void {
  delayed.read([0, 0], (region, offset) => {
    if (hasKeys(region, offset)) visit(region, offset, attemptsAt(region, offset) > 0);
    return true;
  });
  for (let block = backlog.blockFrom(0, 0); block; block = backlog.blockFrom(block.rank, block.sequence + 1)) {
    const { region, offsets, states, rank } = block;
    for (const [index, offset] of offsets.entries()) {
      if (offset === LOST || states[index] === RecordState.DONE || !hasKeys(region, offset)) continue;
      const discard = states[index] === RecordState.WAITING ? backlog.finish.bind(backlog, block, index) : undefined;
      visit(region, offset, rank !== PARKED_RANK, discard);
    }
    backlog.flush(); // Lets go of the block.
  }
}
