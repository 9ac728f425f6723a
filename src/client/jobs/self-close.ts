/**
 * A handler that awaits `close` waits for itself. Marking each job's async context would slow every promise of the
 * process on Node 20, so this asks V8 instead: its async stack trace lists the functions that await the current one.
 */
import { settledWithin } from '../../base/waiting.js';
import type { RunningJob } from './job.js';

/** The promise of `close` may be kept, and awaited later. */
const CHECK_EVERY_MS = 50;
const FRAMES_MAX = 200;

/** One unit of a consumer's concurrency. `run` is in the stack trace of whatever its handler awaits. */
export class Slot<T> {
  jobs: readonly RunningJob<T>[] | undefined;
  readonly run = async (work: (slot: Slot<T>) => Promise<void>): Promise<void> => {
    await work(this);
  };
}

/** The jobs whose handler awaits the caller. */
export function awaitingJobs<T>(slots: readonly Slot<T>[]): RunningJob<T>[] {
  const busy = slots.filter(({ jobs }) => jobs);
  if (busy.length === 0) return [];
  // Only for this moment: errors that differ by their slot could not share their stored text.
  for (const [index, { run }] of busy.entries()) Object.defineProperty(run, 'name', { value: `slot ${index}` });
  const names = awaiterNames();
  for (const { run } of busy) Object.defineProperty(run, 'name', { value: 'run' });
  return busy.flatMap(({ jobs = [] }, index) => (names.has(`slot ${index}`) ? jobs : []));
}

/**
 * Settles as `closing` does. If `spare` finds a handler that awaits the result, it settles
 * as `allButHandler` does, and the closing ends once that handler has.
 */
export async function unlessAwaitedByHandler<Result>(
  closing: Promise<Result>,
  spare: () => boolean,
  allButHandler: () => Promise<Result>,
): Promise<Result> {
  let isClosed = false;
  const closed = closing.finally(() => {
    isClosed = true;
  });
  closed.catch(() => {});
  // An async function that returns a promise is linked to it a microtask later.
  await null;
  await null;
  while (!isClosed) {
    if (spare()) return allButHandler();
    await settledWithin(closed, CHECK_EVERY_MS);
  }
  return closing;
}

function awaiterNames(): Set<unknown> {
  const { prepareStackTrace, stackTraceLimit } = Error;
  // These do not throw under --frozen-intrinsics.
  Reflect.set(Error, 'stackTraceLimit', FRAMES_MAX);
  Reflect.set(Error, 'prepareStackTrace', (_: Error, sites: NodeJS.CallSite[]) => sites);
  const sites: unknown = new Error().stack;
  Reflect.set(Error, 'stackTraceLimit', stackTraceLimit);
  Reflect.set(Error, 'prepareStackTrace', prepareStackTrace);
  return new Set(Array.isArray(sites) ? sites.map((site: NodeJS.CallSite) => site.getFunctionName()) : []);
}
