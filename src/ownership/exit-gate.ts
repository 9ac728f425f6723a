/**
 * The exit gate between the main thread and an engine in a worker thread.
 *
 * Node stops workers wherever they are when the process exits, and a thread stopped inside LMDB hangs the exit for
 * good. So the engine enters LMDB only through the gate, and the main thread shuts it before exiting.
 */
const STATE_INDEX = 0;
const STOP_INDEX = 1;
const State = { STARTING: 0, OUTSIDE: 1, INSIDE: 2, SHUT: 3 } as const;

/** How long an exit waits for the engine to store the lanes' last records, and for one that is inside LMDB. */
const GRACE_MS = 500;
const INSIDE_MAX_MS = 60_000;

export class ExitGate {
  readonly buffer: SharedArrayBuffer;
  readonly #words: Int32Array;

  constructor(buffer: SharedArrayBuffer = new SharedArrayBuffer(8)) {
    this.buffer = buffer;
    this.#words = new Int32Array(buffer);
  }

  get stopRequested(): boolean {
    return Atomics.load(this.#words, STOP_INDEX) !== 0;
  }

  requestStop(): void {
    Atomics.store(this.#words, STOP_INDEX, 1);
  }

  /** Engine side. Once this returns false, it always will. */
  enter(): boolean {
    return this.#move(State.OUTSIDE, State.INSIDE) || this.#move(State.STARTING, State.INSIDE);
  }

  leave(): void {
    this.#move(State.INSIDE, State.OUTSIDE);
    if (this.stopRequested) Atomics.notify(this.#words, STATE_INDEX);
  }

  /** Engine side: lets an exit go ahead during a long wait that needs no LMDB. If one does, this never settles. */
  async outside<Result>(work: () => Promise<Result>): Promise<Result> {
    this.leave();
    try {
      return await work();
    } finally {
      if (!this.enter()) await new Promise(() => {});
    }
  }

  /** Engine side, when it has finished with LMDB for good. */
  finish(): void {
    Atomics.store(this.#words, STATE_INDEX, State.SHUT);
    Atomics.notify(this.#words, STATE_INDEX);
  }

  /** Main thread, on exit. Blocks until the engine can no longer be inside LMDB. */
  shut(): void {
    this.requestStop();
    const startMs = performance.now();
    while (!this.#move(State.STARTING, State.SHUT)) {
      const waitedMs = performance.now() - startMs;
      if (waitedMs > GRACE_MS) this.#move(State.OUTSIDE, State.SHUT);
      const state = Atomics.load(this.#words, STATE_INDEX);
      if (state === State.SHUT || waitedMs > INSIDE_MAX_MS) return;
      Atomics.wait(this.#words, STATE_INDEX, state, 5);
    }
  }

  #move(from: number, to: number): boolean {
    return Atomics.compareExchange(this.#words, STATE_INDEX, from, to) === from;
  }
}
