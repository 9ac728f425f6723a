/** Moves messages from the outbox into a folder, a batch at a time. Its caller holds the inlet's lock. */
import { performance } from '../../base/clock.js';
import { messageOf, type PlainError, toPlainError } from '../../base/errors.js';
import { printable, quote } from '../../base/text.js';
import { type Inlet, newReceipt } from '../../client/inlet/inlet.js';
import { type Claim, type Claims, type Failure, QUEUES_PER_LOOK, type Row } from './claims.js';
import { Shares } from './shares.js';

/** `more`: go on at once. `full`: messages wait for room in the store. */
export type Outcome = 'moved' | 'more' | 'full' | 'empty';

const ERROR_MAX_CHARACTERS = 1000;
/** Of the time between two looks, at most this counts against a claim. Whatever stopped this relay may have stopped its holder too. */
const COUNTED_GAP_MAX_MS = 2000;

export class Mover {
  /** Until a look has shown that the folder has none. */
  mayHaveClaim = false;
  readonly #inlet: Inlet;
  readonly #claims: Claims;
  readonly #shares: Shares;
  readonly #lostAfterMs: number;
  readonly #report: (error: PlainError) => void;
  #isStopping = false;
  /** As of the last look. */
  #isEmpty = false;
  /** Absent until it is asked for. */
  #receipt: Promise<number> | undefined;
  /** Of the last batch, to be noted in their rows. */
  #failures: Failure[] = [];
  /** For how long each claim of another folder has been seen with that beat. */
  #watched = new Map<number, Readonly<{ beat: number; silentMs: number }>>();
  #lookedAtMs = 0;
  /** The last queue of the last look, if there were more. */
  #after: string | undefined;
  /** Since the look that began with the first queue. */
  #hasMetFull = false;
  #hasMoved = false;

  constructor(inlet: Inlet, claims: Claims, lostAfterMs: number, report: (error: PlainError) => void) {
    this.#inlet = inlet;
    this.#claims = claims;
    this.#shares = new Shares(inlet);
    this.#lostAfterMs = lostAfterMs;
    this.#report = report;
  }

  /** From now on nothing is claimed or pushed. */
  stop(): void {
    this.#isStopping = true;
  }

  /** Deletes the last batch from the outbox, and pushes the next. `isPoll`: nothing suggests that there is one. */
  async move(isPoll: boolean): Promise<Outcome> {
    if (isPoll && this.#isEmpty && !(await this.#claims.hasMessages())) return 'empty';
    const after = this.#after;
    const { queues, claims } = await this.#look(after);
    this.#after = queues.length === QUEUES_PER_LOOK ? queues.at(-1) : undefined;
    if (after === undefined) this.#hasMetFull = this.#hasMoved = false;
    if (after === undefined && queues.length === 0) this.#shares.clear();
    this.#isEmpty = after === undefined && queues.length === 0 && !this.mayHaveClaim;
    if (this.#isStopping) return 'empty';
    const counts = this.#shares.of(queues);
    const roomyCount = [...counts.values()].filter((count) => count > 0).length;
    this.#hasMetFull ||= roomyCount < counts.size;

    if (claims.length > 0 || roomyCount > 0) {
      const receipt = await this.#lastReceipt();
      if (this.#isStopping) return 'empty';
      const batch = newReceipt();
      const askedAtMs = performance.now();
      const rows = await this.#step(receipt, claims, batch, counts);
      if (rows.length > 0) {
        if ((await this.#isStillOurs(batch, askedAtMs)) && this.#push(rows, batch)) return 'moved';
        this.#after = after; // The next step gives this claim up, and makes a better one.
        return 'more';
      }
    }
    this.#shares.noteRoom([]);
    // A pass that has moved something must not end with the last page.
    if (this.#after !== undefined || (after !== undefined && this.#hasMoved)) return 'more';
    return this.#hasMetFull ? 'full' : 'empty';
  }

  /** Leaves the folder with no claim: the last batch is deleted if it is in the store, and otherwise free for others. */
  async settle(): Promise<void> {
    if (!this.mayHaveClaim) return;
    const claims = this.#inlet.tryLock() ? (await this.#look(undefined)).claims : [];
    // A store that has just refused a batch may not be able to say its receipt again.
    const receipt = claims.length > 0 && (await this.#lastReceipt().catch(() => this.#inlet.lastReceipt()));
    // If closing has given up the lock meanwhile, the claim may be that of the folder's next relay.
    if (receipt && this.#inlet.isLocked) await this.#step(receipt, claims, undefined, new Map());
    this.mayHaveClaim = false;
  }

  /** After a failure. Lets another relay of the folder try, which may be able to reach the server. */
  resign(): void {
    this.#inlet.unlock();
    this.#receipt = undefined;
    this.#isEmpty = false;
    // While the server is away no relay can beat, so that time must not count against any.
    this.#watched.clear();
  }

  /** `claims` are those to end: this folder's, and those of folders that count as lost. */
  async #look(after: string | undefined): Promise<{ queues: string[]; claims: Claim[] }> {
    const gapMs = Math.min(performance.now() - this.#lookedAtMs, COUNTED_GAP_MAX_MS);
    const { queues, claims } = await this.#claims.look(after);
    this.#lookedAtMs = performance.now();
    const { folderId } = this.#inlet;
    this.mayHaveClaim = claims.some(({ folder }) => folder === folderId);
    const earlier = this.#watched;
    this.#watched = new Map();
    const ending = claims.filter(({ batch, beat, folder }) => {
      if (folder === folderId) return true;
      const seen = earlier.get(batch);
      const silentMs = seen?.beat === beat ? seen.silentMs + gapMs : 0;
      this.#watched.set(batch, { beat, silentMs });
      return silentMs >= this.#lostAfterMs;
    });
    return { queues, claims: ending };
  }

  async #step(
    receipt: number,
    released: Claim[],
    batch: number | undefined,
    counts: Map<string, number>,
  ): Promise<Row[]> {
    this.mayHaveClaim = true;
    const failures = this.#failures;
    // If this is lost, those rows fail again.
    this.#failures = [];
    return this.#claims.step({ receipt, released, failures, batch, counts });
  }

  /** A relay that has stood still may have been taken for lost. */
  async #isStillOurs(batch: number, sinceMs: number): Promise<boolean> {
    for (let sureAtMs = sinceMs; performance.now() - sureAtMs > this.#lostAfterMs / 2 && !this.#isStopping; ) {
      sureAtMs = performance.now();
      if (!(await this.#claims.beat(this.#claims.timeoutMs)).includes(batch)) return false;
    }
    return true;
  }

  #push(rows: readonly Row[], batch: number): boolean {
    if (this.#isStopping) return false;
    const obstacles = this.#inlet.push(rows, batch);
    if (!obstacles) {
      this.#hasMoved = true;
      this.#receipt = undefined;
      this.#lastReceipt().catch(() => {}); // The store syncs while the server is asked for more.
      this.#shares.noteRoom(new Set(rows.map(({ queue }) => queue)));
      return true;
    }
    for (const [{ queue, id }, thrown] of obstacles.unfit) {
      const error = messageOf(thrown).slice(0, ERROR_MAX_CHARACTERS);
      this.#failures.push({ queue, id, error });
      const message = `A message for ${quote(queue)} cannot be pushed, and stays in the outbox with its error: ${printable(error)}`;
      this.#report({ code: toPlainError(thrown, 'ERR_DECODE').code, message });
    }
    for (const [queue, shortage] of obstacles.full) {
      this.#shares.noteShortage(queue, shortage);
      const message = `Messages for ${quote(queue)} wait in the outbox. ${shortage.reason}`;
      if (shortage.count === 0) this.#report({ code: 'ERR_STORE_FULL', message });
    }
    return false;
  }

  #lastReceipt(): Promise<number> {
    this.#receipt ??= this.#inlet.lastReceipt();
    return this.#receipt;
  }
}
