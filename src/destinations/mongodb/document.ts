/** A message as a document, checked beforehand: the driver alters some values unasked, and names no culprit for others. */
import type { Document } from 'mongodb';
import * as driver from 'mongodb';
import type { Message } from '../../base/message.js';
import { checkValue, rule } from '../../base/options.js';
import { callSync } from '../../base/user-code.js';
import { wellFormed } from '../utf8.js';
import { deepCopy, isBinary, isPlainObject } from '../values.js';

export interface Entry {
  readonly id: string;
  readonly document: Document;
}

const DOCUMENT_BYTES_MAX = 16 * 2 ** 20;
const DEPTH_MAX = 180;
/** More than any value takes, beside its text or bytes: type, index, length and terminator. */
const FIELD_BYTES = 32;
const UTF8_BYTES_MAX = 3;
const BSON_SETTINGS = { ignoreUndefined: true };

const plainObject = rule(
  'a plain object',
  (value) => typeof value === 'object' && value !== null && isPlainObject(value),
);

/** Throws if MongoDB cannot store it as it is. */
export function toEntry<T>(message: Message<T>, make: ((message: Message<T>) => object) | undefined): Entry {
  const { id } = message;
  let document: Document;
  if (make) {
    const made = callSync('document', make, message);
    checkValue('mongodb', 'the result of document', made, plainObject);
    document = { _id: id, ...made };
    document._id ??= id;
  } else document = { _id: id, timestamp: new Date(message.dueAt), message: message.data };

  const isOrdinary = sizeAtMost(document, 1) <= DOCUMENT_BYTES_MAX;
  if (!isOrdinary) {
    const isTooLarge = sizeOf(document) >= DOCUMENT_BYTES_MAX;
    if (isTooLarge) throw new RangeError("The document exceeds MongoDB's limit of 16 MiB.");
    try {
      driver.BSON.serialize(document, BSON_SETTINGS);
    } catch {
      // Its text may quote the data.
      throw new TypeError('The document holds a value that BSON cannot store, such as an object with a _bsontype.');
    }
  }
  return { id, document: isOrdinary && !make ? document : (copyOf(document) as Document) };
}

export function sizeOf(document: Document): number {
  return driver.BSON.calculateObjectSize(document, BSON_SETTINGS);
}

/** `Infinity` where only the driver can tell, or `copyOf` has a value to change. */
function sizeAtMost(value: unknown, depth: number): number {
  if (typeof value === 'string') return FIELD_BYTES + UTF8_BYTES_MAX * wellFormed(value).length;
  if (typeof value === 'bigint' && BigInt.asIntN(64, value) !== value) {
    throw new RangeError('A BigInt does not fit in the 64 bits that MongoDB has.');
  }
  if (typeof value === 'number' && isLongInteger(value)) return Infinity;
  if (typeof value !== 'object' || value === null) return FIELD_BYTES;
  if (value instanceof Uint8Array) return FIELD_BYTES + value.length;
  if (value instanceof Date) {
    if (Number.isNaN(value.getTime())) throw new RangeError('A Date is invalid.');
    return FIELD_BYTES;
  }
  if (depth > DEPTH_MAX) throw new RangeError(`The document is nested deeper than MongoDB's ${DEPTH_MAX} levels.`);
  let sizeBytes = FIELD_BYTES;
  if (Array.isArray(value)) {
    for (const element of value) sizeBytes += sizeAtMost(element, depth + 1);
    return sizeBytes;
  }
  if (value instanceof Set) throw new TypeError('MongoDB would store a Set as an empty object. Use an array.');
  if (isBinary(value)) throw new TypeError('MongoDB would store these bytes as an object. Use a Buffer.');
  if (value instanceof driver.BSON.BSONValue) return Infinity;
  const fields: Document = value instanceof Map ? Object.fromEntries(value) : value;
  if (!isPlainObject(value) || '_bsontype' in value || 'toBSON' in value) sizeBytes = Infinity;
  for (const key in fields) {
    if (key.includes('\0')) throw new TypeError('A key holds a NUL, which MongoDB cannot store.');
    sizeBytes += sizeAtMost(key, depth) + sizeAtMost(fields[key], depth + 1);
  }
  return sizeBytes;
}

/** As a double, 1234567890123456800 would be 1234567890123456768, and no query for the id that was pushed would find it. */
function isLongInteger(value: number): boolean {
  return Math.abs(value) > Number.MAX_SAFE_INTEGER && Math.abs(value) < 2 ** 63;
}

function copyOf(value: unknown): unknown {
  return deepCopy(value, copyInstance, (number) => (isLongInteger(number) ? BigInt(String(number)) : number));
}

function copyInstance(value: object): unknown {
  if (value instanceof Date) return new Date(value);
  // Through BSON it would become an object, which puts keys that are numbers first.
  if (value instanceof Map) return new Map(Array.from(value, ([key, each]) => [key, copyOf(each)]));
  return driver.BSON.deserialize(driver.BSON.serialize({ value }, BSON_SETTINGS), {
    promoteValues: false,
    bsonRegExp: true,
  }).value;
}
