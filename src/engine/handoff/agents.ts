/** The open stores that have a `handoff`. The first takes parcels in, and the last to close hands over. */
import type { HandoffStats } from '../../base/stats.js';
import type { Call, Request } from '../../ipc/calls.js';

export class Agents {
  /** What the first has last seen in the place. */
  survey: HandoffStats | undefined;
  /** Each is here for as long as its `join` waits. */
  readonly #joined = new Map<string, Call>();
  /** The `join` of the one that was found to be the last. It hands over no push that comes after that. */
  #leaver: Call | undefined;

  get count(): number {
    return this.#joined.size;
  }

  has(agent: string): boolean {
    return this.#joined.has(agent);
  }

  /** For one that closes. If it is `not last`, another is sure to ask after it. */
  leave(agent: string): 'last' | 'not last' | 'too soon' {
    const own = this.#joined.get(agent);
    const others = [...this.#joined.values()].filter((call) => call !== own);
    if (others.length === 0) {
      this.#leaver = own;
      return 'last';
    }
    if (others.every((call) => call === this.#leaver)) return 'too soon';
    // At once, or two that close together could each leave it to the other.
    this.#remove(agent);
    return 'not last';
  }

  join(call: Call): void {
    const { agent } = call.request as Request<'join'>;
    // One that joins again before its old connection is seen to end keeps its place.
    if (this.#leaver && this.#leaver === this.#joined.get(agent)) this.#leaver = call;
    const [first] = this.#joined.set(agent, call).values();
    if (first === call) call.tell?.(0);
  }

  /** The same agent may have joined again since, on a new connection. */
  cancel(call: Call): void {
    const { agent } = call.request as Request<'join'>;
    if (this.#joined.get(agent) === call) this.#remove(agent);
  }

  #remove(agent: string): void {
    this.#joined.delete(agent);
    const [first] = this.#joined.values();
    if (first) first.tell?.(0);
    else this.survey = undefined;
  }
}
