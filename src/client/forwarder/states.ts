/**
 * What a forwarder does next, as a pure function of what has just happened and what its user wants.
 *
 *   standby ─► taking ─► measuring ─► sending ─► taking …      measuring only with `maxRemoteDepth`
 *                            └─► waiting-for-room ─► taking
 *   a failure in any of these ─► backing-off ─► taking
 *
 * Wherever a state ends, `paused` or `stopped` takes the place of `taking` if the user has asked for that.
 */
import type { Batch } from './source.js';

export type State<T> = ActiveState<T> | { readonly name: 'stopped' };

export type ActiveState<T> =
  | { readonly name: 'standby' | 'taking' | 'waiting-for-room' | 'paused' }
  | { readonly name: 'measuring' | 'sending'; readonly batch: Batch<T> }
  | { readonly name: 'backing-off'; readonly error: unknown };

/** How a state ended. `done` leaves no batch in hand. */
export type StateEnd<T> =
  | { readonly name: 'unclaimed' | 'remote-full' | 'done' }
  | { readonly name: 'taken' | 'fits'; readonly batch: Batch<T> }
  | { readonly name: 'failed'; readonly error: unknown };

/** What the user last asked for. `stop` is final. */
export type Intent = 'run' | 'pause' | 'stop';

const RESTING = { run: 'taking', pause: 'paused', stop: 'stopped' } as const;

export function nextState<T>(end: StateEnd<T>, intent: Intent, limitsDepth: boolean): State<T> {
  const resting: State<T> = { name: RESTING[intent] };
  if (intent === 'stop') return resting;
  switch (end.name) {
    case 'unclaimed':
      return { name: 'standby' };
    case 'taken':
      return intent === 'run' ? { name: limitsDepth ? 'measuring' : 'sending', batch: end.batch } : resting;
    case 'fits':
      return { name: 'sending', batch: end.batch };
    case 'remote-full':
      return intent === 'run' ? { name: 'waiting-for-room' } : resting;
    case 'failed':
      return { name: 'backing-off', error: end.error };
    case 'done':
      return resting;
  }
}
