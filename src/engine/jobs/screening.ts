import type { Block } from '../../wal/block.js';
import type { ConsumerState } from './consumer-state.js';
import { blameOf, groupSizeOf, type Place, patienceMs, suspicionOf } from './suspects.js';

/**
 * `solo`: hand it out as its process's prime suspect. `later`: go on with the jobs of its priority. `elsewhere`: go on
 * with any. `stop`: hand out no more.
 */
export type Placement = 'ordinary' | 'solo' | 'later' | 'elsewhere' | 'stop';

/** The consumers in this process that are running a suspect alone. */
function rivalsIn(pid: number, busy: Iterable<ConsumerState>): ConsumerState[] {
  return [...busy].filter((other) => other.pid === pid && other.leases[0]?.solo);
}

/** Whether the job has to run alone, while the consumer's process runs such a job of another queue. */
export function mustRunElsewhere(place: Place, consumer: ConsumerState, busy: Iterable<ConsumerState>): boolean {
  const { attempts, concurrency, pid, queue } = consumer;
  const suspicion = suspicionOf(place, attempts);
  if (suspicion === 0 || groupSizeOf(blameOf(place), suspicion, concurrency) > 1) return false;
  return rivalsIn(pid, busy).some((other) => other.queue !== queue);
}

/** Applies the rules of `suspects.ts` to one request for jobs. */
export class Screening {
  readonly #consumer: ConsumerState;
  readonly #busy: Iterable<ConsumerState>;
  readonly #steadyMs: number;
  /** How many of the consumer's first `#countedLength` leases have each suspicion or more. */
  readonly #counts: number[] = [];
  #countedLength = 0;
  #hasSolo = false;

  constructor(consumer: ConsumerState, busy: Iterable<ConsumerState>, steadyMs: number) {
    this.#consumer = consumer;
    this.#busy = busy;
    this.#steadyMs = steadyMs;
  }

  /** Whether the consumer runs a job alone, and gets no other yet. */
  isTaken(): boolean {
    const [first] = this.#consumer.leases;
    if (!first?.solo || first.isAccompanied || this.#consumer.isPull) return false;
    first.isAccompanied = this.#isOutOfPatience(suspicionOf(first, this.#consumer.attempts));
    return !first.isAccompanied;
  }

  /** For the block's next job, which has been through a death. */
  judge(block: Block): Placement {
    const { attempts, concurrency, isPull, leases, pid } = this.#consumer;
    const place = { block, index: block.next };
    const suspicion = suspicionOf(place, attempts);
    if (suspicion === 0) return 'ordinary';
    this.#count();
    const groupSize = groupSizeOf(blameOf(place), suspicion, concurrency);
    if (groupSize > 1) {
      const fits = !this.#hasSolo && (this.#counts[suspicion] ?? 0) < groupSize;
      return fits || this.#isOutOfPatience(suspicion) ? 'ordinary' : 'later';
    }
    // Another queue's suspect may run for long, and must not hold up this one's ordinary jobs.
    if (mustRunElsewhere(place, this.#consumer, this.#busy)) return 'elsewhere';
    const isOnlySuspect = rivalsIn(pid, this.#busy).length === 0 && !this.#counts[1];
    if (isOnlySuspect && (isPull || leases.length === 0)) return 'solo';
    if (this.#isOutOfPatience(suspicion)) return 'ordinary';
    return isPull ? 'later' : 'stop';
  }

  #count(): void {
    const { leases } = this.#consumer;
    for (; this.#countedLength < leases.length; this.#countedLength++) {
      const lease = leases[this.#countedLength];
      this.#hasSolo ||= lease.solo && !lease.isAccompanied;
      for (let suspicion = suspicionOf(lease, this.#consumer.attempts); suspicion > 0; suspicion--) {
        this.#counts[suspicion] = (this.#counts[suspicion] ?? 0) + 1;
      }
    }
  }

  #isOutOfPatience(suspicion: number): boolean {
    this.#consumer.heldBackAtMs ??= this.#steadyMs;
    return this.#steadyMs - this.#consumer.heldBackAtMs >= patienceMs(suspicion, this.#consumer.isPull);
  }
}
