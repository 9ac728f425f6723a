/**
 * Reading a row that holds records: a block, delayed messages or dead letters. They lie end to end.
 *
 * A waiting record has an address, which leases, batches and cursors refer to: the sequence of the block that it was
 * first written to, and its index there. A repacked block has left some out and taken in its neighbours' records, so
 * wherever the addresses do not simply count on, it says where they go on:
 *
 *   jump | -1 - index: i32 | sequence, less the row's own: i32 |
 */
import { Region } from '../base/region.js';
import { PLAIN_HEADER_BYTES, queueKeyAt } from '../ring/envelope.js';
import { intactSize, sizeAt } from '../ring/record.js';
import { type Key, tallyOf } from './keys.js';
import type { Row } from './row-format.js';
import { Table } from './tables.js';

export const LOST = -1;
export const JUMP_BYTES = 8;
/** No block has this many records, so addresses from here on match nothing that was said before the damage. */
const UNKNOWN_INDEX = 16_384;

export type Addresses = Readonly<{ sequences: number[]; indexes: number[] }>;

export interface RecordRow {
  readonly region: Region;
  /** Where each record starts, or `LOST`. */
  readonly offsets: number[];
  /** Only in a repacked block. */
  readonly addresses: Addresses | undefined;
  readonly intact: boolean;
  /** It is damaged in several places, so it is not known which of its records are the lost ones. */
  readonly isAmbiguous?: boolean;
}

export function isRepacked(key: Key): boolean {
  return key[0] === Table.BLOCK && key.length > 6;
}

/** Each record has a checksum of its own, so a damaged row loses only the records that were hit. */
export function parseRecordRow(key: Key, row: Row | undefined, salt: number): RecordRow {
  const region = Region.of(row?.bytes ?? new Uint8Array());
  if (!row?.intact) return searchDamaged(key, region, salt);
  if (isRepacked(key)) return parseRepacked(key, region);
  const end = region.bytes.length;
  // Of its final size, since growing it would make most of a drain's garbage.
  const offsets = new Array<number>(tallyOf(key).count);
  let count = 0;
  let intact = true;
  for (let offset = 0; offset < end; ) {
    const sizeBytes = sizeAt(region, offset);
    // A salvage of format 1 left eight bytes in the place of each record that it lost.
    if (sizeBytes <= 8) intact = false;
    offsets[count++] = sizeBytes > 8 ? offset : LOST;
    offset += Math.max(sizeBytes, 8);
  }
  offsets.length = count;
  return { region, offsets, addresses: undefined, intact };
}

function parseRepacked(key: Key, region: Region): RecordRow {
  const offsets: number[] = [];
  const addresses: Addresses = { sequences: [], indexes: [] };
  for (let offset = 0, sequence = key[3], index = 0; offset < region.bytes.length; ) {
    const word = region.words[offset >> 2];
    if (word < 0) {
      index = -1 - word;
      sequence = key[3] + region.words[(offset >> 2) + 1];
      offset += JUMP_BYTES;
      continue;
    }
    offsets.push(offset);
    addresses.sequences.push(sequence);
    addresses.indexes.push(index++);
    offset += Math.max(sizeAt(region, offset), JUMP_BYTES);
  }
  return { region, offsets, addresses, intact: true };
}

function searchDamaged(key: Key, region: Region, salt: number): RecordRow {
  const end = region.bytes.length;
  const { count } = tallyOf(key);
  const offsets: number[] = [];
  const gaps = new Set<number>();
  for (let offset = 0; offset + PLAIN_HEADER_BYTES <= end && offsets.length < count; ) {
    const sizeBytes = intactSize(region, offset, end, salt);
    const sound = sizeBytes >= PLAIN_HEADER_BYTES && queueKeyAt(region, offset) === key[1];
    if (sound) offsets.push(offset);
    else gaps.add(offsets.length);
    offset += sound ? sizeBytes : 8;
  }
  // With several gaps, the indexes of the records between them are unknown. Too high an index risks delivering a
  // message again, and too low a one losing it, so all lost records go in the first gap.
  const [firstGap = offsets.length] = gaps;
  offsets.splice(firstGap, 0, ...new Array<number>(count - offsets.length).fill(LOST));
  // A jump has no checksum, so the addresses in a damaged block cannot be trusted.
  const addresses = isRepacked(key)
    ? { sequences: offsets.map(() => key[3]), indexes: offsets.map((_, index) => UNKNOWN_INDEX + index) }
    : undefined;
  return { region, offsets, addresses, intact: false, isAmbiguous: gaps.size > 1 };
}
