import { EventEmitter } from 'node:events';
import { SpillwayError } from '../base/errors.js';
import type { CodecName } from '../base/message.js';
import { type CloseOptions, checkOptions, closeTimeoutMs, oneOf } from '../base/options.js';
import type { StoreStats } from '../base/stats.js';
import { closedError } from '../ipc/errors.js';
import type { StoreEvents } from './events.js';
import type { Handle } from './handle.js';
import { formatMetrics } from './metrics.js';
import { describeRefusal } from './pusher.js';
import { Queue } from './queue.js';

export interface QueueOptions {
  /** How values become bytes. Default `'json'`. A Uint8Array is always stored as it is. */
  codec?: CodecName;
}

export interface Health {
  accepting: boolean;
  reason?: string;
}

const NAME_PATTERN = /^[^\p{Cc}\p{Cs}]{1,200}$/u;
/** With less than this share of `maxBytes` left, the store counts as full. */
const FULL_MARGIN = 0.01;
const QUEUE_RULES = { codec: oneOf('json', 'msgpack', 'raw') };

export class Store extends EventEmitter<StoreEvents> implements AsyncDisposable {
  /** The folder, as an absolute path without symbolic links. */
  readonly path: string;
  readonly #handle: Handle;
  readonly #release: () => Promise<void>;
  readonly #unwatch: () => void;
  readonly #queues = new Map<string, Partial<Record<CodecName, Queue>>>();
  #closing: Promise<{ remaining: number }> | undefined;

  /** @internal Use `open`. */
  constructor(handle: Handle, release: () => Promise<void>) {
    super();
    this.path = handle.session.folder;
    this.#handle = handle;
    this.#release = release;
    this.#unwatch = handle.session.events.watch(this as EventEmitter);
  }

  /** The queue of that name, which needs no creating. */
  queue<T = unknown>(name: string, options: QueueOptions = {}): Queue<T> {
    checkOptions('queue', options, QUEUE_RULES);
    if (this.#handle.isClosed) throw closedError();
    const { codec = 'json' } = options;
    let byCodec = this.#queues.get(name);
    if (!byCodec) {
      if (typeof name !== 'string' || !NAME_PATTERN.test(name)) {
        const message = 'A queue name must be a string of 1 to 200 characters, none of them a control character.';
        throw new SpillwayError('ERR_INVALID_QUEUE_NAME', message);
      }
      byCodec = {};
      this.#queues.set(name, byCodec);
    }
    byCodec[codec] ??= new Queue(this.#handle, name, codec);
    return byCodec[codec] as Queue<T>;
  }

  /** Resolves once all that this thread has pushed is durable. Callers share one sync. */
  flush(): Promise<void> {
    return this.#handle.isClosed ? Promise.reject(closedError()) : this.#handle.session.flush();
  }

  /** For the whole folder, including everything accepted before the call. */
  async stats(): Promise<StoreStats> {
    const stats = await this.#handle.call('stats', { names: [...this.#queues.keys()] });
    return { ...stats, queues: Object.fromEntries(stats.queues) };
  }

  /** The figures of `stats` and `health` in the Prometheus text format. */
  async metrics(): Promise<string> {
    return formatMetrics(await this.stats(), this.health().accepting);
  }

  /** Whether a push would be accepted and stored now. A broker outage is not unhealthy. */
  health(): Health {
    const handle = this.#handle;
    if (handle.isClosing) return { accepting: false, reason: 'The store is closed.' };
    const { producer, client } = handle.session;
    const wantedBytes = Math.max(handle.refusedBytes, producer.limits().maxBytes * FULL_MARGIN);
    const refusal = producer.refusal(wantedBytes) ?? (producer.isStalled() ? 'lane-full' : undefined);
    const reason = refusal ? describeRefusal(refusal, handle) : client.watchdog.describeStall();
    return reason ? { accepting: false, reason } : { accepting: true };
  }

  /** Delivers and finishes what it can within `timeoutMs`, and keeps the rest. `remaining` leaves out dead letters. */
  close(options: CloseOptions = {}): Promise<{ remaining: number }> {
    const timeoutMs = closeTimeoutMs(options);
    this.#closing ??= this.#close(timeoutMs);
    return this.#closing;
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.close();
  }

  async #close(timeoutMs: number): Promise<{ remaining: number }> {
    const handle = this.#handle;
    handle.isClosing = true;
    try {
      // Running jobs may still push.
      if (handle.readers.size > 0) await Promise.all([...handle.readers].map((reader) => reader.finish(timeoutMs)));
      handle.markClosed();
      const { queues } = await handle.session.client.call('stats', { names: [] });
      handle.session.checkNothingLost();
      return {
        remaining: queues.reduce((sum, [, { waiting, delayed, active }]) => sum + waiting + delayed + active, 0),
      };
    } finally {
      handle.markClosed();
      handle.session.client.closeCallsOf(handle);
      await this.#release();
      this.#unwatch();
    }
  }
}
