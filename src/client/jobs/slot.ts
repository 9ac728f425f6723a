import { clearTimeout, setTimeout } from '../../base/clock.js';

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
  readonly startedAtMs: number;
  /** Its handler awaits `close`, which therefore does not wait for it. */
  isExcepted = false;
  /** It no longer counts against `concurrency`. */
  isFree = false;
  readonly #listener: SlotListener<Job>;
  readonly #timeoutMs: number | undefined;
  #timers: NodeJS.Timeout[] | undefined;
  #hasTimedOut = false;

  constructor(listener: SlotListener<Job>, timeoutMs: number | undefined, nowMs: number) {
    this.#listener = listener;
    this.#timeoutMs = timeoutMs;
    this.startedAtMs = nowMs;
    if (timeoutMs !== undefined) this.#after(timeoutMs, () => this.timeOut());
  }

  /** Also for a handler that has blocked its thread, and ends before the timer can fire. */
  timeOut(): void {
    if (this.#hasTimedOut) return;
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

  /** The timers are unreferenced, since an open consumer already keeps the process alive. */
  #after(delayMs: number, work: () => void): void {
    if (this.isFree) return;
    this.#timers ??= [];
    this.#timers.push(setTimeout(work, delayMs).unref());
  }
}
