import { clearInterval, setInterval } from '../base/clock.js';
import { TIMER_MAX_MS } from '../base/options.js';

/** Keeps the process alive for as long as anyone has called `retain` and not `release`. */
export class KeepAlive {
  readonly #timer = setInterval(() => {}, TIMER_MAX_MS).unref();
  #count = 0;

  get count(): number {
    return this.#count;
  }

  retain(): void {
    if (this.#count++ === 0) this.#timer.ref();
  }

  release(): void {
    if (--this.#count === 0) this.#timer.unref();
  }

  close(): void {
    clearInterval(this.#timer);
  }
}
