import type { InContext } from '../../base/user-code.js';
import { deferred } from '../../base/waiting.js';
import { UnreachableError } from '../../destinations/contract.js';

/** One call into a destination, which ends by its deadline whether or not the destination heeds the signal. */
export class TimedCall {
  timedOut = false;
  readonly #controller = new AbortController();
  readonly #aborted = deferred<never>();
  readonly #timeoutMs: number;
  readonly #inContext: InContext;
  #timer: NodeJS.Timeout | undefined;
  #isOver = false;

  constructor(timeoutMs: number, inContext: InContext) {
    this.#inContext = inContext;
    this.#timeoutMs = timeoutMs;
  }

  get isOver(): boolean {
    return this.#isOver;
  }

  async run<Result>(call: (signal: AbortSignal) => Promise<Result>): Promise<Result> {
    this.startClock();
    try {
      const result = this.#inContext(() => Promise.resolve(call(this.#controller.signal)));
      return await Promise.race([result, this.#aborted.promise]);
    } finally {
      this.#isOver = true;
      this.stopClock();
    }
  }

  startClock(): void {
    this.stopClock();
    if (this.#isOver) return;
    this.#timer = setTimeout(() => {
      this.timedOut = true;
      this.abort(`The destination did not answer within ${this.#timeoutMs} ms.`);
    }, this.#timeoutMs);
  }

  stopClock(): void {
    clearTimeout(this.#timer);
  }

  abort(reason: string): void {
    if (this.#isOver) return;
    const error = new UnreachableError(reason);
    this.#aborted.reject(error);
    this.#inContext(() => this.#controller.abort(error));
  }
}
