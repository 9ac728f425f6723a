import { messageOf, SpillwayError } from '../base/errors.js';

/** The stack is in the message, which is all that reaches another thread. */
export function internalError(thrown: unknown): SpillwayError {
  const what = (thrown instanceof Error && thrown.stack) || messageOf(thrown);
  const message = `This is a bug in Spillway, not a fault of the disk. Accepted messages are kept. Please report it: ${what}`;
  return new SpillwayError('ERR_INTERNAL', message, { cause: thrown });
}
