/**
 * Every LMDB value describes itself. So damage is found on reading, as is a sound page in the wrong place, and the
 * newest version of each row can be found in the file's bytes without LMDB.
 *
 *   | magic: i32 | checksum: i32 | size of the whole row: i32 | size of this part: u16 | key length: u16 |
 *   | commit: f64 | number of the write within that commit: f64 | key: f64 each | this part | zeros to 8 bytes |
 */
import { checksum } from '../base/checksum.js';
import { aligned, type Region } from '../base/region.js';
import { type Key, partKey } from './keys.js';
import { Table } from './tables.js';

export const ROW_MAGIC = 0x57525053; // "SPRW"
const FIXED_BYTES = 32;
export const PAGE_BYTES = 4096;
/** With its header, a part fills four of LMDB's pages. Larger values fragment the free list and stall commits. */
export const PART_BYTES = 16_256;
/** The same for one page, which fits wherever anything is free. */
export const SMALL_PART_BYTES = 3968;
export const VALUE_MAX_BYTES = 16_360;

export type Part = Readonly<{ key: Key; rowBytes: number; commit: number; write: number; bytes: Uint8Array }>;

/** If it is not intact, `bytes` is whatever stood where the row's contents should be. */
export type Row = Readonly<{ bytes: Buffer; intact: boolean }>;
export type RowPart = Row & Readonly<{ rowBytes: number }>;

export function partOffset(key: Key): number {
  return FIXED_BYTES + key.length * 8;
}

/** The store's own row says what the salt is, so it cannot depend on it. */
function seedOf(key: ArrayLike<number>, salt: number): number {
  return key[key[0] === Table.PART ? 1 : 0] === Table.STORE ? 0 : salt;
}

/** Writes a value at the start of `target`, and returns its size. */
export function writeValue(target: Region, { key, rowBytes, commit, write, bytes }: Part, salt: number): number {
  const { words, floats } = target;
  const sizeBytes = aligned(partOffset(key) + bytes.length);
  floats[(sizeBytes >> 3) - 1] = 0;
  words[0] = ROW_MAGIC;
  words[2] = rowBytes;
  words[3] = bytes.length | (key.length << 16);
  floats[2] = commit;
  floats[3] = write;
  floats.set(key, FIXED_BYTES >> 3);
  target.write(bytes, partOffset(key));
  words[1] = checksum(words, 2, sizeBytes >> 2, seedOf(key, salt));
  return sizeBytes;
}

/** The size that the value at `offset` claims to have. Safe on any bytes. */
export function statedSize(bytes: Buffer, offset: number): number {
  if (offset + FIXED_BYTES > bytes.length) return 0;
  return aligned(FIXED_BYTES + bytes.readUInt16LE(offset + 14) * 8 + bytes.readUInt16LE(offset + 12));
}

/** The value at the start of `source` if it is intact. Safe on any bytes. */
export function readValue(source: Region, salt: number): (Part & { bytes: Buffer }) | undefined {
  const { words, floats, bytes } = source;
  if (bytes.length < FIXED_BYTES || words[0] !== ROW_MAGIC) return undefined;
  const start = FIXED_BYTES + (words[3] >>> 16) * 8;
  const end = start + (words[3] & 0xffff);
  if (aligned(end) > bytes.length) return undefined;
  const key: number[] = [];
  for (let index = FIXED_BYTES >> 3; index < start >> 3; index++) key.push(floats[index]);
  if (words[1] !== checksum(words, 2, aligned(end) >> 2, seedOf(key, salt))) return undefined;
  return { key, rowBytes: words[2], commit: floats[2], write: floats[3], bytes: bytes.subarray(start, end) };
}

/** Later parts are asked for as `isBrief`: each is copied at once, so its memory may be reused. */
export function joinParts(key: Key, getPart: (key: Key, isBrief?: boolean) => RowPart | undefined): Row | undefined {
  const first = getPart(key);
  if (!first || (first.intact && first.rowBytes === first.bytes.length)) return first;
  let bytes = Buffer.allocUnsafe(Math.max(first.rowBytes, first.bytes.length));
  let sizeBytes = first.bytes.copy(bytes);
  let { intact } = first;
  for (let index = 1; !first.intact || index * first.bytes.length < first.rowBytes; index++) {
    const part = getPart(partKey(key, index), true);
    if (!part) break;
    // Only damage makes a row longer than its first part says.
    if (sizeBytes + part.bytes.length > bytes.length) bytes = Buffer.concat([bytes], 2 * sizeBytes + part.bytes.length);
    sizeBytes += part.bytes.copy(bytes, sizeBytes);
    intact &&= part.intact;
  }
  return { bytes: bytes.subarray(0, sizeBytes), intact: intact && sizeBytes === first.rowBytes };
}

/** `undefined` if the row is missing, `null` if it is damaged. */
export function parseJson<Value>(row: Row | undefined): Value | null | undefined {
  return row && (row.intact ? JSON.parse(row.bytes.toString()) : null);
}
