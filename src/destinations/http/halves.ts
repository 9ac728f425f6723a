/**
 * The messages of a request that steps aside come back together, and would fail together for ever if its size or one of
 * them were the cause. So each half of them comes back as a request of its own.
 */
import type { Message } from '../../base/message.js';

/** Forgetting costs only some more rounds. */
const REMEMBERED_MAX = 10_000;

export class Halves {
  /** By the id of each half's first message. */
  readonly #counts = new Map<string, number>();

  remember(messages: readonly Message[]): void {
    if (this.#counts.size >= REMEMBERED_MAX) this.#counts.clear();
    const middle = Math.ceil(messages.length / 2);
    this.#counts.set(messages[0].id, middle);
    if (middle < messages.length) this.#counts.set(messages[middle].id, messages.length - middle);
  }

  /** Cuts the messages where a half starts or ends, and forgets those halves. `undefined` if there is no cut. */
  separate<T>(messages: readonly Message<T>[]): (readonly Message<T>[])[] | undefined {
    if (this.#counts.size === 0) return undefined;
    const starts: number[] = [];
    for (let index = 0, end = 0; index < messages.length; index++) {
      const count = this.#counts.get(messages[index].id);
      if (count !== undefined || index === end) starts.push(index);
      if (count === undefined) continue;
      this.#counts.delete(messages[index].id);
      end = index + count;
    }
    return starts.length > 1 ? starts.map((start, index) => messages.slice(start, starts[index + 1])) : undefined;
  }
}
