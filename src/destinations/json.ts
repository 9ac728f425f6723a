/** JSON for a value of any codec. */
import { Region } from '../base/region.js';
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

/** Whether a byte is below the space, as none is in what `JSON.stringify` writes. */
export function hasControlByte(bytes: Buffer): boolean {
  const { words } = Region.of(bytes);
  const count = words.length & ~7;
  let borrows = 0;
  for (let at = 0; at < count; at += 8) {
    borrows |= borrowsIn(words[at]) | borrowsIn(words[at + 1]) | borrowsIn(words[at + 2]) | borrowsIn(words[at + 3]);
    borrows |=
      borrowsIn(words[at + 4]) | borrowsIn(words[at + 5]) | borrowsIn(words[at + 6]) | borrowsIn(words[at + 7]);
  }
  return (borrows & 0x80808080) !== 0 || bytes.subarray(4 * count).some((byte) => byte < 0x20);
}

/** Four bytes at a time: only one below the space borrows, and so gains its top bit. */
function borrowsIn(word: number): number {
  return (word - 0x20202020) & ~word;
}
