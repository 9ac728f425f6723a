import type { CodecName } from '../base/message.js';
import {
  abortSignal,
  callable,
  checkOptions,
  checkValue,
  idList,
  integer,
  invalidOption,
  oneOf,
  required,
  rule,
} from '../base/options.js';
import type { Outcome, QueueStats } from '../base/stats.js';
import type { Destination } from '../destinations/contract.js';
import type { Cursor, Reply, StoredState } from '../ipc/calls.js';
import { hasReaderError } from '../ipc/errors.js';
import { Kind } from '../ring/envelope.js';
import { type Forwarder, ForwardLoop } from './forwarder/forwarder.js';
import { type ForwardOptions, forwardSettings } from './forwarder/options.js';
import { QueueSource } from './forwarder/queue-source.js';
import type { Handle, Reader } from './handle.js';
import type { Consumer } from './jobs/feed.js';
import { HandlerFeed, type Handling } from './jobs/handler-feed.js';
import type { HeldJob, Job } from './jobs/job.js';
import {
  BATCH_RULES,
  CONSUME_RULES,
  type ConsumeBatchOptions,
  type ConsumeOptions,
  type JobSettings,
  jobSettings,
  PULL_RULES,
  type PullOptions,
  SLOTS_MAX,
} from './jobs/options.js';
import { type JobStream, PullFeed } from './jobs/pull-feed.js';
import { type DeadLetter, mapRecords, type StoredMessage, toStoredMessage } from './messages.js';
import { Pusher } from './push/pusher.js';
import type { EncodedMessage, PushOptions } from './push-options.js';

export interface ListOptions {
  limit?: number;
  /** `'waiting'` includes active messages. Default: waiting, then delayed. */
  state?: StoredState;
}

const IDS_PER_CALL = 500;
const limit = rule('an integer of at least 0', (value) => value === Infinity || integer(0).accepts(value));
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

  /** Accepts a message and returns its id. From here it survives the death of this process. If it throws, nothing was stored. */
  push(value: T, options?: PushOptions): string {
    return this.#pusher.push(value, options, true) as string;
  }

  /** Like `push`, but never waits, and returns `undefined` where there is no room. */
  tryPush(value: T, options?: PushOptions): string | undefined {
    return this.#pusher.push(value, options, false);
  }

  /** Accepts all of the messages or none. */
  pushMany(values: readonly T[], options?: PushOptions): string[] {
    return this.#pusher.pushMany(values, options);
  }

  /** Like `pushMany`, for bodies that are already encoded: they are stored unchecked. Each gets a new id. */
  pushEncoded(messages: readonly EncodedMessage[]): string[] {
    return this.#pusher.pushEncoded(messages);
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

  /** Runs each message as a job. It is done when the handler returns, and is retried if the handler throws. */
  consume(handler: (job: Job<T>) => unknown, options: ConsumeOptions = {}): Consumer {
    checkValue('consume', 'handler', handler, callable);
    const settings = jobSettings('consume', options, CONSUME_RULES);
    return this.#consume(settings, {
      concurrency: options.concurrency ?? 1,
      batchSize: 1,
      handle: (jobs) => handler(jobs[0]),
    });
  }

  /** Like `consume`, for many jobs at once. The handler's outcome applies to those that it has not ended itself. */
  consumeBatch(handler: (jobs: HeldJob<T>[]) => unknown, options: ConsumeBatchOptions = {}): Consumer {
    checkValue('consumeBatch', 'handler', handler, callable);
    const settings = jobSettings('consumeBatch', options, BATCH_RULES);
    const { concurrency = 1, batchSize = 100 } = options;
    if (concurrency * batchSize > SLOTS_MAX) {
      throw invalidOption(`consumeBatch: concurrency times batchSize must be at most ${SLOTS_MAX}.`);
    }
    return this.#consume(settings, { concurrency, batchSize, handle: (jobs) => handler([...jobs]) });
  }

  /** Jobs for a `for await` loop. End each with `ack`, `retry` or `bury`. */
  pull(options: PullOptions = {}): JobStream<T> {
    const settings = jobSettings('pull', options, PULL_RULES);
    const { session } = this.#handle;
    return this.#addReader('consumer', (ended) => new PullFeed<T>(session, this.name, settings, ended));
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
    checkOptions('peek', options, { limit, state });
    const messages: StoredMessage<T>[] = [];
    for await (const page of this.pages({ ...options, limit: options.limit ?? 100 }))
      for (const each of page) messages.push(each);
    return messages;
  }

  /** Like `peek` with no limit by default, a page of about 1 MiB at a time. It is no snapshot if the queue is moving. */
  async *pages(options: ListOptions = {}): AsyncGenerator<StoredMessage<T>[], void> {
    checkOptions('pages', options, { limit, state });
    let left = options.limit ?? Infinity;
    for (const listed of options.state ? [options.state] : (['waiting', 'delayed'] as const)) {
      let from: Cursor | undefined;
      do {
        const page: Reply<'list'> = await this.#handle.call('list', {
          queue: this.name,
          state: listed,
          limit: left,
          from,
        });
        const active = new Set(page.active);
        const messages = mapRecords(page.records, (region, offset, index) =>
          toStoredMessage<T>(region, offset, active.has(index) ? 'active' : listed),
        );
        if (messages.length > 0) yield messages;
        left -= messages.length;
        if (left === 0) return;
        from = page.next;
      } while (from);
    }
  }

  /** Dead letters, 100 by default, in the order they were pushed. */
  async deadLetters(options: { limit?: number } = {}): Promise<DeadLetter<T>[]> {
    checkOptions('deadLetters', options, { limit });
    return (await this.peek({ ...options, state: 'dead' })) as DeadLetter<T>[];
  }

  /** Puts the given dead letters, or all of them, back in the queue with fresh attempts. Returns how many. */
  async retryDead(ids?: readonly string[]): Promise<number> {
    if (ids === undefined) return this.#sweep('revive', 'dead');
    checkValue('retryDead', 'ids', ids, idList);
    let count = 0;
    for (let start = 0; start < ids.length; start += IDS_PER_CALL) {
      for (let rest = ids.slice(start, start + IDS_PER_CALL); rest.length > 0; ) {
        const step: Reply<'retryDead'> = await this.#handle.call('retryDead', { queue: this.name, ids: rest });
        count += step.count;
        rest = step.rest;
      }
    }
    return count;
  }

  /** Makes dead letters of waiting messages, such as one that a forwarder is stuck on. Returns how many. */
  async bury(ids: readonly string[]): Promise<number> {
    checkValue('bury', 'ids', ids, idList);
    let count = 0;
    for (let start = 0; start < ids.length; start += IDS_PER_CALL) {
      const some = ids.slice(start, start + IDS_PER_CALL);
      let step: Reply<'bury'> | undefined;
      do {
        step = await this.#handle.call('bury', { queue: this.name, ids: some, from: step?.next });
        count += step.count;
      } while (step.next);
    }
    return count;
  }

  /** Makes every delayed message and pending retry due now. Returns how many. */
  promoteDelayed(): Promise<number> {
    return this.#sweep('revive', 'delayed');
  }

  /** Deletes every message in a state, and returns how many. Active messages are never purged. */
  async purge(options: { state: StoredState }): Promise<number> {
    checkOptions('purge', options ?? {}, { state: required(state) });
    return this.#sweep('purge', options.state);
  }

  /** Deletes the queue with its messages, limits, totals and history. Refused while it has a consumer or a forwarder. */
  async remove(): Promise<void> {
    // The engine forgets a consumer that is paused.
    if (this.#handle.session.readers.has(this.name)) throw hasReaderError(this.name);
    // Delayed messages first, since they become waiting ones by themselves.
    for (const swept of ['delayed', 'dead', 'waiting'] as const) await this.#sweep('purge', swept, true);
    await this.#handle.call('remove', { queue: this.name });
    this.#pusher.queue.settings = undefined;
  }

  /** This queue's figures alone. */
  async stats(): Promise<QueueStats> {
    const { queues } = await this.#handle.call('stats', {
      names: [this.name],
      queueLimit: 0,
      idleLimit: 0,
      from: undefined,
    });
    return queues[0][1];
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

  #consume(settings: JobSettings, handling: Handling<T>): Consumer {
    const { session } = this.#handle;
    return this.#addReader('consumer', (ended) => new HandlerFeed(session, this.name, settings, handling, ended));
  }

  async #sweep(action: 'purge' | 'revive', swept: StoredState, isRemoving = false): Promise<number> {
    let count = 0;
    let from: Cursor | undefined;
    do {
      const step: Reply<'sweep'> = await this.#handle.call('sweep', {
        queue: this.name,
        action,
        state: swept,
        from,
        isRemoving,
      });
      count += step.count;
      from = step.next;
    } while (from);
    return count;
  }
}
