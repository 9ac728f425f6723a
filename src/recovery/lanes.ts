/** Reading a lane that nobody holds, which may have been through a power cut or worse. */
import { existsSync } from 'node:fs';
import { readWholeFile } from '../platform/open-file.js';
import { passChain } from '../ring/chain.js';
import { journaledCapacity, restoreFlushed } from '../ring/journal.js';
import { CURSORS_BYTES, Lane } from '../ring/lane.js';
import { type Checkpoint, LaneCursor } from '../ring/lane-cursor.js';
import {
  impliedCapacity,
  laneIndexes,
  lanePath,
  lanesPath,
  statedCapacity,
  statedCheckpoint,
} from '../ring/lane-file.js';
import { PAGE_BYTES } from '../ring/mapped-file.js';
import { type StoreRow, storedCheckpoints } from '../wal/schema.js';

export interface KnownLane {
  readonly index: number;
  readonly path: string;
  /** Where its unstored records start. */
  readonly checkpoint: Checkpoint;
  /** Some of its records were stored, so it was once whole. */
  readonly wasUsed: boolean;
  readonly exists: boolean;
}

/** The lanes that have a file, or should have one. */
export function knownLanes(folder: string, row: StoreRow): KnownLane[] {
  const stored = storedCheckpoints(row);
  const hasLanes = existsSync(lanesPath(folder));
  const present = hasLanes ? laneIndexes(folder) : [];
  const journaled = hasLanes ? laneIndexes(folder, 'journal') : [];
  return Array.from(new Set([...present, ...journaled, ...stored.keys()]), (index) => {
    const [ours, its] = [stored.get(index), statedCheckpoint(folder, index)];
    // The lane's own checkpoint is ahead only of an older data file, such as a backup. The records between the two are
    // overwritten.
    const checkpoint = its && its.position > (ours?.position ?? 0) ? its : (ours ?? { position: 0, ticket: -1 });
    return {
      index,
      path: lanePath(folder, index),
      checkpoint,
      wasUsed: checkpoint.position > 0,
      exists: present.includes(index),
    };
  });
}

export function capacityOf(folder: string, { index, exists }: KnownLane): number | undefined {
  if (!exists) return undefined;
  const implied = impliedCapacity(folder, index);
  // A lane's size is never synced, so after a power cut a new lane's file may be too short.
  return statedCapacity(folder, index) ?? (implied && (journaledCapacity(folder, index) ?? implied));
}

/** Says what is wrong with a lane whose capacity is unknown. Nothing is, if a crash interrupted its creation. */
export function describeRuin({ path, exists, wasUsed }: KnownLane): string | undefined {
  if (!wasUsed && !(exists && readWholeFile(path).some(Boolean))) return undefined;
  return `${path} is ${exists ? 'damaged' : 'missing'}. Any pushes in it that were not yet stored are lost.`;
}

/** A private copy, for reading without touching the file. */
export function copyOfLane({ path }: KnownLane, capacityBytes: number): Lane {
  const buffer = new SharedArrayBuffer(PAGE_BYTES + capacityBytes);
  readWholeFile(path).copy(Buffer.from(buffer));
  return new Lane(buffer, PAGE_BYTES - CURSORS_BYTES, capacityBytes);
}

/**
 * Puts back what was flushed, follows the records after the checkpoint up to the first gap, and returns the end of the last
 * whole chain, with what is wrong if the lane's tail stands elsewhere. `visit` sees each record, including those of a
 * chain that is cut short.
 */
export function walkLane(
  folder: string,
  { index, path, checkpoint: from }: KnownLane,
  lane: Lane,
  salt: number,
  visit?: (cursor: LaneCursor) => void,
): { end: Checkpoint; problem: string | undefined } {
  const limit = from.position + lane.capacityBytes;
  restoreFlushed(folder, index, lane, from, limit, salt);
  const cursor = new LaneCursor(lane, from, limit, salt);
  let end = from;
  while (passChain(cursor, visit)) end = cursor.checkpoint;
  const tail = lane.tail(from.position);
  if (tail >= from.position && tail <= end.position) return { end, problem: undefined };
  const isBelievable = tail > end.position && tail <= limit;
  const loss = isBelievable
    ? `up to ${tail - end.position} bytes of later pushes are lost`
    : 'later pushes may be lost';
  return {
    end,
    problem: `${path} has stale or damaged pages, as after a power cut. All that was flushed is here; ${loss}.`,
  };
}
