import { clearTimeout, setTimeout } from '../../base/clock.js';
import type { OnCell } from '../../ipc/calls.js';
import type { Session } from '../session.js';

/** The handlers of cancelled jobs that run on. Each keeps its cell, and its group waits for that. */
export class CancelledHandlers {
  readonly #session: Session;
  readonly #timers = new Map<OnCell, NodeJS.Timeout>();

  constructor(session: Session) {
    this.#session = session;
  }

  add(run: OnCell, waitMs: number): void {
    if (waitMs > 0) this.#timers.set(run, setTimeout(() => this.end(run), waitMs).unref());
    else this.#session.board.release(run.cell, run.stamp);
  }

  end(run: OnCell): void {
    const timer = this.#timers.size > 0 && this.#timers.get(run);
    if (!timer) return;
    clearTimeout(timer);
    this.#timers.delete(run);
    this.#session.board.release(run.cell, run.stamp);
  }

  endAll(): void {
    for (const run of this.#timers.keys()) this.end(run);
  }
}
