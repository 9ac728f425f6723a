/**
 * Whether a message fails through its own fault, or the setup's. Only a delivery can tell.
 *
 * The first five messages to fail after a delivery are taken to be at fault. Any other is at fault once something has been
 * delivered since it first failed. Until then a refused message is spared: it keeps its place in the queue, and the
 * forwarder searches for a message that the destination takes. Each round of that search tries the oldest message alone,
 * so that a mended setup gets everything in order, and then those that have not been refused yet.
 */
import { doubled } from '../../base/backoff.js';
import type { Message } from '../../base/message.js';
import { sizeOf } from '../../destinations/byte-writer.js';
import { BlockedError } from '../../destinations/contract.js';
import { RecordMessage } from '../messages.js';
import type { Fill } from './source.js';

const PRESUMED_MAX = 5;
/** The refused sends that end a round. They double from one round to the next. */
const ROUND_FIRST = 5;
const ROUND_MAX = 160;
/** The search goes no deeper, since the engine reads past every spared message for each batch. */
const SPARED_MAX = 10_000;
const SPARED_MAX_BYTES = 2 ** 27;
/** Enough to try the oldest message, a batch, and what was not refused of that batch. */
const ROUND_WHEN_FULL = 3;
/** Forgetting a failure costs only another try. */
const FAILURES_MAX = 100_000;
const OUTAGE_WAIT_FIRST_MS = 1000;
const OUTAGE_WAIT_MAX_MS = 30_000;

/** `presumed`: it is one of the first five. `proven`: something has been delivered since it failed. */
export type Fault = 'proven' | 'presumed' | 'unknown';
/** A message's first failure, and how many it has had. */
type Failures = {
  readonly deliveryCount: number;
  readonly isOutage: boolean;
  readonly isPresumed: boolean;
  count: number;
};

export class Culprits {
  /** Rises with each delivery. */
  deliveryCount = 0;
  /** By ticket. */
  readonly #failures = new Map<number, Failures>();
  /** By ticket, the size of each spared message, the one that was tried longest ago first. */
  readonly #spared = new Map<number, number>();
  /** Those whose first batch in doubt has been refused in this round. */
  #sparedEpochs: string[] = [];
  #sparedBytes = 0;
  #presumedCount = 0;
  #refusedSends = 0;
  #roundSends = ROUND_FIRST;
  #reason = '';

  get isSearching(): boolean {
    return this.#spared.size > 0;
  }

  get isRoundOver(): boolean {
    return this.#refusedSends >= (this.#isFull ? ROUND_WHEN_FULL : this.#roundSends);
  }

  get #isFull(): boolean {
    return this.#spared.size >= SPARED_MAX || this.#sparedBytes >= SPARED_MAX_BYTES;
  }

  /** What to take in place of `fill`. */
  narrow(fill: Fill): Fill {
    if (!this.isSearching) return fill;
    if (this.#refusedSends === 0) return { ...fill, lingerMs: 0, count: 1 };
    return { ...fill, lingerMs: 0, except: [...this.#spared.keys()], exceptEpochs: this.#sparedEpochs };
  }

  /** The five are shared with earlier forwarders, or a process that keeps restarting would bury five each time. */
  inherit(buriedInARow: number): void {
    if (this.deliveryCount === 0) this.#presumedCount = Math.max(this.#presumedCount, buriedInARow);
  }

  delivered(): void {
    this.deliveryCount++;
    this.#presumedCount = 0;
    if (!this.isSearching) return;
    // The oldest message went through, so it was the setup that had failed.
    if (this.#refusedSends === 0) for (const ticket of this.#spared.keys()) this.#failures.delete(ticket);
    this.#spared.clear();
    this.#sparedBytes = 0;
    this.startRound();
    this.#roundSends = ROUND_FIRST;
  }

  /** Notes a failure that came when `deliveryCount` was as given. In an outage no message is presumed to be at fault. */
  faultOf(message: Message, deliveryCount: number, isOutage = false): Fault {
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

  /** How long a message steps aside while it uses no attempts, which would otherwise lengthen its wait. */
  waitMsOf(message: Message): number {
    const count = this.#failures.get(RecordMessage.ticketOf(message))?.count ?? 1;
    return doubled(OUTAGE_WAIT_FIRST_MS, count, OUTAGE_WAIT_MAX_MS);
  }

  /** If the dead letter is retried, it is judged afresh. */
  buried(message: Message): void {
    this.#failures.delete(RecordMessage.ticketOf(message));
  }

  /** The messages that one send refused, and whose fault is unknown. */
  spare(messages: readonly Message[], reason: string): void {
    this.#refusedSends++;
    this.#reason = reason;
    for (const message of messages) {
      const ticket = RecordMessage.ticketOf(message);
      if (!this.#spared.has(ticket)) this.#sparedBytes += sizeOf(message);
      this.#spared.set(ticket, sizeOf(message));
    }
  }

  /** For a batch in doubt that was spared. The later ones of its epoch must wait behind it. */
  passOver(epoch: string): void {
    this.#sparedEpochs.push(epoch);
  }

  /** After any wait the setup may have been mended, so the oldest message goes first again. */
  startRound(): void {
    this.#refusedSends = 0;
    this.#sparedEpochs = [];
  }

  /** Returns what to report. The next round tries one spared message again, in case only the oldest is at fault. */
  endRound(): BlockedError {
    this.#roundSends = Math.min(ROUND_MAX, 2 * this.#roundSends);
    for (const [ticket, sizeBytes] of this.#spared) {
      this.#spared.delete(ticket);
      this.#sparedBytes -= sizeBytes;
      if (!this.#isFull) break;
    }
    return new BlockedError(`Every message is refused, so they are kept. Check the setup. ${this.#reason}`);
  }
}
