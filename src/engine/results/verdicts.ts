/** What a call of `result` can get. */
import { SpillwayError } from '../../base/errors.js';
import { type ChildEnd, STOCK_FAILURES } from '../../base/family.js';
import type { DropReason } from '../../base/stats.js';
import type { Reply } from '../../ipc/calls.js';

export type Verdict = Reply<'result'> | SpillwayError;

export type Removal = DropReason | 'replaced';

export function removedError(reason: Removal): SpillwayError {
  const { code, message } = STOCK_FAILURES[reason];
  return new SpillwayError(code, message);
}

/** The same for a child's parent. */
export function goneEndOf(reason: Removal | 'duplicate'): Omit<ChildEnd, 'id'> {
  return { state: 'gone', failure: STOCK_FAILURES[reason] };
}

export function notKeptError(): SpillwayError {
  return new SpillwayError(
    'ERR_JOB_GONE',
    "The job's outcome was not kept, or the queue knows no such job. To get an outcome, push with queue.request(), or " +
      'set keepResultsMs on the push or the consumer.',
  );
}
