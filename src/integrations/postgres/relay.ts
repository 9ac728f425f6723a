/** When a relay works: it waits for its turn on the folder, moves until the outbox is empty, sleeps, and closes. */
import { doubled, jittered } from '../../base/backoff.js';
import { clearInterval, performance, setInterval } from '../../base/clock.js';
import { Closable } from '../../base/closable.js';
import { type PlainError, SpillwayError } from '../../base/errors.js';
import { type CloseOptions, checkOptions, either, number, rule, TIMER_MAX_MS } from '../../base/options.js';
import { settledWithin } from '../../base/waiting.js';
import { Inlet } from '../../client/inlet/inlet.js';
import type { Store } from '../../client/store.js';
import { toSendError } from '../../destinations/postgres/send-error.js';
import { Bell } from './bell.js';
import { Claims } from './claims.js';
import { Mover, type Outcome } from './mover.js';
import type { Queryable } from './queryable.js';
import { Sleeper } from './sleeper.js';
import type { Tables } from './tables.js';

export interface RelayOptions {
  /** The longest time between two looks, where the server cannot wake the relay, as through PgBouncer. Default 100. */
  pollMs?: number;
  /** After this long without a sign of another folder's relay, its batch is taken over. Default 60,000. */
  lostAfterMs?: number;
}

export interface Relay extends AsyncDisposable {
  /** Stops, and takes up to `timeoutMs`, 1,000 by default, to tell the server what became of its last batch. */
  close(options?: CloseOptions): Promise<void>;
}

const RULES = {
  pollMs: number(1, TIMER_MAX_MS),
  lostAfterMs: either(
    number(1000, TIMER_MAX_MS),
    rule('Infinity', (value) => value === Infinity),
  ),
};
/** With a bell, looks are only for claims of other folders, and for rows that were changed by hand. */
const SLOW_POLL_MS = 1000;
/** Without one, waits double up to this. They go on to `pollMs` only after five seconds of nothing. */
const QUICK_POLL_MS = 20;
const QUICK_POLLS = 250;
const FULL_POLL_MS = 100;
const STANDBY_MS = 100;
const BEAT_MS = 1000;
const BEAT_TIMEOUT_MS = 5000;
const RETRY_FIRST_MS = 50;
const RETRY_MAX_MS = 1000;
/** A request that takes longer is given up. The limit doubles each time in a row, for a large message on a slow link. */
const TIMEOUT_FIRST_MS = 15_000;
const TIMEOUT_MAX_MS = 240_000;
const REPORT_EVERY_MS = 10_000;

export class RelayLoop extends Closable implements Relay {
  readonly #inlet: Inlet;
  readonly #claims: Claims;
  readonly #mover: Mover;
  readonly #bell: Bell;
  readonly #pollMs: number;
  readonly #beats: NodeJS.Timeout;
  readonly #running: Promise<void>;
  /** For a relay that waits for messages, and for one that waits for anything else, which only closing cuts short. */
  readonly #idle = new Sleeper();
  readonly #pause = new Sleeper();
  readonly #reportedAtMs = new Map<string, number>();
  readonly #onEnd: (() => void)[];
  #state: 'running' | 'closing' | 'closed' = 'running';
  #isBeating = false;
  #failureCount = 0;
  /** Looks that have found nothing since the last sign of a push. */
  #emptyCount = 0;
  #isPolling = false;

  constructor(pool: Queryable, tables: Tables, store: Store, options: RelayOptions, onEnd: () => void) {
    super();
    checkOptions('relay', options, RULES);
    const { pollMs = 100, lostAfterMs = 60_000 } = options;
    this.#pollMs = pollMs;
    this.#onEnd = [onEnd];
    this.#inlet = new Inlet(store, tables.id);
    this.#claims = new Claims(pool, tables, this.#inlet.folderId, this.#inlet.maxMessageBytes);
    this.#claims.timeoutMs = TIMEOUT_FIRST_MS;
    this.#mover = new Mover(this.#inlet, this.#claims, lostAfterMs, (error) => this.#report(error));
    this.#bell = new Bell(pool, tables, () => this.#idle.wake());
    this.#inlet.addReader((ended) => {
      this.#onEnd.push(ended);
      return { finish: (timeoutMs) => this.close({ timeoutMs }) };
    });
    this.#beats = setInterval(() => this.#beat(), Math.min(BEAT_MS, lostAfterMs / 4));
    this.#running = this.#run();
  }

  /** This thread has pushed, so a commit is likely to follow. A relay that polls starts again with short waits. */
  expectCommit(): void {
    if (this.#isPolling && this.#emptyCount > 2) this.#idle.wake();
    this.#emptyCount = 0;
  }

  protected async shutDown(timeoutMs: number): Promise<void> {
    this.#state = 'closing';
    this.#mover.stop();
    this.#idle.wake();
    this.#pause.wake();
    // With no claim there is nothing to wait for, even if a look hangs.
    const settled = this.#mover.mayHaveClaim ? this.#running : undefined;
    await settledWithin(Promise.all([settled, this.#bell.close()]), timeoutMs);
    this.#state = 'closed';
    this.#pause.wake();
    clearInterval(this.#beats);
    this.#bell.hangUp();
    this.#inlet.unlock();
    for (const end of this.#onEnd) end();
  }

  async #run(): Promise<void> {
    // The caller may still be setting its queues' limits, schemas and listeners.
    await this.#pause.sleep(0);
    while (this.#state === 'running') {
      try {
        await (this.#inlet.tryLock() ? this.#moveUntilClosing() : this.#standBy());
      } catch (error) {
        await this.#recover(error);
      }
    }
    while (this.#state === 'closing' && this.#mover.mayHaveClaim) {
      await this.#mover.settle().catch(() => this.#pause.sleep(RETRY_FIRST_MS));
    }
  }

  #standBy(): Promise<void> {
    this.#mover.mayHaveClaim = false;
    this.#bell.hangUp();
    return this.#pause.sleep(STANDBY_MS);
  }

  async #moveUntilClosing(): Promise<void> {
    for (let movedCount = 0; this.#state === 'running'; ) {
      const outcome = await this.#moveInTime();
      this.#failureCount = 0;
      if (outcome === 'moved') {
        this.#emptyCount = 0;
        if (++movedCount > 1) this.#bell.disarm();
      } else if (outcome !== 'more') {
        movedCount = 0;
        await this.#rest(outcome === 'full');
      }
    }
  }

  async #moveInTime(): Promise<Outcome> {
    const startedAtMs = performance.now();
    const claims = this.#claims;
    try {
      const outcome = await this.#mover.move(this.#isPolling);
      claims.timeoutMs = TIMEOUT_FIRST_MS;
      return outcome;
    } catch (error) {
      const hasTimedOut = performance.now() - startedAtMs >= claims.timeoutMs;
      if (hasTimedOut) claims.timeoutMs = Math.min(2 * claims.timeoutMs, TIMEOUT_MAX_MS);
      throw error;
    }
  }

  async #rest(waitsForRoom: boolean): Promise<void> {
    const alarm = await this.#bell.arm();
    if (alarm === 'set') return;
    this.#isPolling = alarm === 'none';
    const pollMs = ++this.#emptyCount > QUICK_POLLS ? this.#pollMs : Math.min(QUICK_POLL_MS, this.#pollMs);
    const waitMs = doubled(1, this.#emptyCount, this.#isPolling ? pollMs : FULL_POLL_MS);
    await this.#idle.sleep(this.#isPolling || waitsForRoom ? waitMs : SLOW_POLL_MS);
  }

  async #recover(error: unknown): Promise<void> {
    if (this.#state !== 'running') return;
    const { code, message } = error instanceof SpillwayError ? error : toSendError(error, false);
    this.#report({ code, message: `Messages wait in the outbox. ${message}` });
    // So that other folders get the messages that this one cannot take.
    this.#bell.disarm();
    await this.#mover.settle().catch(() => {});
    this.#mover.resign();
    if (this.#state !== 'running') return;
    await this.#pause.sleep(jittered(doubled(RETRY_FIRST_MS, ++this.#failureCount, RETRY_MAX_MS)));
  }

  /** Goes on while the store is stalled or its disk is full, since the batch may be in there. */
  #beat(): void {
    if (!this.#mover.mayHaveClaim || this.#isBeating || this.#inlet.isLost) return;
    this.#isBeating = true;
    // Also a wait for a connection must not hold up the next.
    void settledWithin(this.#claims.beat(BEAT_TIMEOUT_MS), BEAT_TIMEOUT_MS).then(() => {
      this.#isBeating = false;
    });
  }

  /** One of each code in a while, however many queues or rows have that trouble. */
  #report(error: PlainError): void {
    const nowMs = performance.now();
    if (nowMs - (this.#reportedAtMs.get(error.code) ?? -Infinity) < REPORT_EVERY_MS) return;
    this.#reportedAtMs.set(error.code, nowMs);
    this.#inlet.report(error);
  }
}
