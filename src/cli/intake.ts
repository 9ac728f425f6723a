/** Has a store take backlogs in, round by round, and knows when there is nothing more that it can take. */
import { setTimeout as sleep } from 'node:timers/promises';
import type { Agent } from '../client/handoff/agent.js';
import { type Holdings, SILENT_MS } from '../client/handoff/holdings.js';
import { Store } from '../client/store.js';
import { CommandError, type Flags } from './command.js';
import { note } from './output.js';

export const MAX_BYTES_FLAG: Flags = { 'max-bytes N': "Change the store's cap, for good, to take more in" };

/** Between rounds that only wait, for the place or for another store. */
const PAUSE_MS = 1000;

export class Intake {
  /** Whether no round is under way. */
  isResting = true;
  /** Whether the last round left something for lack of room. */
  isFull = false;
  readonly #store: Store;
  readonly #giveUpMs: number;
  readonly #afterRound: () => Promise<void>;
  #isDone = false;
  #failure: unknown;
  #failingSinceMs = Infinity;
  /** Of the store's holds, after the last round. It changes with all that is taken in, between rounds too. */
  #revision: number | undefined;
  /** The parcels that other stores hold, as they were first seen. */
  readonly #watched = new Map<string, Readonly<{ generation: number | undefined; sinceMs: number }>>();

  constructor(store: Store, giveUpMs: number, afterRound: () => Promise<void> = async () => {}) {
    this.#store = store;
    this.#giveUpMs = giveUpMs;
    this.#afterRound = afterRound;
  }

  /** Whether the last round found nothing to take or to wait for. Throws if it has given up. */
  get isDone(): boolean {
    if (this.#failure) throw this.#failure;
    return this.#isDone;
  }

  /** Call it when the store has as much room as it will get. A round may be long, so the caller does not wait for it. */
  start(): void {
    this.isResting = false;
    this.#round()
      .catch((error) => {
        this.#failure = error;
      })
      .finally(() => {
        this.isResting = true;
      });
  }

  async #round(): Promise<void> {
    const store = this.#store;
    const startMs = performance.now();
    const { handoff } = await store.stats({ maxQueues: 1 });
    const taken = await (Store.agentOf(store) as Agent).takeNow();
    if (!taken && handoff) throw new CommandError('ERR_IN_USE', `Another process takes backlogs into ${store.path}.`);
    if (!taken) return;
    if (taken.hasFailed) return this.#bearFailure(startMs);
    this.#failingSinceMs = Infinity;
    await this.#afterRound();
    const { holds, hasRoom } = taken.holdings;
    const isUnchanged = holds.revision === this.#revision;
    this.#revision = holds.revision;
    this.isFull = !hasRoom || holds.list.length > 0;
    const mustWait = this.#watch(taken.holdings, startMs) && hasRoom;
    this.#isDone = isUnchanged && !mustWait;
    if (isUnchanged && mustWait) await sleep(PAUSE_MS);
  }

  async #bearFailure(startMs: number): Promise<void> {
    // Silence counts only while the place can be reached.
    this.#watched.clear();
    this.#failingSinceMs = Math.min(this.#failingSinceMs, startMs);
    if (performance.now() - this.#failingSinceMs < this.#giveUpMs) return sleep(PAUSE_MS);
    throw new CommandError('ERR_HANDOFF', `Gave up taking backlogs in. Keep ${this.#store.path}, and run this again.`);
  }

  /** Whether some parcel's holder has neither shown that it lives, nor been silent for long enough to count as dead. */
  #watch(holdings: Holdings, lookedAtMs: number): boolean {
    let isAnyInDoubt = false;
    for (const { id, manifest, generations } of holdings.parcels.values()) {
      if (manifest.holder === null || holdings.holdOn(id)) continue;
      const generation = generations.at(-1);
      const first = this.#watched.get(id) ?? { generation, sinceMs: performance.now() };
      if (!this.#watched.has(id)) note(`Another store holds ${id}. Waiting up to a minute to see whether it lives.`);
      this.#watched.set(id, first);
      isAnyInDoubt ||= first.generation === generation && lookedAtMs - first.sinceMs < SILENT_MS;
    }
    return isAnyInDoubt;
  }
}
