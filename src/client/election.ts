import { doubled } from '../base/backoff.js';
import { type PlainError, toPlainError } from '../base/errors.js';
import { ownerLockPath } from '../protocol/folder.js';
import { isHeld } from '../ring/mapped-file.js';
import { type LaunchedEngine, launchEngine } from './launcher.js';

/** How long a candidate gets before another is launched. Only a blocked thread, which hears of no exit, needs this. */
const CANDIDATE_MS = 3000;
const RELAUNCH_FIRST_MS = 50;
const RELAUNCH_MAX_MS = 2000;
const FAILURE_MEMORY_MS = 10_000;

/** This thread's part in keeping a folder owned. Any number of threads may launch an engine; the lock picks one. */
export class Election {
  readonly #folder: string;
  readonly #onFailure: (failure: PlainError) => void;
  readonly #engines = new Set<LaunchedEngine>();
  #launchAtMs = 0;
  #failureCount = 0;
  #failedAtMs = 0;

  constructor(folder: string, onFailure: (failure: PlainError) => void) {
    this.#folder = folder;
    this.#onFailure = onFailure;
  }

  /** An engine of ours is starting or running. */
  get hasEngine(): boolean {
    return this.#engines.size > 0;
  }

  /** Synchronous, so that a thread that is blocked in `push` can still take over. */
  ensureOwner(): void {
    if (performance.now() < this.#launchAtMs) return;
    try {
      if (isHeld(ownerLockPath(this.#folder))) return;
      const engine = launchEngine(this.#folder);
      this.#launchAtMs = performance.now() + CANDIDATE_MS;
      this.#engines.add(engine);
      engine.ended.then((failure) => {
        this.#engines.delete(engine);
        this.#launchAtMs = 0;
        if (failure) this.#failed(failure);
      });
    } catch (error) {
      this.#failed(toPlainError(error, 'ERR_ENGINE'));
    }
  }

  /** Stops our engines, so that another thread takes over or the folder is left at rest. */
  async withdraw(): Promise<void> {
    for (const engine of this.#engines) engine.stop();
    await Promise.all([...this.#engines].map(({ ended }) => ended));
  }

  #failed(failure: PlainError): void {
    const nowMs = performance.now();
    this.#failureCount = nowMs - this.#failedAtMs < FAILURE_MEMORY_MS ? this.#failureCount + 1 : 1;
    this.#failedAtMs = nowMs;
    this.#launchAtMs = nowMs + doubled(RELAUNCH_FIRST_MS, this.#failureCount, RELAUNCH_MAX_MS);
    this.#onFailure(failure);
  }
}
