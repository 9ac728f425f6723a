/** What passes between a consumer and the threads that run its handler. */
import type { MessagePort } from 'node:worker_threads';
import type { Failure } from '../../base/failure.js';
import type { Packed } from './crossing.js';

/** The methods of a job that a thread can call. */
export type JobMethod = 'postpone' | 'push' | 'progress' | 'children';

/** A job's fields. */
export type SentJob = { data: Packed; [field: string]: unknown };

/** Without `job`, the thread only loads the module. `isTimed`: it is to say when the handler starts. */
export type Task = { runId: number; job: SentJob | undefined; isTimed: boolean };

export type Answer = { kind: 'returned' | 'threw'; packed: Packed };

export type Outcome =
  | Answer
  /** The handler returned a value whose getter or `toJSON` threw. */
  | { kind: 'unreadable'; failure: Failure }
  /** No thread could start the handler. */
  | { kind: 'unloadable'; failure: Failure }
  /** The run was cut short through no fault of its own. */
  | { kind: 'spared' };

/** The way back to a thread. While it waits for an answer, it sleeps on `bell`. `started` has the id of its latest run. */
export type Line = { port: MessagePort; bell: Int32Array; started: Int32Array };

export type ToThread = Answer | { kind: 'abort'; runId: number; packed: Packed };

export type FromThread = {
  threadId: number;
  runId: number;
} /** For a timed run, and with `line` for a thread's first. A message for each would slow short jobs. */ & (
  | { kind: 'started'; line: Line | undefined }
  | { kind: 'call'; method: JobMethod; packed: Packed }
  /** How its last run has ended, since the pool drops the result of a thread that exits. */
  | { kind: 'exiting'; outcome: Outcome }
  /** A fault that is not the running job's. */
  | { kind: 'stray'; failure: Failure }
);

/** The user's code can post to `parentPort` too. */
export type Tagged = { spillway?: FromThread };
