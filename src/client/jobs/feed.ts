import { setImmediate as nextLoopTurn } from 'node:timers/promises';
import { performance, queueMicrotask } from '../../base/clock.js';
import { Closable } from '../../base/closable.js';
import { type CloseOptions, closeTimeoutMs } from '../../base/options.js';
import { Region } from '../../base/region.js';
import { type Deferred, deferred, settledWithin } from '../../base/waiting.js';
import { STAMP_LIMIT } from '../../ipc/board.js';
import type { Reply } from '../../ipc/calls.js';
import type { BackgroundCall } from '../../ipc/client.js';
import { onProcessEnd } from '../../platform/process-end.js';
import { queueKeyOf } from '../../ring/envelope.js';
import { sizeAt } from '../../ring/record.js';
import type { Session } from '../session.js';
import { RunningJob } from './job.js';
import { CLOSE_TIMEOUT_MS, type JobSettings } from './options.js';
import { RunningJobs } from './running-jobs.js';
import { unlessAwaitedByHandler } from './self-close.js';
import { Waker } from './waker.js';

export interface Consumer extends AsyncDisposable {
  /** Starts no more jobs. Running ones go on, and prefetched ones go back for others. */
  pause(): void;
  resume(): void;
  /** Lets running jobs finish within `timeoutMs`, 20 s by default, and returns the rest without using an attempt. */
  close(options?: CloseOptions): Promise<void>;
}

/** Prefetch about this much work. It costs others nothing, since the engine can take back what has not started. */
const PREFETCH_MS = 50;
const PREFETCH_MAX = 8192;
const GRANTS_MAX = 2;
const LARGE_GRANT = 100;
/** Handlers that never wait on I/O would otherwise keep the event loop to themselves. */
const YIELD_EVERY_MS = 4;

type Grant = {
  readonly region: Region;
  readonly cells: number[];
  readonly stamp: number;
  index: number;
  offset: number;
};

/** Keeps a consumer supplied with jobs. Its subclasses decide when each one starts. */
export abstract class Feed<T> extends Closable implements Consumer {
  protected readonly running: RunningJobs<T>;
  protected offeredCount = 0;
  readonly #session: Session;
  readonly #caller: { queue: string; consumer: number; holder: number };
  readonly #settings: JobSettings;
  readonly #ended: () => void;
  readonly #unwatch: () => void;
  #grants: Grant[] = [];
  readonly #takings = new Set<BackgroundCall<Reply<'takeJobs'>>>();
  #prefetchCount = 0;
  #cameShort = false;
  /** The size of the last grant, if that was large. */
  #largeCount = 0;
  readonly #waker = new Waker(
    () => this.#idle || this.#session.client.wake(false),
    () => this.#askAhead(),
  );
  #yieldAtMs = 0;
  #yielding: Promise<void> | undefined;
  #isPaused = false;
  #idle: Deferred<void> | undefined;
  readonly #othersEnded = deferred();
  #hasCrashed = false;

  constructor(session: Session, queue: string, settings: JobSettings, ended: () => void) {
    super();
    this.#session = session;
    this.#caller = { queue, consumer: session.nextConsumerId(), holder: session.producer.holder };
    this.#settings = settings;
    this.#ended = ended;
    this.running = new RunningJobs(session, queueKeyOf(queue), settings, () => this.#noteEnd());
    this.#unwatch = onProcessEnd(this.running);
    session.events.onRevoked.add(this.running.revoke);
    session.client.onConnect.add(this.running.checkBoard);
  }

  /** How many jobs could be running now. */
  protected abstract get slotCount(): number;
  /** How many more could start now. */
  protected abstract get freeSlotCount(): number;
  /** How many start together. Prefetching less than that would make every batch a short one. */
  protected abstract get batchSize(): number;
  /** Jobs have been offered, or the feed is closing. */
  protected abstract changed(): void;

  /** The jobs whose handler awaits the caller. */
  protected awaitingJobs(): RunningJob<T>[] {
    return [];
  }

  protected get isClosing(): boolean {
    return this.#idle !== undefined;
  }

  pause(): void {
    if (this.#isPaused) return;
    this.#isPaused = true;
    for (const taking of this.#takings) taking.cancel();
    this.#takings.clear();
    this.#grants = [];
    this.offeredCount = 0;
    this.#session.client.callInBackground('leave', this.#caller);
  }

  resume(): void {
    if (this.isClosing) return;
    this.#isPaused = false;
    this.refill();
  }

  override close(options: CloseOptions = {}): Promise<void> {
    const closing = super.close({ timeoutMs: closeTimeoutMs(options, CLOSE_TIMEOUT_MS) });
    return unlessAwaitedByHandler(
      closing,
      () => this.spare(),
      () => this.othersEnded.then(() => this.#session.client.settled()),
    );
  }

  /** For a closing store, whose time limit stands even if the consumer was already closing with a longer one. */
  async finish(timeoutMs = CLOSE_TIMEOUT_MS): Promise<void> {
    const closing = super.close({ timeoutMs });
    await settledWithin(closing, timeoutMs);
    this.#abandon(false);
    await closing;
  }

  get othersEnded(): Promise<void> {
    return this.#othersEnded.promise;
  }

  spare(): boolean {
    const jobs = this.awaitingJobs();
    for (const job of jobs) RunningJob.runOf(job).awaitsClose = true;
    this.#noteEnd();
    return jobs.length > 0;
  }

  /** Starts the next offered job, if there is one. Call `refill` after a run of these. */
  protected startNext(): RunningJob<T> | undefined {
    let job: RunningJob<T> | undefined;
    while (!job && this.offeredCount > 0) {
      const grant = this.#grants[0];
      const { region, index, offset } = grant;
      grant.offset += sizeAt(region, offset);
      if (++grant.index === grant.cells.length) this.#grants.shift();
      this.offeredCount--;
      job = this.running.start(region, offset, grant.cells[index], (grant.stamp + index) % STAMP_LIMIT);
    }
    return job;
  }

  /** Closing has waited long enough for the jobs that are still running. */
  protected giveUp(): void {
    this.#abandon(false);
  }

  #abandon(closersToo: boolean): void {
    this.#hasCrashed = this.running.abandon(closersToo) || this.#hasCrashed;
  }

  #noteEnd(): void {
    if (this.#waker.isNeeded && this.offeredCount === 0) this.#waker.request();
    if (!this.#idle) return;
    if (this.running.allAwaitClose) this.#othersEnded.resolve();
    if (this.running.count === 0) this.#idle.resolve();
  }

  /** A promise to wait for if the event loop is due a turn. */
  protected yieldIfDue(): Promise<void> | undefined {
    if (this.running.lastSeenMs < this.#yieldAtMs) return undefined;
    this.#yielding ??= nextLoopTurn().then(() => {
      this.#yielding = undefined;
      this.#yieldAtMs = performance.now() + YIELD_EVERY_MS;
    });
    return this.#yielding;
  }

  /** For a job that is about to run. While the queue is short, its start does not wait for a call that can. */
  protected refillBehindJob(): void {
    if (this.#cameShort && this.offeredCount === 0 && !this.#waker.isNeeded) queueMicrotask(() => this.refill());
    else this.refill();
  }

  protected refill(): void {
    if (this.#takings.size > 0 || this.offeredCount > this.#prefetchCount / 2) return;
    if (this.#isPaused || this.#grants.length >= GRANTS_MAX) return;
    this.#updatePrefetch();
    const count = this.freeSlotCount + this.#prefetchCount - this.offeredCount;
    if (count > 0) this.#ask(count);
  }

  /** Beside a call that the engine is busy with, so that it can go straight on to the next turn. */
  #askAhead(): boolean {
    const count = 2 * this.#largeCount;
    if (this.#takings.size !== 1 || this.offeredCount > 0 || count === 0 || count > this.#prefetchCount) return false;
    this.#ask(count);
    return true;
  }

  #ask(count: number): void {
    const concurrency = this.slotCount;
    const { isPull, attempts, maxPerSecond, maxConcurrency, keepResultsMs, lingerMs } = this.#settings;
    const linger = lingerMs > 0 ? { batchSize: this.batchSize, lingerMs } : undefined;
    const settings = { isPull, attempts, maxPerSecond, maxConcurrency, keepResultsMs, linger };
    const request = { ...this.#caller, ...settings, pid: process.pid, count, concurrency };
    const taking = this.#session.client.callInBackground('takeJobs', request, this.#cameShort && !this.#waker.isNeeded);
    this.#takings.add(taking);
    taking.result.then((reply) => {
      if (!reply || !this.#takings.delete(taking)) return;
      this.#cameShort = reply.cells.length < count && reply.records.length < 2 ** 19;
      this.#largeCount = reply.cells.length > Math.max(concurrency, LARGE_GRANT) ? reply.cells.length : 0;
      this.#waker.noteGrant(reply.holdsUp, this.#largeCount > 0);
      this.running.readWallClock();
      this.#grants.push({
        region: Region.of(reply.records),
        cells: reply.cells,
        stamp: reply.stamp,
        index: 0,
        offset: 0,
      });
      this.offeredCount += reply.cells.length;
      this.changed();
    });
  }

  /** Under a limit there is none, so that jobs start when the engine lets them. */
  #updatePrefetch(): void {
    const { ended } = this.running;
    const { maxPerSecond, maxConcurrency } = this.#settings;
    if (ended.count === 0 || maxPerSecond < Infinity || maxConcurrency < Infinity) return;
    const perHorizon = (this.slotCount * PREFETCH_MS * ended.count) / Math.max(ended.busyMs, 0.001);
    this.#prefetchCount = Math.floor(Math.min(PREFETCH_MAX, perHorizon) / this.batchSize) * this.batchSize;
    ended.count = 0;
    ended.busyMs = 0;
  }

  protected async shutDown(timeoutMs: number): Promise<void> {
    this.pause();
    this.#idle = deferred();
    this.changed();
    this.#noteEnd();
    if (this.running.count > 0) await settledWithin(this.othersEnded, timeoutMs);
    this.giveUp();
    if (this.running.count > 0) await settledWithin(this.#idle.promise, CLOSE_TIMEOUT_MS);
    this.#abandon(true);
    this.running.cancelled.endAll();
    this.#unwatch();
    this.#session.events.onRevoked.delete(this.running.revoke);
    this.#session.client.onConnect.delete(this.running.checkBoard);
    if (this.#hasCrashed) this.#session.client.callInBackground('leave', { ...this.#caller, hasCrashed: true });
    await this.#session.client.settled();
    this.#ended();
  }
}
