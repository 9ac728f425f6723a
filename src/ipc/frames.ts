/** What travels on the owner's socket. */
import type { PlainError } from '../base/errors.js';
import type { CallName, EngineEvent, Request } from './calls.js';
import type { Hello } from './handshake.js';

/** The events that a thread has listeners for. `process` is the same for all of a process's threads. */
export type Subscription = { process: string; listens: string[] };

/** `isCovered`: another thread of the process listens for this, or will warn of it. */
export type EventFrame = EngineEvent & { isCovered?: boolean };

/** A `lazy` call waits for the engine's next turn, to share its commit. `wake` starts a turn; `ping` asks for a `pong`. */
export type ClientFrame =
  | { id: number; name: CallName; request: Request<CallName>; lazy: boolean }
  | { id: 0; name: 'hello'; request: Hello }
  | { cancel: number }
  | Subscription
  | 'wake'
  | 'ping';
export type EngineFrame = { id: number; reply: unknown } | { id: number; error: PlainError } | EventFrame | 'pong';
