/** How many rows a relay claims of each queue: an equal share, or what the queue last had room for. */
import type { Inlet, Shortage } from '../../client/inlet/inlet.js';

const BATCH_ROWS = 4000;
/** So that a queue with a backlog is not starved by many that have a message each. */
const SHARE_MIN_ROWS = 200;

export class Shares {
  readonly #inlet: Inlet;
  readonly #shortages = new Map<string, Shortage>();
  /** Those that might have room alone, and had none beside the rest of the last batch. They sit the next one out. */
  readonly #crowdedOut = new Set<string>();

  constructor(inlet: Inlet) {
    this.#inlet = inlet;
  }

  /** A full queue gets 0, which costs the server nothing. */
  of(queues: readonly string[]): Map<string, number> {
    const share = Math.max(SHARE_MIN_ROWS, Math.floor(BATCH_ROWS / queues.length));
    return new Map(queues.map((queue) => [queue, Math.min(share, this.#limitOf(queue))]));
  }

  noteShortage(queue: string, shortage: Shortage): void {
    this.#shortages.set(queue, shortage);
    if (shortage.count === 0) this.#crowdedOut.add(queue);
  }

  /** After a step that nothing refused. The queues of its batch are next tried with twice as many. */
  noteRoom(queues: Iterable<string>): void {
    this.#crowdedOut.clear();
    for (const queue of queues) {
      const shortage = this.#shortages.get(queue);
      if (!shortage || shortage.count >= BATCH_ROWS) this.#shortages.delete(queue);
      else this.#shortages.set(queue, { ...shortage, count: 2 * Math.max(1, shortage.count) });
    }
  }

  /** For when no queue has a message. */
  clear(): void {
    this.#shortages.clear();
  }

  #limitOf(queue: string): number {
    const shortage = this.#shortages.get(queue);
    if (!shortage) return Infinity;
    return shortage.count || Number(!this.#crowdedOut.has(queue) && this.#inlet.hasRoom(queue, shortage));
  }
}
