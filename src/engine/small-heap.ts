/**
 * Left alone, V8 lets the garbage of a long drain take 45 MiB of the engine. A small heap costs jobs a third more CPU, so
 * it is kept small only while a forwarder reads ahead through a backlog, or one is handed over, and no consumer asks for jobs.
 */
import { performance, setTimeout } from '../base/clock.js';
import { ignoringErrors } from '../base/errors.js';
import type { Call, Request } from '../ipc/calls.js';

const SMALL_FLAGS = '--optimize-for-size --semi-space-growth-factor=1';
const USUAL_FLAGS = '--no-optimize-for-size --semi-space-growth-factor=2';
/** How long a call of either kind counts. */
const RECENT_MS = 1000;

let timer: NodeJS.Timeout | undefined;
let jobsAskedAtMs = -Infinity;

export function fitHeapTo({ name, request }: Call): void {
  if (name === 'takeJobs') jobsAskedAtMs = performance.now();
  const readsAhead = name === 'takeBatch' && !!(request as Request<'takeBatch'>)?.holding?.length;
  if (!readsAhead && name !== 'readPart') return;
  if (performance.now() - jobsAskedAtMs < RECENT_MS) return;
  if (!timer) setFlags(SMALL_FLAGS);
  timer = timer?.refresh() ?? setTimeout(letHeapGrow, RECENT_MS).unref();
}

function letHeapGrow(): void {
  timer = undefined;
  setFlags(USUAL_FLAGS);
}

/** The module is loaded only now, which keeps it out of the engine's start. Bun has no V8. */
function setFlags(flags: string): void {
  ignoringErrors(() => process.getBuiltinModule('node:v8').setFlagsFromString(flags));
}
