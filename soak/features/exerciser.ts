/** Runs the features in one thread, and sees to it that each call that they make comes to an end. */
import { setTimeout as sleep } from 'node:timers/promises';
import type { SpillwayError } from 'spillway';
import { EXERCISES, FEATURES } from './all.js';
import type { Thread } from './feature.js';

/** With no further kill, calls take well under a second. */
export const HANG_MS = 60_000;
/** The weights are out of this. What they leave is rest. */
const WEIGHT_IN_ALL = 60;
const BY_WEIGHT = EXERCISES.flatMap((exercise) => Array<typeof exercise>(exercise[1].weight).fill(exercise));

type OnError = (error: Pick<SpillwayError, 'code' | 'message'>) => void;

export class Exerciser {
  readonly #thread: Thread;
  readonly #onError: OnError;
  readonly #unfinished = new Map<Promise<void>, string>();

  /** Consumes from now on. */
  constructor(thread: Omit<Thread, 'nextNumber' | 'watch'>, onError: OnError) {
    let number = 0;
    this.#thread = { ...thread, nextNumber: () => number++, watch: (title, work) => this.#watch(title, work) };
    this.#onError = onError;
    for (const feature of FEATURES) feature.start?.(this.#thread);
  }

  /** Starts one exercise, or none. */
  step(): void {
    const chosen = BY_WEIGHT.at(this.#thread.random(WEIGHT_IN_ALL));
    if (chosen) this.#start(chosen);
  }

  /** Starts each exercise, so that none depends on luck to be run, and waits for all that has begun so far. */
  async settle(): Promise<void> {
    for (const exercise of EXERCISES) this.#start(exercise);
    await this.#awaitUnfinished();
  }

  async drain(): Promise<void> {
    const signal = AbortSignal.timeout(HANG_MS);
    const drains = FEATURES.map((feature) => feature.drain?.(this.#thread, signal).catch(this.#onError));
    await Promise.all(drains);
    await this.#awaitUnfinished();
  }

  #start([title, { run }]: (typeof EXERCISES)[number]): void {
    this.#watch(title, () => run(this.#thread));
  }

  #watch(title: string, work: () => unknown): void {
    const ended: Promise<void> = (async () => work())()
      .then(
        () => this.#thread.note({ is: 'exercised', title }),
        ({ code, message }) => this.#onError({ code, message: `In ${title}: ${message}` }),
      )
      .finally(() => this.#unfinished.delete(ended));
    this.#unfinished.set(ended, title);
  }

  async #awaitUnfinished(): Promise<void> {
    const awaited = [...this.#unfinished];
    await Promise.race([Promise.all(this.#unfinished.keys()), sleep(HANG_MS, undefined, { ref: false })]);
    for (const [ended, title] of awaited) if (this.#unfinished.delete(ended)) this.#thread.note({ is: 'hung', title });
  }
}
