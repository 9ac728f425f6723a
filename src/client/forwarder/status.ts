import type { ForwarderState } from '../../base/message.js';
import { hideCredentials } from '../../destinations/secrets.js';
import type { Source, Status } from './source.js';

/** It is stored, and is in every reply to `stats`. Cut after hiding, or half a password could stay. */
const REASON_MAX = 8000;

/** What `stats()` shows of a forwarder, and the events that go with a change. */
export class StatusReporter {
  readonly #source: Pick<Source<unknown>, 'report'>;
  #status: Status = { state: 'live', lastError: null };
  #isPaused = false;

  constructor(source: Pick<Source<unknown>, 'report'>) {
    this.#source = source;
  }

  /** The state beneath a pause. */
  get state(): ForwarderState {
    return this.#status.state;
  }

  /** Only a present error is shown, so a state with no `reason` clears the last. */
  set(state: ForwarderState, reason?: string): void {
    const before = this.#status;
    const lastError = reason === undefined ? null : hideCredentials(reason).slice(0, REASON_MAX);
    if (state === before.state && lastError === before.lastError) return;
    this.#status = { state, lastError };
    this.#report(eventFor(before.state, state));
  }

  showPaused(isPaused: boolean): void {
    this.#isPaused = isPaused;
    this.#report();
  }

  #report(event?: 'down' | 'blocked' | 'up'): void {
    this.#source.report(this.#isPaused ? { state: 'paused', lastError: null } : this.#status, event);
  }
}

function eventFor(before: ForwarderState, after: ForwarderState): 'down' | 'blocked' | 'up' | undefined {
  if (after === before) return undefined;
  if (after === 'down' || after === 'blocked') return after;
  return before === 'down' || before === 'blocked' ? 'up' : undefined;
}
