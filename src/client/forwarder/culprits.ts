/**
 * Whether a message has failed through its own fault, or because the setup is broken and every message would fail.
 *
 * A message is at fault if another has been delivered since it first failed. The first five to fail in a row are presumed
 * to be, so that a lone bad message need not wait for that proof. For any others, the forwarder searches for it.
 */
import { doubled } from '../../base/backoff.js';
import type { Message } from '../../base/message.js';
import { RecordMessage } from '../messages.js';
import { RefusalSearch } from './refusal-search.js';

const PRESUMED_MAX = 5;
/** Forgetting a failure costs only another try. */
const FAILURES_MAX = 100_000;
const WAIT_FIRST_MS = 1000;
const WAIT_MAX_MS = 30_000;

/** How a message first failed, and how often it has. */
type Failure = Readonly<{ deliveryCount: number; isOutage: boolean; isPresumed: boolean }> & { count: number };

export class Culprits extends RefusalSearch {
  /** Rises with each delivery. */
  deliveryCount = 0;
  /** By ticket. */
  readonly #failures = new Map<number, Failure>();
  #presumedCount = 0;

  /** Counts what earlier forwarders buried, or a process that keeps restarting would bury five messages each time. */
  inherit(buriedInARow: number): void {
    if (this.deliveryCount === 0) this.#presumedCount = Math.max(this.#presumedCount, buriedInARow);
  }

  delivered(): void {
    this.deliveryCount++;
    this.#presumedCount = 0;
    if (this.isSearching) for (const ticket of this.endSearch()) this.#failures.delete(ticket);
  }

  /** Notes a failure of a send that began at `deliveryCount`. In an outage no message is presumed to be at fault. */
  faultOf(message: Message, deliveryCount: number, isOutage = false): 'proven' | 'presumed' | 'unknown' {
    const ticket = RecordMessage.ticketOf(message);
    let first = this.#failures.get(ticket);
    // An outage says nothing about a refusal that comes later.
    if (!first || (first.isOutage && !isOutage)) {
      if (this.#failures.size >= FAILURES_MAX) this.#failures.clear();
      first = { deliveryCount, isOutage, isPresumed: !isOutage && this.#presumedCount++ < PRESUMED_MAX, count: 0 };
      this.#failures.set(ticket, first);
    }
    first.count++;
    return first.deliveryCount < this.deliveryCount ? 'proven' : first.isPresumed ? 'presumed' : 'unknown';
  }

  /** The backoff of a message whose fault is unknown. It uses up no attempts, so its failures are counted here. */
  waitMsOf(message: Message): number {
    return doubled(WAIT_FIRST_MS, this.#failures.get(RecordMessage.ticketOf(message))?.count ?? 1, WAIT_MAX_MS);
  }

  /** Forgets a dead letter, so that it is judged afresh if it is retried. */
  buried(message: Message): void {
    this.#failures.delete(RecordMessage.ticketOf(message));
  }
}
