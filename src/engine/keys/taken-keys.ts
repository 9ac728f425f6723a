/** Carries keys whose job has ended from one queue to another. */
import type { SpillwayError } from '../../base/errors.js';
import type { TakenKey } from '../../base/message.js';
import type { Reply } from '../../ipc/calls.js';
import { Budget } from '../../wal/context.js';
import { DEDUPE_FIELDS } from '../../wal/schema.js';
import type { QueueState } from '../queues/queue-state.js';
import type { Quotas } from '../queues/quotas.js';

const PAGE_BYTES = 2 ** 18;

export function listTakenKeys(queue: QueueState, from: number, nowMs: number): Reply<'takenKeys'> {
  if (!queue.row.keys) return { keys: [], next: undefined };
  return queue.keys.dedupe.listTaken(from, nowMs, new Budget(PAGE_BYTES));
}

export function takeKeys(queue: QueueState, keys: readonly TakenKey[], quotas: Quotas): null | SpillwayError {
  if (!quotas.hasRoom(queue, keys.length * DEDUPE_FIELDS * 8, true)) return quotas.noRoomError('the dedupe keys');
  for (const key of keys) queue.keys.dedupe.addTaken(key);
  return null;
}
