import { messageOf, SpillwayError } from '../base/errors.js';
import type { Message } from '../base/message.js';
import { lazyPackr, packBorrowed } from '../base/msgpack.js';
import type { Region } from '../base/region.js';
import { bodyAt, bodyStartAt, Kind, kindAt } from '../ring/envelope.js';
import { lengthAt } from '../ring/record.js';

const packr = lazyPackr({ encodeUndefinedAsNil: true, copyBuffers: true });
const CODEC_OF_KIND: readonly Message['codec'][] = ['json', 'msgpack', 'raw', 'bytes'];

/** For the integrations, which know nothing else of the ring. */
export const JSON_KIND: Kind = Kind.json;

export function codecAt(region: Region, offset: number): Message['codec'] {
  return CODEC_OF_KIND[kindAt(region, offset)];
}

/**
 * May run the user's getters and `toJSON`, which may push: hold no space in the lane meanwhile. With `borrows`,
 * MessagePack is valid only until the next value is packed, by anyone.
 */
export function encode(kind: Kind, value: unknown, borrows = false): string | Uint8Array {
  let body: unknown;
  try {
    if (kind === Kind.json) body = JSON.stringify(value);
    else if (kind === Kind.bytes) return value as Uint8Array;
    else if (kind === Kind.msgpack) body = pack(value, borrows);
    else body = typeof value === 'string' && value.isWellFormed() ? value : undefined;
  } catch (error) {
    throw encodeError(kind, messageOf(error), error);
  }
  if (body !== undefined) return body as string | Uint8Array;
  if (kind !== Kind.raw) throw encodeError(kind, `${typeof value} has no such form`);
  throw encodeError(kind, typeof value === 'string' ? 'it has a lone surrogate' : 'it is not a string or a Uint8Array');
}

function pack(value: unknown, borrows: boolean): Uint8Array | undefined {
  if (value === undefined || typeof value === 'function') return undefined;
  return borrows ? packBorrowed(packr(), value) : packr().pack(value);
}

function encodeError(kind: Kind, reason: string, cause?: unknown): SpillwayError {
  const message = `The value cannot be encoded as ${CODEC_OF_KIND[kind]}: ${reason}. Nothing was stored.`;
  return new SpillwayError('ERR_ENCODE', message, cause === undefined ? undefined : { cause });
}

export function decodeAt(region: Region, offset: number, parseJson: (text: string) => unknown = JSON.parse): unknown {
  const kind = kindAt(region, offset);
  try {
    if (kind === Kind.bytes) return Buffer.from(bodyAt(region, offset));
    if (kind === Kind.msgpack) return packr().unpack(bodyAt(region, offset));
    const text = region.bytes.toString('utf8', bodyStartAt(region, offset), offset + lengthAt(region, offset));
    return kind === Kind.json ? parseJson(text) : text;
  } catch (error) {
    throw decodeError(kind, error);
  }
}

/** For a body that is in no record. */
export function decode(kind: Kind, body: Uint8Array): unknown {
  const bytes = Buffer.from(body.buffer, body.byteOffset, body.length);
  try {
    if (kind === Kind.bytes) return bytes;
    if (kind === Kind.msgpack) return packr().unpack(bytes);
    return kind === Kind.json ? JSON.parse(bytes.toString()) : bytes.toString();
  } catch (error) {
    throw decodeError(kind, error);
  }
}

function decodeError(kind: Kind, cause: unknown): SpillwayError {
  const message = `The message cannot be decoded as ${CODEC_OF_KIND[kind]}: ${messageOf(cause)}`;
  return new SpillwayError('ERR_DECODE', message, { cause });
}
