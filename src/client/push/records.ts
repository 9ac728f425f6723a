/** Encoded values on their way to the lane, and writing them there as one chain. */
import { isUint8Array } from 'node:util/types';
import { messageOf, SpillwayError } from '../../base/errors.js';
import type { CodecName } from '../../base/message.js';
import { aligned } from '../../base/region.js';
import { copyEnvelope, type Extras, headerBytesOf, Kind, writeEnvelope } from '../../ring/envelope.js';
import type { Chain, Refusal } from '../../ring/producer.js';
import { encode } from '../codecs.js';
import type { Handle } from '../handle.js';

const ON_HEAP_MAX_BYTES = 16 * 2 ** 20;
const LONG_TEXT_CHARACTERS = 256;

export interface Encoded {
  readonly kinds: readonly Kind[];
  readonly bodies: readonly (string | Uint8Array)[];
  readonly extras: readonly (Extras | undefined)[];
  readonly nowMs: number;
}

/** Each record's length, the bytes that all take in one queue, and how many of those bytes are delayed. */
export type Sizes = Readonly<{ lengths: number[]; sizeBytes: number; delayedBytes: number }>;

export function kindOf(value: unknown, codec: Kind): Kind {
  return ArrayBuffer.isView(value) && isUint8Array(value) ? Kind.bytes : codec;
}

/** For a caller that knows the codec by its name. */
export function toBytes(codec: CodecName, value: unknown): Buffer {
  return Buffer.from(encode(Kind[codec], value));
}

export function tooLarge(what: string): SpillwayError {
  return new SpillwayError('ERR_MESSAGE_TOO_LARGE', `${what}. Split it up or raise the limit.`);
}

/** Of one record, without its padding. */
export function lengthOf(body: string | Uint8Array, extras: Extras | undefined, maxMessageBytes: number): number {
  const bodyBytes = typeof body === 'string' ? Buffer.byteLength(body) : body.length;
  if (bodyBytes <= maxMessageBytes) return headerBytesOf(extras) + bodyBytes;
  throw tooLarge(`The message has ${bodyBytes} bytes, and maxMessageBytes is ${maxMessageBytes}`);
}

/** Once a push is large, its long texts are kept as buffers, which do not count against the heap's limit. */
export function heldBody(body: string | Uint8Array, earlierBytes: number): string | Uint8Array {
  const isLongText = typeof body === 'string' && body.length >= LONG_TEXT_CHARACTERS;
  return isLongText && earlierBytes > ON_HEAP_MAX_BYTES ? Buffer.from(body) : body;
}

export function sizesOf({ bodies, extras }: Encoded, maxMessageBytes: number): Sizes {
  let sizeBytes = 0;
  let delayedBytes = 0;
  const lengths = bodies.map((body, index) => {
    const length = lengthOf(body, extras[index], maxMessageBytes);
    sizeBytes += aligned(length);
    if (extras[index]?.dueAt) delayedBytes += aligned(length);
    return length;
  });
  return { lengths, sizeBytes, delayedBytes };
}

/** `Array.from` would take as long as writing the records. */
function repeated(values: readonly number[], count: number): number[] {
  const all: number[] = [];
  for (let left = count; left > 0; left--) for (const value of values) all.push(value);
  return all;
}

/** All of the records for the first queue, then for the next. */
export function copiesOf(
  queues: readonly Readonly<{ key: number }>[],
  { kinds, bodies, extras, nowMs }: Encoded,
  { lengths, sizeBytes }: Sizes,
): Chain {
  return {
    lengths: queues.length === 1 ? lengths : repeated(lengths, queues.length),
    fill: (place, region, offset) => {
      const index = place % lengths.length;
      const { key } = queues[(place - index) / lengths.length];
      if (place === index) writeEnvelope(region, offset, key, nowMs, kinds[index], extras[index], bodies[index]);
      else copyEnvelope(region, offset - sizeBytes, lengths[index], offset, key);
    },
  };
}

/** Returns the ids. */
export function writeChain(
  { session }: Handle,
  chain: Chain,
  sizeBytes: number,
  maxWaitMs: number,
): string[] | Refusal {
  try {
    return session.producer.writeChain(chain, sizeBytes, maxWaitMs);
  } catch (error) {
    const message = `A large message could not be written to ${session.folder}: ${messageOf(error)}`;
    throw new SpillwayError('ERR_STORAGE', `${message}. Nothing was stored.`, { cause: error });
  }
}
