import type { EngineEvent } from '../ipc/calls.js';
import type { WalContext } from '../wal/record-row.js';

export interface Clock {
  /** Milliseconds since 1970, for due times and expiry. May jump. */
  wallMs(): number;
  /** For rates and intervals. Never stored. */
  steadyMs(): number;
}

/** What the parts of the engine share during one turn. */
export interface Context extends WalContext {
  /** Read once per turn. */
  readonly nowMs: number;
  readonly steadyMs: number;
  /** The disk is full, so a turn must move little: a move needs room for both copies. */
  readonly isShortOfSpace: boolean;
  /** False for a while after a move has found no room. Whatever would make one waits, or it would fail every turn. */
  readonly mayMove: boolean;
  /** Sent if the turn commits. */
  emit(event: EngineEvent): void;
  /** Run if the turn commits. */
  afterCommit(effect: () => void): void;
  isAlive(holder: number): boolean;
}

/** A call's answer when it cannot be given yet. It is asked again each turn. */
export const NOT_YET: unique symbol = Symbol('not yet');
export type NotYet = typeof NOT_YET;
