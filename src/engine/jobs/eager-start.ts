/**
 * A job that wakes an idle engine may start before the commit that stores it, so that its start waits for no disk.
 *
 * If that commit fails, the job is still in its lane and will get another address. So its cell names it by its ticket,
 * and the next turn that takes it in gives it its lease back. It runs once, as any other does. That holds only for a job
 * that this turn has read from a lane: a tick would be pushed again under another ticket, and a move would be undone.
 */
import type { Region } from '../../base/region.js';
import { attemptsAt, crashesAt, dueAt, failureAt, hasKeys } from '../../ring/envelope.js';
import { ticketAt } from '../../ring/record.js';
import { RecordState } from '../../wal/block.js';
import { findMessage } from '../queues/lookup.js';
import type { QueueState } from '../queues/queue-state.js';
import type { Place } from './suspects.js';

/** The most such jobs in one grant, since restoring each of them needs a lookup by ticket. */
export const EAGER_JOBS_MAX = 64;

/** Only a job that is as it was pushed, with no group or key: with those, a second intake might park or drop it. */
export function mayStartEagerly(region: Region, offset: number, fromTicket: number): boolean {
  if (ticketAt(region, offset) < fromTicket) return false;
  const hasMoved = attemptsAt(region, offset) + crashesAt(region, offset) + dueAt(region, offset) > 0;
  return !hasMoved && !hasKeys(region, offset) && failureAt(region, offset) === '';
}

/** Where such a job waits, unless it has yet to be taken in, or has had an outcome since. */
export function findEagerJob(queue: QueueState, ticket: number): Place | undefined {
  const found = findMessage(queue, ticket);
  if (found?.state !== 'waiting' || found.block.states[found.index] !== RecordState.WAITING) return undefined;
  return mayStartEagerly(found.region, found.offset, 0) ? found : undefined;
}
