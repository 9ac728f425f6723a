/** Decides when the engine takes its next turn. */
import { deferred } from '../base/waiting.js';
import type { Call } from '../ipc/calls.js';
import type { CallHandler } from '../ipc/server.js';
import type { Engine } from './engine.js';

/** Pushes cannot wake the engine without a system call, so it polls: often after activity, seldom when idle. */
const ACTIVE_POLL_MS = 2;
const IDLE_POLL_MS = 8;
const ACTIVE_FOR_MS = 50;
/** Unless someone wakes it, it rests this many times as long as its last turn took, to leave the processor to the application. */
const REST_FACTOR = 15;
const INSPECT_EVERY_MS = 100;
/** A dying process closes its socket and its lock in either order. */
const DEATH_RECHECK_MS = 5;

export class Loop implements CallHandler {
  readonly #inspect: () => void;
  readonly #ended = deferred();
  /** Until the loop has ended. */
  #engine: Engine | undefined;
  #timer: NodeJS.Timeout | undefined;
  #immediate: NodeJS.Immediate | undefined;
  #activeAtMs = 0;
  #inspectAtMs = 0;

  /** `inspect` runs after the first turn, and then after a turn now and then. */
  constructor(engine: Engine, inspect: () => void) {
    this.#engine = engine;
    this.#inspect = inspect;
  }

  /** Resolves after `resign`, and rejects if a turn or `inspect` throws. */
  run(): Promise<void> {
    this.#turn();
    return this.#ended.promise;
  }

  submit(call: Call, lazy: boolean): void {
    this.#engine?.submit(call);
    if (!lazy) this.wake();
  }

  cancel(call: Call): void {
    this.#engine?.cancel(call);
  }

  wake(): void {
    this.#immediate ??= setImmediate(this.#turn);
  }

  disconnected(): void {
    this.#engine?.suspectDeath();
    setTimeout(() => this.#engine?.suspectDeath(), DEATH_RECHECK_MS).unref();
  }

  resign(): void {
    this.#engine = undefined;
    this.#ended.resolve();
  }

  #restMs(wasActive: boolean, startMs: number, nowMs: number): number {
    if (wasActive) this.#activeAtMs = nowMs;
    if (nowMs - this.#activeAtMs >= ACTIVE_FOR_MS) return IDLE_POLL_MS;
    return Math.min(IDLE_POLL_MS, Math.max(ACTIVE_POLL_MS, Math.round((nowMs - startMs) * REST_FACTOR)));
  }

  readonly #turn = (): void => {
    clearTimeout(this.#timer);
    clearImmediate(this.#immediate);
    this.#immediate = undefined;
    if (!this.#engine) return;
    try {
      const startMs = performance.now();
      const pace = this.#engine.runTurn();
      const nowMs = performance.now();
      if (nowMs >= this.#inspectAtMs) {
        this.#inspectAtMs = nowMs + INSPECT_EVERY_MS;
        this.#inspect();
      }
      if (pace === 'busy') this.wake();
      else this.#timer = setTimeout(this.#turn, this.#restMs(pace === 'active', startMs, nowMs));
    } catch (error) {
      this.#engine = undefined;
      this.#ended.reject(error);
    }
  };
}
