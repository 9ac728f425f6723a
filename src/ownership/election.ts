/**
 * This thread's part in keeping a folder owned. Any number of threads may launch an engine; the lock picks one.
 *
 * Engines that start together slow each other down, so the lock file counts those launched since one last took the
 * lock, and each is given a head start. That is only a hint: a wrong count costs time and nothing else.
 */
import { doubled } from '../base/backoff.js';
import { performance, setImmediate } from '../base/clock.js';
import { type PlainError, toPlainError } from '../base/errors.js';
import { folderError, ownerLockPath } from '../folder/folder.js';
import { readLaunchCount, writeLaunchCount } from '../platform/launch-counter.js';
import { isHeld } from '../platform/lock.js';
import { Launcher } from './launcher.js';

const HEAD_START_MS = 250;
/** The head start of an engine that this thread has launched and knows to be alive. */
const OWN_HEAD_START_MS = 5000;
const RELAUNCH_FIRST_MS = 50;
const WAIT_MAX_MS = 2000;
const FAILURE_MEMORY_MS = 10_000;

/** `streak` counts this thread's engines that have failed since any engine last served it. */
type OnFailure = (failure: PlainError, streak: number) => void;

export class Election {
  readonly launcher: Launcher;
  readonly #folder: string;
  readonly #lockPath: string;
  readonly #onFailure: OnFailure;
  #launchAtMs = 0;
  #lastLaunch = { changedAtMs: 0, seenAtMs: 0 };
  #streak = 0;
  /** Slows the launches down, also of engines that serve for a moment before they fail. */
  #recentFailureCount = 0;
  #failedAtMs = 0;
  #hasYielded = true;

  constructor(folder: string, onFailure: OnFailure) {
    this.#folder = folder;
    this.#lockPath = ownerLockPath(folder);
    this.#onFailure = onFailure;
    this.launcher = new Launcher(folder, (failure) => this.#failed(failure));
  }

  get hasStreak(): boolean {
    return this.#streak > 0;
  }

  endStreak(): void {
    this.#streak = 0;
  }

  /** Synchronous, so that a thread that is blocked in `push` can still take over. */
  ensureOwner(): void {
    this.#tryLaunch();
  }

  /** Starts an engine to take the place of the running one. False if this thread must wait before it launches another. */
  launchSuccessor(onReady: () => void): boolean {
    return this.#tryLaunch(onReady);
  }

  #tryLaunch(onReady?: () => void): boolean {
    if (performance.now() < this.#launchAtMs) return false;
    try {
      if ((!onReady && isHeld(this.#lockPath)) || !this.#takeTurn()) return false;
      this.launcher.launch(onReady);
      // A blocked thread gets no exit events, so back off by the number of engines that it has launched.
      this.#holdOff(this.launcher.engineCount);
    } catch (error) {
      this.#failed(toPlainError(folderError(error, this.#folder), 'ERR_ENGINE'));
    }
    return true;
  }

  #takeTurn(): boolean {
    const { count, changedAtMs } = readLaunchCount(this.#lockPath);
    const nowMs = performance.now();
    if (changedAtMs !== this.#lastLaunch.changedAtMs) this.#lastLaunch = { changedAtMs, seenAtMs: nowMs };
    const isOwnStarting = count > 0 && this.launcher.engineCount > 0 && this.#hearsOfExits();
    const headStartMs = isOwnStarting ? OWN_HEAD_START_MS : Math.min(WAIT_MAX_MS, count * HEAD_START_MS);
    if (nowMs - this.#lastLaunch.seenAtMs < headStartMs) return false;
    writeLaunchCount(this.#lockPath, count + 1);
    return true;
  }

  /** Whether the event loop has run since this was last asked. */
  #hearsOfExits(): boolean {
    if (!this.#hasYielded) return false;
    this.#hasYielded = false;
    setImmediate(() => {
      this.#hasYielded = true;
    }).unref();
    return true;
  }

  #holdOff(count: number): void {
    this.#launchAtMs = performance.now() + doubled(RELAUNCH_FIRST_MS, count, WAIT_MAX_MS);
  }

  #failed(failure: PlainError): void {
    const nowMs = performance.now();
    this.#recentFailureCount = nowMs - this.#failedAtMs < FAILURE_MEMORY_MS ? this.#recentFailureCount + 1 : 1;
    this.#failedAtMs = nowMs;
    this.#holdOff(this.#recentFailureCount);
    this.#onFailure(failure, ++this.#streak);
  }
}
