/** JSON for a value of any codec. */
import { isBinary } from './values.js';

/** Throws where `JSON.stringify` would silently write something else, such as `{}` for a Map. */
export function toJson(value: unknown): string {
  const json = JSON.stringify(value ?? null, function (this: Record<string, unknown>, key, converted) {
    // Not `converted`: a Buffer has been through its `toJSON` by now.
    checkPlain(this[key]);
    return converted;
  });
  if (json === undefined) throw new TypeError(`JSON has no form for a ${typeof value}.`);
  return json;
}

/** Looks at the value itself, and not inside it. */
export function checkPlain(value: unknown): void {
  const isPlain =
    typeof value === 'object'
      ? !(value instanceof Map || value instanceof Set || isBinary(value))
      : typeof value !== 'number' || Number.isFinite(value);
  if (!isPlain) throw new TypeError('The message holds bytes, a Map, a Set or a number that JSON has no form for.');
  if (value instanceof Date && Number.isNaN(value.getTime())) {
    throw new RangeError('The message holds an invalid Date, which JSON has no form for.');
  }
}
