import { clearTimeout, setTimeout } from '../base/clock.js';
import type { InContext } from '../base/user-code.js';

export const TICK_MS = 500;
const AT_REST_TICK_MS = 4000;
const TICKS_BEFORE_REST = 4;

/** Ticks often for a while after each `stir`, and otherwise seldom, since each tick wakes an idle process. */
export class Ticker {
  readonly #tick: () => void;
  readonly #inContext: InContext;
  #timer: NodeJS.Timeout | undefined;
  #ticksLeft = 0;
  #isAtRest = true;

  constructor(tick: () => void, inContext: InContext) {
    this.#tick = tick;
    this.#inContext = inContext;
    this.stir();
  }

  stir(): void {
    this.#ticksLeft = TICKS_BEFORE_REST;
    if (this.#isAtRest) this.#inContext(this.#schedule);
  }

  close(): void {
    clearTimeout(this.#timer);
    this.#isAtRest = false;
  }

  readonly #schedule = (): void => {
    clearTimeout(this.#timer);
    this.#isAtRest = this.#ticksLeft-- <= 0;
    this.#timer = setTimeout(this.#fire, this.#isAtRest ? AT_REST_TICK_MS : TICK_MS).unref();
  };

  readonly #fire = (): void => {
    this.#schedule();
    this.#tick();
  };
}
