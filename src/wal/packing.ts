/** How much of the data file a row takes, and so where rows of records should end. */
import { PAGE_BYTES, PART_BYTES } from './row-format.js';

/** A key, its node in a leaf, and a value's own header. */
const ENTRY_BYTES = 200;
/** LMDB gives a larger value whole pages of its own. */
const INLINE_MAX_BYTES = 1850;
const PAGE_HEADERS_BYTES = 128;
const LEAF_FILL = 0.6;
/** What a well-packed row may take beyond its contents. */
export const PADDING_SHARE = 1 / 8;

/** A row of this size is well packed whatever is left of its last page. */
export const LARGE_ROW_BYTES = 2 * PART_BYTES;

function footprintOf(sizeBytes: number): number {
  const restBytes = sizeBytes % PART_BYTES;
  const partsBytes = ((sizeBytes - restBytes) / PART_BYTES) * (PART_BYTES + PAGE_HEADERS_BYTES);
  if (restBytes === 0) return partsBytes;
  if (restBytes <= INLINE_MAX_BYTES) return partsBytes + (restBytes + ENTRY_BYTES) / LEAF_FILL;
  return partsBytes + Math.ceil((restBytes + PAGE_HEADERS_BYTES) / PAGE_BYTES) * PAGE_BYTES;
}

/** What a row of which `liveBytes` are still needed takes beyond a well-packed one. */
export function wasteOf(sizeBytes: number, liveBytes: number = sizeBytes): number {
  return Math.max(0, Math.round(footprintOf(sizeBytes) - liveBytes * (1 + PADDING_SHARE)));
}

export function isWellPacked(sizeBytes: number): boolean {
  return sizeBytes >= LARGE_ROW_BYTES || (sizeBytes >= PART_BYTES / 2 && wasteOf(sizeBytes) === 0);
}

/** Whether a row should end before a record of `nextBytes`. It runs on into a second part to fill a page. */
export function endsBefore(sizeBytes: number, nextBytes: number): boolean {
  return sizeBytes + nextBytes > PART_BYTES && (nextBytes > LARGE_ROW_BYTES || isWellPacked(sizeBytes));
}
