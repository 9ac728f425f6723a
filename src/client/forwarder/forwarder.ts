/**
 * Moves a queue to a destination, one batch in flight, on the thread that called `forward`.
 *
 * Its source gives the batches in order, from the store or from the lanes, and this file never knows which. A failure
 * keeps everything and is tried again for ever; only what the destination refuses or sets aside leaves the line.
 *
 * states.ts decides what comes next and flow-control.ts how much. This file does the waiting, taking and sending.
 */

import { clearTimeout, performance, setTimeout, wallMs } from '../../base/clock.js';
import { Closable } from '../../base/closable.js';
import { messageOf } from '../../base/errors.js';
import { keepsNoMessage } from '../../base/in-place.js';
import type { Message } from '../../base/message.js';
import { type CloseOptions, closeTimeoutMs, TIMER_MAX_MS } from '../../base/options.js';
import { captureContext } from '../../base/user-code.js';
import { settledWithin } from '../../base/waiting.js';
import { type Destination, UnreachableError } from '../../destinations/contract.js';
import { RecordMessage } from '../messages.js';
import { Alarm } from './alarm.js';
import { Culprits } from './culprits.js';
import { deliver } from './delivery.js';
import { assess, assessAside } from './failure.js';
import { FlowControl } from './flow-control.js';
import type { ForwardSettings } from './options.js';
import { ReadAhead } from './read-ahead.js';
import type { Receipts } from './receipts.js';
import type { Batch, Source } from './source.js';
import { type ActiveState, type Intent, nextState, type State, type StateEnd } from './states.js';
import { StatusReporter } from './status.js';
import { TimedCall } from './timed-call.js';

export interface Forwarder extends AsyncDisposable {
  /** Sends nothing after the batch in flight. It stays the queue's forwarder, so standbys do not take over. */
  pause(): void;
  resume(): void;
  /** Waits for the batch in flight, for `timeoutMs` at most, and keeps the rest in the store. */
  close(options?: CloseOptions): Promise<void>;
}

const CLOSING = 'The forwarder is closing.';
const DEPTH_POLL_MS = 100;
const BURIAL_POLL_MS = 2;
const DESTINATION_CLOSE_MS = 2000;
const DONE = { name: 'done' } as const;

export class ForwardLoop<T> extends Closable implements Forwarder {
  readonly #source: Source<T>;
  readonly #destination: Destination<T>;
  readonly #settings: ForwardSettings;
  readonly #flow: FlowControl;
  readonly #readAhead: ReadAhead<T>;
  readonly #status: StatusReporter;
  readonly #culprits = new Culprits();
  readonly #alarm = new Alarm();
  /** The context in which `forward` was called, for each call into the destination. */
  readonly #inContext = captureContext();
  readonly #running: Promise<void>;
  #intent: Intent = 'run';
  /** A once-only batch of unknown outcome, which must be sent again as it is. */
  #kept: Batch<T> | undefined;
  #lastCall: TimedCall | undefined;
  /** Of the last call, if nothing watches its signal any more. A new one would cost a tenth of a small send. */
  #spareController: AbortController | undefined;
  /** The batch whose send has just failed. */
  #failed: Batch<T> | undefined;
  #wake: (() => void) | undefined;

  constructor(source: Source<T>, destination: Destination<T>, settings: ForwardSettings) {
    super();
    this.#source = source;
    this.#destination = destination;
    this.#settings = settings;
    this.#flow = new FlowControl(settings, wallMs(), performance.now());
    const prepare = async (batch: Batch<T>): Promise<void> => destination.prepare?.(batch.messages);
    this.#readAhead = new ReadAhead(source, this.#flow, (batch) => this.#inContext(prepare, batch));
    this.#status = new StatusReporter(source);
    this.#running = this.#run();
  }

  pause(): void {
    if (this.#intent === 'stop') return;
    this.#status.showPaused(true);
    this.#interrupt('pause');
  }

  resume(): void {
    if (this.#intent !== 'pause') return;
    this.#intent = 'run';
    this.#status.showPaused(false);
    this.#wake?.();
  }

  /** For a closing store: delivers what it can within the time, then closes. */
  async finish(timeoutMs = closeTimeoutMs({})): Promise<void> {
    const deadlineMs = performance.now() + timeoutMs;
    if (this.#intent === 'run') {
      const giveUp = new AbortController();
      this.#flow.isHurried = true;
      if (this.#settings.lingerMs > 0) this.#source.cancel();
      if (this.#flow.isFailing) this.#wake?.();
      await settledWithin(this.#source.drained(giveUp.signal), timeoutMs);
      giveUp.abort();
    }
    const leftMs = Math.max(0, deadlineMs - performance.now());
    const closing = this.close({ timeoutMs: leftMs });
    // An earlier `close` may have allowed longer.
    await settledWithin(closing, leftMs);
    this.#lastCall?.abort(CLOSING);
    await closing;
  }

  protected async shutDown(timeoutMs: number): Promise<void> {
    this.#interrupt('stop');
    this.#source.willResign();
    await settledWithin(this.#running, timeoutMs);
    this.#lastCall?.abort(CLOSING);
    await this.#running;
    this.#alarm.close();
    this.#readAhead.clear();
    const closed = this.#inContext(async () => this.#destination.close?.());
    await Promise.all([this.#source.resign(this.#kept), settledWithin(closed, DESTINATION_CLOSE_MS)]);
  }

  async #run(): Promise<void> {
    const limitsDepth = this.#settings.maxRemoteDepth < Infinity;
    for (let state: State<T> = { name: 'standby' }; state.name !== 'stopped'; ) {
      let end: StateEnd<T>;
      try {
        end = await this.#enter(state);
      } catch (error) {
        end = { name: 'failed', error };
      }
      state = nextState(end, this.#intent, limitsDepth);
    }
  }

  #enter(state: ActiveState<T>): Promise<StateEnd<T>> {
    switch (state.name) {
      case 'standby':
        return this.#standBy();
      case 'taking':
        return this.#take();
      case 'measuring':
        return this.#measure(state.batch);
      case 'waiting-for-room':
        return this.#waitForRoom();
      case 'sending':
        return this.#deliver(state.batch);
      case 'backing-off':
        return this.#backOff(state.error);
      case 'paused':
        return this.#rest();
    }
  }

  async #standBy(): Promise<StateEnd<T>> {
    return (await this.#source.claim()) ? DONE : { name: 'unclaimed' };
  }

  async #take(): Promise<StateEnd<T>> {
    const waitMs = this.#flow.resumeAtMs - performance.now();
    if (waitMs > 0) return this.#sleep(waitMs).then(() => DONE);
    const batch = await (this.#kept ? this.#takeAgain(this.#kept) : this.#nextBatch());
    if (batch?.messages.length === 0) throw this.#culprits.endRound();
    return batch ? { name: 'taken', batch } : DONE;
  }

  /** Reads the kept batch from the store again, since someone may have buried the message that it fails on. */
  async #takeAgain({ epoch, number }: Batch<T>): Promise<Batch<T> | undefined> {
    const batch = await this.#source.take({ ...this.#flow.fill, isRepeat: true }, [], false);
    if (!batch) return undefined;
    this.#kept = batch.epoch === epoch && batch.number === number ? Object.assign(batch, { inDoubt: true }) : undefined;
    return batch;
  }

  #nextBatch(): Promise<Batch<T> | undefined> {
    if (this.#flow.isSlow && !this.#readAhead.isEmpty) this.#rewind();
    const prefetched = this.#readAhead.shift();
    if (prefetched) return prefetched;
    if (!this.#flow.pacer.isLimiting) return this.#takeNew();
    return this.#pace(this.#flow.fill.count, () => this.#intent === 'run').then(() => this.#takeNew());
  }

  #takeNew(): Promise<Batch<T> | undefined> {
    if (this.#intent !== 'run') return Promise.resolve(undefined);
    return this.#source.take(this.#culprits.narrow(this.#flow.fill), [], !this.#flow.isBehind);
  }

  /** Puts the batch back if it does not fit. */
  async #measure(batch?: Batch<T>): Promise<StateEnd<T>> {
    const call = this.#newCall(this.#settings.timeoutMs);
    const depth = await call
      .run((signal) => this.#destination.depth?.({ signal }) ?? Promise.resolve(0))
      .finally(() => this.#callEnded(call));
    if (Number.isNaN(Number(depth))) throw new UnreachableError("The destination's depth is not a number.");
    const room = this.#flow.measured(depth, batch);
    if (batch && room === 'batch') return { name: 'fits', batch };
    if (batch) this.#rewind();
    if (room === 'some') return DONE;
    this.#status.set('catching-up');
    return { name: 'remote-full' };
  }

  async #waitForRoom(): Promise<StateEnd<T>> {
    await this.#sleep(DEPTH_POLL_MS);
    return this.#intent === 'run' ? this.#measure() : DONE;
  }

  async #deliver(batch: Batch<T>): Promise<StateEnd<T>> {
    if (this.#flow.startsBacklog(batch, wallMs())) this.#status.set('catching-up');
    const culprits = this.#culprits;
    culprits.inherit(batch.buriedInARow);
    if (!culprits.isSearching) this.#readAhead.follow(batch);
    const onceOnly = this.#destination.onceOnly === true;
    const delivery = { source: this.#source, culprits, onceOnly, attempts: this.#settings.attempts };
    let isSettled: boolean;
    try {
      isSettled = await deliver(batch, delivery, (messages, receipts) => this.#send(batch, messages, receipts));
    } catch (error) {
      this.#kept = onceOnly && batch.inDoubt && batch.messages.length > 0 ? batch : undefined;
      this.#failed = batch;
      throw error;
    }
    if (!isSettled) {
      this.#rewind();
      if (onceOnly && batch.inDoubt) {
        this.#kept = undefined;
        culprits.passOver(batch.epoch);
        if (this.#source.leaveInDoubt(batch)) return { name: 'unclaimed' };
      }
      if (culprits.isRoundOver) throw culprits.endRound();
      if (culprits.isSearching) return DONE;
    }
    const isAside = batch.asideReason !== undefined && !batch.hasProgress;
    const trouble = isAside ? assessAside(batch, this.#status.state, this.#flow) : undefined;
    const { wasHeldUp } = this.#flow;
    this.#flow.delivered(batch, batch === this.#kept, performance.now());
    this.#kept = undefined;
    // The prefetched batches are too large for the ramp that starts now.
    if (wasHeldUp) this.#rewind();
    const isRecovering = this.#status.state !== 'live' || this.#flow.pacer.isRamping;
    const moving = batch.more && isRecovering ? 'catching-up' : 'live';
    this.#status.set(trouble ?? moving, batch.asideReason || undefined);
    return DONE;
  }

  async #send(batch: Batch<T>, messages: readonly Message<T>[], receipts: Receipts<T>): Promise<void> {
    const { epoch, number, inDoubt, more } = batch;
    const goesOn = (): boolean => this.#intent !== 'stop';
    // Otherwise a crash could leave a refused message in a batch that counts as applied, and it would be skipped.
    while (this.#source.isMoving && this.#destination.onceOnly && goesOn()) await this.#sleep(BURIAL_POLL_MS);
    if (this.#flow.pacer.isLimiting) await this.#pace(messages.length, goesOn);
    if (!goesOn()) throw new UnreachableError(CLOSING, { nothingSent: true });
    this.#flow.pacer.spend(messages.length, performance.now());
    const { link } = this.#flow;
    const sizeBytes =
      messages === batch.messages
        ? batch.sizeBytes
        : messages.reduce((sum, each) => sum + RecordMessage.sizeOf(each), 0);
    const deadlineMs = link.deadlineMs(sizeBytes);
    const call = this.#newCall(deadlineMs);
    const send = (signal: AbortSignal): Promise<void> =>
      this.#destination.send(messages, {
        signal,
        batch: { epoch, number },
        inDoubt: inDoubt && this.#destination.onceOnly === true,
        more,
        confirm: (ids) => receipts.confirm(ids),
        retryLater: (ids, options) => receipts.retryLater(ids, options),
        blocked: (reason) => {
          call.stopClock();
          if (call.isRunning) this.#status.set('blocked', messageOf(reason));
        },
        unblocked: () => call.startClock(),
      });
    let carriedCount = 0;
    try {
      await call.run(send);
      carriedCount = messages.length - receipts.asideCount;
    } catch (error) {
      carriedCount = receipts.confirmedCountWith(error);
      throw error;
    } finally {
      const { hasSucceeded, timedOut, wasBlocked, silentMs, tookMs } = call;
      this.#callEnded(call);
      if (hasSucceeded) this.#flow.lastSendMs = tookMs;
      if (timedOut) link.timedOut(sizeBytes, deadlineMs);
      else if (carriedCount > 0 && !wasBlocked)
        link.carried((sizeBytes * carriedCount) / messages.length, carriedCount, tookMs, silentMs);
    }
  }

  async #backOff(error: unknown): Promise<StateEnd<T>> {
    this.#rewind();
    this.#culprits.startRound();
    const { state, reason, waitMs } = assess(error, this.#failed, this.#flow);
    this.#failed = undefined;
    this.#status.set(state, reason);
    if (this.#intent === 'run') await this.#sleep(waitMs);
    return DONE;
  }

  async #rest(): Promise<StateEnd<T>> {
    this.#rewind();
    await this.#sleep(Infinity);
    return DONE;
  }

  #newCall(timeoutMs: number): TimedCall {
    const limits = { timeoutMs, overtimeMs: this.#flow.overtimeMs, onOvertime: this.#onOvertime };
    this.#lastCall = new TimedCall(
      limits,
      this.#inContext,
      this.#spareController ?? new AbortController(),
      this.#alarm,
    );
    this.#spareController = undefined;
    return this.#lastCall;
  }

  #callEnded(call: TimedCall): void {
    this.#flow.callEnded(call);
    if (call.hasSucceeded && !call.isAborted && keepsNoMessage.has(this.#destination.send))
      this.#spareController = call.controller;
  }

  readonly #onOvertime = (reason: string): void => this.#status.set('down', reason);

  #rewind(): void {
    this.#source.cancel();
    this.#readAhead.clear();
    this.#source.rewind(this.#kept);
  }

  async #pace(count: number, goesOn: () => boolean): Promise<void> {
    for (let waitMs = 1; waitMs > 0 && goesOn(); ) {
      waitMs = this.#flow.pacer.waitMs(count, performance.now());
      if (waitMs > 0) await this.#sleep(waitMs);
    }
  }

  #interrupt(intent: Intent): void {
    this.#intent = intent;
    this.#source.cancel();
    this.#wake?.();
  }

  #sleep(delayMs: number): Promise<void> {
    return new Promise((resolve) => {
      const timer = setTimeout(resolve, Math.min(Math.ceil(delayMs), TIMER_MAX_MS));
      this.#wake = () => {
        clearTimeout(timer);
        resolve();
      };
    });
  }
}
