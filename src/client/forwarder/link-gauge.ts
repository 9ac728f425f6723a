/**
 * What the link to a destination has carried, and so how large a batch may be and how long its send may take. Sizes are
 * those of stored records, so that a message with no body counts too.
 *
 * A link that carries so much in some time carries twice that in twice the time at most, whatever its latency. All growth
 * rests on that alone.
 */
import { TIMER_MAX_MS } from '../../base/options.js';

/** A quarter of the default `timeoutMs` at 70 kbit/s. */
const FIRST_BYTES = 2 ** 16;
/** A batch grows by this factor at most, and a cut aims at this part of the timeout. */
const STEP = 4;
/** 8 kbit/s. Allowing for ever slower links would mean waiting ever longer on a dead connection. */
const SLOWEST_MS_PER_BYTE = 1;

export class LinkGauge {
  readonly #timeoutMs: number;
  #maxBytes = FIRST_BYTES;
  /** The quickest answer since the last cut. It stands for the latency, which no smaller batch would save. */
  #quickestMs = Infinity;
  /** The time that a send is given for its size. None until the link has been slow. */
  #allowedMsPerByte = 0;

  constructor(timeoutMs: number) {
    this.#timeoutMs = timeoutMs;
  }

  get maxBytes(): number {
    return this.#maxBytes;
  }

  /** More than `timeoutMs` for what could not be cut to size: a large message, or a once-only batch in doubt. */
  deadlineMs(sizeBytes: number): number {
    const longestMs = Math.min(TIMER_MAX_MS, Math.max(2 * this.#timeoutMs, sizeBytes * SLOWEST_MS_PER_BYTE));
    return Math.max(this.#timeoutMs, Math.min(longestMs, Math.floor(sizeBytes * this.#allowedMsPerByte)));
  }

  /** `silentMs` is the longest wait for an answer, which is what the deadline limits. */
  carried(sizeBytes: number, count: number, tookMs: number, silentMs: number): void {
    this.#quickestMs = Math.min(this.#quickestMs, silentMs);
    const thirdMs = (this.#timeoutMs - this.#quickestMs) / 3;
    const allowedMsPerByte = (2 * silentMs) / sizeBytes;
    if (silentMs >= this.#timeoutMs - Math.max(0, thirdMs)) {
      // A destination whose time varies whatever the size must not dwindle to nothing while it keeps its deadline.
      const leastBytes = silentMs < this.#timeoutMs ? Math.min(this.#maxBytes, FIRST_BYTES) : 0;
      this.#cut(sizeBytes, silentMs, leastBytes);
      this.#allowedMsPerByte = allowedMsPerByte;
      return;
    }
    this.#allowedMsPerByte = Math.min(this.#allowedMsPerByte, allowedMsPerByte);
    const growth = Math.min(STEP, (this.#quickestMs + thirdMs) / tookMs);
    // By a message at least, or a batch of a few would never grow.
    if (growth > 1) this.#maxBytes = Math.max(this.#maxBytes, Math.ceil(sizeBytes * Math.max(growth, 1 + 1 / count)));
  }

  timedOut(sizeBytes: number, deadlineMs: number): void {
    // How long it needed is not known, and too low a guess costs another timeout, and a longer one.
    const neededMs = 2 * deadlineMs;
    this.#cut(sizeBytes, neededMs, 0);
    this.#allowedMsPerByte = (STEP * neededMs) / sizeBytes;
  }

  #cut(sizeBytes: number, tookMs: number, leastBytes: number): void {
    const fittingBytes = Math.ceil((sizeBytes * this.#timeoutMs) / (STEP * tookMs));
    this.#maxBytes = Math.max(leastBytes, Math.min(this.#maxBytes, fittingBytes));
    this.#quickestMs = Infinity;
  }
}
