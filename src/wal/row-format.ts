/**
 * Every LMDB value describes itself, so that damage is found on reading, as is a sound page in the wrong place.
 *
 *   | magic: i32 | checksum: i32 | size of the whole row: i32 | size of this part: u16 | key length: u16 |
 *   | key: f64 each | this part of the row | zeros to 8 bytes |
 */
import { checksum } from '../base/checksum.js';
import { aligned, type Region } from '../base/region.js';
import type { Key } from './keys.js';

export const ROW_MAGIC = 0x57525053; // "SPRW"
const FIXED_BYTES = 16;
/** With its header, a part fills four of LMDB's pages. Larger values fragment the free list and stall commits. */
export const PART_BYTES = 16_256;
export const VALUE_MAX_BYTES = 16_360;

export function partOffset(key: Key): number {
  return FIXED_BYTES + key.length * 8;
}

/** Writes a value at the start of `target`, and returns its size. */
export function writeValue(target: Region, key: Key, part: Uint8Array, rowBytes: number, salt: number): number {
  const { words, floats } = target;
  const sizeBytes = aligned(partOffset(key) + part.length);
  floats[(sizeBytes >> 3) - 1] = 0;
  words[0] = ROW_MAGIC;
  words[2] = rowBytes;
  words[3] = part.length | (key.length << 16);
  floats.set(key, FIXED_BYTES >> 3);
  target.write(part, partOffset(key));
  words[1] = checksum(words, 2, sizeBytes >> 2, salt);
  return sizeBytes;
}

export type Part = Readonly<{ key: Key; rowBytes: number; bytes: Buffer }>;

/** The value at the start of `source` if it is intact. Safe on any bytes. */
export function readValue(source: Region, salt: number): Part | undefined {
  const { words, floats, bytes } = source;
  if (bytes.length < FIXED_BYTES || words[0] !== ROW_MAGIC) return undefined;
  const start = FIXED_BYTES + (words[3] >>> 16) * 8;
  const end = start + (words[3] & 0xffff);
  if (aligned(end) > bytes.length || words[1] !== checksum(words, 2, aligned(end) >> 2, salt)) return undefined;
  const key: number[] = [];
  for (let index = FIXED_BYTES >> 3; index < start >> 3; index++) key.push(floats[index]);
  return { key, rowBytes: words[2], bytes: bytes.subarray(start, end) };
}
