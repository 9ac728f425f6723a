/** How the library calls a user's function, so that one call leaves nothing behind for the next. */
import { AsyncResource } from 'node:async_hooks';

const RESOURCE_TYPE = 'Spillway';

/** Calls `call(argument)` in its own copy of an async context. What it does there with `enterWith` ends with it. */
export type InContext = <Result, Argument = undefined>(
  call: (argument: Argument) => Result,
  argument?: Argument,
) => Result;

/** Copies the current context. Before Node 24 `enterWith` writes to the current resource, so none is used twice. */
export const isolated: InContext = (call, argument) =>
  new AsyncResource(RESOURCE_TYPE).runInAsyncScope(call as (argument: unknown) => never, undefined, argument);

/** Copies, for each call, the context that is current now. */
export function captureContext(): InContext {
  const captured = new AsyncResource(RESOURCE_TYPE);
  return (call, argument) =>
    captured.runInAsyncScope(isolated as (...args: unknown[]) => never, undefined, call, argument);
}

/** For a function whose result is needed at once. A promise counts as a throw, and its rejection is handled. */
export function callSync<Result, Argument>(
  name: string,
  call: (argument: Argument) => Result,
  argument: Argument,
): Result {
  const result = isolated(call, argument);
  if (typeof (result as PromiseLike<unknown> | undefined)?.then !== 'function') return result;
  Promise.resolve(result).catch(() => {});
  throw new TypeError(`${name} must return its result, not a promise.`);
}
