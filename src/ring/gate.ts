/**
 * Whether readers may take messages straight from the lanes: one word, which is odd while they may and new for each opening.
 *
 * G1  The engine closes it before it reads or frees a lane. So if a reader finds the same odd value before and after it has
 *     read a record, that record was whole and the engine had not taken it.
 * G2  The engine opens it only once it has committed all that was pushed before it closed. So a reader that finds a new
 *     value knows that whatever it took earlier has left the lanes.
 *
 * The journals have a gate of their own: see journal.ts.
 */
export class Gate {
  readonly #word: Int32Array;

  constructor(buffer: ArrayBufferLike, byteOffset: number) {
    this.#word = new Int32Array(buffer, byteOffset, 1);
  }

  static isOpen(value: number): boolean {
    return (value & 1) === 1;
  }

  get value(): number {
    return Atomics.load(this.#word, 0);
  }

  /** Owner only. */
  setOpen(isOpen: boolean): void {
    if (Gate.isOpen(this.value) !== isOpen) Atomics.add(this.#word, 0, 1);
  }
}
