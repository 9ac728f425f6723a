/**
 * The life of one run of a job, from its start until the store needs nothing more from this thread.
 *
 *   running ─ outcome ───────────────────────────────► ended
 *      ├───── timeout ─► overdue ─── handler gone ───► ended, as a failure
 *      └───── cancel ──► cancelled ─ handler gone ───► ended
 *
 * An aborted handler may go on working, and its retry or the next job of its group must not start beside it. So the two
 * middle states keep the job out until the handler is gone. Whether the handler still fills a slot is for slot.ts.
 */
export type RunState = 'running' | 'overdue' | 'cancelled' | 'ended';

/**
 * `outcome`: the job was completed, failed or postponed. `handlerGone`: its handler has ended, or has used up its grace.
 * `close`: its consumer has stopped waiting for it.
 */
export type RunEvent = 'outcome' | 'timeout' | 'cancel' | 'handlerGone' | 'close';

/** `letGo` tells the store that a cancelled job's group may go on. `handBack` returns a job without using an attempt. */
export type RunEffect = 'report' | 'abortLate' | 'abortCancelled' | 'failLate' | 'letGo' | 'handBack' | 'none';

export type Transition = readonly [next: RunState, effect: RunEffect];

/** An event that a state does not list changes nothing. So only the first outcome counts, and none after an abort. */
export const TRANSITIONS: Readonly<Record<RunState, Partial<Record<RunEvent, Transition>>>> = {
  running: {
    outcome: ['ended', 'report'],
    timeout: ['overdue', 'abortLate'],
    cancel: ['cancelled', 'abortCancelled'],
    close: ['ended', 'handBack'],
  },
  overdue: {
    cancel: ['cancelled', 'none'],
    handlerGone: ['ended', 'failLate'],
    close: ['ended', 'failLate'],
  },
  cancelled: {
    timeout: ['ended', 'letGo'],
    handlerGone: ['ended', 'letGo'],
    close: ['ended', 'letGo'],
  },
  ended: {},
};
