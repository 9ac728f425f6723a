import { EventEmitter } from 'node:events';
import { performance } from '../base/clock.js';
import { SpillwayError } from '../base/errors.js';
import type { CodecName } from '../base/message.js';
import {
  boolean,
  checkOptions,
  checkValue,
  either,
  integer,
  invalidOption,
  oneOf,
  type Rule,
  rule,
} from '../base/options.js';
import type { Overflow, StoreStats } from '../base/stats.js';
import { closedError } from '../ipc/errors.js';
import { checkEventName, type StoreEvents } from './events.js';
import type { Handle } from './handle.js';
import type { Agent } from './handoff/agent.js';
import { type CloseJobsOptions, closeSettings } from './jobs/close-options.js';
import { formatMetrics, type MetricsFormat, readMetrics } from './metrics.js';
import { FanOut } from './push/fan-out.js';
import type { Pusher } from './push/pusher.js';
import { describeRefusal } from './push/refusals.js';
import { type Schema, standardSchema } from './push/schema.js';
import { Queue } from './queue.js';
import { isReceiptQueue } from './receipt-queues.js';
import { FEW_QUEUES, IDLE_LISTED, readStats } from './stats.js';

export interface QueueOptions<T = unknown> {
  /** How values become bytes. Default `'json'`. A Uint8Array is always stored as it is. */
  codec?: CodecName;
  /** A cap of the queue's own, within the store's; `Infinity` lifts it. Default: as stored, else none. */
  maxBytes?: number;
  /** What happens to this queue at either cap. Default: as stored, else what the store says. */
  overflow?: Overflow;
  /** From now on, a push to this name through this store throws for a value that fails it. Values are stored as given. */
  schema?: Schema<T>;
}

export interface StatsOptions {
  /** List every queue that has no message and no reader, also in a store of over a thousand queues. */
  includeIdle?: boolean;
  /** The most queues to list: those in use first, then the larger. Default: no limit. */
  maxQueues?: number;
}

export interface MetricsOptions {
  /** The most queues that get series of their own. Default 1,000. */
  maxQueues?: number;
  /** Default `'prometheus'`. */
  format?: MetricsFormat;
}

export interface Health {
  accepting: boolean;
  reason?: string;
}

export interface Closed {
  /** The messages that stay in the folder, without dead letters. */
  remaining: number;
  /** With a `handoff`: how many messages went there, dead letters included. */
  handedOff?: number;
  /** Why they did not. */
  handoffError?: SpillwayError;
}

/** With a `handoff`, closing takes up to this by default, which is within the 30 s that Kubernetes gives. */
const HANDOFF_CLOSE_MS = 25_000;
const NAME_PATTERN = /^[^\p{Cc}\p{Cs}]{1,200}$/u;
/** With less than this share of `maxBytes` left, the store counts as full. */
const FULL_MARGIN = 0.01;
/** So that asking for a queue by name is cheap, and the names that were ever asked for do not fill the heap. */
const CACHED_NAMES_MAX = 2048;
const atLeast = (min: number): Rule =>
  either(
    integer(min),
    rule('Infinity', (value) => value === Infinity),
  );
const FAN_OUT_QUEUES = rule(
  'an array of 1 to 1,000 queues or their names',
  (value) =>
    Array.isArray(value) &&
    integer(1, 1000).accepts(value.length) &&
    Array.from(value).every((queue) => typeof queue === 'string' || Queue.pusherOf(queue)),
);
const QUEUE_RULES = {
  codec: oneOf('json', 'msgpack', 'raw'),
  maxBytes: atLeast(1024),
  overflow: oneOf('reject', 'drop-oldest'),
  schema: standardSchema,
};

/** @internal */
export function checkQueueName(name: unknown): void {
  const isWellFormed = typeof name === 'string' && NAME_PATTERN.test(name);
  if (isWellFormed && !isReceiptQueue(name)) return;
  const message = isWellFormed
    ? `The queue name ${name} is reserved for the relays of an outbox.`
    : 'A queue name must be a string of 1 to 200 characters, none of them a control character.';
  throw new SpillwayError('ERR_INVALID_QUEUE_NAME', message);
}

export class Store extends EventEmitter<StoreEvents> implements AsyncDisposable {
  /** The folder, as an absolute path without symbolic links. */
  readonly path: string;
  readonly #handle: Handle;
  readonly #release: () => Promise<void>;
  readonly #unwatch: () => void;
  #queues = new Map<string, Partial<Record<CodecName, Queue>>>();
  readonly #agent: Agent | undefined;
  #closing: Promise<Closed> | undefined;
  /** For each reader of a closing store: its end, but for the jobs that `close` has excepted. */
  #othersEnded: Promise<void>[] = [];

  /** @internal Use `open`. */
  constructor(handle: Handle, release: () => Promise<void>, agent: Agent | undefined) {
    super();
    this.#agent = agent;
    this.path = handle.session.folder;
    this.#handle = handle;
    this.#release = release;
    handle.targetOf = (call, queue) => this.#targetOf(call, queue);
    (this as EventEmitter).on('newListener', checkEventName);
    this.#unwatch = handle.session.events.watch(this as EventEmitter);
  }

  /** @internal For the command. */
  static handleOf(store: Store): Handle {
    return store.#handle;
  }

  /** @internal For the command. */
  static agentOf(store: Store): Agent | undefined {
    return store.#agent;
  }

  /** The queue of that name, which needs no creating. */
  queue<T = unknown>(name: string, options: QueueOptions<T> = {}): Queue<T> {
    checkOptions('queue', options, QUEUE_RULES);
    if (this.#handle.isClosed) throw closedError();
    const { codec = 'json', maxBytes, overflow, schema } = options;
    let byCodec = this.#queues.get(name);
    if (!byCodec) {
      checkQueueName(name);
      byCodec = {};
      if (this.#queues.size >= CACHED_NAMES_MAX) this.#queues = new Map([...this.#queues].slice(CACHED_NAMES_MAX / 4));
      this.#queues.set(name, byCodec);
    }
    if (schema) {
      this.#handle.schemas ??= new Map();
      this.#handle.schemas.set(name, schema);
    }
    byCodec[codec] ??= new Queue(this.#handle, name, codec);
    const queue = byCodec[codec] as Queue<T>;
    if (maxBytes !== undefined || overflow !== undefined) {
      Queue.pusherOf(queue)?.queue.configure({
        ...(maxBytes && { maxBytes: maxBytes === Infinity ? null : maxBytes }),
        ...(overflow && { overflow }),
      });
    }
    return queue;
  }

  /** @internal For the board, whose look at a queue must not count as the application's use of it. */
  unlistedQueue(name: string): Queue {
    return new Queue(this.#handle, name, 'json');
  }

  /** @internal For the board: the codec with which this thread uses a queue, if it uses exactly one. */
  codecOf(name: string): CodecName | undefined {
    const codecs = Object.keys(this.#queues.get(name) ?? {}) as CodecName[];
    return codecs.length === 1 ? codecs[0] : undefined;
  }

  /** For pushing one copy to each of several queues, all or nothing. A name stands for `queue(name)`. */
  fanOut<T = unknown>(queues: readonly (Queue<T> | string)[]): FanOut<T> {
    checkValue('fanOut', 'queues', queues, FAN_OUT_QUEUES);
    const pushers = Array.from(
      queues,
      (queue) => Queue.pusherOf(typeof queue === 'string' ? this.queue(queue) : queue) as Pusher,
    );
    return new FanOut(this.#handle, pushers);
  }

  /** Resolves once all that this thread has pushed is durable. Callers share one sync. */
  flush(): Promise<void> {
    return this.#handle.isClosed ? Promise.reject(closedError()) : this.#handle.session.flusher.flush();
  }

  /** For the whole folder, including everything accepted before the call. */
  async stats(options: StatsOptions = {}): Promise<StoreStats> {
    checkOptions('stats', options, { includeIdle: boolean, maxQueues: atLeast(0) });
    const { maxQueues = Infinity } = options;
    const named = this.#lastNames(this.#queues.size <= FEW_QUEUES ? FEW_QUEUES : IDLE_LISTED);
    // Named queues are listed first, even if empty, and must not crowd out those in use.
    const names = named.length <= maxQueues / 10 ? named : [];
    const allUpTo = options.includeIdle ? Infinity : FEW_QUEUES;
    return readStats(this.#handle, { names, queueLimit: maxQueues, idleLimit: IDLE_LISTED, allUpTo });
  }

  /** The figures of `stats` and `health` in the Prometheus text format. If the engine does not answer, it has fewer. */
  async metrics(options: MetricsOptions = {}): Promise<string> {
    checkOptions('metrics', options, { maxQueues: atLeast(0), format: oneOf('prometheus', 'openmetrics') });
    const { maxQueues = 1000, format = 'prometheus' } = options;
    // Idle queues have series only while there are few: a changing sample of many would fill the monitoring system.
    const allUpTo = Math.floor(maxQueues / 10);
    const names = this.#queues.size <= allUpTo ? [...this.#queues.keys()] : [];
    const figures = await readMetrics(this.#handle, { names, queueLimit: maxQueues, idleLimit: 0, allUpTo });
    return formatMetrics(figures, this.health().accepting, format);
  }

  /** Leaves in the folder no byte of a message that has left the store. It needs room on the disk for a copy of the rest. */
  async scrub(): Promise<void> {
    await this.#handle.call('scrub', {});
  }

  /** Whether a push would be accepted and stored now. A broker outage is not unhealthy. */
  health(): Health {
    const handle = this.#handle;
    if (handle.isClosing) return { accepting: false, reason: 'The store is closed.' };
    const { producer, client, limiter } = handle.session;
    const isFull = limiter.freeBytes() < Math.max(handle.refusedBytes, limiter.store.maxBytes * FULL_MARGIN);
    const refusal = producer.refusal() ?? (isFull ? 'store-full' : producer.isStalled() ? 'lane-full' : undefined);
    const reason = refusal ? describeRefusal(refusal, handle) : client.watchdog.describeStall();
    return reason ? { accepting: false, reason } : { accepting: true };
  }

  /** Delivers and finishes what it can within `timeoutMs`, and keeps the rest or hands it over. */
  close(options: CloseJobsOptions = {}): Promise<Closed> {
    const { timeoutMs, except } = closeSettings(options);
    this.#closing ??= this.#close(timeoutMs);
    if (![...this.#handle.readers].map((reader) => reader.except?.(except)).includes(true)) return this.#closing;
    this.#closing.catch(() => {}); // Nobody may be left to await it.
    return Promise.all(this.#othersEnded).then(() => this.#storeAll());
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.close();
  }

  #targetOf(call: string, queue: unknown): Pusher {
    const pusher = Queue.pusherOf(typeof queue === 'string' ? this.queue(queue) : queue);
    if (pusher?.handle.session === this.#handle.session) return pusher;
    throw invalidOption(`${call}: queue must be a queue of this store, or the name of one.`);
  }

  #lastNames(count: number): string[] {
    return [...this.#queues.keys()].slice(Math.max(0, this.#queues.size - count));
  }

  async #storeAll(): Promise<{ remaining: number }> {
    const { session } = this.#handle;
    const { messages } = await session.client.call('stats', {
      names: [],
      queueLimit: 0,
      idleLimit: 0,
      from: undefined,
    });
    // On a full or failing disk, `stats` leaves out what is still in the lanes.
    if (session.producer.refusal()) await session.flusher.flush();
    session.flusher.checkNothingLost();
    return { remaining: messages.waiting + messages.delayed };
  }

  async #close(givenMs: number | undefined): Promise<Closed> {
    const handle = this.#handle;
    const agent = this.#agent;
    handle.isClosing = true;
    agent?.stopTaking();
    const deadlineMs = performance.now() + (givenMs ?? HANDOFF_CLOSE_MS);
    // Readers leave half of the time for handing over.
    const timeoutMs = agent ? (givenMs ?? HANDOFF_CLOSE_MS) / 2 : givenMs;
    try {
      // Running jobs may still push.
      const readers = [...handle.readers];
      const finished = readers.map((reader) => reader.finish(timeoutMs));
      this.#othersEnded = readers.map((reader, index) => reader.othersEnded ?? finished[index]);
      if (readers.length > 0) await Promise.all(finished);
      handle.setClosed();
      const handover = agent && (await agent.leave(deadlineMs));
      return { ...(await this.#storeAll()), ...handover };
    } finally {
      handle.setClosed();
      handle.session.client.closeCallsOf(handle);
      await this.#release();
      this.#unwatch();
    }
  }
}
