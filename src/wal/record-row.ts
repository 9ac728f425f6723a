/** Reading a row that holds records: a block, delayed messages or a dead letter. */
import { Region } from '../base/region.js';
import { PLAIN_HEADER_BYTES, queueKeyAt } from '../ring/envelope.js';
import { intactSize, sizeAt } from '../ring/record.js';
import { type Key, tallyOf } from './keys.js';
import type { Row } from './row-format.js';
import type { Rows } from './rows.js';

export const LOST = -1;
/** Stands for a lost record in a salvaged block, so that the others keep their indexes. Shorter than any record. */
export const GAP: Uint8Array = Uint8Array.of(8, 0, 0, 0, 0, 0, 0, 0);

export interface RecordRow {
  readonly region: Region;
  /** Where each record starts, or `LOST`. */
  readonly offsets: number[];
  readonly intact: boolean;
}

/** What the store's parts need from whoever runs them. */
export interface WalContext {
  readonly rows: Rows;
  /** Never repeats, and is saved in the same commit. */
  nextSequence(): number;
  /** `lostCount` messages of this row cannot be read. The row is about to go, so keep `bytes`. */
  damaged(key: Key, bytes: Buffer, lostCount: number): void;
}

/** Each record has a checksum of its own, so a damaged row loses only the records that were hit. */
export function parseRecordRow(key: Key, row: Row | undefined, salt: number): RecordRow {
  const region = Region.of(row?.bytes ?? new Uint8Array());
  const end = region.bytes.length;
  const { count } = tallyOf(key);
  const offsets: number[] = [];
  if (row?.intact) {
    let intact = true;
    for (let offset = 0; offset < end; ) {
      const sizeBytes = sizeAt(region, offset);
      if (sizeBytes <= GAP.length) intact = false;
      offsets.push(sizeBytes > GAP.length ? offset : LOST);
      offset += Math.max(sizeBytes, GAP.length);
    }
    return { region, offsets, intact };
  }

  let firstGap: number | undefined;
  for (let offset = 0; offset + PLAIN_HEADER_BYTES <= end && offsets.length < count; ) {
    const sizeBytes = intactSize(region, offset, end, salt);
    const sound = sizeBytes >= PLAIN_HEADER_BYTES && queueKeyAt(region, offset) === key[1];
    if (sound) offsets.push(offset);
    else firstGap ??= offsets.length;
    offset += sound ? sizeBytes : 8;
  }
  // With several gaps the indexes between them are unknown. Guessing high risks a repeat, where low would risk a loss.
  offsets.splice(firstGap ?? offsets.length, 0, ...new Array<number>(count - offsets.length).fill(LOST));
  return { region, offsets, intact: false };
}
