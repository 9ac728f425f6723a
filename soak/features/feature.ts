/** What each feature's part of the soak is made of. */
import type { Store } from 'spillway';
import type { Entry } from '../journal.js';
import type { Random } from '../random.js';

export const DAY_MS = 86_400_000;
/** No job runs out of these attempts, however many kills it meets. */
export const PATIENT = { concurrency: 4, attempts: 1000, backoff: { type: 'fixed', delayMs: 10 } } as const;

export interface Thread {
  readonly store: Store;
  readonly name: string;
  readonly note: (entry: Entry) => void;
  readonly random: Random;
  /** Each is higher than this thread's last. */
  readonly nextNumber: () => number;
  /** For work that must end, and end well, if this thread lives on. */
  readonly watch: (title: string, work: () => unknown) => void;
}

export interface Exercise {
  /** How often it is chosen, against the others. */
  readonly weight: number;
  /** Throws if it sees a promise broken. */
  readonly run: (thread: Thread) => unknown;
}

/** The entries of one kind, from all threads. */
export type Journal = <Is extends Entry['is']>(is: Is) => Extract<Entry, { is: Is }>[];

export interface Feature {
  /** As a thread opens the store. */
  start?(thread: Thread): void;
  readonly exercises: Readonly<Record<string, Exercise>>;
  /** After the last kill: waits for what will run, but not past `signal`, and notes what is left. */
  drain?(thread: Thread, signal: AbortSignal): Promise<void>;
  /** How often each fault shows. */
  audit?(journal: Journal): Record<string, number>;
}

export function uniqueName({ name, nextNumber }: Thread): string {
  return `${name}:${nextNumber()}`;
}

/** How many of them are the same as an earlier one. */
export function repeatCountOf(values: readonly unknown[]): number {
  return values.length - new Set(values).size;
}
