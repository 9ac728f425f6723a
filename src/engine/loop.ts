/** Decides when the engine takes its next step, which is a look at the lanes and perhaps a turn: at once, after a rest, or when something wakes it. */
import { deferred } from '../base/waiting.js';
import type { Call } from '../ipc/calls.js';
import type { CallHandler } from '../ipc/server.js';
import type { Engine } from './engine.js';
import { fitHeapTo } from './small-heap.js';

const REST_MIN_MS = 2;
const REST_MAX_MS = 8;
/** Each later sleep is as long as those before it together, so a push that has missed the bell is seen soon (N2). */
const FIRST_SLEEP_MS = 100;
const SLEEP_MAX_MS = 4000;
const ACTIVE_FOR_MS = 50;
/** It rests this many times as long as its last turn took, to leave the processor to the application. */
const REST_FACTOR = 15;
/** The rest for a look that a push has asked for, and that needs no turn. */
const LOOK_REST_MS = 0.25;
/** It may put off this much rest. So a few pushes get a turn each at once, and a stream of them shares turns. */
const REST_CREDIT_MS = 16;
const INSPECT_EVERY_MS = 300;
/** A dying process closes its socket and its lock in either order. */
const DEATH_RECHECK_MS = 5;

export interface LoopListener {
  /** After each turn, and on waking. */
  beat(sleepMs: number): void;
  /** After the first turn, and then now and then: after a turn, or before one that ends a sleep. */
  inspect(): void;
  /** Whether a reply has yet to be written to its socket. */
  hasUnsent(): boolean;
}

export class Loop implements CallHandler {
  readonly #listener: LoopListener;
  readonly #ended = deferred();
  /** Until the loop has ended. */
  #engine: Engine | undefined;
  #timer: NodeJS.Timeout | undefined;
  #immediate: NodeJS.Immediate | undefined;
  #isAsleep = false;
  #activeAtMs = 0;
  #awakeAtMs = 0;
  #restedAtMs = 0;
  #inspectAtMs = 0;

  constructor(engine: Engine, listener: LoopListener) {
    this.#engine = engine;
    this.#listener = listener;
  }

  /** Resolves after `resign`, and rejects if a turn or the listener throws. */
  run(): Promise<void> {
    this.#step();
    return this.#ended.promise;
  }

  submit(call: Call, lazy: boolean): void {
    fitHeapTo(call);
    this.#engine?.submit(call);
    if (lazy) this.stir();
    else this.look();
  }

  cancel(call: Call): void {
    this.#engine?.cancel(call);
  }

  look(): void {
    this.#immediate ??= setImmediate(this.#step);
  }

  wake(): void {
    this.#engine?.urgeIntake();
    this.look();
  }

  disconnected(): void {
    const suspect = (): void => {
      this.#engine?.suspectDeath();
      this.stir();
    };
    suspect();
    setTimeout(suspect, DEATH_RECHECK_MS).unref();
  }

  resign(): void {
    this.#engine = undefined;
    this.#ended.resolve();
  }

  stir(): void {
    this.#activeAtMs = performance.now();
    if (this.#isAsleep) this.#setTimer(REST_MIN_MS, false);
  }

  #setTimer(delayMs: number, isAsleep: boolean): void {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(this.#step, delayMs);
    this.#isAsleep = isAsleep;
  }

  #inspectIfDue(nowMs: number): void {
    if (nowMs < this.#inspectAtMs) return;
    this.#inspectAtMs = nowMs + INSPECT_EVERY_MS;
    this.#listener.inspect();
  }

  /** Returns how long it means to sleep, or 0 if it only rests. */
  #pause(engine: Engine, nowMs: number, restMs: number): number {
    const quietMs = nowMs - this.#activeAtMs;
    const owesRest = this.#restedAtMs - nowMs > REST_CREDIT_MS;
    engine.listen(!owesRest);
    const mayMs = owesRest ? 0 : engine.maySleepMs();
    if (mayMs < FIRST_SLEEP_MS || quietMs === 0) this.#awakeAtMs = nowMs;
    const sleepMs = Math.min(mayMs, Math.max(FIRST_SLEEP_MS, nowMs - this.#awakeAtMs), SLEEP_MAX_MS);
    this.#setTimer(sleepMs || (quietMs < ACTIVE_FOR_MS ? restMs : REST_MAX_MS), sleepMs > 0);
    if (!owesRest && engine.hasUnseen()) this.look();
    return Math.ceil(sleepMs);
  }

  readonly #step = (): void => {
    clearTimeout(this.#timer);
    clearImmediate(this.#immediate);
    this.#immediate = undefined;
    const engine = this.#engine;
    if (!engine) return;
    try {
      if (this.#isAsleep) {
        this.#listener.beat(0);
        // Or what woke it would be stored in a file that was deleted seconds ago.
        this.#inspectIfDue(performance.now());
      }
      this.#isAsleep = false;
      const startMs = performance.now();
      const hadPushes = engine.hasUnseen();
      // Always: a thread rings once for each value, and this turn may take a push that has yet to be published.
      engine.listen(false);
      if (!this.#listener.hasUnsent()) engine.repliesHaveGone();
      const pace = engine.step();
      const nowMs = performance.now();
      this.#inspectIfDue(nowMs);
      const restMs = Math.min(REST_MAX_MS, Math.max(REST_MIN_MS, Math.round((nowMs - startMs) * REST_FACTOR)));
      if (hadPushes || (pace ?? 'idle') !== 'idle') this.#activeAtMs = nowMs;
      const owedMs = pace ? restMs : LOOK_REST_MS;
      if (hadPushes)
        this.#restedAtMs = Math.min(Math.max(this.#restedAtMs, nowMs), nowMs + REST_CREDIT_MS * 2) + owedMs;
      if (pace === 'busy') this.look();
      this.#listener.beat(pace === 'busy' ? 0 : this.#pause(engine, nowMs, restMs));
    } catch (error) {
      this.#engine = undefined;
      this.#ended.reject(error);
    }
  };
}
