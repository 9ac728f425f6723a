/** What a call of `result` can get. */
import { SpillwayError } from '../../base/errors.js';
import type { DropReason } from '../../base/stats.js';
import type { Reply } from '../../ipc/calls.js';

export type Verdict = Reply<'result'> | SpillwayError;

export type Removal = DropReason | 'replaced';

const REMOVALS: Record<Removal, string> = {
  cancelled: 'The job was cancelled.',
  expired: 'The job expired before it could run.',
  overflow: "The job was dropped to make room, as overflow: 'drop-oldest' allows.",
  purged: 'The job was purged.',
  replaced: 'The job was replaced by a later one with its dedupeKey.',
};

export function removedError(reason: Removal): SpillwayError {
  return new SpillwayError(reason === 'cancelled' ? 'ERR_JOB_CANCELLED' : 'ERR_JOB_GONE', REMOVALS[reason]);
}

export function notKeptError(): SpillwayError {
  return new SpillwayError(
    'ERR_JOB_GONE',
    "The job's outcome was not kept, or the queue knows no such job. To get an outcome, push with queue.request(), or " +
      'set keepResultsMs on the push or the consumer.',
  );
}
