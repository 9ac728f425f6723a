/**
 * Which destinations keep no message once it is sent, so that a batch's memory can be used again. A user's code may keep
 * one for ever, so this goes by our own functions, and a destination that wraps them does not count.
 */
import type { Destination } from './contract.js';

type Calls = Readonly<{ send: object; prepare?: object }>;

const prepareBySend = new WeakMap<object, object | undefined>();

/** `options` are those that get to see a message if they are functions. */
export function keepingNoMessage<T>(destination: Destination<T>, options: readonly unknown[]): Destination<T> {
  if (options.every((option) => typeof option !== 'function')) prepareBySend.set(destination.send, destination.prepare);
  return destination;
}

export function keepsNoMessage({ send, prepare }: Calls): boolean {
  return prepareBySend.has(send) && prepareBySend.get(send) === prepare;
}
