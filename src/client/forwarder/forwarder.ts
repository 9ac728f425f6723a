/**
 * Moves a queue to a destination, one batch in flight, on the thread that called `forward`.
 *
 * Every message goes through the store, so there is no mode to switch and order holds across an outage. A failure
 * keeps everything and is tried again for ever; only a message that the destination refuses for good leaves the line.
 */

import { doubled, jittered } from '../../base/backoff.js';
import { Closable } from '../../base/closable.js';
import { codeOf, messageOf } from '../../base/errors.js';
import type { ForwarderState, Message } from '../../base/message.js';
import { type CloseOptions, TIMER_MAX_MS } from '../../base/options.js';
import { settledWithin } from '../../base/waiting.js';
import { type Destination, UnreachableError } from '../../destinations/contract.js';
import { Attempt } from './attempt.js';
import { deliver } from './delivery.js';
import type { ForwardOptions } from './options.js';
import { Pacer } from './pacer.js';
import type { Batch, Source, Status } from './source.js';

export interface Forwarder extends AsyncDisposable {
  /** Sends nothing after the batch in flight. It stays the queue's forwarder, so standbys do not take over. */
  pause(): void;
  resume(): void;
  /** Waits for the batch in flight, for `timeoutMs` at most, and keeps the rest in the store. */
  close(options?: CloseOptions): Promise<void>;
}

const CLOSING = 'The forwarder is closing.';
const RETRY_FIRST_MS = 50;
const RETRY_MAX_MS = 2000;
const DEPTH_POLL_MS = 100;
const BURIAL_POLL_MS = 2;
/** Behind a send slower than this, a prefetched batch would hold back expiry and urgent messages for no gain. */
const PREFETCH_MAX_MS = 100;
/** A message that has waited this long when forwarding starts is a backlog, and is ramped. */
const BACKLOG_AGE_MS = 1000;

export function retryDelayMs(failureCount: number): number {
  return jittered(doubled(RETRY_FIRST_MS, failureCount, RETRY_MAX_MS));
}

export class ForwardLoop<T> extends Closable implements Forwarder {
  readonly #source: Source<T>;
  readonly #destination: Destination<T>;
  readonly #settings: Required<ForwardOptions>;
  readonly #pacer: Pacer;
  readonly #running: Promise<void>;
  /** When `forward` was called; cleared by the first batch. */
  #startedAt: number | undefined = Date.now();
  #status: Status = { state: 'live', lastError: null };
  /** A once-only batch of unknown outcome, which must be sent again as it is. */
  #kept: Batch<T> | undefined;
  #prefetched: Promise<Batch<T> | undefined> | undefined;
  #attempt: Attempt | undefined;
  #wake: (() => void) | undefined;
  #batchLimit: number;
  #remoteRoom: number;
  #lastSendMs = 0;
  #failureCount = 0;
  #isBehind = true;
  #isPaused = false;
  #isStopping = false;

  constructor(source: Source<T>, destination: Destination<T>, settings: Required<ForwardOptions>) {
    super();
    this.#source = source;
    this.#destination = destination;
    this.#settings = settings;
    this.#pacer = new Pacer(settings.initialPerSecond, settings.maxPerSecond, performance.now());
    this.#batchLimit = settings.batchSize;
    this.#remoteRoom = settings.maxRemoteDepth;
    this.#running = this.#run();
  }

  pause(): void {
    this.#isPaused = true;
    this.#interrupt();
  }

  resume(): void {
    if (!this.#isPaused) return;
    this.#isPaused = false;
    this.#report();
    this.#wake?.();
  }

  /** For a closing store: delivers what it can within the time, then closes. */
  async finish(timeoutMs: number): Promise<void> {
    const deadlineMs = performance.now() + timeoutMs;
    if (!this.#isPaused && !this.#isStopping) {
      const giveUp = new AbortController();
      if (this.#failureCount > 0) this.#wake?.();
      await settledWithin(this.#source.drained(giveUp.signal), timeoutMs);
      giveUp.abort();
    }
    const leftMs = Math.max(0, deadlineMs - performance.now());
    const closing = this.close({ timeoutMs: leftMs });
    // An earlier `close` may have allowed longer.
    await settledWithin(closing, leftMs);
    this.#attempt?.abort(CLOSING);
    await closing;
  }

  protected async shutDown(timeoutMs: number): Promise<void> {
    this.#isStopping = true;
    this.#interrupt();
    await settledWithin(this.#running, timeoutMs);
    this.#attempt?.abort(CLOSING);
    await this.#running;
    const closed = (async () => this.#destination.close?.())();
    await Promise.all([this.#source.resign(this.#kept), settledWithin(closed, RETRY_MAX_MS)]);
  }

  async #run(): Promise<void> {
    while (!this.#isStopping && !(await this.#source.claim()));
    while (!this.#isStopping) {
      if (this.#isPaused) {
        this.#rewind();
        this.#report();
        await this.#sleep(Infinity);
        continue;
      }
      try {
        await this.#step();
      } catch (error) {
        if (!this.#isStopping) await this.#backOff(error);
      }
    }
  }

  get #shouldSend(): boolean {
    return !this.#isPaused && !this.#isStopping;
  }

  async #step(): Promise<void> {
    const batch = this.#kept ?? (await this.#nextBatch());
    if (!batch || !this.#shouldSend) return;
    if (this.#settings.maxRemoteDepth < Infinity && !(await this.#fitsRemotely(batch))) return;
    this.#noteFirst(batch);

    const isUnhindered = !this.#pacer.isLimiting && this.#remoteRoom === Infinity && this.#failureCount === 0;
    if (batch.more && isUnhindered && this.#lastSendMs < PREFETCH_MAX_MS) {
      this.#prefetched = this.#source.take(this.#batchLimit, batch, false);
      // `send` meets the same fault again, and reports it.
      this.#prefetched.then((next) => next && this.#destination.prepare?.(next.messages)).catch(() => {});
    }
    const onceOnly = this.#destination.onceOnly === true;
    try {
      await deliver(batch, this.#source, onceOnly, (messages) => this.#send(batch, messages));
    } catch (error) {
      this.#kept = onceOnly && batch.inDoubt ? batch : undefined;
      throw error;
    }
    this.#succeeded(batch);
  }

  async #nextBatch(): Promise<Batch<T> | undefined> {
    if (this.#lastSendMs >= PREFETCH_MAX_MS && this.#prefetched) this.#rewind();
    const prefetched = this.#prefetched;
    this.#prefetched = undefined;
    if (prefetched) return prefetched;
    const count = Math.min(this.#batchLimit, this.#pacer.burst, this.#remoteRoom);
    await this.#pace(count);
    return this.#shouldSend ? this.#source.take(count, undefined, !this.#isBehind) : undefined;
  }

  /** Puts the batch back if it does not fit, and waits until something does. */
  async #fitsRemotely(batch: Batch<T>): Promise<boolean> {
    for (let isHeld = true; this.#shouldSend; await this.#sleep(DEPTH_POLL_MS)) {
      const depth = await this.#call((signal) => this.#destination.depth?.({ signal }) ?? Promise.resolve(0));
      const room = Math.floor(this.#settings.maxRemoteDepth - depth);
      if (Number.isNaN(room)) throw new UnreachableError("The destination's depth is not a number.");
      // A batch in doubt cannot be cut down, and may be part of that depth already.
      const fits = isHeld && room >= (batch.inDoubt ? 1 : batch.messages.length);
      this.#remoteRoom = Math.max(1, fits && !batch.more ? this.#settings.maxRemoteDepth : room);
      if (fits) return true;
      if (isHeld) this.#rewind();
      isHeld = false;
      if (room > 0) break;
      this.#setState('catching-up');
    }
    return false;
  }

  #noteFirst(batch: Batch<T>): void {
    if (this.#startedAt === undefined) return;
    const isBacklog = batch.messages[0].enqueuedAt < Math.max(this.#startedAt, Date.now() - BACKLOG_AGE_MS);
    this.#startedAt = undefined;
    if (isBacklog && batch.more) this.#setState('catching-up');
    else if (this.#failureCount === 0) this.#pacer.caughtUp();
  }

  async #send({ epoch, number }: Batch<T>, messages: readonly Message<T>[]): Promise<void> {
    // Otherwise a crash could leave a refused message in a batch that counts as applied, and it would be skipped.
    while (this.#source.isBurying && this.#destination.onceOnly && !this.#isStopping) await this.#sleep(BURIAL_POLL_MS);
    if (this.#pacer.isLimiting) await this.#pace(messages.length, () => !this.#isStopping);
    if (this.#isStopping) throw new UnreachableError(CLOSING, { nothingSent: true });
    const startMs = performance.now();
    this.#pacer.spend(messages.length, startMs);
    await this.#call((signal, attempt) =>
      this.#destination.send(messages, {
        signal,
        batch: { epoch, number },
        blocked: (reason) => {
          attempt.stopClock();
          if (!attempt.isOver) this.#setState('blocked', String(reason));
        },
        unblocked: () => attempt.startClock(),
      }),
    );
    this.#lastSendMs = performance.now() - startMs;
  }

  #call<Result>(call: (signal: AbortSignal, attempt: Attempt) => Promise<Result>): Promise<Result> {
    const attempt = new Attempt(this.#settings.timeoutMs);
    this.#attempt = attempt;
    return attempt.run((signal) => call(signal, attempt));
  }

  #succeeded(batch: Batch<T>): void {
    // A kept batch's `more` dates from before the outage, so it cannot end the ramp.
    const mayBeMore = batch.more || batch === this.#kept;
    this.#kept = undefined;
    this.#failureCount = 0;
    this.#isBehind = batch.more;
    if (this.#lastSendMs < this.#settings.timeoutMs / 4) {
      this.#batchLimit = Math.min(this.#settings.batchSize, this.#batchLimit * 2);
    }
    if (mayBeMore) this.#pacer.succeeded(performance.now());
    else this.#pacer.caughtUp();
    const isRecovering = this.#status.state !== 'live' || this.#pacer.isRamping;
    this.#setState(batch.more && isRecovering ? 'catching-up' : 'live');
  }

  async #backOff(error: unknown): Promise<void> {
    this.#rewind();
    this.#pacer.failed();
    this.#isBehind = true;
    // A destination that is merely slow must get a batch that it can finish in time.
    if (this.#attempt?.timedOut) this.#batchLimit = Math.ceil(Math.min(this.#batchLimit, this.#pacer.burst) / 4);
    this.#setState(codeOf(error) === 'ERR_BLOCKED' ? 'blocked' : 'down', messageOf(error));
    if (this.#shouldSend) await this.#sleep(retryDelayMs(++this.#failureCount));
  }

  #rewind(): void {
    this.#source.cancel();
    this.#prefetched = undefined;
    this.#source.rewind(this.#kept);
  }

  #setState(state: ForwarderState, lastError: string | null = this.#status.lastError): void {
    const before = this.#status;
    if (state === before.state && lastError === before.lastError) return;
    this.#status = { state, lastError };
    if (state === before.state) this.#report();
    else if (state === 'down' || state === 'blocked') this.#report(state);
    else this.#report(before.state === 'down' || before.state === 'blocked' ? 'up' : undefined);
  }

  #report(event?: 'down' | 'blocked' | 'up'): void {
    this.#source.report(this.#isPaused ? { ...this.#status, state: 'paused' } : this.#status, event);
  }

  async #pace(count: number, goesOn: () => boolean = () => this.#shouldSend): Promise<void> {
    for (let waitMs = 1; waitMs > 0 && goesOn(); ) {
      waitMs = this.#pacer.waitMs(count, performance.now());
      if (waitMs > 0) await this.#sleep(waitMs);
    }
  }

  #interrupt(): void {
    if (this.#isPaused) this.#report();
    this.#source.cancel();
    this.#wake?.();
  }

  #sleep(delayMs: number): Promise<void> {
    return new Promise((resolve) => {
      const timer = setTimeout(resolve, Math.min(Math.ceil(delayMs), TIMER_MAX_MS));
      this.#wake = () => {
        clearTimeout(timer);
        resolve();
      };
    });
  }
}
