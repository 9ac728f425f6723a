/** One thread's way to whichever engine owns the folder. It outlasts takeovers, and starts an engine when there is none. */

import { clearInterval, setInterval } from '../base/clock.js';
import { fromPlainError, type PlainError, type SpillwayError } from '../base/errors.js';
import { captureContext } from '../base/user-code.js';
import { Election } from '../ownership/election.js';
import { FolderWatch, vanishedError } from '../ownership/folder-watch.js';
import type { Nudge } from '../ring/producer.js';
import type { CallName, Reply, Request } from './calls.js';
import { closedError, unresponsiveError } from './errors.js';
import type { EventFrame, Subscription } from './frames.js';
import { KeepAlive } from './keep-alive.js';
import { type BackgroundCall, PendingCalls } from './pending-calls.js';
import { Reconnector } from './reconnector.js';
import { Ticker } from './ticker.js';
import { isOwnerLate, Watchdog } from './watchdog.js';

export type { BackgroundCall };

/** Once the owner is known to be unresponsive, a new call waits only this long, in case it is just coming back. */
const LATE_CALL_TICKS = 3;
const LATE_OWNER_POLL_MS = 100;
/** An engine that has crashed this often in a row will do so again, so calls stop waiting for it. */
const CRASH_STREAK_MAX = 5;

/** Timers, sockets and engines are made in this, or they would keep alive the context of whichever request came first. */
const inModuleContext = captureContext();

export class EngineClient {
  /** Run after each handshake, for whatever a new owner must be told again. */
  readonly onConnect = new Set<() => void>();
  /** If one of these goes, the client is cut off for good: what is at the path now is not what this thread has open. */
  readonly folderWatch = new FolderWatch();
  readonly watchdog: Watchdog;
  onCutOff: () => void = () => {};
  #onReach: (canReach: boolean) => void = () => {};
  readonly #folder: string;
  readonly #onEvent: (frame: EventFrame) => void;
  readonly #election: Election;
  readonly #reconnector: Reconnector;
  readonly #calls: PendingCalls;
  readonly #keepAlive: KeepAlive;
  readonly #ticker: Ticker;
  #cutOff: SpillwayError | undefined;
  #isClosed = false;
  #wasUnresponsive = false;

  private constructor(folder: string, onEvent: (frame: EventFrame) => void) {
    this.#folder = folder;
    this.#onEvent = onEvent;
    this.folderWatch.pin(folder);
    this.#election = new Election(folder, (failure, streak) => this.#engineFailed(failure, streak));
    this.watchdog = new Watchdog(folder, this.#election.launcher);
    this.#reconnector = new Reconnector(folder, this.#election, {
      mayConnect: () => !this.#isClosed && this.checkFolder(),
      onActivity: () => this.watchdog.noteActivity(),
      onReady: () => this.#ready(),
      onReach: (canReach) => {
        this.#ticker.stir();
        this.#onReach(canReach);
      },
      onRefusal: (error) => this.#fail(error),
      onAnswer: (frame, records) => this.#calls.answer(frame, records),
      onEvent,
    });
    this.#calls = new PendingCalls(
      (frame) => this.#reconnector.send(frame),
      (error) => this.#report(error),
    );
    this.#keepAlive = new KeepAlive();
    this.#ticker = new Ticker(() => this.#tick(), inModuleContext);
  }

  /** It connects on `start` or `startLate`. */
  static create(folder: string, onEvent: (frame: EventFrame) => void): EngineClient {
    return inModuleContext(() => new EngineClient(folder, onEvent));
  }

  get isCutOff(): boolean {
    return this.#cutOff !== undefined;
  }

  /** Keeps the process alive, and fails if the owner is frozen. */
  call<Name extends CallName>(
    name: Name,
    request: Request<Name>,
    signal?: AbortSignal,
    caller?: object,
  ): Promise<Reply<Name>> {
    if (this.#isClosed) return Promise.reject(closedError());
    this.#ticker.stir();
    return this.#cutOff ? Promise.reject(this.#cutOff) : this.#calls.call(name, request, signal, caller);
  }

  /** Does neither. If the engine refuses it, that is reported once and it is asked again. */
  callInBackground<Name extends CallName>(
    name: Name,
    request: Request<Name>,
    lazy = false,
    onTap?: (index: number) => void,
  ): BackgroundCall<Reply<Name>> {
    if (this.#isClosed) return { result: Promise.resolve(undefined), cancel() {} };
    return this.#calls.callInBackground(name, request, lazy, onTap);
  }

  /** Resolves once an engine has recovered the ring. If that engine is late, the call goes on in the background. */
  async callUnlessLate<Name extends CallName>(name: Name, request: Request<Name>): Promise<void> {
    const waiting = new AbortController();
    let waitedMs = 0;
    const poll = setInterval(() => {
      // An owner that is not being asked may well sleep.
      if (!this.#reconnector.awaitsSuccessor) waitedMs += LATE_OWNER_POLL_MS;
      try {
        if (isOwnerLate(this.#folder, waitedMs)) waiting.abort('late');
      } catch (error) {
        waiting.abort(error);
      }
    }, LATE_OWNER_POLL_MS);
    try {
      await this.call(name, request, waiting.signal);
    } catch (error) {
      if (error !== 'late') throw error;
      this.callInBackground(name, request);
      this.#reconnector.becomeReady();
    } finally {
      clearInterval(poll);
    }
  }

  start(): void {
    inModuleContext(() => this.#reconnector.start());
  }

  /** For a thread that has not waited for an engine: starts one now, and reports its failure as an event. */
  startLate(): void {
    inModuleContext(() => this.#reconnector.startLate());
  }

  /** For a store that closes while others keep the client open. */
  closeCallsOf(caller: object): void {
    this.#calls.fail(closedError(), (call) => call.caller === caller);
  }

  /** Resolves once the engine has handled all earlier calls, or is found to be frozen or failing. */
  async settled(): Promise<void> {
    await this.call('flush', {}).catch(() => {});
  }

  /** Keeps the process alive until as many calls of `release`. */
  retain(): void {
    this.#keepAlive.retain();
  }

  release(): void {
    this.#keepAlive.release();
  }

  /** Works from a thread that is not running its event loop. */
  nudge(nudge: Nudge): void {
    if (this.#reconnector.isReady) this.#reconnector.sendIfIdle(nudge === 'pushed' ? nudge : 'wake');
    this.#ticker.stir();
    if (nudge !== 'stalled') return;
    inModuleContext(() => {
      if (!this.checkFolder()) return;
      this.watchdog.checkHeartbeat();
      this.#election.ensureOwner();
    });
  }

  /** `listener` hears, now and at each change, whether `nudge` would reach the engine. */
  watchReach(listener: (canReach: boolean) => void): void {
    this.#onReach = listener;
    listener(this.#reconnector.canReach);
  }

  subscribe(subscription: Subscription): void {
    this.#reconnector.send(subscription);
  }

  /** Whether the watched files are all in place. */
  checkFolder(): boolean {
    if (this.#cutOff) return false;
    const missing = this.folderWatch.findMissing();
    if (missing === undefined) return true;
    this.#cutOff = vanishedError(missing);
    this.onCutOff();
    this.#reconnector.disconnect();
    this.#report(this.#cutOff);
    this.#calls.fail(this.#cutOff);
    return false;
  }

  /** Stops this thread's engine, so that another thread takes over or the folder is left at rest. */
  close(): Promise<void> {
    this.#isClosed = true;
    this.#ticker.close();
    this.#keepAlive.close();
    this.#reconnector.close();
    this.#calls.close(closedError());
    return this.#election.launcher.close(!this.watchdog.isOwnerFrozen);
  }

  #ready(): void {
    this.#calls.sendAll();
    for (const retell of this.onConnect) retell();
  }

  /** Calls wait for a crashed engine to be replaced, and need no successor that failed. One that cannot start fails them. */
  #engineFailed(failure: PlainError, streak: number): void {
    if (this.#isClosed || !this.checkFolder()) return;
    const isCrash = failure.code === 'ERR_ENGINE' || failure.code === 'ERR_INTERNAL';
    if (this.#reconnector.isReady || (isCrash && streak < CRASH_STREAK_MAX)) this.#report(failure);
    else this.#fail(failure);
  }

  #fail(failure: PlainError): void {
    this.#report(failure);
    this.#calls.fail(fromPlainError(failure));
  }

  /** Until the first handshake, the rejection of `open` says it all. */
  #report(detail: PlainError): void {
    if (this.#reconnector.wasReady) this.#onEvent({ event: 'error', detail });
  }

  #tick(): void {
    if (!this.checkFolder()) return;
    const hasReaders = this.#keepAlive.count > 0;
    const expectsAnswer = hasReaders || this.#calls.isAwaited;
    this.watchdog.tick(expectsAnswer);
    if (this.watchdog.isPingDue) this.#reconnector.sendIfIdle('ping');
    this.#reconnector.checkReach();
    if (this.#calls.isAwaited || this.watchdog.isInDoubt || !this.#reconnector.canReach) this.#ticker.stir();
    const { unresponsiveMs } = this.watchdog;
    const isFirst = !this.#wasUnresponsive;
    this.#wasUnresponsive = unresponsiveMs > 0;
    if (unresponsiveMs === 0 || !(isFirst || this.#calls.isAwaited)) return;
    const error = unresponsiveError(this.#folder, unresponsiveMs);
    // Readers and pushers have no promise to reject.
    if (isFirst && (hasReaders || !this.#calls.isAwaited)) this.#report(error);
    this.#calls.fail(error, (call) => isFirst || ++call.lateTicks > LATE_CALL_TICKS);
  }
}
