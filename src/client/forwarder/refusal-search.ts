/**
 * The search for a message that the destination takes, while it refuses one after another.
 *
 * A refused message that may not be at fault is spared: it keeps its place in the queue. The search goes in rounds. Each
 * first sends the oldest message alone, so that order holds if the setup has been mended, and then messages that have not
 * been refused yet. Any delivery ends the search.
 */
import type { Message } from '../../base/message.js';
import { sizeOf } from '../../destinations/byte-writer.js';
import { BlockedError } from '../../destinations/contract.js';
import { RecordMessage } from '../messages.js';
import type { Fill } from './source.js';

/** A round ends after this many refused sends. The number doubles with each round. */
const ROUND_SENDS_FIRST = 5;
const ROUND_SENDS_MAX = 160;
/** The engine has to skip every spared message for each batch, so their number is limited. */
const SPARED_MAX = 10_000;
const SPARED_MAX_BYTES = 2 ** 27;
/** At that limit, a round has one send each for the oldest message, a batch, and what was not refused of that batch. */
const ROUND_SENDS_AT_LIMIT = 3;

export class RefusalSearch {
  /** The size of each spared message by its ticket, in the order in which they were spared. */
  readonly #spared = new Map<number, number>();
  #sparedBytes = 0;
  /** The epochs that this round skips: see `passOver`. */
  #skippedEpochs: string[] = [];
  #refusedSends = 0;
  #roundSends = ROUND_SENDS_FIRST;
  #lastReason = '';
  /** How many messages of the last refused send were not named. They go next, without new ones that may be refused too. */
  #restCount = 0;

  get isSearching(): boolean {
    return this.#spared.size > 0;
  }

  get isRoundOver(): boolean {
    return this.#refusedSends >= (this.#isAtLimit ? ROUND_SENDS_AT_LIMIT : this.#roundSends);
  }

  get #isAtLimit(): boolean {
    return this.#spared.size >= SPARED_MAX || this.#sparedBytes >= SPARED_MAX_BYTES;
  }

  /** Changes the request for the next batch so that it gets the messages which the round tries next. */
  narrow(fill: Fill): Fill {
    if (!this.isSearching) return fill;
    if (this.#refusedSends === 0) return { ...fill, lingerMs: 0, count: 1 };
    const count = Math.min(fill.count, this.#restCount || Infinity);
    return { ...fill, count, lingerMs: 0, except: [...this.#spared.keys()], exceptEpochs: this.#skippedEpochs };
  }

  /** Counts one refused send, and skips its messages from now on. */
  spare(messages: readonly Message[], reason: string, restCount: number): void {
    this.#refusedSends++;
    this.#restCount = restCount;
    this.#lastReason = reason;
    for (const message of messages) {
      const ticket = RecordMessage.ticketOf(message);
      if (!this.#spared.has(ticket)) this.#sparedBytes += sizeOf(message);
      this.#spared.set(ticket, sizeOf(message));
    }
  }

  /** A batch in doubt was spared. The batches of one epoch must arrive in order, so the round skips its later ones too. */
  passOver(epoch: string): void {
    this.#skippedEpochs.push(epoch);
  }

  /** Call this after any wait, during which the setup may have been mended. */
  startRound(): void {
    this.#refusedSends = 0;
    this.#skippedEpochs = [];
  }

  /** Returns the error to report. One spared message gets another try, since it may pass where the oldest does not. */
  endRound(): BlockedError {
    this.#roundSends = Math.min(ROUND_SENDS_MAX, 2 * this.#roundSends);
    for (const [ticket, sizeBytes] of this.#spared) {
      this.#spared.delete(ticket);
      this.#sparedBytes -= sizeBytes;
      if (!this.#isAtLimit) break;
    }
    return new BlockedError(`Every message is refused, so they are kept. Check the setup. ${this.#lastReason}`);
  }

  /** After a delivery. If that was of the oldest message, the setup had been at fault: returns the spared tickets then. */
  protected endSearch(): number[] {
    const cleared = this.#refusedSends === 0 ? [...this.#spared.keys()] : [];
    this.#spared.clear();
    this.#sparedBytes = 0;
    this.#roundSends = ROUND_SENDS_FIRST;
    this.startRound();
    return cleared;
  }
}
