/**
 * The events that the main thread listens for, in memory that every worker inherits. The engine knows them too, but not
 * yet when it has just started, which is when it reports what expired or was damaged while it was away.
 */
import { getEnvironmentData, isMainThread, setEnvironmentData } from 'node:worker_threads';
import { queueKeyOf as hashOf } from '../ring/envelope.js';

const NAME = 'spillway.mainListeners';
const SLOT_COUNT = 256;

if (isMainThread && !getEnvironmentData(NAME)) setEnvironmentData(NAME, new SharedArrayBuffer(SLOT_COUNT * 8));
/** Each slot has the hash of a folder and an event, or 0. There are none in a worker that is older than this module's first load. */
const slots = new Float64Array((getEnvironmentData(NAME) as SharedArrayBuffer | undefined) ?? new SharedArrayBuffer(0));

/** Does nothing in a worker. Returns a function that takes the events out again. */
export function publishMainListeners(folder: string, events: readonly string[]): () => void {
  const taken = (isMainThread ? events : []).map((event) => {
    const slot = slots.indexOf(0);
    if (slot >= 0) slots[slot] = hashOf(`${event} ${folder}`);
    return slot;
  });
  return () => {
    for (const slot of taken) if (slot >= 0) slots[slot] = 0;
  };
}

export function isHeardByMain(folder: string, event: string): boolean {
  return slots.includes(hashOf(`${event} ${folder}`));
}
