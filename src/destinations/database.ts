/** What the destinations that store rows or documents share. */

/** A search for refused messages ends after this long with those that it has, so that it never meets the deadline. */
export const SEARCH_MS = 1000;
const EPOCHS_MAX = 10_000;

/** The forwarders that one connection has served. */
export class Epochs {
  readonly #epochs = new Set<string>();

  /** True the first time that this connection meets the epoch, and now and then once more. */
  isNew(epoch: string): boolean {
    if (this.#epochs.has(epoch)) return false;
    if (this.#epochs.size === EPOCHS_MAX) this.#epochs.clear();
    this.#epochs.add(epoch);
    return true;
  }
}
