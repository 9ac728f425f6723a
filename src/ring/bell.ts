/**
 * How a push wakes the engine when it has to, and costs nothing when it does not.
 *
 *   bell: i32, a count × 4 + `Listening` | engine: i32, new for each engine
 *
 * N1  The engine sets the bell and then looks at the lanes; a push publishes and then reads the bell. One sees the other.
 * N2  That read is a plain one, which a processor may make a moment early. So the engine looks once more before a long sleep.
 * N3  Each thread rings for itself, once for each value, so none depends on another that may be frozen. The value
 *     changes whenever the engine has been awake.
 * N4  A thread rings through its connection. While it has none that works, its lane says so, and the engine polls.
 */
const [BELL, ENGINE] = [0, 1];

/** While pushes keep coming, the engine looks at the lanes at least this often. */
export const LOOK_EVERY_MAX_MS = 90;

/**
 * Which pushes are to ring. `NONE`: the engine looks again within milliseconds. `AWAITED`: it looks within
 * `syncIntervalMs`, which is too late only for a queue whose reader waits. `ALL`: it sleeps.
 */
export const Listening = { NONE: 0, AWAITED: 1, ALL: 3 } as const;
export type Listening = (typeof Listening)[keyof typeof Listening];

export class Bell {
  readonly #words: Int32Array;

  constructor(buffer: ArrayBufferLike, byteOffset: number) {
    this.#words = new Int32Array(buffer, byteOffset, 2);
  }

  static listeningOf(value: number): Listening {
    return (value & 3) as Listening;
  }

  /** N2 */
  get value(): number {
    return this.#words[BELL];
  }

  /** Never 0. */
  get engineNumber(): number {
    return Atomics.load(this.#words, ENGINE) | 1;
  }

  /** Owner only, before it welcomes anyone. */
  announceEngine(): void {
    Atomics.add(this.#words, ENGINE, 2);
    this.listen(Listening.NONE);
  }

  /** Owner only. */
  listen(listening: Listening): void {
    Atomics.store(this.#words, BELL, ((this.value | 3) + 1) | listening);
  }
}
