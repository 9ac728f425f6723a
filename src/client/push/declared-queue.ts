import { type Declaration, freshExtras, Kind, type QueueSettings, queueKeyOf } from '../../ring/envelope.js';
import { ReaderState } from '../../ring/limit-table.js';
import type { Refusal } from '../../ring/producer.js';
import { decode } from '../codecs.js';
import type { Handle } from '../handle.js';
import type { LimitedQueue } from './limiter.js';
import { copiesOf, sizesOf, writeChain } from './records.js';
import { checkAgainst } from './schema.js';

/** What a thread tells the engine about a queue. It goes through the lane, in order with the pushes. */
export class DeclaredQueue implements LimitedQueue {
  readonly key: number;
  readonly name: string;
  settings: QueueSettings | undefined;
  /** As of the last look at its limits. */
  dropsOldest = false;
  readonly #handle: Handle;
  /** The engine's names revision when the queue was last declared. */
  #declaredAt = -1;
  #hasUnsentSettings = false;

  constructor(handle: Handle, name: string) {
    this.key = queueKeyOf(name);
    this.name = name;
    this.#handle = handle;
  }

  get isDeclared(): boolean {
    return this.#declaredAt === this.#handle.session.producer.control.namesRevision && !this.#hasUnsentSettings;
  }

  /** Throws for a value that fails the queue's schema. Call it before encoding: a schema is user code, and may push. */
  check(value: unknown): void {
    const schema = this.#handle.schemas?.get(this.name);
    if (schema) checkAgainst(schema, this.name, value);
  }

  /** Like `check`. The body is decoded only if there is a schema. */
  checkEncoded(kind: Kind, body: Uint8Array): void {
    if (this.#handle.schemas?.has(this.name)) this.check(decode(kind, body));
  }

  /** If the lane is full, they go with the next push. */
  configure(settings: QueueSettings): void {
    const { limiter, producer } = this.#handle.session;
    if (!this.#hasUnsentSettings && limiter.hasSettings(this, settings)) return;
    this.settings = this.#hasUnsentSettings ? { ...this.settings, ...settings } : settings;
    this.#hasUnsentSettings = true;
    // Other objects for the same queue must look again too.
    producer.control.bumpLimitsVersion();
    this.declare(this.#handle.maxWaitMs);
  }

  declare(maxWaitMs: number): Refusal | undefined {
    if (this.isDeclared) return undefined;
    const { limiter, producer } = this.#handle.session;
    const { namesRevision } = producer.control;
    const settings = this.#hasUnsentSettings ? this.settings : undefined;
    const refusal = this.#write(settings, maxWaitMs);
    if (refusal) return refusal;
    if (settings) limiter.noteSettings(this.key, settings);
    limiter.unread.declarationCount++;
    this.#declaredAt = namesRevision;
    this.#hasUnsentSettings = false;
    return undefined;
  }

  /** So that the engine drops nothing for being unread before it has heard from the reader. */
  announceReader(): void {
    const { limiter } = this.#handle.session;
    limiter.roomFor(this, false, 0);
    if (this.dropsOldest && limiter.queue.reader === ReaderState.NONE) this.#write({ isRead: true }, 0);
  }

  /** So that a duplicate that is pushed next gets its result, even if the consumer's first call arrives after it. */
  announceResults(keepResultsMs: number): void {
    this.#write({ keepResultsMs }, 0);
  }

  #write(details: Declaration | undefined, maxWaitMs: number): Refusal | undefined {
    const extras = details && freshExtras(0, 0, 0, JSON.stringify(details));
    const record = { kinds: [Kind.declaration], bodies: [this.name], extras: [extras], nowMs: 0 };
    const sizes = sizesOf(record, Infinity);
    const result = writeChain(this.#handle, copiesOf([this], record, sizes), sizes.sizeBytes, maxWaitMs);
    return typeof result === 'string' ? result : undefined;
  }
}
