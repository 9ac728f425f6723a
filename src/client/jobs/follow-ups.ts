import type { FollowUps } from '../../ipc/calls.js';
import type { Handle } from '../handle.js';
import { Loads, Tree } from '../push/tree.js';
import type { PushOptions } from '../push-options.js';

/** What one run has pushed so far. It goes to the engine with the run's completion. */
export class RunPushes {
  readonly #handle: Handle;
  readonly #loads: Loads;
  readonly #chains: Uint8Array[] = [];

  constructor(handle: Handle) {
    this.#handle = handle;
    this.#loads = new Loads(handle);
  }

  /** `undefined` if there is none. */
  get followUps(): FollowUps | undefined {
    if (this.#chains.length === 0) return undefined;
    const loads = this.#loads.all.map(
      ({ queue, sizeBytes, delayedBytes }) => [queue.name, sizeBytes, delayedBytes > 0] as const,
    );
    return { loads, chains: this.#chains };
  }

  /** Returns the id. If it throws, it has added nothing. */
  add(queue: unknown, value: unknown, options: PushOptions | undefined): string {
    const handle = this.#handle;
    const tree = new Tree(handle, 'job.push', handle.targetOf('job.push', queue), value, options);
    this.#loads.addAll(tree.loads.all, 'job.push');
    const { records, firstId } = handle.session.producer.encodeAside(tree, tree.loads.sizeBytes);
    this.#chains.push(records);
    return firstId;
  }
}
