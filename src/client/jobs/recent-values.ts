import { setTimeout } from '../../base/clock.js';
import { SEEK_MS } from '../../ipc/result-marks.js';

const KEPT_COUNT = 1024;

/**
 * What the last jobs returned, for a moment. A thread can be held up between `push` and `result` for longer than its
 * job takes, and then the engine asks for the value afterwards.
 */
export class RecentValues {
  #kept: { tickets: Float64Array; values: unknown[] } | undefined;
  #next = 0;

  add(ticket: number, value: unknown): void {
    if (!this.#kept) {
      this.#kept = { tickets: new Float64Array(KEPT_COUNT).fill(-1), values: new Array(KEPT_COUNT) };
      setTimeout(this.#expire, SEEK_MS, this.#next).unref();
    }
    const place = this.#next++ % KEPT_COUNT;
    this.#kept.tickets[place] = ticket;
    this.#kept.values[place] = value;
  }

  find(ticket: number): { value: unknown } | undefined {
    const place = this.#kept?.tickets.indexOf(ticket) ?? -1;
    return place < 0 ? undefined : { value: this.#kept?.values[place] };
  }

  /** Forgets those that were added before `below`. */
  readonly #expire = (below: number): void => {
    if (!this.#kept || below === this.#next) {
      this.#kept = undefined;
      return;
    }
    for (let number = Math.max(0, this.#next - KEPT_COUNT); number < below; number++) {
      this.#kept.tickets[number % KEPT_COUNT] = -1;
      this.#kept.values[number % KEPT_COUNT] = undefined;
    }
    setTimeout(this.#expire, SEEK_MS, this.#next).unref();
  };
}
