/** Turns a value into an accepted record: encodes it, checks the limits when that is due, and writes it to the lane. */

import { wallMs } from '../../base/clock.js';
import { aligned } from '../../base/region.js';
import { type Control, CREDIT_BYTES } from '../../ring/control.js';
import { type Extras, headerBytesOf, Kind, writeEnvelope } from '../../ring/envelope.js';
import type { Producer } from '../../ring/producer.js';
import { encode } from '../codecs.js';
import type { Handle } from '../handle.js';
import { type EncodedMessage, type PushManyOptions, type PushOptions, toExtras } from '../push-options.js';
import { pushChain, pushLoads } from './chain.js';
import { collectEncoded, encodeAll } from './collect.js';
import { DeclaredQueue } from './declared-queue.js';
import type { Limiter } from './limiter.js';
import { kindOf } from './records.js';
import { Tree } from './tree.js';
import type { UnreadPushes } from './unread-pushes.js';

type Body = string | Uint8Array;

const NEVER_FITS = CREDIT_BYTES + 1;

export class Pusher {
  readonly queue: DeclaredQueue;
  readonly handle: Handle;
  readonly kind: Kind;
  readonly #producer: Producer;
  readonly #control: Control;
  readonly #limiter: Limiter;
  readonly #unread: UnreadPushes;
  /** Until either changes, the queue is known to have room for all of the lane's credit. */
  #clearedVersion = -1;
  #clearedCredit = -1;
  #hasOwnLimit = true;

  constructor(handle: Handle, name: string, kind: Kind) {
    this.queue = new DeclaredQueue(handle, name);
    this.handle = handle;
    this.kind = kind;
    this.#producer = handle.session.producer;
    this.#control = this.#producer.control;
    this.#limiter = handle.session.limiter;
    this.#unread = this.#limiter.unread;
  }

  /** Without `throwIfFull`, it never waits for room, and returns `undefined` if there is none. */
  push(value: unknown, options: PushOptions | undefined, throwIfFull: boolean): string | undefined {
    if (options?.children !== undefined) return this.#pushParent(value, options, throwIfFull);
    this.queue.check(value);
    const kind = kindOf(value, this.kind);
    // Borrow MessagePack's shared buffer only if there are no options: their getters could push, and overwrite it.
    const body = encode(kind, value, options === undefined);
    const nowMs = wallMs();
    const extras = options === undefined ? undefined : toExtras(options, nowMs);
    const maxBodyBytes = typeof body === 'string' ? body.length * 3 : body.length;
    const maxLength = maxBodyBytes <= this.handle.fastMaxBytes ? headerBytesOf(extras) + maxBodyBytes : NEVER_FITS;
    return (
      this.#tryWrite(kind, body, extras, nowMs, maxLength) ??
      this.#pushSlowly(kind, body, extras, nowMs, maxLength, throwIfFull)
    );
  }

  pushMany<T>(values: readonly T[], options: PushManyOptions<T> | undefined): string[] {
    const { handle, queue, kind } = this;
    return pushChain(handle, [queue], encodeAll(handle, [queue], kind, values, options), true) as string[];
  }

  pushEncoded(messages: readonly EncodedMessage[], nowMs: number): string[] {
    const { handle, queue } = this;
    return pushChain(handle, [queue], collectEncoded(handle, [queue], messages, nowMs), true) as string[];
  }

  #pushParent(value: unknown, options: PushOptions, throwIfFull: boolean): string | undefined {
    const tree = new Tree(this.handle, 'push', this, value, options);
    return pushLoads(this.handle, tree.loads.all, tree, throwIfFull)?.[0];
  }

  #tryWrite(kind: Kind, body: Body, extras: Extras | undefined, nowMs: number, maxLength: number): string | undefined {
    const { queue } = this;
    const producer = this.#producer;
    const offset = producer.tryReserve(maxLength);
    const isDelayed = extras !== undefined && extras.dueAt !== 0;
    if (offset < 0 || !(this.#isCleared(isDelayed) || this.#clear(aligned(maxLength), isDelayed))) return undefined;
    // Before the record is written, since an atomic addition waits for every earlier store to reach the cache.
    const ticket = producer.takeTicket();
    const length = writeEnvelope(producer.frames, offset, queue.key, nowMs, kind, extras, body);
    if (isDelayed || !queue.dropsOldest) this.#unread.keptBytes += aligned(length);
    return producer.publish(offset, length, ticket);
  }

  /** Kept out of `push`, or V8 would recompile that whenever one of these branches first runs. */
  #pushSlowly(
    kind: Kind,
    body: Body,
    extras: Extras | undefined,
    nowMs: number,
    maxLength: number,
    throwIfFull: boolean,
  ): string | undefined {
    const producer = this.#producer;
    const isRenewed = producer.tryReserve(maxLength) < 0 && producer.tryRenewCredit(maxLength);
    if (isRenewed && !this.#hasOwnLimit) this.#limiter.lookAtStore();
    const id = isRenewed ? this.#tryWrite(kind, body, extras, nowMs, maxLength) : undefined;
    if (id !== undefined) {
      this.handle.refusedBytes = 0;
      return id;
    }
    const bodies = [kind === Kind.msgpack && extras === undefined ? Buffer.from(body) : body];
    return pushChain(this.handle, [this.queue], { kinds: [kind], bodies, extras: [extras], nowMs }, throwIfFull)?.[0];
  }

  #isCleared(isDelayed: boolean): boolean {
    if (this.#control.limitsVersion !== this.#clearedVersion) return false;
    const { creditNumber } = this.#producer;
    // One look at the store does for all the queues that have no limit of their own.
    if (!this.#hasOwnLimit && creditNumber === this.#limiter.roomyCredit) return true;
    return creditNumber === this.#clearedCredit && !(isDelayed && this.queue.dropsOldest);
  }

  /** Whether one record may be written at once. If there is room to spare, so may the next ones. */
  #clear(sizeBytes: number, isDelayed: boolean): boolean {
    const { limitsVersion } = this.#control;
    if (!this.queue.isDeclared || this.#producer.refusal()) return false;
    const roomBytes = this.#limiter.roomFor(this.queue, isDelayed, CREDIT_BYTES);
    this.#hasOwnLimit = this.#limiter.queue.maxBytes < Infinity;
    this.#clearedVersion = limitsVersion;
    this.#clearedCredit = roomBytes >= CREDIT_BYTES && !this.#limiter.isBorrowing ? this.#producer.creditNumber : -1;
    return sizeBytes <= roomBytes;
  }
}
