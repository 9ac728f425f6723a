import { messageText, numberOf, THREADS } from './plan.js';

/** Compares what arrives with what was pushed, knowing nothing of the store. */
export class Audit {
  /** Distinct messages that arrived intact. */
  delivered = 0;
  repeated = 0;
  /** Entries that differ from what was pushed. */
  altered = 0;
  /** Messages that came after a later one from the same thread. */
  reordered = 0;
  readonly #lines: readonly string[];
  readonly #seen: Uint8Array;
  readonly #latest = new Array<number>(THREADS).fill(-1);

  constructor(lines: readonly string[], total: number) {
    this.#lines = lines;
    this.#seen = new Uint8Array(total);
  }

  add(entry: string): void {
    const n = numberOf(entry);
    if (!(n < this.#seen.length) || entry !== messageText(this.#lines, n)) this.altered++;
    else if (this.#seen[n]) this.repeated++;
    else {
      this.#seen[n] = 1;
      this.delivered++;
      if (n < this.#latest[n % THREADS]) this.reordered++;
      else this.#latest[n % THREADS] = n;
    }
  }

  /** How many of the messages that the threads' receipts vouch for have not arrived. */
  lost(receipts: readonly number[]): number {
    return this.#seen.filter((isSeen, n) => !isSeen && Math.floor(n / THREADS) < receipts[n % THREADS]).length;
  }
}
