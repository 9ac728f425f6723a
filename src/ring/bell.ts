/**
 * How a push wakes an engine that sleeps, and costs nothing while it does not.
 *
 *   bell: i32, odd while the engine listens | engine: i32, new for each engine
 *
 * N1  The engine raises the bell and then looks at the lanes; a push publishes and then reads the bell. One sees the other.
 * N2  That read is a plain one, which a processor may make a moment early. So the engine's first sleep is a short one.
 * N3  Each thread rings for itself, once for each value, so none depends on another that may be frozen. Every turn
 *     changes the value.
 * N4  A thread rings through its connection. While it has none that works, its lane says so, and the engine polls.
 */
const [BELL, ENGINE] = [0, 1];

export class Bell {
  readonly #words: Int32Array;

  constructor(buffer: ArrayBufferLike, byteOffset: number) {
    this.#words = new Int32Array(buffer, byteOffset, 2);
  }

  static isListenedTo(value: number): boolean {
    return (value & 1) === 1;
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
    this.setListening(false);
  }

  /** Owner only. */
  setListening(isListening: boolean): void {
    if (Bell.isListenedTo(this.value) !== isListening) Atomics.add(this.#words, BELL, 1);
  }
}
