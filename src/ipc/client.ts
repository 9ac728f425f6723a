/**
 * One thread's connection to whichever engine owns the folder. It reconnects for ever, starts an engine when there is
 * none, and sends unanswered calls again in their first order.
 *
 * A `call` keeps the process alive and fails if the owner falls silent. A `standing` call does neither.
 */
import { connect, type Socket } from 'node:net';
import { fromPlainError, type PlainError, SpillwayError, toPlainError } from '../base/errors.js';
import { deferred, settledWithin } from '../base/waiting.js';
import { folderError, pathThrough, readIdentity, SOCKET_NAME } from '../folder/folder.js';
import { Election } from '../ownership/election.js';
import { FolderWatch, vanishedError } from '../ownership/folder-watch.js';
import { reapOrphanedEngines } from '../platform/orphans.js';
import type { CallName, Reply, Request } from './calls.js';
import { closedError } from './errors.js';
import type { ClientFrame, EngineFrame, EventFrame, Subscription } from './frames.js';
import { PROTOCOL_VERSION, type Welcome } from './handshake.js';
import { FrameReader, sendFrame } from './wire.js';

const WATCH_EVERY_MS = 500;
/** Counted in ticks of our own timer, so that a stall of this thread is not blamed on the owner. */
const SILENT_TICKS_MAX = 10;
const STARTING_TICKS_MAX = 60;
/** Once the owner is known to be silent, a new call waits only this long, in case it is just coming back. */
const LATE_CALL_TICKS = 3;
const RECONNECT_FIRST_MS = 2;
const RECONNECT_MAX_MS = 25;
const REFUSED_RETRY_MS = 500;
/** An engine that has crashed this often in a row will do so again, so calls stop waiting for it. */
const CRASH_STREAK_MAX = 5;
const HELLO_ID = 0;
/** Every client of a thread reads into this, since each read is used up before the next. */
const inbox = Buffer.allocUnsafeSlow(2 ** 18);

interface Pending {
  readonly frame: Extract<ClientFrame, { lazy: boolean }>;
  readonly isBackground: boolean;
  readonly caller?: object | undefined;
  wasRefused?: true;
  sinceTick?: number;
  resolve(reply: unknown): void;
  reject(error: unknown): void;
}

export interface BackgroundCall<Result> {
  /** Resolves `undefined` if it is cancelled or the client closes. Never rejects. */
  readonly result: Promise<Result | undefined>;
  cancel(): void;
}

export class EngineClient {
  /** Run after each handshake, for whatever a new owner must be told again. */
  readonly onConnect = new Set<() => void>();
  /** If one of these goes, the client is cut off for good: what is at the path now is not what this thread has open. */
  readonly folderWatch = new FolderWatch();
  onCutOff: () => void = () => {};
  readonly #folder: string;
  readonly #folderFd: number;
  readonly #onEvent: (news: EventFrame) => void;
  readonly #election: Election;
  readonly #pending = new Map<number, Pending>();
  readonly #watchdog: NodeJS.Timeout;
  #socket: Socket | undefined;
  #reconnectTimer: NodeJS.Timeout | undefined;
  #reconnectMs = RECONNECT_FIRST_MS;
  #storeId: string | undefined;
  #cutOff: SpillwayError | undefined;
  #isGreeted = false;
  #isClosed = false;
  #nextId = HELLO_ID + 1;
  #callCount = 0;
  #retainCount = 0;
  #tick = 0;
  #silentTicks = 0;

  constructor(folder: string, folderFd: number, onEvent: (news: EventFrame) => void) {
    this.#folder = folder;
    this.#folderFd = folderFd;
    this.#onEvent = onEvent;
    this.folderWatch.pin(folder);
    this.#election = new Election(folder, (failure, streak) => this.#engineFailed(failure, streak));
    this.#watchdog = setInterval(() => this.#watch(), WATCH_EVERY_MS).unref();
    queueMicrotask(() => this.#connect());
  }

  get isCutOff(): boolean {
    return this.#cutOff !== undefined;
  }

  call<Name extends CallName>(
    name: Name,
    request: Request<Name>,
    signal?: AbortSignal,
    caller?: object,
  ): Promise<Reply<Name>> {
    if (this.#isClosed) return Promise.reject(closedError());
    if (this.#cutOff) return Promise.reject(this.#cutOff);
    if (signal?.aborted) return Promise.reject(signal.reason);
    const { promise, resolve, reject } = deferred<Reply<Name>>();
    const id = this.#submit({
      frame: { id: this.#nextId++, name, request, lazy: false },
      isBackground: false,
      caller,
      resolve,
      reject,
    });
    if (!signal) return promise;
    const abort = (): void => this.#cancel(id)?.reject(signal.reason);
    signal.addEventListener('abort', abort, { once: true });
    return promise.finally(() => signal.removeEventListener('abort', abort));
  }

  /** If the engine refuses it, that is reported once and it is asked again. */
  callInBackground<Name extends CallName>(
    name: Name,
    request: Request<Name>,
    lazy = false,
  ): BackgroundCall<Reply<Name>> {
    const { promise, resolve } = deferred<Reply<Name> | undefined>();
    const reject = (): void => resolve(undefined);
    const id = this.#nextId++;
    if (this.#isClosed) reject();
    else this.#submit({ frame: { id, name, request, lazy }, isBackground: true, resolve, reject });
    return { result: promise, cancel: () => this.#cancel(id)?.resolve(undefined) };
  }

  /** For a store that closes while others keep the client open. */
  closeCallsOf(caller: object): void {
    for (const [id, pending] of this.#pending) if (pending.caller === caller) this.#cancel(id)?.reject(closedError());
  }

  /** Resolves once the engine has handled all earlier calls, or is found to be frozen or failing. */
  async settled(): Promise<void> {
    await this.call('flush', {}).catch(() => {});
  }

  /** Keeps the process alive until as many calls of `release`. */
  retain(): void {
    if (this.#retainCount++ === 0) this.#watchdog.ref();
  }

  release(): void {
    if (--this.#retainCount === 0) this.#watchdog.unref();
  }

  /** Works from a thread that is not running its event loop: a small write to a Unix socket happens at once. */
  wake(ownerMayBeGone: boolean): void {
    if (this.#socket?.writableLength === 0) this.#send('wake');
    if (ownerMayBeGone && this.checkFolder()) this.#election.ensureOwner();
  }

  subscribe(subscription: Subscription): void {
    this.#send(subscription);
  }

  /** Whether the watched files are all in place. */
  checkFolder(): boolean {
    if (this.#cutOff) return false;
    const missing = this.folderWatch.findMissing();
    if (missing === undefined) return true;
    this.#cutOff = vanishedError(missing);
    this.onCutOff();
    this.#socket?.destroy();
    this.#report(this.#cutOff);
    this.#failCalls(this.#cutOff);
    return false;
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    clearInterval(this.#watchdog);
    clearTimeout(this.#reconnectTimer);
    this.#socket?.destroy();
    for (const id of this.#pending.keys()) this.#take(id)?.reject(closedError());
    await settledWithin(this.#election.withdraw(), WATCH_EVERY_MS * SILENT_TICKS_MAX);
  }

  #submit(pending: Pending): number {
    pending.sinceTick = this.#tick;
    this.#pending.set(pending.frame.id, pending);
    if (!pending.isBackground && this.#callCount++ === 0) this.retain();
    this.#send(pending.frame);
    return pending.frame.id;
  }

  #take(id: number): Pending | undefined {
    const pending = this.#pending.get(id);
    this.#pending.delete(id);
    if (pending && !pending.isBackground && --this.#callCount === 0) this.release();
    return pending;
  }

  #cancel(id: number): Pending | undefined {
    if (this.#pending.has(id)) this.#send({ cancel: id });
    return this.#take(id);
  }

  #send(frame: ClientFrame): void {
    if (this.#isGreeted && this.#socket?.writable) sendFrame(this.#socket, frame);
  }

  #connect(): void {
    if (this.#isClosed || !this.checkFolder()) return;
    const frames = new FrameReader<EngineFrame>((frame, records) => this.#receive(frame, records));
    const callback = (sizeBytes: number): boolean => {
      if (!frames.read(inbox, sizeBytes)) socket.destroy();
      return true;
    };
    const socket = connect({
      path: pathThrough(this.#folderFd, SOCKET_NAME),
      onread: { buffer: inbox, callback },
    }).unref();
    this.#socket = socket;
    sendFrame(socket, {
      id: HELLO_ID,
      name: 'hello',
      request: { protocol: PROTOCOL_VERSION, isReturning: this.#storeId !== undefined },
    });
    socket.on('error', () => {});
    socket.on('close', () => {
      this.#socket = undefined;
      this.#isGreeted = false;
      clearTimeout(this.#reconnectTimer);
      if (this.#isClosed || !this.checkFolder()) return;
      this.#election.ensureOwner();
      this.#reconnectTimer = setTimeout(() => this.#connect(), this.#reconnectMs).unref();
      // Only the launcher asks often. A crowd that did would take the processor from the engine that it waits for.
      const stepMs = this.#election.hasEngine ? 0.5 : this.#reconnectMs * 3;
      this.#reconnectMs = Math.min(RECONNECT_MAX_MS, this.#reconnectMs + stepMs);
    });
  }

  #receive(frame: EngineFrame, records: Buffer): void {
    this.#silentTicks = 0;
    if (frame === 'pong' || this.#isClosed) return;
    if ('event' in frame) this.#onEvent(frame);
    else if (frame.id === HELLO_ID) this.#greeted(frame);
    else if ('reply' in frame) this.#take(frame.id)?.resolve(withRecords(frame.reply, records));
    else this.#refused(frame.id, frame.error);
  }

  #greeted(frame: Extract<EngineFrame, { id: number }>): void {
    if (!this.checkFolder()) return;
    const failure = 'error' in frame ? frame.error : this.#checkIdentity(frame.reply as Welcome);
    if (failure) {
      this.#engineFailed(failure, Infinity);
      this.#reconnectTimer = setTimeout(() => this.#socket?.destroy(), WATCH_EVERY_MS * 4).unref();
      return;
    }
    reapOrphanedEngines();
    this.#isGreeted = true;
    this.#reconnectMs = RECONNECT_FIRST_MS;
    for (const pending of this.#pending.values()) this.#send(pending.frame);
    for (const retell of this.onConnect) retell();
  }

  #checkIdentity({ storeId }: Welcome): PlainError | undefined {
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

  #refused(id: number, error: PlainError): void {
    const pending = this.#pending.get(id);
    if (!pending?.isBackground) {
      this.#take(id)?.reject(fromPlainError(error));
      return;
    }
    if (!pending.wasRefused) this.#onEvent({ event: 'error', detail: error });
    pending.wasRefused = true;
    const socket = this.#socket;
    setTimeout(
      () => this.#pending.has(id) && this.#socket === socket && this.#send(pending.frame),
      REFUSED_RETRY_MS,
    ).unref();
  }

  /** An engine that crashed is replaced, and calls wait for that. One that cannot start fails them. */
  #engineFailed(failure: PlainError, streak: number): void {
    if (this.#isClosed || !this.checkFolder()) return;
    this.#report(failure);
    if (failure.code !== 'ERR_ENGINE' || streak >= CRASH_STREAK_MAX) this.#failCalls(fromPlainError(failure));
  }

  /** Until the first handshake, the rejection of `open` says it all. */
  #report({ code, message }: PlainError): void {
    if (this.#storeId !== undefined) this.#onEvent({ event: 'error', detail: { code, message } });
  }

  #failCalls(error: SpillwayError, lastTick = Infinity): void {
    for (const [id, { isBackground, sinceTick = 0 }] of this.#pending) {
      if (!isBackground && sinceTick <= lastTick) this.#cancel(id)?.reject(error);
    }
  }

  #watch(): void {
    this.#tick++;
    if (!this.checkFolder() || this.#retainCount === 0) return;
    if (this.#socket?.writable && this.#socket.writableLength === 0) sendFrame(this.#socket, 'ping');
    const ticksMax = !this.#isGreeted && this.#election.hasEngine ? STARTING_TICKS_MAX : SILENT_TICKS_MAX;
    if (++this.#silentTicks <= ticksMax) return;
    const error = new SpillwayError(
      'ERR_OWNER_UNRESPONSIVE',
      `The process that owns ${this.#folder} has not answered for ${(WATCH_EVERY_MS * ticksMax) / 1000} s. ` +
        'It may be stopped, or its disk stalled. Accepted messages are kept; try again, or end that process.',
    );
    // Consumers and forwarders wait on, and have no promise to reject.
    if (this.#silentTicks === ticksMax + 1 && this.#retainCount > Math.sign(this.#callCount)) this.#report(error);
    this.#failCalls(error, this.#tick - LATE_CALL_TICKS);
  }
}

function withRecords(reply: unknown, records: Buffer): unknown {
  return typeof reply === 'object' && reply && 'records' in reply ? { ...reply, records } : reply;
}
