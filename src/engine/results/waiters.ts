/** The calls that wait for a job's outcome, and the marks by which consumers know to send it. */
import { MARK_MS, type ResultMarks } from '../../ipc/result-marks.js';
import type { Context } from '../context.js';
import { RecentEnds } from './recent-ends.js';
import type { Verdict } from './verdicts.js';

/** What the calls for one job are parked on. It lasts for as long as any is. */
export class Waiter {
  /** A result goes out with the commit of its outcome, and not after the next rest. */
  readonly isPrompt = true;
  verdict: Verdict | undefined;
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

  /** With none, its calls look for themselves. */
  settle(verdict: Verdict | undefined): void {
    this.verdict = verdict;
    this.#onChange?.();
  }
}

export class Waiters {
  readonly recent: RecentEnds;
  readonly #context: Context;
  readonly #marks: ResultMarks;
  readonly #byTicket = new Map<number, Waiter>();
  /** How many waiters keep each mark. */
  readonly #counts = new Map<number, number>();

  constructor(context: Context, marks: ResultMarks) {
    this.#context = context;
    this.#marks = marks;
    this.recent = new RecentEnds(context);
    // Whoever waited for the last engine is about to ask again.
    marks.endAllBy(context.nowMs + MARK_MS);
  }

  get(ticket: number): Waiter | undefined {
    return this.#byTicket.size === 0 ? undefined : this.#byTicket.get(ticket);
  }

  mayAwait(queueKey: number): boolean {
    return this.#marks.hasQueue(queueKey, this.#context.nowMs);
  }

  /** Whether anyone may be waiting, perhaps with a call that is still on its way. */
  isMarked(queueKey: number, ticket: number): boolean {
    return this.#marks.has(queueKey, ticket, this.#context.nowMs);
  }

  /** The caller must park a call on it. */
  add(queueKey: number, ticket: number): Waiter {
    const slots = this.#marks.slotsOf(queueKey, ticket);
    let waiter = this.#byTicket.get(ticket);
    if (!waiter) {
      waiter = new Waiter(() => {
        this.#byTicket.delete(ticket);
        for (const slot of slots) this.#release(slot);
      });
      this.#byTicket.set(ticket, waiter);
      for (const slot of slots) this.#counts.set(slot, (this.#counts.get(slot) ?? 0) + 1);
    }
    for (const slot of slots) this.#marks.set(slot, Infinity);
    return waiter;
  }

  #release(slot: number): void {
    const count = (this.#counts.get(slot) ?? 1) - 1;
    this.#counts.set(slot, count);
    if (count === 0) this.#marks.set(slot, this.#context.nowMs + MARK_MS);
  }
}
