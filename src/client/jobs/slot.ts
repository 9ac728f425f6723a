import { clearTimeout, performance, setTimeout } from '../../base/clock.js';

/** A handler that ignores its signal must not hold others up for ever. It gets its `timeoutMs` again, and at least this. */
const GRACE_MIN_MS = 10_000;

export interface SlotListener<Job> {
  timedOut(slot: Slot<Job>): void;
  graceIsOver(slot: Slot<Job>, aborted: readonly Job[]): void;
}

/**
 * One call of a handler, or one job of `pull`, with its timers. They run until the handler ends, whatever becomes of its
 * jobs, so a handler that hangs after a cancel, an `ack` or a `postpone` still gives its slot up.
 */
export class Slot<Job> {
  readonly jobs: Job[] = [];
  startedAtMs: number;
  /** Its handler awaits `close`, which therefore does not wait for it. */
  isExcepted = false;
  /** It no longer counts against `concurrency`. */
  isFree = false;
  /** For a handler in a thread, which has one job: it is called when that job's signal is aborted. */
  onAbort: ((reason: unknown) => void) | undefined;
  readonly #listener: SlotListener<Job>;
  readonly #timeoutMs: number | undefined;
  #timers: NodeJS.Timeout[] | undefined;
  #hasTimedOut = false;
  #isClockStopped = false;

  constructor(listener: SlotListener<Job>, timeoutMs: number | undefined, nowMs: number) {
    this.#listener = listener;
    this.#timeoutMs = timeoutMs;
    this.startedAtMs = nowMs;
    this.#startTimeout();
  }

  /** For a handler that has yet to get a thread: the wait does not count against its timeout. Call it before anything else. */
  stopClock(): void {
    this.#isClockStopped = true;
    clearTimeout(this.#timers?.pop());
  }

  restartClock(): void {
    this.#isClockStopped = false;
    this.startedAtMs = performance.now();
    this.#startTimeout();
  }

  /** Also for a handler that has blocked its thread, and ends before the timer can fire. */
  timeOut(): void {
    if (this.#hasTimedOut || this.#isClockStopped) return;
    this.#hasTimedOut = true;
    this.#listener.timedOut(this);
  }

  startGrace(aborted: readonly Job[]): void {
    this.#after(Math.max(this.#timeoutMs ?? 0, GRACE_MIN_MS), () => this.#listener.graceIsOver(this, aborted));
  }

  free(): void {
    this.isFree = true;
    if (this.#timers) for (const timer of this.#timers) clearTimeout(timer);
  }

  #startTimeout(): void {
    if (this.#timeoutMs !== undefined) this.#after(this.#timeoutMs, () => this.timeOut());
  }

  /** The timers are unreferenced, since an open consumer already keeps the process alive. */
  #after(delayMs: number, work: () => void): void {
    if (this.isFree) return;
    this.#timers ??= [];
    this.#timers.push(setTimeout(work, delayMs).unref());
  }
}
