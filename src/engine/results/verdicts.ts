/** What a call of `result` can get. */
import { SpillwayError } from '../../base/errors.js';
import type { ChildEnd } from '../../base/family.js';
import type { DropReason } from '../../base/stats.js';
import type { Reply } from '../../ipc/calls.js';

export type Verdict = Reply<'result'> | SpillwayError;

export type Removal = DropReason | 'replaced';

const REMOVALS: Record<Removal | 'duplicate', string> = {
  cancelled: 'The job was cancelled.',
  duplicate: 'The job was discarded, since its dedupeKey was taken.',
  expired: 'The job expired before it could run.',
  overflow: "The job was dropped to make room, as overflow: 'drop-oldest' allows.",
  purged: 'The job was purged.',
  replaced: 'The job was replaced by a later one with its dedupeKey.',
};

function codeOf(reason: Removal | 'duplicate'): 'ERR_JOB_CANCELLED' | 'ERR_JOB_GONE' {
  return reason === 'cancelled' ? 'ERR_JOB_CANCELLED' : 'ERR_JOB_GONE';
}

export function removedError(reason: Removal): SpillwayError {
  return new SpillwayError(codeOf(reason), REMOVALS[reason]);
}

/** The same for a child's parent. */
export function goneEndOf(reason: Removal | 'duplicate'): Omit<ChildEnd, 'id'> {
  return { state: 'gone', failure: { name: 'SpillwayError', code: codeOf(reason), message: REMOVALS[reason] } };
}

export function notKeptError(): SpillwayError {
  return new SpillwayError(
    'ERR_JOB_GONE',
    "The job's outcome was not kept, or the queue knows no such job. To get an outcome, push with queue.request(), or " +
      'set keepResultsMs on the push or the consumer.',
  );
}
