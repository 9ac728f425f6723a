import { clearTimeout, setTimeout } from '../../base/clock.js';

/** One timer that is set again and again. Making and clearing one for each send would cost four times as much. */
export class Alarm {
  #timer: NodeJS.Timeout | undefined;
  #delayMs = 0;
  #action: (() => void) | undefined;

  /** In place of whatever was set before. */
  set(delayMs: number, action: () => void): void {
    if (this.#timer && delayMs === this.#delayMs) this.#timer.refresh();
    else {
      clearTimeout(this.#timer);
      this.#timer = setTimeout(this.#ring, delayMs);
      this.#delayMs = delayMs;
    }
    this.#action = action;
  }

  /** The timer runs on, and keeps the process alive until `close`. */
  clear(): void {
    this.#action = undefined;
  }

  close(): void {
    clearTimeout(this.#timer);
    this.#timer = undefined;
  }

  readonly #ring = (): void => {
    this.#timer = undefined;
    this.#action?.();
  };
}
