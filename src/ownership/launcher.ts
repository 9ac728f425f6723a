/** Starts one thread's engines for one folder, and sees that they end: when asked, when stalled, and with the thread. */
import { isMainThread } from 'node:worker_threads';
import { doubled } from '../base/backoff.js';
import { performance } from '../base/clock.js';
import type { PlainError } from '../base/errors.js';
import { settledWithin } from '../base/waiting.js';
import { reapOrphanedEngines } from '../platform/orphans.js';
import { EngineProcess } from './engine-process.js';
import { ownPrecedence } from './precedence.js';

/** How long an engine may take to store the lanes' last records. */
const EXIT_GRACE_MS = 2000;
const CLOSE_GRACE_MS = 5000;
const KILL_WAIT_MS = 500;
/** Doubled for each stall in a row, so that on a disk that is only very slow, the work gets done in the end. */
const STALL_FIRST_MS = 10_000;
const STALL_MAX_MS = 600_000;
/** An engine ends itself after standing still for this many stall limits. */
const DEADLINE_FACTOR = 3;
/** An engine that has lived for this many stall limits resets the count of stalls in a row. */
const RECOVERED_FACTOR = 10;

const threadsEngines = new Set<EngineProcess>();
let launcherCount = 0;

/** Waits for them, because the exit of a container's first process kills every other. */
function stopAllEngines(): void {
  const untilMs = performance.now() + EXIT_GRACE_MS;
  for (const engine of threadsEngines) engine.stop();
  for (const engine of threadsEngines) engine.killUnlessEndedBy(untilMs);
}

export class Launcher {
  /** Passed to the next engine: see `Launch`. */
  isReliedOn = false;
  readonly #folder: string;
  readonly #onFailure: (failure: PlainError) => void;
  readonly #engines = new Set<EngineProcess>();
  #stallCount = 0;
  #followsCrash = false;

  constructor(folder: string, onFailure: (failure: PlainError) => void) {
    this.#folder = folder;
    this.#onFailure = onFailure;
    // First in line: a listener that throws or calls `process.exit` is the last to run.
    if (launcherCount++ === 0) process.prependListener('exit', stopAllEngines);
  }

  /** Those not yet known to have ended. */
  get engineCount(): number {
    return this.#engines.size;
  }

  /** With `onReady`, the engine is to succeed one that is running. */
  launch(onReady?: () => void): void {
    reapOrphanedEngines();
    const launch = {
      folder: this.#folder,
      precedence: ownPrecedence(),
      isFromWorker: !isMainThread,
      isSuccessor: onReady !== undefined,
      isReliedOn: this.isReliedOn,
      // A blocked thread gets no exit events, so several engines on its list are taken for crashes.
      followsCrash: this.#followsCrash || this.#engines.size > 1,
      deadlineMs: this.#stallLimitMs * DEADLINE_FACTOR,
    };
    const engine = new EngineProcess(launch, onReady);
    this.isReliedOn = false;
    this.#engines.add(engine);
    threadsEngines.add(engine);
    engine.ended.then((failure) => {
      this.#engines.delete(engine);
      threadsEngines.delete(engine);
      if (engine.hasStalled && !engine.wasKilled) this.#countStall(engine);
      if (!failure) return;
      this.#followsCrash = engine.hasCrashed || engine.hasStalled;
      this.#onFailure(failure);
    });
  }

  /** Ends the engine with that pid, if it is ours and has stood still for too long. */
  endIfStalled(pid: number, stalledMs: number): void {
    if (stalledMs < this.#stallLimitMs) return;
    for (const engine of this.#engines) {
      if (engine.pid !== pid || engine.wasKilled) continue;
      engine.kill();
      this.#countStall(engine);
    }
  }

  /** An engine that was suspended before its first turn looks like one that is recovering, so it is resumed, not killed. */
  resumeIfUnserved(unservedMs: number): void {
    if (unservedMs >= STALL_FIRST_MS) for (const engine of this.#engines) engine.resume();
  }

  /** Without `mayFinish`, the engines get no time to stop in good order. */
  async close(mayFinish: boolean): Promise<void> {
    const ended = Promise.all([...this.#engines].map((engine) => engine.ended));
    for (const engine of this.#engines) engine.stop();
    if (mayFinish) await settledWithin(ended, CLOSE_GRACE_MS);
    for (const engine of this.#engines) engine.kill();
    // Not even a kill ends a process that waits for a hung disk.
    await settledWithin(ended, KILL_WAIT_MS);
    for (const engine of this.#engines) threadsEngines.delete(engine);
    if (--launcherCount === 0) process.off('exit', stopAllEngines);
  }

  get #stallLimitMs(): number {
    return doubled(STALL_FIRST_MS, this.#stallCount + 1, STALL_MAX_MS);
  }

  #countStall({ startedAtMs }: EngineProcess): void {
    const hadRecovered = performance.now() - startedAtMs > this.#stallLimitMs * RECOVERED_FACTOR;
    this.#stallCount = hadRecovered ? 1 : this.#stallCount + 1;
  }
}
