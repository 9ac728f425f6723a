/** What travels on the owner's socket. Both ends ignore a frame that they do not know. */
import type { PlainError } from '../base/errors.js';
import type { CallName, EngineEvent, Request } from './calls.js';
import type { HELLO_ID, Hello } from './handshake.js';

/** A `lazy` call waits for the engine's next turn, to share its commit. */
export type CallFrame = { id: number; name: CallName; request: Request<CallName>; lazy: boolean };

/** The events that a thread has listeners for. `process` is the same for all of a process's threads. */
export type Subscription = { process: string; listens: string[] };

/** `isCovered`: another thread of the process listens for this, or will warn of it. */
export type EventFrame = EngineEvent & { isCovered?: boolean };

/**
 * `pushed` has the engine look at the lanes, and `wake` has it store them. `ping` asks for a `pong`, and `resign` says that
 * the client's own engine is ready to take over.
 */
export type ClientFrame =
  | { id: typeof HELLO_ID; name: 'hello'; request: Hello }
  | CallFrame
  | { cancel: number }
  | Subscription
  | 'pushed'
  | 'wake'
  | 'ping'
  | 'resign';

/** `tap` leaves the call waiting: see `Call.tell`. */
export type AnswerFrame = { id: number } & ({ reply: unknown } | { error: PlainError } | { tap: number });
export type EngineFrame = AnswerFrame | EventFrame | 'pong';

/** Whether a frame of any shape is of the kind that has this field. */
export function hasField<Frame, Field extends string>(
  frame: Frame,
  field: Field,
): frame is Extract<Frame, Record<Field, unknown>> {
  return typeof frame === 'object' && frame !== null && field in frame;
}
