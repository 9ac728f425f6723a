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
  /** Its thread is pushing already, so it must store the lanes even if it is asked to stop while it starts. */
  isReliedOn: boolean;
  /** This thread's last engine crashed or stalled, which a damaged file can cause. False after a plain kill. */
  followsCrash: boolean;
  /** It ends if its event loop stands still for this long, in case the thread is not there to end it. */
  deadlineMs: number;
}>;

export type LaunchReport = { failed: PlainError } | 'ready';
