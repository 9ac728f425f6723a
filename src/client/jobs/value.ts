/** Encodes a handler's return value as a record for the engine. If that fails, the record holds the reason instead. */
import { messageOf, SpillwayError } from '../../base/errors.js';
import { Region } from '../../base/region.js';
import { failureAt, freshExtras, Kind, newRecord } from '../../ring/envelope.js';
import { decodeAt, encode } from '../codecs.js';
import { kindOf } from '../push/records.js';

/** With the queue's codec, or as JSON where that takes only strings. The job is done whether or not this works. */
export function encodeValue(value: unknown, codec: Kind, maxBytes: number): Uint8Array | undefined {
  if (value === undefined) return undefined;
  let reason: string;
  try {
    const kind = kindOf(value, codec === Kind.raw && typeof value !== 'string' ? Kind.json : codec);
    const body = encode(kind, value);
    const sizeBytes = Buffer.byteLength(body);
    if (sizeBytes <= maxBytes) return newRecord(0, 0, kind, undefined, body).bytes;
    reason = `It has ${sizeBytes} bytes, and maxMessageBytes is ${maxBytes}.`;
  } catch (error) {
    reason = messageOf(error).replace(' Nothing was stored.', '').slice(0, 2000);
  }
  return newRecord(0, 0, Kind.raw, { ...freshExtras(0, 0, 0, ''), failure: reason }, '').bytes;
}

export function decodeValue(record: Uint8Array | undefined): unknown {
  if (!record) return undefined;
  const region = Region.of(record);
  const reason = failureAt(region, 0);
  if (reason === '') return decodeAt(region, 0);
  throw new SpillwayError('ERR_ENCODE', `The job is done, but what its handler returned was not kept. ${reason}`);
}
