/** The real clocks and timers. A user's test may have put fake ones in the globals, before or after we were loaded. */
import { performance as steadyClock } from 'node:perf_hooks';
import * as timers from 'node:timers';
import { runInNewContext, runInThisContext } from 'node:vm';

/** Jest runs us in a context with globals of its own. These are Node's. */
const host: typeof globalThis = runInThisContext('globalThis');

export const { clearInterval, clearTimeout, setImmediate, setInterval, setTimeout }: typeof timers = timers;
export const performance: typeof steadyClock = steadyClock;
export const queueMicrotask: (callback: () => void) => void = host.queueMicrotask;
/** The same in every process of one boot. */
export const systemNanoseconds: () => bigint = host.process.hrtime.bigint;

/** `Date.now`. A new context has a fresh one, but costs a millisecond, and calls into it are not inlined. */
export let wallMs: () => number = String(Date.now).includes('[native code]') ? Date.now : runInNewContext('Date.now');

/** For our own tests of a clock that jumps. Returns the one it replaced. */
export function replaceWallClock(clock: () => number): () => number {
  const replaced = wallMs;
  wallMs = clock;
  return replaced;
}
