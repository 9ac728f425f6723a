/** What a forwarder adds to `takeBatch` and `settle` for messages that fail. */
import type { Retry } from './calls.js';

/** The tickets of waiting messages to pass over. If no other is waiting, the reply has no records. */
export type PassOver = Readonly<{ except?: readonly number[] }>;

export interface StepAside extends Retry {
  /** The message is at fault, so it uses an attempt. It has this many, unless its push gave a number. */
  readonly attemptsMax?: number | undefined;
  /** The delay starts at a second and doubles with each attempt used. `delayMs` is then the least. */
  readonly backsOff?: boolean;
}
