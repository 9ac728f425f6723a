/** The most that a rate limit lets through at once, as a share of a second. */
const BURST_SECONDS = 0.05;

/** A rate limit on which idle time earns at most one burst. Times are readings of a monotonic clock. */
export class TokenBucket {
  perSecond: number;
  #tokens = Infinity;
  #filledAtMs: number;

  constructor(perSecond: number, nowMs: number) {
    this.perSecond = perSecond;
    this.#filledAtMs = nowMs;
  }

  get burst(): number {
    return Math.max(1, Math.floor(this.perSecond * BURST_SECONDS));
  }

  available(nowMs: number): number {
    const earned = this.perSecond === Infinity ? Infinity : ((nowMs - this.#filledAtMs) * this.perSecond) / 1000;
    this.#tokens = Math.min(this.burst, this.#tokens + earned);
    this.#filledAtMs = nowMs;
    return this.#tokens;
  }

  /** How long until `count` may pass. More than a burst may pass once a full burst is there, and is paid off after. */
  waitMs(count: number, nowMs: number): number {
    const missing = Math.min(count, this.burst) - this.available(nowMs);
    return missing > 0 ? (missing * 1000) / this.perSecond : 0;
  }

  spend(count: number, nowMs: number): void {
    this.#tokens = this.available(nowMs) - count;
  }
}
