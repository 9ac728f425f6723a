/** From a value to an accepted record: encode first, then look at the limits if that is due, then touch the lane. */
import { isUint8Array } from 'node:util/types';
import { messageOf, SpillwayError } from '../base/errors.js';
import { checkValue, rule } from '../base/options.js';
import { aligned } from '../base/region.js';
import { closedError } from '../ipc/errors.js';
import { type Control, CREDIT_BYTES } from '../ring/control.js';
import {
  type Declaration,
  type Extras,
  headerBytesOf,
  Kind,
  type QueueSettings,
  queueKeyOf,
  writeEnvelope,
} from '../ring/envelope.js';
import { Reader } from '../ring/limit-table.js';
import type { Group, Producer, Refusal } from '../ring/producer.js';
import { encode } from './codecs.js';
import type { Handle } from './handle.js';
import type { LimitedQueue, Limiter } from './limits/limiter.js';
import { refusalError } from './limits/refusals.js';
import type { UnreadPushes } from './limits/unread-pushes.js';
import { type EncodedMessage, extrasOfEncoded, freshExtras, type PushOptions, toExtras } from './push-options.js';

const GROUP_MAX_BYTES = 2 ** 29;
const array = rule('an array', Array.isArray);

type Body = string | Uint8Array;
type Sized = Readonly<{ group: Group; sizeBytes: number; delayedBytes: number }>;

export class Pusher implements LimitedQueue {
  readonly key: number;
  readonly name: string;
  settings: QueueSettings | undefined;
  readonly #handle: Handle;
  readonly #producer: Producer;
  readonly #control: Control;
  readonly #limiter: Limiter;
  readonly #unread: UnreadPushes;
  readonly #kind: Kind;
  /** Until either changes, the queue is known to have room for all of the lane's credit. */
  #clearedStamp = -1;
  #clearedCredit = -1;
  #dropsOldest = false;
  /** The engine's names revision when the queue was last declared. */
  #declaredAt = -1;
  #hasUnsentSettings = false;

  constructor(handle: Handle, name: string, kind: Kind) {
    this.key = queueKeyOf(name);
    this.name = name;
    this.#handle = handle;
    this.#producer = handle.session.producer;
    this.#control = this.#producer.control;
    this.#limiter = handle.session.limiter;
    this.#unread = this.#limiter.unread;
    this.#kind = kind;
  }

  /** Without `insists`, a lack of room is `undefined` and not an error, and is not waited out. */
  push(value: unknown, options: PushOptions | undefined, insists: boolean): string | undefined {
    const kind = this.#kindOf(value);
    const body = encode(kind, value);
    const nowMs = Date.now();
    const extras = options === undefined ? undefined : toExtras(options, nowMs);
    const maxBodyBytes = typeof body === 'string' ? body.length * 3 : body.length;
    if (maxBodyBytes <= this.#handle.fastMaxBytes) {
      const producer = this.#producer;
      const maxLength = headerBytesOf(extras) + maxBodyBytes;
      const offset = producer.tryReserve(maxLength);
      const isDelayed = extras !== undefined && extras.dueAt !== 0;
      if (offset >= 0 && (this.#isCleared(isDelayed) || this.#clear(aligned(maxLength), isDelayed))) {
        const length = writeEnvelope(producer.frames, offset, this.key, nowMs, kind, extras, body);
        if (isDelayed || !this.#dropsOldest) this.#unread.keptBytes += aligned(length);
        return producer.publish(offset, length);
      }
    }
    return this.#pushGroup([kind], [body], [extras], nowMs, insists)?.[0];
  }

  pushMany(values: readonly unknown[], options: PushOptions | undefined): string[] {
    checkValue('pushMany', 'values', values, array);
    const kinds: Kind[] = [];
    const bodies: Body[] = [];
    for (const value of values) {
      kinds.push(this.#kindOf(value));
      bodies.push(encode(kinds[bodies.length], value));
    }
    const nowMs = Date.now();
    const extras = options === undefined ? undefined : toExtras(options, nowMs);
    return this.#pushGroup(kinds, bodies, new Array(bodies.length).fill(extras), nowMs, true) as string[];
  }

  pushEncoded(messages: readonly EncodedMessage[]): string[] {
    checkValue('pushEncoded', 'messages', messages, array);
    const nowMs = Date.now();
    const extras = Array.from(messages, (message) => extrasOfEncoded(message, nowMs));
    const kinds = messages.map(({ codec }) => Kind[codec]);
    const bodies = messages.map(({ bytes }) => bytes);
    return this.#pushGroup(kinds, bodies, extras, nowMs, true) as string[];
  }

  /** They go through the lane, in order with the pushes. If it is full, they go with the next push. */
  configure(settings: QueueSettings): void {
    if (!this.#hasUnsentSettings && this.#limiter.hasSettings(this, settings)) return;
    this.settings = this.#hasUnsentSettings ? { ...this.settings, ...settings } : settings;
    this.#hasUnsentSettings = true;
    this.#clearedCredit = -1;
    this.#declare(this.#handle.maxWaitMs);
  }

  /** So that the engine drops nothing for being unread before it has heard from the reader. */
  announceReader(): void {
    this.#limiter.roomFor(this, false, 0);
    if (this.#limiter.dropsOldest && this.#limiter.queue.reader === Reader.NONE)
      this.#write(this.#declaration({ isRead: true }), 0);
  }

  #kindOf(value: unknown): Kind {
    return ArrayBuffer.isView(value) && isUint8Array(value) ? Kind.bytes : this.#kind;
  }

  #isCleared(isDelayed: boolean): boolean {
    if (this.#control.stamp !== this.#clearedStamp || this.#producer.creditNumber !== this.#clearedCredit) return false;
    return !(isDelayed && this.#dropsOldest);
  }

  /** Whether one record may be written at once. If there is room to spare, so may the next ones. */
  #clear(sizeBytes: number, isDelayed: boolean): boolean {
    const { stamp } = this.#control;
    if (!this.#isDeclared() || this.#producer.refusal()) return false;
    const roomBytes = this.#limiter.roomFor(this, isDelayed, CREDIT_BYTES);
    this.#dropsOldest = this.#limiter.dropsOldest;
    this.#clearedStamp = stamp;
    this.#clearedCredit = roomBytes >= CREDIT_BYTES ? this.#producer.creditNumber : -1;
    return sizeBytes <= roomBytes;
  }

  #pushGroup(
    kinds: Kind[],
    bodies: Body[],
    extras: (Extras | undefined)[],
    nowMs: number,
    insists: boolean,
  ): string[] | undefined {
    const handle = this.#handle;
    if (handle.isClosed) throw closedError();
    if (bodies.length === 0) return [];
    const sized = this.#group(kinds, bodies, extras, nowMs, handle.maxMessageBytes);
    const { sizeBytes } = sized;
    const hasRoom = sizeBytes <= this.#limiter.roomFor(this, sized.delayedBytes > 0, sizeBytes);
    this.#checkSize(sizeBytes, bodies.length);
    const maxWaitMs = insists ? handle.maxWaitMs : 0;
    const refusal = this.#producer.refusal() ?? (hasRoom ? this.#declare(maxWaitMs) : 'store-full');
    const result = refusal ?? this.#writeMessages(sized, maxWaitMs);
    handle.refusedBytes = result === 'store-full' && !this.#limiter.isOwnLimit ? sizeBytes : 0;
    if (typeof result !== 'string') return result;
    if (insists) throw refusalError(result, handle, this);
    return undefined;
  }

  /** Just after a look at the limits. */
  #checkSize(sizeBytes: number, count: number): void {
    const { store, queue } = this.#limiter;
    const limitBytes = Math.min(GROUP_MAX_BYTES, store.maxBytes, queue.maxBytes);
    if (sizeBytes <= limitBytes) return;
    const what = count === 1 ? 'The message takes' : `The ${count} messages together take`;
    const whose = limitBytes === store.maxBytes ? 'store' : 'queue';
    const limit = limitBytes === GROUP_MAX_BYTES ? 'one push takes' : `the ${whose}'s maxBytes is`;
    throw tooLarge(`${what} ${sizeBytes} bytes, and ${limit} ${limitBytes}. Split it up or raise the limit.`);
  }

  #group(kinds: Kind[], bodies: Body[], extras: (Extras | undefined)[], nowMs: number, maxBytes: number): Sized {
    let sizeBytes = 0;
    let delayedBytes = 0;
    const lengths = bodies.map((body, index) => {
      const bodyBytes = typeof body === 'string' ? Buffer.byteLength(body) : body.length;
      if (bodyBytes > maxBytes) {
        throw tooLarge(
          `The message has ${bodyBytes} bytes, and maxMessageBytes is ${maxBytes}. Split it up or raise the limit.`,
        );
      }
      const length = headerBytesOf(extras[index]) + bodyBytes;
      sizeBytes += aligned(length);
      if (extras[index]?.dueAt) delayedBytes += aligned(length);
      return length;
    });
    const fill: Group['fill'] = (index, region, offset) => {
      writeEnvelope(region, offset, this.key, nowMs, kinds[index], extras[index], bodies[index]);
    };
    return { group: { lengths, fill }, sizeBytes, delayedBytes };
  }

  #isDeclared(): boolean {
    return this.#declaredAt === this.#control.namesRevision && !this.#hasUnsentSettings;
  }

  #declare(maxWaitMs: number): Refusal | undefined {
    if (this.#isDeclared()) return undefined;
    const { namesRevision } = this.#control;
    const settings = this.#hasUnsentSettings ? this.settings : undefined;
    const result = this.#write(this.#declaration(settings), maxWaitMs);
    if (typeof result === 'string') return result;
    if (settings) this.#limiter.noteSettings(this.key, settings);
    this.#unread.declarationCount++;
    this.#declaredAt = namesRevision;
    this.#hasUnsentSettings = false;
    return undefined;
  }

  #declaration(details: Declaration | undefined): Sized {
    const extras = details && freshExtras(0, 0, 0, JSON.stringify(details));
    return this.#group([Kind.declaration], [this.name], [extras], 0, Infinity);
  }

  #writeMessages(sized: Sized, maxWaitMs: number): string[] | Refusal {
    const { sizeBytes, delayedBytes } = sized;
    const result = this.#write(sized, maxWaitMs);
    if (typeof result === 'string') return result;
    this.#unread.keptBytes += this.#limiter.dropsOldest ? delayedBytes : sizeBytes;
    if (!this.#producer.fitsLane(sizeBytes)) this.#unread.noteSideFile(this.key, sizeBytes, delayedBytes);
    if (sizeBytes > CREDIT_BYTES) this.#limiter.tell();
    return result;
  }

  #write({ group, sizeBytes }: Sized, maxWaitMs: number): string[] | Refusal {
    try {
      return this.#producer.writeGroup(group, sizeBytes, maxWaitMs);
    } catch (error) {
      const message = `A large message could not be written to ${this.#handle.session.folder}: ${messageOf(error)}`;
      throw new SpillwayError('ERR_STORAGE', `${message}. Nothing was stored.`, { cause: error });
    }
  }
}

function tooLarge(message: string): SpillwayError {
  return new SpillwayError('ERR_MESSAGE_TOO_LARGE', message);
}
