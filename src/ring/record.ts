/**
 * A record: the same bytes in a lane, a side file, a stored block and a lease.
 *
 *   | length and flags: i32 | checksum: i32 | ticket: f64 | nonce: 2 × i32 | payload | padding to 8 bytes |
 *
 * The checksum covers everything else, padding included. Its seed is the store's secret salt, so bytes inside a
 * payload cannot pass for a record when a damaged file is searched.
 */
import { checksum } from '../base/checksum.js';
import { aligned, type Region } from '../base/region.js';

export const RECORD_HEADER_BYTES = 24;
const LENGTH_MASK = (1 << 29) - 1;
/** The next record belongs to the same all-or-nothing chain. */
export const MORE = 1 << 29;
/** The payload says which side file holds the chain. */
export const POINTER = 1 << 30;

/** Random for each opening of a store, which makes ids unique across copies of a folder. */
export type Nonce = readonly [high: number, low: number];

export function lengthAt(region: Region, offset: number): number {
  return region.words[offset >> 2] & LENGTH_MASK;
}

export function sizeAt(region: Region, offset: number): number {
  return aligned(lengthAt(region, offset));
}

export function hasFlag(region: Region, offset: number, flag: number): boolean {
  return (region.words[offset >> 2] & flag) !== 0;
}

export function ticketAt(region: Region, offset: number): number {
  return region.floats[(offset >> 3) + 1];
}

export function nonceAt(region: Region, offset: number): Nonce {
  return [region.words[(offset >> 2) + 4], region.words[(offset >> 2) + 5]];
}

export function hasNonce({ words }: Region, offset: number, nonce: Nonce): boolean {
  return words[(offset >> 2) + 4] === nonce[0] && words[(offset >> 2) + 5] === nonce[1];
}

/** Fills in the header of a record whose payload is in place. */
export function writeRecordHeader(
  region: Region,
  offset: number,
  word: number,
  ticket: number,
  nonce: Nonce,
  salt: number,
): void {
  const { words } = region;
  const index = offset >> 2;
  words[index] = word;
  region.floats[(offset >> 3) + 1] = ticket;
  words[index + 4] = nonce[0];
  words[index + 5] = nonce[1];
  words[index + 1] = checksum(words, index + 2, index + (aligned(word & LENGTH_MASK) >> 2), salt ^ word);
}

/** The size of the record at `offset` if it is whole and ends by `end`, else 0. Safe on any bytes. */
export function intactSize(region: Region, offset: number, end: number, salt: number): number {
  const { words } = region;
  const index = offset >> 2;
  const word = words[index];
  const sizeBytes = aligned(word & LENGTH_MASK);
  if (word < 0 || sizeBytes < RECORD_HEADER_BYTES || offset + sizeBytes > end) return 0;
  return words[index + 1] === checksum(words, index + 2, index + (sizeBytes >> 2), salt ^ word) ? sizeBytes : 0;
}
