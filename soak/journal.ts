/**
 * What each thread really did, kept apart from the store. An entry is one write, so it outlives a kill of its thread.
 * Times come from the monotonic clock, which all processes share, but `atMs` and `nextAt` from the system's, as a tick's do.
 */
import { openSync, readdirSync, readFileSync, writeSync } from 'node:fs';
import { join } from 'node:path';

/** How a job behaves: it succeeds, fails its first attempt, can never succeed, or is not due until after the run. */
export type Plan = 'plain' | 'flaky' | 'doomed' | 'parked';

export interface Message {
  /** The pushing thread's name, a colon, and a number that counts its messages. */
  key: string;
  beganAt: number;
  padding: string;
}

export interface Task {
  key: string;
  plan: Plan;
}

export type Entry =
  | { is: 'pushed'; keys: string[]; returnedAt: number }
  | { is: 'added'; key: string; plan: Plan }
  | { is: 'started'; key: string; at: number }
  /** The handler is about to return. A kill can still come before the store knows. */
  | { is: 'finished'; key: string }
  /** The handler has returned, and its thread has lived on. */
  | { is: 'outlived'; key: string; startedAt: number }
  /** A queue that is at fault has had a push refused, or messages dropped, for lack of room. */
  | { is: 'full' }
  | { is: 'addedStep'; group: string; number: number }
  | { is: 'startedStep'; group: string; number: number; at: number }
  /** Its handler is about to end, and without `isDone` in a way that makes it run again. */
  | { is: 'endedStep'; group: string; number: number; at: number; startedAt: number; isDone: boolean }
  | { is: 'addedKey'; key: string; at: number }
  /** A job with the key has started, or is left at the end. With `soleId`, no other may ever have that key. */
  | { is: 'metKey'; key: string; at: number; soleId?: string }
  | { is: 'cancelled'; id: string; at: number }
  /** A job that may be cancelled has started, or is left at the end. */
  | { is: 'metJob'; id: string; at: number }
  | { is: 'ranPastAttempts' }
  | { is: 'backedOff'; waitMs: number }
  | { is: 'listed'; name: string; nextAt: number }
  | { is: 'tick'; name: string; id: string; atMs: number }
  | { is: 'unscheduled'; name: string; atMs: number }
  /** The kills are over, and each frequent schedule must tick once more. */
  | { is: 'awaitedTicks'; atMs: number }
  /** A use of a feature has ended well. */
  | { is: 'exercised'; title: string }
  /** It has not ended, although its thread has lived on. */
  | { is: 'hung'; title: string }
  | { is: 'trouble'; text: string };

export function nowMicros(): number {
  return Number(process.hrtime.bigint() / 1000n);
}

export function openJournal<Noted = Entry>(folder: string, name: string): (entry: Noted) => void {
  const fd = openSync(join(folder, name), 'a');
  return (entry) => writeSync(fd, `${JSON.stringify(entry)}\n`);
}

export function* readJournals<Noted = Entry>(folder: string): Generator<Noted> {
  for (const name of readdirSync(folder)) {
    // What follows the last line break was cut short by a kill.
    for (const line of readFileSync(join(folder, name), 'utf8').split('\n').slice(0, -1)) yield JSON.parse(line);
  }
}
