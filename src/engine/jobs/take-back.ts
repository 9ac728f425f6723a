/** Takes prefetched jobs back from their consumers, so that prefetching never keeps a job from running. */
import { expiresAt, priorityAt } from '../../ring/envelope.js';
import type { Block } from '../../wal/block.js';
import type { Context } from '../context.js';
import type { ConsumerState } from './consumer-state.js';
import type { JobLeases } from './leases.js';
import { mustRunElsewhere } from './screening.js';
import type { Place } from './suspects.js';

/** An offer that a consumer with a free slot has not started by now is sitting on a blocked thread. */
const STALE_OFFER_MS = 20;
/** While others have equally urgent work to get on with, an offer may wait this long. */
const OVERTAKEN_OFFER_MS = 250;

function priorityOf({ block, index }: Place): number {
  return priorityAt(block.region, block.offsets[index]);
}

function expiryOf({ block, index }: Place): number {
  return expiresAt(block.region, block.offsets[index]);
}

export class TakeBack {
  readonly #context: Context;
  readonly #leases: JobLeases;

  constructor(context: Context, leases: JobLeases) {
    this.#context = context;
    this.#leases = leases;
  }

  /** Takes back offers that would keep a more urgent job waiting, that have expired, or whose queue is paused. */
  overtaken(consumers: Iterable<ConsumerState> = this.#leases.busy): void {
    for (const consumer of consumers) if (this.#leases.hasOffers(consumer)) this.#overtakenOf(consumer);
  }

  /** Takes back what other consumers are too slow to start and, if nothing else waits, half of their prefetched jobs. */
  forConsumer(asker: ConsumerState): void {
    const { queue } = asker;
    const isIdle = queue.waitingCount === 0;
    if (isIdle && asker.leases.length >= asker.concurrency) return;
    for (const other of this.#leases.consumersOf(queue)) {
      if (other === asker || !this.#leases.hasOffers(other)) continue;
      if (this.#isSittingOnOffers(other, asker, isIdle)) {
        other.lostGrantCount++;
        this.#leases.withdraw(other);
      } else if (isIdle) {
        const keptCount = other.concurrency + Math.floor(Math.max(0, other.leases.length - other.concurrency) / 2);
        this.#leases.withdraw(other, (_, position) => position >= keptCount);
      }
    }
  }

  #overtakenOf(consumer: ConsumerState): void {
    const { queue, leases } = consumer;
    if (queue.row.paused) {
      this.#leases.withdraw(consumer);
      return;
    }
    // The last offer is the least urgent, since this runs before each grant.
    const urgency = this.#priorityAhead(consumer, priorityOf(leases[leases.length - 1]));
    if (urgency !== undefined) this.#leases.withdraw(consumer, (lease) => priorityOf(lease) > urgency);
    const { nowMs } = this.#context;
    if (consumer.expiryAt > nowMs) return;
    this.#leases.withdraw(consumer, (lease) => expiryOf(lease) <= nowMs);
    consumer.expiryAt = Math.min(...leases.map(expiryOf).filter((at) => at > nowMs));
  }

  /** The most urgent waiting priority that goes ahead of `priority`, without the suspects that this consumer may not run. */
  #priorityAhead(consumer: ConsumerState, priority: number): number | undefined {
    const { queue } = consumer;
    const { backlog } = queue;
    const passedOver: Place[] = [];
    let ahead = queue.priorityAhead(priority);
    for (; ahead !== undefined; ahead = queue.priorityAhead(priority)) {
      const block = backlog.front() as Block;
      const place = { block, index: block.next };
      if (!mustRunElsewhere(place, consumer, this.#leases.busy)) break;
      passedOver.push(place);
      backlog.hold(block, place.index);
    }
    for (const { block, index } of passedOver) backlog.release(block, index);
    return ahead;
  }

  #isSittingOnOffers({ leases, lostGrantCount }: ConsumerState, asker: ConsumerState, someoneIsIdle: boolean): boolean {
    const oldest = leases.find((lease) => this.#leases.isOffered(lease));
    if (!oldest) return false;
    // Each loss doubles the time allowed, or two lagging threads could take a job from each other for ever.
    const waitedMs = (this.#context.steadyMs - oldest.offeredAtMs) / 2 ** lostGrantCount;
    if (waitedMs <= STALE_OFFER_MS) return false;
    if (someoneIsIdle || waitedMs > OVERTAKEN_OFFER_MS) return true;
    return this.#priorityAhead(asker, priorityOf(oldest) + 1) === undefined;
  }
}
