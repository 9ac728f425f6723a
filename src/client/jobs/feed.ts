/// <reference lib="esnext.disposable" preserve="true" />
import type { EventEmitter } from 'node:events';
import { performance, queueMicrotask, setImmediate } from '../../base/clock.js';
import { Region } from '../../base/region.js';
import { type Deferred, deferred, settledWithin } from '../../base/waiting.js';
import { SERIAL_LIMIT } from '../../ipc/board.js';
import type { Reply } from '../../ipc/calls.js';
import type { BackgroundCall } from '../../ipc/client.js';
import { onProcessEnd } from '../../platform/process-end.js';
import { sizeAt } from '../../ring/record.js';
import { Tap } from '../direct/tap.js';
import type { Session } from '../session.js';
import { type CloseJobsOptions, closeSettings } from './close-options.js';
import { ConsumerEmitter, type ConsumerEvents } from './consumer-events.js';
import { RunningJob } from './job.js';
import { CLOSE_TIMEOUT_MS, type JobSettings } from './options.js';
import { type JobSlot, type RunListener, RunningJobs } from './running-jobs.js';

export interface Consumer<T = unknown> extends EventEmitter<ConsumerEvents<T>>, AsyncDisposable {
  /** Starts no more jobs. Running ones go on, and prefetched ones go back for others. */
  pause(): void;
  resume(): void;
  /** Lets running jobs finish within `timeoutMs`, 20 s by default, and returns the rest without using an attempt. */
  close(options?: CloseJobsOptions): Promise<void>;
}

/** Prefetch about this much work. It costs others nothing, since the engine can take back what has not started. */
const PREFETCH_MS = 50;
const PREFETCH_MAX = 8192;
const GRANTS_MAX = 2;
/** The engine cuts a grant off at about twice this size. So a smaller grant that lacks jobs means an empty queue. */
const SMALL_GRANT_BYTES = 2 ** 19;
/** Handlers that never wait on I/O would otherwise keep the event loop to themselves. */
const YIELD_EVERY_MS = 4;

/** Jobs that the engine has offered, and how far they have been started. */
type Grant = {
  readonly region: Region;
  readonly cells: number[];
  readonly serial: number;
  readonly claimed: ReadonlySet<number> | undefined;
  index: number;
  offset: number;
};

/** Keeps a consumer supplied with jobs. Its subclasses decide when each one starts. */
export abstract class Feed<T> extends ConsumerEmitter<T> implements Consumer<T>, RunListener<T> {
  protected readonly running: RunningJobs<T>;
  readonly #session: Session;
  readonly #caller: { queue: string; consumer: number; holder: number };
  readonly #settings: JobSettings;
  readonly #ended: () => void;
  readonly #unwatch: () => void;
  readonly #tap: Tap;
  #grants: Grant[] = [];
  #offeredCount = 0;
  #taking: BackgroundCall<Reply<'takeJobs'>> | undefined;
  #prefetchCount = 0;
  /** The last grant had fewer jobs than were asked for, so the queue is empty. */
  #isQueueShort = false;
  /** Other jobs wait for those of the last grant to end, because of a group or of `maxConcurrency`. */
  #holdsUpOthers = false;
  #isWakeDue = false;
  #yieldAtMs = 0;
  #yielding: Promise<void> | undefined;
  #isPaused = false;
  #closing: Promise<void> | undefined;
  /** Set by closing, and resolved once no job is left. */
  #allEnded: Deferred<void> | undefined;
  readonly #othersEnded = deferred();
  #hasCrashed = false;

  constructor(session: Session, queue: string, settings: JobSettings, ended: () => void) {
    super((detail) => session.events.dispatch({ event: 'error', detail }));
    this.#session = session;
    this.#caller = { queue, consumer: session.nextConsumerId(), holder: session.producer.holder };
    this.#settings = settings;
    this.#ended = ended;
    this.running = new RunningJobs(session, settings, this);
    this.#tap = new Tap(session, queue, this.#caller.consumer, this.#readTap);
    this.#unwatch = onProcessEnd(this.running);
    session.events.onRevoked.add(this.running.revoke);
    session.client.onConnect.add(this.#reconnected);
  }

  /** How many jobs could be running now. */
  protected abstract get slotCount(): number;
  /** How many more could start now. */
  protected abstract get freeSlotCount(): number;
  /** How many start together. Prefetching less than that would make every batch a short one. */
  protected abstract get batchSize(): number;
  /** Jobs have been offered, or the feed is closing. */
  protected abstract changed(): void;

  /** Whether `startNext` is likely to find a job. */
  protected get hasJobs(): boolean {
    return this.#offeredCount > 0 || this.#tap.hasWaiting;
  }

  protected get isClosing(): boolean {
    return this.#allEnded !== undefined;
  }

  pause(): void {
    if (this.#isPaused) return;
    this.#isPaused = true;
    this.#returnOffers();
  }

  resume(): void {
    if (this.isClosing) return;
    this.#isPaused = false;
    this.refill();
  }

  close(options: CloseJobsOptions = {}): Promise<void> {
    const { timeoutMs = CLOSE_TIMEOUT_MS, except } = closeSettings(options);
    const closing = this.#closeOnce(timeoutMs);
    return this.except(except) ? this.othersEnded.then(() => this.#session.client.settled()) : closing;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  /** Called by a closing store. Its `timeoutMs` applies even if the consumer was already closing with a longer one. */
  async finish(timeoutMs = CLOSE_TIMEOUT_MS): Promise<void> {
    const closing = this.#closeOnce(timeoutMs);
    await settledWithin(closing, timeoutMs);
    this.#abandon(false);
    await closing;
  }

  get othersEnded(): Promise<void> {
    return this.#othersEnded.promise;
  }

  except(jobs: readonly object[]): boolean {
    const isOurs = this.running.except(jobs.filter(RunningJob.is));
    this.#checkClosing();
    return isOurs;
  }

  jobEnded(): void {
    this.#tap.collect();
    this.#checkClosing();
    if (this.#holdsUpOthers && this.#offeredCount === 0) this.wakeEngine();
  }

  /** The engine looks at the board only now and then, which is too slow when a job or a caller waits for an outcome. */
  wakeEngine(): void {
    if (this.#isWakeDue) return;
    this.#isWakeDue = true;
    setImmediate(() => {
      this.#isWakeDue = false;
      if (!this.isClosing) this.#session.client.nudge('store');
    });
  }

  slotGivenUp(): void {}

  /** Starts the next job, if there is one. Call `refill` after a run of these. */
  protected startNext(slot?: JobSlot<T>): RunningJob<T> | undefined {
    let job: RunningJob<T> | undefined;
    while (!job && this.#offeredCount > 0) {
      const grant = this.#grants[0];
      const { region, index, offset, claimed } = grant;
      grant.offset += sizeAt(region, offset);
      if (++grant.index === grant.cells.length) this.#grants.shift();
      this.#offeredCount--;
      const cell = grant.cells[index];
      job = this.running.start(region, offset, cell, (grant.serial + index) % SERIAL_LIMIT, !!claimed?.has(cell), slot);
    }
    return job ?? this.#startFromTap(slot);
  }

  /** Closing has waited long enough for the jobs that are still running. */
  protected giveUp(): void {
    this.#abandon(false);
  }

  /** Returns a promise to await if handlers have kept the event loop busy for too long. */
  protected yieldIfDue(): Promise<void> | undefined {
    if (this.running.lastSeenMs < this.#yieldAtMs) return undefined;
    this.#yielding ??= new Promise<void>((resolve) => setImmediate(resolve)).then(() => {
      this.#yielding = undefined;
      this.#yieldAtMs = performance.now() + YIELD_EVERY_MS;
    });
    return this.#yielding;
  }

  /** For a job that is about to run. If the queue is empty, start the handler before requesting more jobs. */
  protected refillBehindJob(): void {
    if (!this.#taking && this.#mayWaitForTurn && this.#offeredCount === 0) queueMicrotask(() => this.refill());
    else this.refill();
  }

  protected refill(): void {
    this.#tap.setBusy(this.freeSlotCount === 0);
    if (this.#taking || this.#offeredCount > this.#prefetchCount / 2) return;
    if (this.#isPaused || this.#grants.length >= GRANTS_MAX) return;
    this.#updatePrefetch();
    const count = this.freeSlotCount + this.#prefetchCount - this.#offeredCount;
    if (count > 0) this.#ask(count);
  }

  protected async shutDown(timeoutMs: number): Promise<void> {
    this.pause();
    this.#allEnded = deferred();
    this.changed();
    this.#checkClosing();
    if (this.running.hasUnfinished(false)) await settledWithin(this.othersEnded, timeoutMs);
    this.giveUp();
    if (this.running.hasUnfinished(true)) await settledWithin(this.#allEnded.promise, CLOSE_TIMEOUT_MS);
    this.#abandon(true);
    this.#unwatch();
    this.#session.events.onRevoked.delete(this.running.revoke);
    this.#session.client.onConnect.delete(this.#reconnected);
    if (this.#hasCrashed) this.#session.client.callInBackground('leave', { ...this.#caller, hasCrashed: true });
    await this.#session.client.settled();
    this.#ended();
  }

  #closeOnce(timeoutMs: number): Promise<void> {
    this.#closing ??= this.shutDown(timeoutMs);
    return this.#closing;
  }

  /** Nothing is likely to be ready, so a request for jobs need not wake the engine. */
  get #mayWaitForTurn(): boolean {
    return this.#isQueueShort && !this.#holdsUpOthers;
  }

  /** A grant may have been lost with the last connection, and its jobs would wait for this consumer for ever. */
  readonly #reconnected = (): void => {
    this.running.checkBoard();
    if (!this.#taking) return;
    this.#returnOffers();
    this.refill();
  };

  readonly #readTap = (): void => {
    if (!this.#tap.read()) return;
    this.changed();
    this.#tap.setBusy(this.freeSlotCount === 0);
  };

  #startFromTap(slot: JobSlot<T> | undefined): RunningJob<T> | undefined {
    const taken = this.#tap.take(() => false, slot ? 1 : this.batchSize);
    if (!taken) return undefined;
    this.running.readWallClock();
    return (
      this.running.start(taken.region, taken.start, taken.cell, taken.serial, false, slot) ?? this.#tap.giveBack(taken)
    );
  }

  #returnOffers(): void {
    this.#tap.close();
    this.#taking?.cancel();
    this.#taking = undefined;
    this.#grants = [];
    this.#offeredCount = 0;
    this.#session.client.callInBackground('leave', this.#caller);
  }

  #abandon(exceptedToo: boolean): void {
    this.#hasCrashed = this.running.abandon(exceptedToo) || this.#hasCrashed;
  }

  #checkClosing(): void {
    if (!this.#allEnded || this.running.hasUnfinished(false)) return;
    this.#othersEnded.resolve();
    if (!this.running.hasUnfinished(true)) this.#allEnded.resolve();
  }

  #ask(count: number): void {
    const { isPull, attempts, maxPerSecond, maxConcurrency, keepResultsMs, lingerMs } = this.#settings;
    const linger = lingerMs > 0 ? { batchSize: this.batchSize, lingerMs } : undefined;
    const settings = { isPull, attempts, maxPerSecond, maxConcurrency, keepResultsMs, linger };
    const request = {
      ...this.#caller,
      ...settings,
      pid: process.pid,
      count,
      concurrency: this.slotCount,
      mayTap: true,
    };
    const taking = this.#session.client.callInBackground('takeJobs', request, this.#mayWaitForTurn, this.#tap.wake);
    this.#taking = taking;
    taking.result.then((reply) => {
      if (!reply || this.#taking !== taking) return;
      const { records, cells, serial, claimed, holdsUp } = reply;
      this.#taking = undefined;
      this.#isQueueShort = cells.length < count && records.length < SMALL_GRANT_BYTES;
      this.#holdsUpOthers = holdsUp;
      this.running.readWallClock();
      const region = Region.of(records);
      this.#grants.push({ region, cells, serial, claimed: claimed && new Set(claimed), index: 0, offset: 0 });
      this.#offeredCount += cells.length;
      this.changed();
    });
  }

  /** A queue with a limit is not prefetched, so that its jobs start when the engine lets them. */
  #updatePrefetch(): void {
    const { ended } = this.running;
    const { maxPerSecond, maxConcurrency } = this.#settings;
    if (ended.count === 0 || maxPerSecond < Infinity || maxConcurrency < Infinity) return;
    const perHorizon = (this.slotCount * PREFETCH_MS * ended.count) / Math.max(ended.busyMs, 0.001);
    this.#prefetchCount = Math.floor(Math.min(PREFETCH_MAX, perHorizon) / this.batchSize) * this.batchSize;
    ended.count = 0;
    ended.busyMs = 0;
  }
}
