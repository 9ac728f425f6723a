/**
 * A client's calls that have no answer yet, in their first order, so that they can be sent again to the next owner.
 * An ordinary call keeps the process alive and can fail. A background call does neither.
 */

import { clearTimeout, setTimeout } from '../base/clock.js';
import { fromPlainError, type PlainError } from '../base/errors.js';
import { deferred } from '../base/waiting.js';
import type { CallName, Reply, Request } from './calls.js';
import type { AnswerFrame, CallFrame, ClientFrame } from './frames.js';
import { HELLO_ID } from './handshake.js';
import { KeepAlive } from './keep-alive.js';

const REFUSED_RETRY_MS = 500;

export interface BackgroundCall<Result> {
  /** Resolves `undefined` if it is cancelled or the client closes. Never rejects. */
  readonly result: Promise<Result | undefined>;
  cancel(): void;
}

export interface PendingCall {
  readonly frame: CallFrame;
  readonly isBackground: boolean;
  readonly caller?: object | undefined;
  readonly onTap?: ((index: number) => void) | undefined;
  /** Set once the engine has refused a background call. */
  retry?: NodeJS.Timeout;
  /** How many ticks of the watchdog have found it waiting for a frozen owner. */
  lateTicks: number;
  resolve(reply: unknown): void;
  reject(error: unknown): void;
}

export class PendingCalls {
  readonly #send: (frame: ClientFrame) => void;
  readonly #report: (error: PlainError) => void;
  readonly #calls = new Map<number, PendingCall>();
  readonly #keepAlive = new KeepAlive();
  #nextId = HELLO_ID + 1;

  /** `send` may drop a frame, if `sendAll` follows. `report` is told once of each background call that is refused. */
  constructor(send: (frame: ClientFrame) => void, report: (error: PlainError) => void) {
    this.#send = send;
    this.#report = report;
  }

  /** Whether any ordinary call waits. */
  get isAwaited(): boolean {
    return this.#keepAlive.count > 0;
  }

  call<Name extends CallName>(
    name: Name,
    request: Request<Name>,
    signal?: AbortSignal,
    caller?: object,
  ): Promise<Reply<Name>> {
    if (signal?.aborted) return Promise.reject(signal.reason);
    const { promise, resolve, reject } = deferred<Reply<Name>>();
    const id = this.#nextId++;
    this.#add({
      frame: { id, name, request, lazy: false },
      isBackground: false,
      lateTicks: 0,
      caller,
      resolve,
      reject,
    });
    if (!signal) return promise;
    const abort = (): void => this.#cancel(id)?.reject(signal.reason);
    signal.addEventListener('abort', abort, { once: true });
    return promise.finally(() => signal.removeEventListener('abort', abort));
  }

  callInBackground<Name extends CallName>(
    name: Name,
    request: Request<Name>,
    lazy: boolean,
    onTap?: PendingCall['onTap'],
  ): BackgroundCall<Reply<Name>> {
    const { promise, resolve } = deferred<Reply<Name> | undefined>();
    const id = this.#nextId++;
    this.#add({
      frame: { id, name, request, lazy },
      isBackground: true,
      onTap,
      lateTicks: 0,
      resolve,
      reject: () => resolve(undefined),
    });
    return { result: promise, cancel: () => this.#cancel(id)?.resolve(undefined) };
  }

  sendAll(): void {
    for (const call of this.#calls.values()) {
      clearTimeout(call.retry);
      this.#send(call.frame);
    }
  }

  answer(frame: AnswerFrame, records: Buffer): void {
    const call = this.#calls.get(frame.id);
    if ('tap' in frame) call?.onTap?.(frame.tap);
    else if ('reply' in frame) this.#take(frame.id)?.resolve(withRecords(frame.reply, records));
    else if (!call?.isBackground) this.#take(frame.id)?.reject(fromPlainError(frame.error));
    else {
      if (!call.retry) this.#report(frame.error);
      call.retry = setTimeout(this.#send, REFUSED_RETRY_MS, call.frame).unref();
    }
  }

  /** Rejects ordinary calls: all, or those that `picks` does. */
  fail(error: unknown, picks: (call: PendingCall) => boolean = () => true): void {
    for (const [id, call] of this.#calls) if (!call.isBackground && picks(call)) this.#cancel(id)?.reject(error);
  }

  close(error: unknown): void {
    for (const id of this.#calls.keys()) this.#take(id)?.reject(error);
    this.#keepAlive.close();
  }

  #add(call: PendingCall): void {
    this.#calls.set(call.frame.id, call);
    if (!call.isBackground) this.#keepAlive.retain();
    this.#send(call.frame);
  }

  #take(id: number): PendingCall | undefined {
    const call = this.#calls.get(id);
    if (!call) return undefined;
    this.#calls.delete(id);
    if (call.retry) clearTimeout(call.retry);
    if (!call.isBackground) this.#keepAlive.release();
    return call;
  }

  #cancel(id: number): PendingCall | undefined {
    if (this.#calls.has(id)) this.#send({ cancel: id });
    return this.#take(id);
  }
}

function withRecords(reply: unknown, records: Buffer): unknown {
  return typeof reply === 'object' && reply && 'records' in reply ? { ...reply, records } : reply;
}
