/** Tells the engine how far a thread's running jobs have got, at a rate that a tight loop cannot raise. */
import { performance, setTimeout } from '../../base/clock.js';
import { messageOf } from '../../base/errors.js';
import { invalidOption } from '../../base/options.js';
import type { OnCell } from '../../ipc/calls.js';
import type { EngineClient } from '../../ipc/client.js';

const SEND_EVERY_MS = 50;
const PROGRESS_MAX_BYTES = 4096;

/** Throws for a value that cannot be a job's progress. */
export function progressJsonOf(value: unknown): string {
  let json: string | undefined;
  try {
    json = JSON.stringify(value);
  } catch (error) {
    throw invalidOption(`progress: the value cannot be written as JSON: ${messageOf(error)}`);
  }
  if (json !== undefined && Buffer.byteLength(json) <= PROGRESS_MAX_BYTES) return json;
  throw invalidOption(`progress: the value must be JSON of at most ${PROGRESS_MAX_BYTES} bytes.`);
}

export class ProgressReports {
  readonly #client: EngineClient;
  /** Of each run that has not ended. An engine keeps them in memory, so a new one is told again. */
  readonly #latest = new Map<OnCell, string>();
  readonly #unsent = new Set<OnCell>();
  #sentAtMs = -Infinity;
  #isTimerSet = false;

  constructor(client: EngineClient) {
    this.#client = client;
    client.onConnect.add(() => {
      for (const run of this.#latest.keys()) this.#send(run);
    });
  }

  set(run: OnCell, json: string): void {
    this.#latest.set(run, json);
    this.#unsent.add(run);
    // By the clock too, since a handler that computes gives no timer its turn.
    const waitMs = this.#sentAtMs + SEND_EVERY_MS - performance.now();
    if (waitMs <= 0) this.flush();
    else if (!this.#isTimerSet) {
      this.#isTimerSet = true;
      setTimeout(this.#onTimer, waitMs).unref();
    }
  }

  /** Before a call that is to see them. */
  flush(): void {
    if (this.#unsent.size > 0) this.#sentAtMs = performance.now();
    for (const run of this.#unsent) this.#send(run);
  }

  /** For a run that is ending. If its job stays in the store, call this before its outcome is sent. Returns whether it had any. */
  end(run: OnCell, isKept: boolean): boolean {
    if (this.#latest.size === 0) return false;
    if (this.#unsent.delete(run) && isKept) this.#send(run);
    return this.#latest.delete(run);
  }

  readonly #onTimer = (): void => {
    this.#isTimerSet = false;
    this.flush();
  };

  #send(run: OnCell): void {
    this.#unsent.delete(run);
    this.#client.callInBackground('progress', {
      cell: run.cell,
      serial: run.serial,
      json: this.#latest.get(run) as string,
    });
  }
}
