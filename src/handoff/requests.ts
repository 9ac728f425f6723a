/** A place, with a time limit on each request. */
import { doubled } from '../base/backoff.js';
import { clearTimeout, performance, setTimeout } from '../base/clock.js';
import { messageOf, SpillwayError } from '../base/errors.js';
import { TIMER_MAX_MS } from '../base/options.js';
import { deferred, sleep } from '../base/waiting.js';
import type { Place } from './place.js';

type Size = 'small' | 'large';

const TIMEOUT_MS = 20_000;
/** A part that ran out of time gets twice as long, up to this. So a slow link gets through, and a dead one is soon given up. */
const PART_TIMEOUT_MAX_MS = 3_600_000;
/** Past its deadline, a closing store goes on for as long as some request is answered this often. */
const SILENCE_MS = 5000;
const RETRY_FIRST_MS = 100;
const RETRY_MAX_MS = 1000;

export class Requests {
  readonly description: string;
  readonly #place: Place;
  /** While it is set, a request that fails is made again until then. */
  #deadlineMs: number | undefined;
  #answeredAtMs = 0;
  readonly #running = new Set<AbortController>();
  #isRefusing = false;
  #partTimeoutMs = TIMEOUT_MS;

  constructor(place: Place) {
    this.#place = place;
    this.description = place.description;
  }

  list(): Promise<string[]> {
    return this.#ask((signal) => this.#place.list(signal));
  }

  read(name: string, size: Size = 'small'): Promise<Uint8Array | undefined> {
    return this.#ask((signal) => this.#place.read(name, signal), size);
  }

  create(name: string, bytes: Uint8Array, size: Size = 'small'): Promise<boolean> {
    return this.#ask((signal) => this.#place.create(name, bytes, signal), size);
  }

  delete(name: string): Promise<void> {
    return this.#ask((signal) => this.#place.delete(name, signal));
  }

  /** Fails the requests that are out, and all later ones until `insistUntil`. */
  refuse(): void {
    this.#isRefusing = true;
    for (const request of this.#running) request.abort(new Error('The store is closing.'));
  }

  insistUntil(deadlineMs: number): void {
    this.#isRefusing = false;
    this.#deadlineMs = deadlineMs;
    this.#answeredAtMs = performance.now();
  }

  async #ask<Result>(ask: (signal: AbortSignal) => Promise<Result>, size: Size = 'small'): Promise<Result> {
    for (let failureCount = 1; ; failureCount++) {
      // A closing store has no time to wait for one connection that hangs.
      const smallMs = this.#deadlineMs === undefined ? TIMEOUT_MS : doubled(SILENCE_MS, failureCount, TIMEOUT_MS);
      const timeoutMs = size === 'small' ? smallMs : this.#partTimeoutMs;
      const startMs = performance.now();
      try {
        const result = await this.#askOnce(ask, timeoutMs);
        this.#answeredAtMs = performance.now();
        return result;
      } catch (cause) {
        if (size === 'large' && performance.now() - startMs >= timeoutMs)
          this.#partTimeoutMs = Math.min(2 * this.#partTimeoutMs, PART_TIMEOUT_MAX_MS);
        const waitMs = doubled(RETRY_FIRST_MS, failureCount, RETRY_MAX_MS);
        if (this.#isRefusing || performance.now() + waitMs >= (this.#deadlineMs ?? 0))
          throw new SpillwayError('ERR_HANDOFF', `${this.description} could not be used: ${messageOf(cause)}`, {
            cause,
          });
        await sleep(waitMs);
      }
    }
  }

  /** It ends when it is aborted, whether or not the place's own call does. */
  async #askOnce<Result>(ask: (signal: AbortSignal) => Promise<Result>, timeoutMs: number): Promise<Result> {
    if (this.#isRefusing) throw new Error('The store is closing.');
    const request = new AbortController();
    const aborted = deferred<never>();
    request.signal.addEventListener('abort', () => aborted.reject(request.signal.reason));
    const startMs = performance.now();
    const deadlineMs = this.#deadlineMs;
    let timer: NodeJS.Timeout | undefined;
    const check = (): void => {
      const silentAtMs = Math.max(deadlineMs ?? Infinity, this.#answeredAtMs + SILENCE_MS);
      const endMs = Math.min(startMs + timeoutMs, silentAtMs);
      const leftMs = Math.ceil(endMs - performance.now());
      if (leftMs <= 0) request.abort(new Error('It did not answer in time.'));
      else timer = setTimeout(check, Math.min(leftMs, TIMER_MAX_MS));
      // Only a closing store keeps its process alive.
      if (deadlineMs === undefined) timer?.unref();
    };
    check();
    this.#running.add(request);
    try {
      return await Promise.race([aborted.promise, ask(request.signal)]);
    } finally {
      clearTimeout(timer);
      this.#running.delete(request);
    }
  }
}
