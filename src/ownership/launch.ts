/** What passes between a thread and the engine that it has started. */
import type { PlainError } from '../base/errors.js';
import type { Precedence } from './precedence.js';

/** The engine's one argument, as JSON. */
export type Launch = Readonly<{
  folder: string;
  precedence: Precedence;
  isFromWorker: boolean;
  /** It gets ready, says so, and waits for the present owner to resign. */
  isSuccessor: boolean;
  /** Its thread has not waited for it, so it stores the lanes even if it is asked to stop before it serves. */
  isReliedOn: boolean;
  /** The last of this thread's engines to fail may have crashed or stalled, as on a damaged file, and not just been killed. */
  followsCrash: boolean;
  /** It ends if its event loop stands still for this long, in case the thread is not there to end it. */
  deadlineMs: number;
}>;

export type LaunchReport = { failed: PlainError } | 'ready';
