/** What the destinations that store rows or documents share. */
import pLimit from 'p-limit';

/** A search for refused messages ends after this long with those that it has, so that it never meets the deadline. */
export const SEARCH_MS = 1000;
const EPOCHS_MAX = 10_000;

/** One connection holds one transaction, so the queues that share it take turns. */
export class Turns {
  readonly take: <Result>(work: () => Promise<Result>) => Promise<Result> = pLimit(1);
  readonly #epochs = new Set<string>();

  /** True the first time that this connection meets the epoch, and now and then once more. */
  isNew(epoch: string): boolean {
    if (this.#epochs.has(epoch)) return false;
    if (this.#epochs.size === EPOCHS_MAX) this.#epochs.clear();
    this.#epochs.add(epoch);
    return true;
  }
}
