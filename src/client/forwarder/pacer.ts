import { TokenBucket } from '../../base/token-bucket.js';

/** Past this the ramp holds nothing back. */
const RAMP_END_PER_SECOND = 10_000_000;

/** How fast a forwarder may send: a ramp that doubles each second after an outage, under a hard cap. */
export class Pacer {
  readonly #initialPerSecond: number;
  readonly #maxPerSecond: number;
  readonly #bucket: TokenBucket;
  #rampPerSecond: number;
  /** When the ramp reached its current step; unset until a send has succeeded. */
  #stepAtMs: number | undefined;

  constructor(initialPerSecond: number, maxPerSecond: number, nowMs: number) {
    this.#initialPerSecond = initialPerSecond;
    this.#maxPerSecond = maxPerSecond;
    this.#rampPerSecond = initialPerSecond;
    this.#bucket = new TokenBucket(Math.min(initialPerSecond, maxPerSecond), nowMs);
  }

  get isLimiting(): boolean {
    return this.#bucket.perSecond < Infinity;
  }

  get isRamping(): boolean {
    return this.#rampPerSecond < Infinity;
  }

  /** The most that one batch should hold. */
  get burst(): number {
    return this.#bucket.burst;
  }

  waitMs(count: number, nowMs: number): number {
    return this.#bucket.waitMs(count, nowMs);
  }

  spend(count: number, nowMs: number): void {
    this.#bucket.spend(count, nowMs);
  }

  /** One step at most, so that a pause or a slow send does not end in a leap. */
  succeeded(nowMs: number): void {
    this.#stepAtMs ??= nowMs;
    if (nowMs - this.#stepAtMs < 1000) return;
    this.#stepAtMs = nowMs;
    this.#setRamp(this.#rampPerSecond * 2 > RAMP_END_PER_SECOND ? Infinity : this.#rampPerSecond * 2);
  }

  /** A failure on the ramp halves it. Starting over each time would let a flaky broker hold it under the inflow for ever. */
  failed(): void {
    const halved = this.#rampPerSecond === Infinity ? 0 : this.#rampPerSecond / 2;
    this.#stepAtMs = undefined;
    this.#setRamp(Math.max(this.#initialPerSecond, halved));
  }

  caughtUp(): void {
    this.#setRamp(Infinity);
  }

  #setRamp(perSecond: number): void {
    this.#rampPerSecond = perSecond;
    this.#bucket.perSecond = Math.min(perSecond, this.#maxPerSecond);
  }
}
