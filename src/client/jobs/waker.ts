import { clearTimeout, performance, setImmediate, setTimeout } from '../../base/clock.js';

/** About the longest that a turn with a large grant takes. */
const TURN_MS = 4;

/**
 * The engine learns that a job is done by looking at the board now and then. That is too slow for jobs that others
 * wait for, so a consumer that has run out of those wakes it.
 */
export class Waker {
  /** The last grant holds up other jobs. */
  isNeeded = false;
  readonly #wake: () => void;
  readonly #askAhead: () => boolean;
  #notBeforeMs = 0;
  #isDue = false;
  #timer: NodeJS.Timeout | undefined;

  /** `askAhead` returns whether it has made a call, which wakes the engine too. */
  constructor(wake: () => void, askAhead: () => boolean) {
    this.#wake = wake;
    this.#askAhead = askAhead;
  }

  /** After one that `isLarge`, the next is mostly on its way, and a turn before that is asked for would be wasted. */
  noteGrant(holdsUp: boolean, isLarge: boolean): void {
    this.isNeeded = holdsUp;
    this.#notBeforeMs = holdsUp && isLarge ? performance.now() + TURN_MS : 0;
    if (!this.#timer) return;
    clearTimeout(this.#timer);
    this.#timer = undefined;
    this.#isDue = false;
  }

  /** Jobs that end together share one. */
  request(): void {
    if (this.#isDue) return;
    this.#isDue = true;
    setImmediate(this.#consider);
  }

  readonly #consider = (): void => {
    const waitMs = this.#notBeforeMs - performance.now();
    if (this.#askAhead()) this.#isDue = false;
    else if (waitMs > 0) this.#timer = setTimeout(this.#fire, waitMs).unref();
    else this.#fire();
  };

  readonly #fire = (): void => {
    this.#isDue = false;
    this.#timer = undefined;
    this.#wake();
  };
}
