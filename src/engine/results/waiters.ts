/** The calls that wait for a job's outcome. */
import type { Verdict } from './verdicts.js';

/** What the `result` calls for one job wait on. It is forgotten when the last of them is woken or cancelled. */
export class Waiter {
  /** Its calls are answered in the turn that wakes them, so a result goes out with the commit of its outcome. */
  readonly isPrompt = true;
  verdict: Verdict | undefined;
  /** The longest `keepResultsMs` of the duplicates that wait here, whose stored claims may be evicted meanwhile. */
  claimedMs = 0;
  #onChange: (() => void) | undefined;
  readonly #onEnd: () => void;

  constructor(onEnd: () => void) {
    this.#onEnd = onEnd;
  }

  get onChange(): (() => void) | undefined {
    return this.#onChange;
  }

  set onChange(wake: (() => void) | undefined) {
    if (this.#onChange && !wake) this.#onEnd();
    this.#onChange = wake;
  }

  settle(verdict: Verdict): void {
    this.verdict = verdict;
    this.#onChange?.();
  }
}

export class Waiters {
  readonly #byTicket = new Map<number, Waiter>();

  get isEmpty(): boolean {
    return this.#byTicket.size === 0;
  }

  get(ticket: number): Waiter | undefined {
    return this.isEmpty ? undefined : this.#byTicket.get(ticket);
  }

  /** The caller must park a call on it. */
  add(ticket: number): Waiter {
    const waiter = this.#byTicket.get(ticket) ?? new Waiter(() => this.#byTicket.delete(ticket));
    this.#byTicket.set(ticket, waiter);
    return waiter;
  }
}
