/** From a value to an accepted record: encode first, then touch the lane. */
import { isUint8Array } from 'node:util/types';
import { messageOf, SpillwayError } from '../base/errors.js';
import { checkValue, rule } from '../base/options.js';
import { aligned } from '../base/region.js';
import { closedError } from '../ipc/errors.js';
import { type Extras, headerBytesOf, Kind, queueKeyOf, writeEnvelope } from '../ring/envelope.js';
import type { Group, Producer, Refusal } from '../ring/producer.js';
import { encode } from './codecs.js';
import type { Handle } from './handle.js';
import { type EncodedMessage, extrasOfEncoded, type PushOptions, toExtras } from './push-options.js';

const GROUP_MAX_BYTES = 2 ** 29;
const array = rule('an array', Array.isArray);

type Body = string | Uint8Array;

export class Pusher {
  readonly #handle: Handle;
  readonly #producer: Producer;
  readonly #name: string;
  readonly #queueKey: number;
  readonly #kind: Kind;
  #isDeclared = false;

  constructor(handle: Handle, name: string, kind: Kind) {
    this.#handle = handle;
    this.#producer = handle.session.producer;
    this.#name = name;
    this.#queueKey = queueKeyOf(name);
    this.#kind = kind;
  }

  /** Without `insists`, a lack of room is `undefined` and not an error, and is not waited out. */
  push(value: unknown, options: PushOptions | undefined, insists: boolean): string | undefined {
    const kind = this.#kindOf(value);
    const body = encode(kind, value);
    const nowMs = Date.now();
    const extras = options === undefined ? undefined : toExtras(options, nowMs);
    const maxBodyBytes = typeof body === 'string' ? body.length * 3 : body.length;
    if (this.#isDeclared && maxBodyBytes <= this.#handle.fastMaxBytes) {
      const producer = this.#producer;
      const offset = producer.tryReserve(headerBytesOf(extras) + maxBodyBytes);
      if (offset >= 0) {
        return producer.publish(
          offset,
          writeEnvelope(producer.frames, offset, this.#queueKey, nowMs, kind, extras, body),
        );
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

  #kindOf(value: unknown): Kind {
    return ArrayBuffer.isView(value) && isUint8Array(value) ? Kind.bytes : this.#kind;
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
    const { group, sizeBytes } = this.#group(kinds, bodies, extras, nowMs, handle.maxMessageBytes);
    const limitBytes = Math.min(GROUP_MAX_BYTES, this.#producer.limits().maxBytes);
    if (sizeBytes > limitBytes) {
      const what = bodies.length === 1 ? 'The message takes' : `The ${bodies.length} messages together take`;
      const limit = limitBytes === GROUP_MAX_BYTES ? 'one push takes' : "the store's maxBytes is";
      throw tooLarge(`${what} ${sizeBytes} bytes, and ${limit} ${limitBytes}. Split it up or raise the limit.`);
    }
    const maxWaitMs = insists ? handle.maxWaitMs : 0;
    const result = this.#declare(maxWaitMs) ?? this.#write(group, sizeBytes, maxWaitMs, true);
    handle.refusedBytes = result === 'store-full' ? sizeBytes : 0;
    if (typeof result !== 'string') return result;
    if (insists) throw refusalError(result, handle);
    return undefined;
  }

  #group(
    kinds: Kind[],
    bodies: Body[],
    extras: (Extras | undefined)[],
    nowMs: number,
    maxBytes: number,
  ): { group: Group; sizeBytes: number } {
    let sizeBytes = 0;
    const lengths = bodies.map((body, index) => {
      const headerBytes = headerBytesOf(extras[index]);
      const bodyBytes = typeof body === 'string' ? Buffer.byteLength(body) : body.length;
      if (bodyBytes > maxBytes) {
        throw tooLarge(
          `The message has ${bodyBytes} bytes, and maxMessageBytes is ${maxBytes}. Split it up or raise the limit.`,
        );
      }
      sizeBytes += aligned(headerBytes + bodyBytes);
      return headerBytes + bodyBytes;
    });
    const fill: Group['fill'] = (index, region, offset) => {
      writeEnvelope(region, offset, this.#queueKey, nowMs, kinds[index], extras[index], bodies[index]);
    };
    return { group: { lengths, fill }, sizeBytes };
  }

  #declare(maxWaitMs: number): Refusal | undefined {
    const { declared } = this.#handle.session;
    if (!this.#isDeclared && !declared.has(this.#name)) {
      const { group, sizeBytes } = this.#group([Kind.declaration], [this.#name], [], 0, Infinity);
      const result = this.#write(group, sizeBytes, maxWaitMs, false);
      if (typeof result === 'string') return result;
      declared.add(this.#name);
    }
    this.#isDeclared = true;
    return undefined;
  }

  #write(group: Group, sizeBytes: number, maxWaitMs: number, counted: boolean): string[] | Refusal {
    try {
      return this.#producer.writeGroup(group, sizeBytes, maxWaitMs, counted);
    } catch (error) {
      const message = `A large message could not be written to ${this.#handle.session.folder}: ${messageOf(error)}`;
      throw new SpillwayError('ERR_STORAGE', `${message}. Nothing was stored.`, { cause: error });
    }
  }
}

function tooLarge(message: string): SpillwayError {
  return new SpillwayError('ERR_MESSAGE_TOO_LARGE', message);
}

export function describeRefusal(refusal: Refusal, { session, maxWaitMs }: Handle): string {
  if (refusal === 'disk-full') return `The disk that holds ${session.folder} is full. Free some space.`;
  if (refusal === 'failing') return `The store in ${session.folder} cannot be written. See its 'error' event.`;
  if (refusal === 'lane-full') {
    return `This thread's lane has been full for ${maxWaitMs} ms: the disk or the owning process${session.client.watchdog.describeOwner()} has stalled. Try again later.`;
  }
  const { maxBytes, dropsOldest } = session.producer.limits();
  const remedy = dropsOldest
    ? 'Only waiting messages are dropped: purge dead or delayed ones'
    : 'Let it drain, purge it';
  return `The store has reached its maxBytes of ${maxBytes}. ${remedy}, or raise the limit.`;
}

function refusalError(refusal: Refusal, handle: Handle): SpillwayError {
  return new SpillwayError(
    refusal === 'lane-full' ? 'ERR_RING_FULL' : 'ERR_STORE_FULL',
    describeRefusal(refusal, handle),
  );
}
