/**
 * A queue that several machines share through BullMQ. A push goes to the folder and is forwarded from there; the rest acts
 * on Redis. BullMQ does the queueing, locking and scheduling. This folder translates, and refuses what would not carry over.
 */
import type { Queue as BullQueue } from 'bullmq';
import { performance } from '../../../base/clock.js';
import type { When } from '../../../base/message.js';
import { abortSignal, checkOptions, checkValue, invalidOption, text } from '../../../base/options.js';
import type { Forwarder } from '../../../client/forwarder/forwarder.js';
import type { Reader } from '../../../client/handle.js';
import { type CancelOptions, type JobReference, requestSettings } from '../../../client/jobs/by-id.js';
import { type CloseJobsOptions, closeSettings } from '../../../client/jobs/close-options.js';
import type { Consumer } from '../../../client/jobs/feed.js';
import type { Job } from '../../../client/jobs/job.js';
import { CONSUME_RULES, type ConsumeOptions, consumerSettings } from '../../../client/jobs/options.js';
import type { Schedule } from '../../../client/jobs/schedules.js';
import type { DeadLetter, StoredMessage } from '../../../client/messages.js';
import { checkAgainst, type Schema } from '../../../client/push/schema.js';
import type { PushOptions } from '../../../client/push-options.js';
import { Queue } from '../../../client/queue.js';
import { LIST_RULES, type ListOptions } from '../../../client/steps.js';
import { type HandlerModule, moduleUrlOf } from '../../../client/threads/module-url.js';
import type { Destination } from '../../../destinations/contract.js';
import { describeServer } from '../names.js';
import { JobsById } from './by-id.js';
import { DistributedConsumer } from './consumer.js';
import { Context } from './context.js';
import { closedError, Link } from './link.js';
import { type DistributedStats, Lists } from './lists.js';
import { type RefusedCall, refusal } from './refusals.js';
import { Results } from './results.js';
import { declareSchedule, readSchedules } from './schedules.js';
import { Sender } from './sender.js';
import { Staging, toJobJson } from './staging.js';

type SingleOptions = Omit<PushOptions, 'group' | 'children'> & { group?: never };

type FamilyOptions = SingleOptions & { children?: readonly DistributedChild[]; dedupeKey?: never };

export type DistributedPushOptions = FamilyOptions | (SingleOptions & { children?: never });

export interface DistributedChild {
  /** A distributed queue, or the name of a BullMQ queue, on the parent's server and with its prefix. */
  queue: Pick<DistributedQueue<never>, 'name' | 'bullmq'> | string;
  value: unknown;
  options?: FamilyOptions;
}

export type DistributedScheduleOptions = Pick<
  PushOptions,
  'name' | 'headers' | 'priority' | 'attempts' | 'ttlMs' | 'keepResultsMs'
>;

/** @internal */
export interface Setup<T> {
  readonly local: Queue<T> | undefined;
  readonly schema: Schema | undefined;
  readonly stallMs: number;
  closed(): void;
}

const REFUSED: readonly RefusedCall[] = ['bury', 'consumeBatch', 'forward', 'history', 'pull', 'pushEncoded', 'remove'];

export class DistributedQueue<T = unknown> implements AsyncDisposable {
  readonly name: string;
  readonly codec = 'json';
  /** The Queue that it was made from, for what only BullMQ has. */
  readonly bullmq: BullQueue;
  readonly #setup: Setup<T>;
  readonly #link: Link;
  readonly #context: Context;
  readonly #staging: Staging<T> | undefined;
  readonly #byId: JobsById<T>;
  readonly #lists: Lists<T>;
  readonly #results: Results;
  readonly #consumers = new Set<DistributedConsumer<T>>();
  readonly #forwarder: (Forwarder & Reader) | undefined;
  readonly #reader: Reader;
  #closing: Promise<void> | undefined;
  #takesPushes = true;

  /** @internal Use `distributed`. */
  constructor(queue: BullQueue, setup: Setup<T>) {
    const { local, stallMs } = setup;
    const handle = local && Queue.handleOf(local as Queue);
    this.name = local?.name ?? queue.name;
    this.bullmq = queue;
    this.#setup = setup;
    this.#link = new Link(queue);
    this.#context = new Context(this.#link, handle, this.name, stallMs);
    this.#staging = local && new Staging(local, queue.name, (call, child) => this.#namesOfChild(call, child));
    this.#byId = new JobsById(this.#link, this.#context.receipts, this.#staging);
    this.#lists = new Lists(this.#link, this.#byId, local);
    this.#results = new Results(this.#link, local as Queue | undefined);
    const consumers = this.#consumers;
    this.#reader = {
      finish: (timeoutMs) => this.#finish(timeoutMs),
      except: (jobs) => [...consumers].map((consumer) => consumer.except(jobs)).includes(true),
      get othersEnded() {
        return Promise.all([...consumers].map(({ othersEnded }) => othersEnded)).then(() => {});
      },
    };
    if (!local || !handle) return;
    const sender = new Sender(queue, this.#context.receipts);
    try {
      this.#forwarder = local.forward(sender as Destination<T>) as Forwarder & Reader;
    } catch (error) {
      void sender.close();
      throw error;
    }
    // A closing store ends the forwarder through this queue, after the handlers, which may push.
    handle.readers.delete(this.#forwarder);
    handle.readers.add(this.#reader);
  }

  /** Accepts a job into the folder, with Redis up or down, and returns the id that it has on every machine. */
  push(value: T, options?: DistributedPushOptions): string {
    return this.#stagingFor('push').push(value, options as PushOptions, true) as string;
  }

  tryPush(value: T, options?: DistributedPushOptions): string | undefined {
    return this.#stagingFor('tryPush').push(value, options as PushOptions, false);
  }

  pushMany(
    values: readonly T[],
    options?: SingleOptions | ((value: T, index: number) => SingleOptions | undefined),
  ): string[] {
    return this.#stagingFor('pushMany').pushMany(values, options);
  }

  /** Runs jobs from every machine's pushes, on a BullMQ worker. */
  consume(handler: ((job: Job<T>) => unknown) | HandlerModule, options: ConsumeOptions = {}): Consumer<T> {
    const settings = consumerSettings('consume', options, CONSUME_RULES);
    const { concurrency = 1 } = options;
    const work = typeof handler === 'function' ? handler : moduleUrlOf(handler, concurrency);
    if (this.#closing) throw closedError();
    const ended = (): void => void this.#consumers.delete(consumer);
    const consumer: DistributedConsumer<T> = new DistributedConsumer(this.#context, work, concurrency, settings, ended);
    this.#consumers.add(consumer);
    return consumer;
  }

  /** Pushes a job and waits for it, through an outage too. */
  async request<Result = unknown>(
    value: T,
    options: DistributedPushOptions & { signal?: AbortSignal } = {},
  ): Promise<Result> {
    const { signal, pushOptions } = requestSettings(options as PushOptions);
    const id = this.#stagingFor('request').push(value, pushOptions, true) as string;
    return this.#results.wait(id, signal, true) as Promise<Result>;
  }

  /** The same for a job that is in this folder or in Redis. Its push or its consumer must have `keepResultsMs`. */
  async result<Result = unknown>(id: string, options: { signal?: AbortSignal } = {}): Promise<Result> {
    checkValue('result', 'id', id, text);
    checkOptions('result', options, { signal: abortSignal });
    return this.#results.wait(id, options.signal, false) as Promise<Result>;
  }

  get(job: JobReference): Promise<StoredMessage<T> | undefined> {
    return this.#byId.get(job);
  }

  /** Removes a job, and returns whether it did. If it is running, on any machine, its `signal` is aborted. */
  cancel(job: JobReference, options: CancelOptions = {}): Promise<boolean> {
    return this.#byId.cancel(job, options);
  }

  promote(id: string): Promise<boolean> {
    return this.#byId.promote(id);
  }

  /** Stops every worker of this queue, on all machines, until `resume`. Pushes go on. */
  pause(): Promise<void> {
    return this.#link.call((queue) => queue.pause());
  }

  async resume(): Promise<void> {
    await this.#link.call((queue) => queue.resume());
    // It may have been paused while it was a local queue.
    await this.#setup.local?.resume();
  }

  /** Resolves when nothing is waiting, delayed or active, in Redis or in this folder. */
  onEmpty(options: { signal?: AbortSignal } = {}): Promise<void> {
    return this.#lists.onEmpty(options);
  }

  async peek(options: ListOptions = {}): Promise<StoredMessage<T>[]> {
    checkOptions('peek', options, LIST_RULES);
    const pages: StoredMessage<T>[][] = [];
    for await (const page of this.#lists.pages({ ...options, limit: options.limit ?? 100 })) pages.push(page);
    return pages.flat();
  }

  async *pages(options: ListOptions = {}): AsyncGenerator<StoredMessage<T>[], void> {
    checkOptions('pages', options, LIST_RULES);
    yield* this.#lists.pages(options);
  }

  async deadLetters(options: { limit?: number } = {}): Promise<DeadLetter<T>[]> {
    checkOptions('deadLetters', options, { limit: LIST_RULES.limit });
    return (await this.peek({ ...options, state: 'dead' })) as DeadLetter<T>[];
  }

  retryDead(ids?: readonly string[]): Promise<number> {
    return this.#lists.retryDead(ids);
  }

  promoteDelayed(): Promise<number> {
    return this.#lists.promoteDelayed();
  }

  purge(options: { state: 'waiting' | 'delayed' | 'dead' }): Promise<number> {
    return this.#lists.purge(options);
  }

  stats(): Promise<DistributedStats> {
    return this.#lists.stats();
  }

  /** One job for each tick, however many machines declare it. It is stored in Redis. */
  async schedule(name: string, when: When, value: T, options: DistributedScheduleOptions = {}): Promise<void> {
    const { schema, local } = this.#setup;
    if (schema) checkAgainst(schema, this.name, value);
    await declareSchedule(this.#link, { name, when, json: toJobJson(value), options }, this.#context.maxMessageBytes);
    // One from when this was a local queue would go on ticking in each folder.
    await local?.unschedule(name);
  }

  async unschedule(name: string): Promise<boolean> {
    checkValue('unschedule', 'name', name, text);
    const wasShared = await this.#link.call((queue) => queue.removeJobScheduler(name));
    return (await this.#setup.local?.unschedule(name)) || wasShared;
  }

  schedules(): Promise<Schedule<T>[]> {
    return this.#link.call(readSchedules<T>);
  }

  /** Closes its consumers, forwards for up to a second, and closes the BullMQ queue. Closing the store does this too. */
  close(options: CloseJobsOptions = {}): Promise<void> {
    const { timeoutMs, except } = closeSettings(options);
    const closing = this.#finish(timeoutMs);
    return this.#reader.except?.(except) ? (this.#reader.othersEnded as Promise<void>) : closing;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  /** A later call can shorten the time that running jobs have. */
  async #finish(timeoutMs: number | undefined): Promise<void> {
    const deadlineMs = timeoutMs === undefined ? undefined : performance.now() + timeoutMs;
    const finished = Promise.all([...this.#consumers].map((consumer) => consumer.finish(timeoutMs)));
    this.#closing ??= finished.then(() => this.#shutDown(deadlineMs));
    await this.#closing;
  }

  async #shutDown(deadlineMs: number | undefined): Promise<void> {
    this.#takesPushes = false;
    await this.#forwarder?.finish(deadlineMs && Math.max(0, deadlineMs - performance.now()));
    await Promise.all([this.#link.close(), this.#results.close()]);
    const { local, closed } = this.#setup;
    if (local) Queue.handleOf(local as Queue).readers.delete(this.#reader);
    closed();
  }

  #stagingFor(call: string): Staging<T> {
    if (this.#staging && this.#takesPushes) return this.#staging;
    throw this.#staging ? closedError() : invalidOption(`${call}: pushing needs a store. Give distributed one.`);
  }

  #namesOfChild(call: string, queue: unknown): { name: string; localName: string } {
    if (typeof queue === 'string' && /^[^:]+$/.test(queue)) return { name: queue, localName: queue };
    const isNear = (other: BullQueue): boolean => describeServer(other) === describeServer(this.bullmq);
    if (queue instanceof DistributedQueue && isNear(queue.bullmq))
      return { name: queue.bullmq.name, localName: queue.name };
    throw invalidOption(
      `${call}: a child's queue must be a distributed queue on the same server and with the same prefix, or the name of one.`,
    );
  }
}

// These are missing from the type, and say why to a caller that has no types.
for (const call of REFUSED) {
  const value = (): never => {
    throw refusal(call);
  };
  Object.defineProperty(DistributedQueue.prototype, call, { value, writable: true, configurable: true });
}
