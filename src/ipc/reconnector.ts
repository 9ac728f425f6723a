/** Keeps one thread connected to whichever engine owns the folder, and has its own engine take over where it should. */

import { randomBytes } from 'node:crypto';
import { clearTimeout, setTimeout } from '../base/clock.js';
import { type PlainError, toPlainError } from '../base/errors.js';
import { RELEASE } from '../base/release.js';
import { folderError, readIdentity } from '../folder/folder.js';
import type { Election } from '../ownership/election.js';
import { isLater, ownPrecedence, precedes } from '../ownership/precedence.js';
import { Endpoint } from '../platform/endpoint.js';
import { reapOrphanedEngines } from '../platform/orphans.js';
import { Connection, type ConnectionListener } from './connection.js';
import type { ClientFrame } from './frames.js';
import { HELLO_ID, type Welcome } from './handshake.js';

const RECONNECT_FIRST_MS = 2;
const RECONNECT_MAX_MS = 25;
const REFUSED_RETRY_MS = 2000;
/** A script that is gone sooner leaves the folder with the command that has it. */
const SUCCEED_COMMAND_AFTER_MS = 1000;
const SUCCEED_RETRY_MS = 100;
/** An earlier release would ignore the fields that it does not know, so calls wait this long for it to resign. */
const SUCCESSION_MAX_MS = 3000;
/**
 * Follows the calls that are sent again after an engine has failed. Any answer to it shows that the new engine has
 * survived them. Its welcome does not, since one of those calls may be what crashes every engine.
 */
const PROBE = { id: HELLO_ID - 1, name: 'flush', request: {}, lazy: false } as const;

export interface ReconnectorListener extends Omit<ConnectionListener, 'onWelcome' | 'onClose'> {
  /** False ends the reconnecting for good. */
  mayConnect(): boolean;
  /** From now on `send` reaches an engine, which knows nothing of what was sent before. */
  onReady(): void;
  /** Whether a frame would reach that engine at once. */
  onReach(canReach: boolean): void;
}

export class Reconnector {
  readonly #folder: string;
  readonly #endpoint: Endpoint;
  readonly #election: Election;
  readonly #listener: ReconnectorListener;
  /** Those of the present connection, or of the wait for the next. */
  readonly #timers = new Set<NodeJS.Timeout>();
  readonly #name = randomBytes(8).toString('hex');
  #connection: Connection | undefined;
  #reconnectMs = RECONNECT_FIRST_MS;
  #storeId: string | undefined;
  #isReady = false;
  #wasReady = false;
  #canReach = false;
  #isSucceeding = false;

  constructor(folder: string, election: Election, listener: ReconnectorListener) {
    this.#folder = folder;
    this.#endpoint = new Endpoint(folder);
    this.#election = election;
    this.#listener = listener;
  }

  get isReady(): boolean {
    return this.#isReady;
  }

  get wasReady(): boolean {
    return this.#wasReady;
  }

  /** Calls are held back for this thread's own engine, which is to replace one of an earlier release. */
  get awaitsSuccessor(): boolean {
    return this.#isSucceeding && !this.#isReady;
  }

  send(frame: ClientFrame): void {
    if (this.#isReady) this.#connection?.send(frame);
    this.checkReach();
  }

  sendIfIdle(frame: 'pushed' | 'wake' | 'ping'): void {
    this.#connection?.sendIfIdle(frame);
    this.checkReach();
  }

  get canReach(): boolean {
    return this.#canReach;
  }

  checkReach(): void {
    const canReach = this.#isReady && this.#connection?.isIdle === true;
    if (canReach === this.#canReach) return;
    this.#canReach = canReach;
    this.#listener.onReach(canReach);
  }

  /** Also without a welcome, for an owner that is known to speak our protocol. What is sent waits in its socket. */
  becomeReady(): void {
    this.#wasReady = true;
    if (this.#isReady || !this.#connection) return;
    this.#isReady = true;
    this.#listener.onReady();
    if (this.#election.hasStreak) this.#connection?.send(PROBE);
    this.checkReach();
  }

  start(): void {
    this.#connect();
  }

  /** The thread is at work already, so its first engine is as one after a takeover. */
  startLate(): void {
    this.#wasReady = true;
    this.#election.launcher.isReliedOn = true;
    this.#election.ensureOwner();
    this.#after(RECONNECT_MAX_MS, () => this.#connect());
  }

  disconnect(): void {
    this.#clearTimers();
    this.#connection?.close();
  }

  /** `mayConnect` must be false from now on. */
  close(): void {
    this.disconnect();
    this.#endpoint.close();
  }

  #connect(): void {
    if (!this.#listener.mayConnect()) return;
    const caller = { isReturning: this.#wasReady, client: this.#name };
    this.#connection = new Connection(this.#endpoint, caller, {
      ...this.#listener,
      onWelcome: (welcome) => this.#welcomed(welcome),
      onAnswer: (frame, records) => {
        if (frame.id === PROBE.id) this.#election.endStreak();
        else this.#listener.onAnswer(frame, records);
      },
      onRefusal: (error) => this.#refused(error),
      onClose: () => this.#closed(),
    });
  }

  #closed(): void {
    this.#connection = undefined;
    this.#isSucceeding = false;
    this.#isReady = false;
    this.checkReach();
    this.#clearTimers();
    if (!this.#listener.mayConnect()) return;
    this.#election.ensureOwner();
    this.#after(this.#reconnectMs, () => this.#connect());
    // Only the launcher asks often. A crowd that did would take the processor from the engine that it waits for.
    const stepMs = this.#election.launcher.engineCount > 0 ? 0.5 : this.#reconnectMs * 3;
    this.#reconnectMs = Math.min(RECONNECT_MAX_MS, this.#reconnectMs + stepMs);
  }

  #welcomed(welcome: Welcome): void {
    if (!this.#listener.mayConnect()) return;
    const failure = this.#checkIdentity(welcome.storeId);
    if (failure) {
      this.#refused(failure);
      return;
    }
    reapOrphanedEngines();
    this.#reconnectMs = RECONNECT_FIRST_MS;
    if (!precedes(ownPrecedence(), welcome)) this.becomeReady();
    else if (isLater(RELEASE, welcome.release)) {
      this.#isSucceeding = true;
      this.#after(SUCCESSION_MAX_MS, () => this.becomeReady());
      this.#succeed();
    } else {
      this.#after(SUCCEED_COMMAND_AFTER_MS, () => this.#succeed());
      this.becomeReady();
    }
  }

  #succeed(): void {
    const connection = this.#connection;
    if (this.#election.launchSuccessor(() => connection?.send('resign'))) return;
    this.#after(SUCCEED_RETRY_MS, () => this.#succeed());
  }

  #refused(error: PlainError): void {
    this.#isReady = false;
    this.checkReach();
    this.#after(REFUSED_RETRY_MS, () => this.disconnect());
    this.#listener.onRefusal(error);
  }

  #checkIdentity(storeId: string): PlainError | undefined {
    try {
      if (storeId !== (this.#storeId ?? readIdentity(this.#folder))) {
        const message = `${this.#folder} has lost its identity or holds another store. Close it everywhere and open it again.`;
        return { code: 'ERR_DAMAGED', message };
      }
    } catch (error) {
      return toPlainError(folderError(error, this.#folder), 'ERR_ENGINE');
    }
    this.#storeId = storeId;
    return undefined;
  }

  #after(delayMs: number, work: () => void): void {
    const timer = setTimeout(() => {
      this.#timers.delete(timer);
      work();
    }, delayMs).unref();
    this.#timers.add(timer);
  }

  #clearTimers(): void {
    for (const timer of this.#timers) clearTimeout(timer);
    this.#timers.clear();
  }
}
