import { performance } from '../../base/clock.js';
import type { InContext } from '../../base/user-code.js';
import { type SendErrorOptions, UnreachableError } from '../../destinations/contract.js';
import type { Alarm } from './alarm.js';

/** How long a destination that heeds the signal may need to say what it had delivered. */
const ANSWER_MS = 100;

export interface CallLimits {
  readonly timeoutMs: number;
  /** How much longer to wait for a call that ignores the signal, before it is taken for lost. */
  readonly overtimeMs: number;
  onOvertime(reason: string): void;
}

/** One call into a destination. After its signal is aborted it is still heard, but not for ever. */
export class TimedCall {
  readonly controller: AbortController;
  hasSucceeded = false;
  timedOut = false;
  /** It may still be running. */
  isLost = false;
  /** The broker told it to wait. */
  wasBlocked = false;
  /** How long the event loop had nothing to do meanwhile: the time that was the broker's, and not the application's. */
  idleMs = 0;
  /** The longest that its clock ran. Less than the whole call took, if the destination restarted it. */
  silentMs = 0;
  tookMs = 0;
  #clockStartMs = Infinity;
  readonly #limits: CallLimits;
  readonly #inContext: InContext;
  readonly #alarm: Alarm;
  #reject: (error: unknown) => void = () => {};
  #abortReason: string | undefined;
  #isOver = false;

  constructor(limits: CallLimits, inContext: InContext, controller: AbortController, alarm: Alarm) {
    this.#alarm = alarm;
    this.controller = controller;
    this.#inContext = inContext;
    this.#limits = limits;
  }

  get isAborted(): boolean {
    return this.#abortReason !== undefined;
  }

  /** It has neither ended nor been aborted. */
  get isRunning(): boolean {
    return !this.#isOver && this.#abortReason === undefined;
  }

  async run<Result>(call: (signal: AbortSignal) => Promise<Result>): Promise<Result> {
    const idleBeforeMs = performance.nodeTiming.idleTime;
    this.startClock();
    const startMs = this.#clockStartMs;
    try {
      const result = await new Promise<Result>((resolve, reject) => {
        this.#reject = reject;
        Promise.resolve(this.#inContext(call, this.controller.signal)).then(resolve, reject);
      });
      this.hasSucceeded = true;
      return result;
    } catch (error) {
      if (this.#abortReason === undefined) throw error;
      // Whatever else the error says may be an effect of the abort.
      const { delivered = [], nothingSent } = (error ?? {}) as SendErrorOptions;
      throw new UnreachableError(this.#abortReason, { delivered, nothingSent: nothingSent === true });
    } finally {
      this.#isOver = true;
      this.#lap();
      this.tookMs = this.#clockStartMs - startMs;
      this.idleMs = performance.nodeTiming.idleTime - idleBeforeMs;
      this.#alarm.clear();
    }
  }

  startClock(): void {
    if (!this.isRunning) return;
    this.#lap();
    this.#alarm.set(this.#limits.timeoutMs, () => this.#timeOut());
  }

  stopClock(): void {
    if (!this.isRunning) return;
    this.wasBlocked = true;
    this.#alarm.clear();
  }

  /** Ends it within a moment. */
  abort(reason: string): void {
    if (this.#isOver) return;
    this.#alarm.set(ANSWER_MS, () => this.#giveUp());
    this.#signal(reason);
  }

  #lap(): void {
    const nowMs = performance.now();
    this.silentMs = Math.max(this.silentMs, nowMs - this.#clockStartMs);
    this.#clockStartMs = nowMs;
  }

  #timeOut(): void {
    const { timeoutMs, overtimeMs, onOvertime } = this.#limits;
    const reason = `The destination did not answer within ${timeoutMs} ms.`;
    this.timedOut = true;
    this.#alarm.set(ANSWER_MS, () => {
      onOvertime(reason);
      this.#alarm.set(overtimeMs, () => this.#giveUp());
    });
    this.#signal(reason);
  }

  #signal(reason: string): void {
    this.#abortReason ??= reason;
    this.#inContext(() => this.controller.abort(new UnreachableError(reason)));
  }

  #giveUp(): void {
    this.isLost = true;
    this.#reject(undefined);
  }
}
