/**
 * What each thread really did, kept apart from the store. An entry is one write, so it outlives a kill of its thread.
 * Times come from the monotonic clock, which all processes share.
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
  /** A job of a group has started, or with `isLast` is about to end well. */
  | { is: 'step'; group: string; number: number; at: number; isLast: boolean }
  | { is: 'addedKey'; key: string; at: number }
  | { is: 'ranKey'; key: string; at: number }
  | { is: 'cancelled'; id: string }
  | { is: 'answered' }
  | { is: 'trouble'; text: string };

export function nowMicros(): number {
  return Number(process.hrtime.bigint() / 1000n);
}

export function openJournal(folder: string, name: string): (entry: Entry) => void {
  const fd = openSync(join(folder, name), 'a');
  return (entry) => writeSync(fd, `${JSON.stringify(entry)}\n`);
}

export function* readJournals(folder: string): Generator<Entry> {
  for (const name of readdirSync(folder)) {
    // What follows the last line break was cut short by a kill.
    for (const line of readFileSync(join(folder, name), 'utf8').split('\n').slice(0, -1)) yield JSON.parse(line);
  }
}
