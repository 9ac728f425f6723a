/** One `open` with a `handoff`: it takes parcels in while it is the folder's first, and hands over if it closes last. */
import { randomBytes } from 'node:crypto';
import { doubled } from '../../base/backoff.js';
import { clearInterval, clearTimeout, performance, setInterval, setTimeout } from '../../base/clock.js';
import { codeOf, messageOf, SpillwayError } from '../../base/errors.js';
import { quote } from '../../base/text.js';
import { settledWithin, sleep } from '../../base/waiting.js';
import type { Flaw } from '../../handoff/objects.js';
import type { Place } from '../../handoff/place.js';
import { Requests } from '../../handoff/requests.js';
import { Shelf, statsOf, totalsOf } from '../../handoff/shelf.js';
import type { BackgroundCall } from '../../ipc/client.js';
import type { Session } from '../session.js';
import { Holdings, Overtaken, RENEW_EVERY_MS } from './holdings.js';
import { Leaver } from './leaver.js';
import { Taker } from './taker.js';

const LOOK_EVERY_MS = 30_000;
/** While a parcel waits for room. */
const PAUSE_FIRST_MS = 20;
const PAUSE_MAX_MS = 2000;
const RETRY_MS = 200;
/** Of the time for handing over. */
const CHANGE_WAIT_SHARE = 1 / 4;
const FLAWS_TOLD_MAX = 10;
const FLAWS: Record<Flaw, string> = {
  damaged: 'is damaged, and is left where it is',
  foreign: "is not Spillway's, and is left where it is",
  newer: 'is from a newer release, and is left where it is',
  missing: 'is missing',
};

export type Handover = Readonly<{ handedOff: number; handoffError?: SpillwayError }>;

export class Agent {
  /** For the command. With `false`, the close lets go of the parcels, and the store keeps its messages. */
  handsOver = true;
  readonly #session: Session;
  readonly #requests: Requests;
  readonly #holdings: Holdings;
  readonly #taker: Taker;
  readonly #leaver: Leaver;
  readonly #joined: BackgroundCall<never>;
  readonly #renewals: NodeJS.Timeout;
  #isFirst = false;
  #isClosing = false;
  #isRenewing = false;
  #timer: NodeJS.Timeout | undefined;
  #working: Promise<void> | undefined;
  #lookAtMs = 0;
  #idleCount = 0;
  #failureCount = 0;
  #lastError: string | null = null;
  #toldFlaws = new Set<string>();
  #toldSurvey = '';

  constructor(session: Session, place: Place) {
    const { client } = session;
    const agent = randomBytes(8).toString('hex');
    this.#session = session;
    this.#requests = new Requests(place);
    const shelf = new Shelf(this.#requests);
    this.#holdings = new Holdings(client, agent, shelf, (id) => {
      const why = 'since this one had not reached the place for a minute. Some of its messages may come twice';
      this.#report(`Another store has taken over the backlog ${id} in ${place.description}, ${why}.`);
    });
    this.#taker = new Taker(client, shelf, this.#holdings, (message) => this.#report(message));
    this.#leaver = new Leaver(client, agent, shelf, this.#holdings);
    this.#joined = client.callInBackground('join', { agent }, false, () => this.#becomeFirst());
    client.onConnect.add(this.#awaitWord);
    this.#renewals = setInterval(() => void this.#renew(), RENEW_EVERY_MS / 3).unref();
  }

  /** For the command. Looks and takes in now. `undefined` if another agent of the folder does that. */
  async takeNow(): Promise<Readonly<{ holdings: Holdings; hasFailed: boolean }> | undefined> {
    await this.#working;
    if (!this.#isFirst) return undefined;
    this.#lookAtMs = 0;
    this.#start();
    await this.#working;
    return { holdings: this.#holdings, hasFailed: this.#failureCount > 0 };
  }

  /** At the start of a close. */
  stopTaking(): void {
    this.#isClosing = true;
    this.#taker.stop();
    clearTimeout(this.#timer);
  }

  /** Never rejects. `deadlineMs` is on the steady clock. */
  async leave(deadlineMs: number): Promise<Handover> {
    const { client, producer, readers } = this.#session;
    // A claim that was cut off could still arrive, and then the parcel would wait a minute for a store that has gone.
    await settledWithin(this.#holdings.changing, (deadlineMs - performance.now()) * CHANGE_WAIT_SHARE);
    this.#requests.refuse();
    await this.#working;
    this.#requests.insistUntil(deadlineMs);
    try {
      for (let count = 1; ; count++) {
        try {
          // Another `open` of this thread may have readers.
          if (this.handsOver) await this.#leaver.leave(readers.size > 0 ? -1 : producer.holder);
          else if (this.#isFirst) await this.#leaver.releaseAll();
          return { handedOff: this.#leaver.handedOffCount };
        } catch (error) {
          const pauseMs = Math.min(doubled(RETRY_MS, count, PAUSE_MAX_MS), deadlineMs - performance.now());
          if (pauseMs < RETRY_MS || client.isCutOff || codeOf(error) === 'ERR_DAMAGED') return this.#failed(error);
          await sleep(pauseMs);
        }
      }
    } finally {
      clearInterval(this.#renewals);
      this.#requests.refuse();
      client.onConnect.delete(this.#awaitWord);
      this.#joined.cancel();
    }
  }

  #failed(cause: unknown): Handover {
    const handedOff = this.#leaver.handedOffCount;
    const outcome = handedOff > 0 ? 'The backlog was handed over, and may wait a minute' : 'Nothing was handed over';
    const message = `${outcome}: ${messageOf(cause)}`;
    this.#report(message);
    return { handedOff, handoffError: new SpillwayError('ERR_HANDOFF', message, { cause }) };
  }

  /** A new engine says anew who is first. */
  readonly #awaitWord = (): void => {
    this.#isFirst = false;
    this.#toldSurvey = '';
  };

  #becomeFirst(): void {
    if (this.#isFirst) return;
    this.#isFirst = true;
    this.#lookAtMs = 0;
    this.#start();
  }

  readonly #start = (): void => {
    clearTimeout(this.#timer);
    if (this.#isClosing || !this.#isFirst) return;
    this.#working ??= this.#work().then((pauseMs) => {
      this.#working = undefined;
      if (!this.#isClosing) this.#timer = setTimeout(this.#start, pauseMs).unref();
    });
  };

  /** Returns how long to pause. */
  async #work(): Promise<number> {
    const holdings = this.#holdings;
    const { revision } = holdings.holds;
    try {
      if (performance.now() >= this.#lookAtMs) {
        this.#lookAtMs = performance.now() + LOOK_EVERY_MS;
        await holdings.look();
        this.#lastError = null;
        this.#toldSurvey = ''; // An agent that was first before this one may have told its own since.
        this.#tell();
        void this.#renew();
      }
      await this.#taker.pass();
      this.#failureCount = 0;
    } catch (error) {
      if (this.#isClosing) return 0;
      // What it knows of the place can no longer be trusted.
      this.#lookAtMs = 0;
      this.#failureCount++;
      // Trouble with the store has been reported by itself.
      if (codeOf(error) === 'ERR_HANDOFF' && !(error instanceof Overtaken)) {
        if (this.#lastError === null) this.#report(messageOf(error));
        this.#lastError = messageOf(error);
      }
    }
    this.#tell();
    if (this.#failureCount > 0) return doubled(RETRY_MS, this.#failureCount, LOOK_EVERY_MS);
    const untilLookMs = Math.max(1, Math.ceil(this.#lookAtMs - performance.now()));
    if (holdings.holds.list.length === 0) return untilLookMs;
    this.#idleCount = holdings.holds.revision === revision ? this.#idleCount + 1 : 1;
    return Math.min(untilLookMs, doubled(PAUSE_FIRST_MS, this.#idleCount, PAUSE_MAX_MS));
  }

  /** Beside the work, so that a long transfer is not taken for a death. */
  async #renew(): Promise<void> {
    if (this.#isRenewing || !(this.#isFirst || this.#isClosing)) return;
    this.#isRenewing = true;
    for (const hold of [this.#leaver.writing ?? [], this.#holdings.holds.list].flat())
      await this.#holdings.renew(hold).catch(() => {}); // The work meets the same fault, and reports it.
    this.#isRenewing = false;
  }

  /** Reports each flaw once, and gives the engine the figures for `stats`. */
  #tell(): void {
    const holdings = this.#holdings;
    const flaws = new Map([
      ...holdings.flaws,
      ...[...holdings.badParts].filter(([name]) => holdings.parcels.has(name.split('.')[0])),
    ]);
    for (const [name, flaw] of [...flaws].filter(([name]) => !this.#toldFlaws.has(name)).slice(0, FLAWS_TOLD_MAX))
      this.#report(`${quote(name)} in ${this.#requests.description} ${FLAWS[flaw]}.`);
    this.#toldFlaws = new Set(flaws.keys());
    const parcels = [...holdings.parcels.values()].map((parcel) => {
      const left = holdings.holdOn(parcel.id)?.left;
      return left ? { ...parcel, manifest: { ...parcel.manifest, ...totalsOf(left) } } : parcel;
    });
    const survey = { ...statsOf(parcels), unreadable: flaws.size, lastError: this.#lastError };
    if (JSON.stringify(survey) !== this.#toldSurvey) this.#session.client.callInBackground('survey', survey);
    this.#toldSurvey = JSON.stringify(survey);
  }

  #report(message: string): void {
    this.#session.events.dispatch({ event: 'error', detail: { code: 'ERR_HANDOFF', message } });
  }
}
