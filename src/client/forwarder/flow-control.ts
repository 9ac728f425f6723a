/** How much a forwarder takes, and whether it is behind. It only decides: the forwarder does the waiting and sending. */
import { doubled, jittered } from '../../base/backoff.js';
import { TIMER_MAX_MS } from '../../base/options.js';
import { LinkGauge } from './link-gauge.js';
import type { ForwardSettings } from './options.js';
import { Pacer } from './pacer.js';
import type { Batch, Fill } from './source.js';
import type { TimedCall } from './timed-call.js';

const RETRY_FIRST_MS = 50;
const RETRY_MAX_MS = 2000;
const RETRY_AFTER_MAX_MS = 3_600_000;
const OVERTIME_MIN_MS = 1000;
/** A call that waits this long, and this many times as long as the last send took, has sat out an outage. */
const STALL_MS = 1000;
const STALL_FACTOR = 10;
/** After so many failures in a row, the batch itself may be the cause: its size, or one of its messages. */
const SHRINK_AFTER_FAILURES = 3;
/** Behind a send slower than this, a prefetched batch would hold back expiry and urgent messages for no gain. */
const PREFETCH_MAX_MS = 100;
/** A message that has waited this long when forwarding starts is a backlog, and is ramped. */
const BACKLOG_AGE_MS = 1000;
/** Messages that step aside for a failure are an outage once nothing else has been delivered for this long. */
const ASIDE_OUTAGE_MS = 2000;

export function retryDelayMs(failureCount: number): number {
  return jittered(doubled(RETRY_FIRST_MS, failureCount, RETRY_MAX_MS));
}

export class FlowControl {
  readonly pacer: Pacer;
  readonly link: LinkGauge;
  /** How long the last send that succeeded took. */
  lastSendMs = 0;
  /** The store is closing, so nothing waits for a batch to fill. */
  isHurried = false;
  /** The broker asked for nothing to be sent before this. */
  resumeAtMs = 0;
  /** A call has waited for the broker to recover, so what follows it is ramped. */
  wasHeldUp = false;
  readonly #settings: ForwardSettings;
  /** When `forward` was called; cleared by the first batch. */
  #startedAt: number | undefined;
  /** Lowered by sends that keep failing. It grows again with every success. */
  #suspectLimit = Infinity;
  #lastDeliveredCount = 0;
  #remoteRoom: number;
  #failureCount = 0;
  /** Calls that were taken for lost since one last ended in time. */
  #lostCount = 0;
  #asideSinceMs: number | undefined;
  #isBehind = true;
  #hadMore = false;

  constructor(settings: ForwardSettings, startedAt: number, nowMs: number) {
    this.pacer = new Pacer(settings.initialPerSecond, settings.maxPerSecond, nowMs);
    this.link = new LinkGauge(settings.timeoutMs);
    this.#settings = settings;
    this.#startedAt = startedAt;
    this.#remoteRoom = settings.maxRemoteDepth;
  }

  /** What to take next. */
  get fill(): Fill {
    const { batchSize, batchBytes, lingerMs } = this.#settings;
    const count = Math.min(batchSize, this.#suspectLimit, this.pacer.burst, this.#remoteRoom);
    return { count, bodyBytes: batchBytes, recordBytes: this.link.maxBytes, lingerMs: this.isHurried ? 0 : lingerMs };
  }

  /** How long to wait for a call that ignores its deadline. It doubles with each lost call, so that slow calls stop overlapping. */
  get overtimeMs(): number {
    return Math.min(TIMER_MAX_MS, Math.max(OVERTIME_MIN_MS, this.#settings.timeoutMs) * 2 ** this.#lostCount);
  }

  /** Still true just after a backlog's last batch, so that whoever awaits `onEmpty` hears of it promptly. */
  get isBehind(): boolean {
    return this.#isBehind;
  }

  get isFailing(): boolean {
    return this.#failureCount > 0;
  }

  get isSlow(): boolean {
    return this.lastSendMs >= PREFETCH_MAX_MS;
  }

  /** Whether to take the next batch while this one is sent. */
  prefetchesBehind(batch: Batch<unknown>): boolean {
    return batch.more && !this.pacer.isLimiting && this.#remoteRoom === Infinity && !this.isFailing && !this.isSlow;
  }

  /** What the remote queue has room for, at this depth: the batch in hand, only a smaller one, or nothing. */
  measured(depth: number, batch: Batch<unknown> | undefined): 'batch' | 'some' | 'none' {
    const { maxRemoteDepth } = this.#settings;
    const room = Math.floor(maxRemoteDepth - depth);
    // A batch in doubt cannot be cut down, and may be part of that depth already.
    const fits = batch !== undefined && room >= (batch.inDoubt ? 1 : batch.messages.length);
    this.#remoteRoom = Math.max(1, fits && !batch.more ? maxRemoteDepth : room);
    return fits ? 'batch' : room > 0 ? 'some' : 'none';
  }

  /** True if this is the first batch, and there is a backlog behind it. With none, there is nothing to ramp. */
  startsBacklog(batch: Batch<unknown>, now: number): boolean {
    if (this.#startedAt === undefined) return false;
    const isBacklog = batch.more && batch.messages[0].enqueuedAt < Math.max(this.#startedAt, now - BACKLOG_AGE_MS);
    this.#startedAt = undefined;
    if (!isBacklog && !this.isFailing) this.pacer.caughtUp();
    return isBacklog;
  }

  /** `wasKept`: the batch was taken before the outage, so its `more` is stale and must not end the ramp. */
  delivered(batch: Batch<unknown>, wasKept: boolean, nowMs: number): void {
    this.#failureCount = 0;
    if (batch.hasProgress) this.#asideSinceMs = undefined;
    this.#isBehind = batch.more || this.#hadMore;
    this.#hadMore = batch.more;
    this.#lastDeliveredCount = batch.messages.length;
    this.#suspectLimit = this.#suspectLimit < this.#settings.batchSize ? this.#suspectLimit * 4 : Infinity;
    if (this.wasHeldUp) this.pacer.failed();
    else if (batch.more || wasKept) this.pacer.succeeded(nowMs);
    else this.pacer.caughtUp();
    this.wasHeldUp = false;
  }

  /** A whole batch has stepped aside for a failure. True if that is an outage, so that what follows is ramped. */
  allSteppedAside(nowMs: number): boolean {
    this.#asideSinceMs ??= nowMs;
    const isOutage = nowMs - this.#asideSinceMs >= ASIDE_OUTAGE_MS;
    this.wasHeldUp ||= isOutage;
    return isOutage;
  }

  callEnded({ timedOut, isLost, wasBlocked, idleMs }: TimedCall): void {
    const hasStalled = this.lastSendMs > 0 && idleMs > Math.max(STALL_MS, STALL_FACTOR * this.lastSendMs);
    this.wasHeldUp ||= timedOut || wasBlocked || hasStalled;
    if (isLost) this.#lostCount++;
    if (!timedOut) this.#lostCount = 0;
  }

  /** A send of so many messages has failed, for a reason that may lie in them. */
  suspect(count: number): void {
    const hasOutgrown = this.#suspectLimit < Infinity && count > this.#lastDeliveredCount;
    if (this.#failureCount >= SHRINK_AFTER_FAILURES) this.#suspectLimit = Math.ceil(count / 4);
    else if (hasOutgrown) this.#suspectLimit = Math.max(1, this.#lastDeliveredCount);
  }

  /** Failures go on although the batches have had time to shrink. */
  get isStuck(): boolean {
    return this.#failureCount > 2 * SHRINK_AFTER_FAILURES;
  }

  /** Returns the wait before the next try. Without progress it grows each time. */
  failed(hasProgress: boolean, retryAfterMs: number | undefined, nowMs: number): number {
    this.#isBehind = true;
    if (hasProgress) this.#asideSinceMs = undefined;
    this.#failureCount = hasProgress ? 1 : this.#failureCount + 1;
    if (hasProgress && !this.wasHeldUp) this.pacer.succeeded(nowMs);
    else this.pacer.failed();
    this.wasHeldUp = false;
    if (retryAfterMs === undefined) return retryDelayMs(this.#failureCount);
    this.resumeAtMs = nowMs + Math.min(retryAfterMs, RETRY_AFTER_MAX_MS);
    // Each try costs the store two commits, so a broker that takes nothing is not asked at once.
    return hasProgress ? Math.min(retryAfterMs, RETRY_FIRST_MS) : RETRY_FIRST_MS;
  }
}
