import { wallMs } from '../base/clock.js';
import type { CodecName, When } from '../base/message.js';
import {
  abortSignal,
  callable,
  checkOptions,
  checkValue,
  idList,
  invalidOption,
  oneOf,
  type Rule,
  required,
  text,
} from '../base/options.js';
import type { Outcome, QueueStats } from '../base/stats.js';
import type { Destination } from '../destinations/contract.js';
import type { StoredState } from '../ipc/calls.js';
import { hasReaderError } from '../ipc/errors.js';
import { Kind } from '../ring/envelope.js';
import { encode } from './codecs.js';
import { type Forwarder, ForwardLoop } from './forwarder/forwarder.js';
import { type ForwardOptions, forwardSettings } from './forwarder/options.js';
import { QueueSource } from './forwarder/queue-source.js';
import type { Handle, Reader } from './handle.js';
import {
  awaitResult,
  type CancelOptions,
  cancelJob,
  getJob,
  type JobReference,
  type RequestOptions,
  request,
} from './jobs/by-id.js';
import type { Consumer } from './jobs/feed.js';
import { HandlerFeed, type Handling } from './jobs/handler-feed.js';
import type { HeldJob, Job } from './jobs/job.js';
import {
  BATCH_RULES,
  CONSUME_RULES,
  type ConsumeBatchOptions,
  type ConsumeOptions,
  consumerSettings,
  type JobSettings,
  PULL_RULES,
  type PullOptions,
  SLOTS_MAX,
} from './jobs/options.js';
import { type JobStream, PullFeed } from './jobs/pull-feed.js';
import { listSchedules, type Schedule, type ScheduleOptions, scheduleOf } from './jobs/schedules.js';
import { encodeValue } from './jobs/value.js';
import type { DeadLetter, StoredMessage } from './messages.js';
import { Pusher } from './push/pusher.js';
import { kindOf } from './push/records.js';
import type { EncodedMessage, PushManyOptions, PushOptions } from './push-options.js';
import { readStats } from './stats.js';
import * as steps from './steps.js';
import { LIST_RULES, type ListOptions } from './steps.js';
import { type HandlerModule, moduleUrlOf } from './threads/module-url.js';
import { ThreadFeed } from './threads/thread-feed.js';

export type { ListOptions };

const state = oneOf('waiting', 'delayed', 'dead');

export class Queue<T = unknown> {
  readonly name: string;
  readonly codec: CodecName;
  readonly #handle: Handle;
  readonly #pusher: Pusher;

  /** @internal Use `store.queue`. */
  constructor(handle: Handle, name: string, codec: CodecName) {
    this.name = name;
    this.codec = codec;
    this.#handle = handle;
    this.#pusher = new Pusher(handle, name, Kind[codec]);
  }

  /** @internal For the store. */
  static pusherOf(queue: unknown): Pusher | undefined {
    return typeof queue === 'object' && queue && #pusher in queue ? queue.#pusher : undefined;
  }

  /** @internal For the command, which moves what has no public form. */
  static handleOf(queue: Queue): Handle {
    return queue.#handle;
  }

  /** Accepts a message and returns its id. From here it survives the death of this process. If it throws, nothing was stored. */
  push(value: T, options?: PushOptions): string {
    return this.#pusher.push(value, options, true) as string;
  }

  /** Like `push`, but never waits, and returns `undefined` where there is no room. */
  tryPush(value: T, options?: PushOptions): string | undefined {
    return this.#pusher.push(value, options, false);
  }

  /** Accepts all of the messages or none. `options` holds for all, or is a function that gives each its own. */
  pushMany(values: readonly T[], options?: PushManyOptions<T>): string[] {
    return this.#pusher.pushMany(values, options);
  }

  /** Like `pushMany`, for bodies that are already encoded: only a schema looks at them. Each gets a new id. */
  pushEncoded(messages: readonly EncodedMessage[]): string[] {
    return this.#pusher.pushEncoded(messages, wallMs());
  }

  /** @internal For a caller that has worked out `dueAt` and `expiresAt` from `nowMs`, which becomes `enqueuedAt`. */
  pushEncodedAt(messages: readonly EncodedMessage[], nowMs: number): string[] {
    return this.#pusher.pushEncoded(messages, nowMs);
  }

  /** Sends the queue on to a broker. Every process may call this: one forwards, and the rest stand by. */
  forward(destination: Destination<T>, options: ForwardOptions = {}): Forwarder {
    const settings = forwardSettings(destination, options);
    return this.#addReader('forwarder', (ended) => {
      return new ForwardLoop(
        new QueueSource(this.#handle.session, this.name, destination, ended),
        destination,
        settings,
      );
    });
  }

  /**
   * Runs each message as a job. It is done when the handler returns, and is retried if the handler throws. Given a
   * module, the handler is its default export and runs in worker threads, where a timeout or a cancel stops it.
   */
  consume(handler: ((job: Job<T>) => unknown) | HandlerModule, options: ConsumeOptions = {}): Consumer<T> {
    const settings = this.#settings('consume', options, CONSUME_RULES);
    const { concurrency = 1 } = options;
    if (typeof handler === 'function')
      return this.#consume(settings, {
        concurrency,
        batchSize: 1,
        hasResult: true,
        handle: (jobs) => handler(jobs[0]),
      });
    const url = moduleUrlOf(handler, concurrency);
    const { session } = this.#handle;
    return this.#addConsumer(
      settings,
      (ended) => new ThreadFeed<T>(session, this.name, settings, url, concurrency, ended),
    );
  }

  /** Like `consume`, for many jobs at once. The handler's outcome applies to those that it has not ended itself. */
  consumeBatch(handler: (jobs: HeldJob<T>[]) => unknown, options: ConsumeBatchOptions = {}): Consumer<T> {
    checkValue('consumeBatch', 'handler', handler, callable);
    const settings = this.#settings('consumeBatch', options, BATCH_RULES);
    const { concurrency = 1, batchSize = 100 } = options;
    if (concurrency * batchSize > SLOTS_MAX) {
      throw invalidOption(`consumeBatch: concurrency times batchSize must be at most ${SLOTS_MAX}.`);
    }
    return this.#consume(settings, { concurrency, batchSize, hasResult: false, handle: (jobs) => handler([...jobs]) });
  }

  /** Jobs for a `for await` loop. End each with `ack`, `retry` or `bury`. */
  pull(options: PullOptions = {}): JobStream<T> {
    const settings = this.#settings('pull', options, PULL_RULES);
    const { session } = this.#handle;
    return this.#addConsumer(settings, (ended) => new PullFeed<T>(session, this.name, settings, ended));
  }

  /** Stops every consumer and forwarder of this queue, in all processes, until `resume`. It is stored, and pushes go on. */
  async pause(): Promise<void> {
    await this.#handle.call('pause', { queue: this.name, paused: true });
  }

  async resume(): Promise<void> {
    await this.#handle.call('pause', { queue: this.name, paused: false });
  }

  /** Resolves when nothing is waiting, delayed or active. */
  async onEmpty(options: { signal?: AbortSignal } = {}): Promise<void> {
    checkOptions('onEmpty', options, { signal: abortSignal });
    await this.#handle.call('empty', { queue: this.name, delayedToo: true }, options.signal);
  }

  /** The next messages, 100 by default, in the order they would be handed out. They stay in the queue. */
  async peek(options: ListOptions = {}): Promise<StoredMessage<T>[]> {
    checkOptions('peek', options, LIST_RULES);
    const messages: StoredMessage<T>[] = [];
    for await (const page of this.pages({ ...options, limit: options.limit ?? 100 }))
      for (const each of page) messages.push(each);
    return messages;
  }

  /** Like `peek` with no limit by default, a page of about 1 MiB at a time. It is no snapshot if the queue is moving. */
  async *pages(options: ListOptions = {}): AsyncGenerator<StoredMessage<T>[], void> {
    checkOptions('pages', options, LIST_RULES);
    yield* steps.listPages<T>(this.#handle, this.name, options);
  }

  /** One message with its state, or `undefined` once it is gone. A key names the latest that is not yet done or dead. */
  get(job: JobReference): Promise<StoredMessage<T> | undefined> {
    return getJob(this.#handle, this.name, job);
  }

  /** Removes a message, whatever its state, and returns whether it did. A running job's `signal` is aborted. */
  cancel(job: JobReference, options: CancelOptions = {}): Promise<boolean> {
    return cancelJob(this.#handle, this.name, job, options);
  }

  /** Makes a delayed message or a pending retry due now, and returns whether it did. */
  async promote(id: string): Promise<boolean> {
    checkValue('promote', 'id', id, text);
    return this.#handle.call('promote', { queue: this.name, id });
  }

  /** Pushes a job and waits for it. Resolves to what its handler returned, or rejects with its last error. */
  request<Result = unknown>(value: T, options: RequestOptions = {}): Promise<Result> {
    return request(this.#handle, this.name, (asked) => this.push(value, asked), options) as Promise<Result>;
  }

  /** The same for a job that any process has pushed. Its push or its consumer must have `keepResultsMs`. */
  result<Result = unknown>(id: string, options: { signal?: AbortSignal } = {}): Promise<Result> {
    return awaitResult(this.#handle, this.name, id, options) as Promise<Result>;
  }

  /** Pushes `value` at each tick, once however many processes declare it. It is stored, and replaces one of its name. */
  async schedule(name: string, when: When, value: T, options: ScheduleOptions = {}): Promise<void> {
    this.#pusher.queue.check(value);
    const kind = kindOf(value, this.#pusher.kind);
    const schedule = scheduleOf(name, when, kind, encode(kind, value), options, this.#handle.maxMessageBytes);
    await this.#handle.call('schedule', { queue: this.name, ...schedule });
  }

  /** Returns whether there was such a schedule. What it has pushed stays. */
  async unschedule(name: string): Promise<boolean> {
    checkValue('unschedule', 'name', name, text);
    return this.#handle.call('unschedule', { queue: this.name, name });
  }

  /** By name, each with its next time. */
  schedules(): Promise<Schedule<T>[]> {
    return listSchedules(this.#handle, this.name);
  }

  /** Dead letters, 100 by default, in the order they were pushed. */
  async deadLetters(options: { limit?: number } = {}): Promise<DeadLetter<T>[]> {
    checkOptions('deadLetters', options, { limit: LIST_RULES.limit });
    return (await this.peek({ ...options, state: 'dead' })) as DeadLetter<T>[];
  }

  /** Puts the given dead letters, or all of them, back in the queue with fresh attempts. Returns how many. */
  async retryDead(ids?: readonly string[]): Promise<number> {
    if (ids === undefined) return steps.sweep(this.#handle, this.name, 'revive', 'dead');
    checkValue('retryDead', 'ids', ids, idList);
    return steps.byIds(this.#handle, 'retryDead', this.name, ids);
  }

  /** Makes dead letters of waiting messages, such as one that a forwarder is stuck on. Returns how many. */
  async bury(ids: readonly string[]): Promise<number> {
    checkValue('bury', 'ids', ids, idList);
    return steps.byIds(this.#handle, 'bury', this.name, ids);
  }

  /** Makes every delayed message and pending retry due now. Returns how many. */
  promoteDelayed(): Promise<number> {
    return steps.sweep(this.#handle, this.name, 'revive', 'delayed');
  }

  /** Deletes every message in a state, and returns how many. Active messages are never purged. */
  async purge(options: { state: StoredState }): Promise<number> {
    checkOptions('purge', options ?? {}, { state: required(state) });
    return steps.sweep(this.#handle, this.name, 'purge', options.state);
  }

  /** Deletes the queue with its messages, schedules, results, limits and totals. Refused while it has a consumer or a forwarder. */
  async remove(): Promise<void> {
    // The engine forgets a consumer that is paused.
    if (this.#handle.session.readers.has(this.name)) throw hasReaderError(this.name);
    await steps.remove(this.#handle, this.name);
    this.#pusher.queue.settings = undefined;
    this.#handle.session.producer.control.refusals.reset(this.#pusher.queue.key);
  }

  /** This queue's figures alone. */
  async stats(): Promise<QueueStats> {
    const { queues } = await readStats(this.#handle, { names: [this.name], queueLimit: 1, idleLimit: 0 });
    return queues[this.name];
  }

  /** The last 100 job outcomes, newest first. */
  history(): Promise<Outcome[]> {
    return this.#handle.call('history', { queue: this.name });
  }

  #addReader<Started extends Reader>(role: 'consumer' | 'forwarder', start: (ended: () => void) => Started): Started {
    const reader = this.#handle.addReader(this.name, role, start);
    this.#pusher.queue.announceReader();
    return reader;
  }

  #consume(settings: JobSettings, handling: Handling<T>): Consumer<T> {
    const { session } = this.#handle;
    return this.#addConsumer(settings, (ended) => new HandlerFeed(session, this.name, settings, handling, ended));
  }

  #addConsumer<Started extends Reader>({ keepResultsMs }: JobSettings, start: (ended: () => void) => Started): Started {
    const consumer = this.#addReader('consumer', start);
    if (keepResultsMs > 0) this.#pusher.queue.announceResults(keepResultsMs);
    return consumer;
  }

  #settings(call: string, options: ConsumeBatchOptions, rules: Record<string, Rule>): JobSettings {
    const handle = this.#handle;
    return {
      ...consumerSettings(call, options, rules),
      handle,
      queue: this.name,
      encodeValue: (value) => encodeValue(value, this.#pusher.kind, handle.maxMessageBytes),
    };
  }
}
