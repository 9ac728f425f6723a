import type { EngineEvent } from '../ipc/calls.js';
import type { Budget, WalContext } from '../wal/context.js';
import type { Room } from '../wal/space.js';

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
  /** Counts the samples from which rates are worked out. */
  readonly sampleNumber: number;
  /** What counts against `maxBytes` beside the messages. */
  readonly overheadBytes: number;
  /** The data file is so far from its limit that busy queues need not be repacked. */
  readonly isWasteHarmless: boolean;
  readonly room: Room;
  /** How much this turn may write for one purpose. On a full disk it is little, since a move needs room for both copies. */
  readonly turnBytes: number;
  /** How many queues this turn may change for one purpose. */
  readonly queuesPerTurn: number;
  /** False for a while after a turn has found no room. Whatever needs some waits, or it would fail every turn. */
  readonly mayWrite: boolean;
  /** The same for retries and dead letters, which also wait for the next turn once this one has made enough. */
  readonly mayMove: boolean;
  /** The size of all lanes together. */
  readonly laneBytes: number;
  /** The disk is full or failing, so the lanes cannot be stored. */
  readonly areLanesStuck: boolean;
  noteMove(sizeBytes: number): void;
  /** Asks for the next turn at once. */
  hurry(): void;
  /** `turnBytes` to spend. */
  newBudget(): Budget;
  /** Sent if the turn commits. */
  emit(event: EngineEvent): void;
  /** Run if the turn commits. */
  afterCommit(effect: () => void): void;
  isAlive(holder: number): boolean;
}

/** A call's answer when it cannot be given yet. It is asked again each turn. */
export const NOT_YET: unique symbol = Symbol('not yet');
export type NotYet = typeof NOT_YET;

/** The same, when nothing but a change to one queue can help. It is not asked again until then. */
export class UntilChange {
  /** With `isPrompt`, the call is asked again in the turn of the change, so that its reply shares that commit. */
  readonly queue: { onChange: (() => void) | undefined; readonly isPrompt?: boolean };

  constructor(queue: UntilChange['queue']) {
    this.queue = queue;
  }
}
