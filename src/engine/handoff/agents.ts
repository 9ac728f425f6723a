/** The open stores that have a `handoff`. The first takes parcels in, and the last to close hands over. */
import type { HandoffStats } from '../../base/stats.js';
import type { Call, Request } from '../../ipc/calls.js';

export class Agents {
  /** What the first has last seen in the place. */
  survey: HandoffStats | undefined;
  /** Each is here for as long as its `join` waits. */
  readonly #joined = new Map<string, Call>();

  get count(): number {
    return this.#joined.size;
  }

  has(agent: string): boolean {
    return this.#joined.has(agent);
  }

  join(call: Call): void {
    this.#joined.set((call.request as Request<'join'>).agent, call);
    if (this.#joined.size === 1) call.tell?.(0);
  }

  /** The same agent may have joined again since, on a new connection. */
  cancel(call: Call): void {
    const { agent } = call.request as Request<'join'>;
    if (this.#joined.get(agent) === call) this.remove(agent);
  }

  remove(agent: string): void {
    this.#joined.delete(agent);
    const [first] = this.#joined.values();
    if (first) first.tell?.(0);
    else this.survey = undefined;
  }
}
