import { performance } from '../../base/clock.js';
import { codeOf } from '../../base/errors.js';
import { reasonOf } from '../../base/failure.js';
import type { ForwarderState } from '../../base/message.js';
import { retryAfterMsOf, type SendErrorOptions } from '../../destinations/contract.js';
import { describeSuspects } from './blame.js';
import type { FlowControl } from './flow-control.js';
import type { Batch } from './source.js';

type Assessment = Readonly<{ state: ForwarderState; reason: string; waitMs: number }>;

/** Tells the flow control of a failure, and decides what to show. `batch` is the one that was being sent, if any. */
export function assess(error: unknown, batch: Batch<unknown> | undefined, flow: FlowControl): Assessment {
  const code = codeOf(error);
  const retryAfterMs = retryAfterMsOf(error);
  const hasProgress = batch?.hasProgress === true && !batch.blame;
  const waitMs = flow.failed(hasProgress, retryAfterMs, performance.now());
  const state = hasProgress ? 'catching-up' : code === 'ERR_BLOCKED' ? 'blocked' : 'down';
  let reason = batch?.blame ?? reasonOf(error);
  if (batch) batch.hasProgress = false;

  const isExplained = state !== 'down' || retryAfterMs !== undefined || (error as SendErrorOptions)?.nothingSent;
  if (batch && batch.messages.length > 0 && !isExplained) {
    flow.suspect(batch.messages.length);
    if (flow.isStuck && !batch.blame && !reason.includes(batch.messages[0].id))
      reason += ` (${describeSuspects(batch.messages)})`;
  }
  return { state, reason, waitMs };
}

/** What to show after a batch that has not failed, but of which nothing was delivered: it has all stepped aside. */
export function assessAside(
  batch: Batch<unknown>,
  state: ForwarderState,
  flow: FlowControl,
): ForwarderState | undefined {
  const shown = batch.asideCode === 'ERR_BLOCKED' ? 'blocked' : batch.asideCode === 'ERR_UNREACHABLE' && 'down';
  if (shown && (flow.allSteppedAside(performance.now()) || state === 'down')) return shown;
  return state === 'blocked' ? state : undefined;
}
