/**
 * Makes one thread's pushes durable. The quick way is one synced write to its lane's journal. The engine's next commit
 * does for whatever the journal cannot take or is slow with, and it is the engine that says why a flush has failed.
 */
import { clearTimeout, performance, setTimeout } from '../../base/clock.js';
import { SpillwayError } from '../../base/errors.js';
import { deferred, settledWithin } from '../../base/waiting.js';
import type { EngineClient } from '../../ipc/client.js';
import type { Journal } from '../../ring/journal.js';
import type { Producer } from '../../ring/producer.js';

/** The journal is written on Node's thread pool, which the application may have filled. */
const ASK_ENGINE_AFTER_MS = 20;
const CHECK_FILES_EVERY_MS = 100;
const RETRY_JOURNAL_MS = 1000;
const CLOSE_WAIT_MS = 500;

export class Flusher {
  readonly #folder: string;
  readonly #producer: Producer;
  readonly #client: EngineClient;
  readonly #journal: Journal;
  /** The journal's work that is under way. It never rejects. */
  #journaling: Promise<void> | undefined;
  #journalAtMs = 0;
  #checkAtMs = 0;
  #flushing: Promise<unknown> | undefined;
  #nextFlush: Promise<void> | undefined;
  /** Closing cuts off the flushes that still wait, but if the lane was drained by then they have succeeded. */
  #hasClosedDrained = false;
  /** A flush has told of every loss up to this position of the lane. */
  #reportedPosition: number;

  constructor(folder: string, producer: Producer, client: EngineClient) {
    this.#folder = folder;
    this.#producer = producer;
    this.#client = client;
    this.#journal = producer.newJournal();
    this.#reportedPosition = producer.position;
  }

  /** Everyone who asks while one flush is under way, or in the same run of microtasks, shares the next. */
  flush(): Promise<void> {
    if (this.#nextFlush) return this.#nextFlush;
    const from = this.#reportedPosition;
    if (this.#isDrained() && !this.#producer.hasLostAfter(from)) return Promise.resolve();
    const { promise, resolve, reject } = deferred();
    const start = (): void => {
      this.#nextFlush = undefined;
      this.#flushing = this.#makeDurable(from, this.#producer.position)
        .then(resolve, reject)
        .then(() => {
          this.#flushing = undefined; // A promise keeps its caller's async context alive.
        });
    };
    this.#nextFlush = promise;
    (this.#flushing ?? Promise.resolve()).then(start);
    return promise;
  }

  /** For a store that closes: throws if pushes were lost and no flush has said so. */
  checkNothingLost(): void {
    if (this.#producer.hasLostAfter(this.#reportedPosition)) throw this.#lossError();
  }

  /** Keeps the lane until its journal is written, or a late write could undo one of the next holder's. */
  closeLane(): Promise<void> {
    this.#hasClosedDrained = this.#isDrained();
    this.#journalAtMs = Infinity;
    const close = (): Promise<void> => {
      this.#producer.close();
      return this.#journal.close();
    };
    return settledWithin(this.#journaling?.then(close) ?? close(), CLOSE_WAIT_MS);
  }

  #makeDurable(from: number, to: number): Promise<void> {
    const writing = this.#mayJournal(from) && this.#journal.write(to);
    if (!writing) return this.#askEngine(from, to);
    return new Promise((resolve, reject) => {
      const askEngine = (): void => void this.#askEngine(from, to).then(resolve, reject);
      const timer = setTimeout(askEngine, ASK_ENGINE_AFTER_MS);
      const end = (outcome: () => void): void => {
        this.#journaling = undefined;
        clearTimeout(timer);
        outcome();
      };
      this.#journaling = writing.then(
        () => end(this.#producer.hasLostAfter(from) || !this.#journal.isCurrent ? askEngine : resolve),
        () => {
          this.#dropJournal();
          end(askEngine);
        },
      );
    });
  }

  #mayJournal(from: number): boolean {
    const nowMs = performance.now();
    if (this.#journaling || nowMs < this.#journalAtMs) return false;
    // Writing to a deleted file succeeds.
    if (nowMs >= this.#checkAtMs) {
      this.#checkAtMs = nowMs + CHECK_FILES_EVERY_MS;
      if (this.#client.checkFolder() && !this.#journal.isInPlace()) {
        this.#dropJournal();
        return false;
      }
    }
    return !this.#producer.refusal() && !this.#producer.hasLostAfter(from);
  }

  #dropJournal(): void {
    this.#journalAtMs = Math.max(this.#journalAtMs, performance.now() + RETRY_JOURNAL_MS);
    this.#journal.close().catch(() => {});
  }

  async #askEngine(from: number, to: number): Promise<void> {
    try {
      await this.#client.call('flush', {});
    } catch (error) {
      if (!this.#hasClosedDrained) throw error;
    }
    if (!this.#producer.isTakenUpTo(to)) {
      this.#producer.announceAgain();
      throw this.#lossError();
    }
    this.#reportedPosition = Math.max(this.#reportedPosition, to);
    if (this.#producer.hasLostAfter(from)) throw this.#lossError();
  }

  #isDrained(): boolean {
    return this.#producer.isTakenUpTo(this.#producer.position) && !this.#client.isCutOff;
  }

  #lossError(): SpillwayError {
    return new SpillwayError(
      'ERR_DAMAGED',
      `Some of what this thread pushed since its last flush was damaged in ${this.#folder} before it could be stored. ` +
        'Push those messages again.',
    );
  }
}
