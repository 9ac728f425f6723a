import { existsSync } from 'node:fs';
import { Region } from '../base/region.js';
import { saltOf } from '../folder/folder.js';
import { Kind, kindAt } from '../ring/envelope.js';
import { LaneFile } from '../ring/lane-file.js';
import { hasFlag, nonceAt, POINTER, RECORD_HEADER_BYTES, sizeAt, writeRecordHeader } from '../ring/record.js';
import {
  POINTER_BYTES,
  readSideFile,
  SIDE_HEADER_BYTES,
  type SideFileName,
  sideFilePath,
  writeSideFile,
} from '../ring/side-file.js';
import type { StoreRow } from '../wal/schema.js';
import { capacityOf, copyOfLane, describeRuin, knownLanes, walkLane } from './lanes.js';
import { keepFile } from './quarantine.js';
import { describeControlLoss } from './replay.js';

/** A damaged side file, and where its pointer record stands in the lane's frames. */
type LostChain = Readonly<{ name: SideFileName; capacityBytes: number; offset: number }>;

/** Reads the records that are not yet in the data file, in lanes and side files. Changes nothing. */
export function verifyRing(
  folder: string,
  row: StoreRow,
): { messageCount: number; problems: string[]; lostChains: LostChain[] } {
  const lostChains: LostChain[] = [];
  const salt = saltOf(row.id);
  const problems = [describeControlLoss(folder, row)];
  let messageCount = 0;
  for (const known of knownLanes(folder, row)) {
    const capacityBytes = capacityOf(folder, known);
    if (capacityBytes === undefined) {
      problems.push(describeRuin(known));
      continue;
    }
    const lane = copyOfLane(known, capacityBytes);
    const { problem } = walkLane(folder, known, lane, salt, ({ offset, ticket }) => {
      if (!hasFlag(lane.frames, offset, POINTER)) {
        if (kindAt(lane.frames, offset) !== Kind.declaration) messageCount++;
        return;
      }
      const name = { lane: known.index, ticket };
      const contents = readSideFile(folder, name, lane.frames.floats[(offset + RECORD_HEADER_BYTES) >> 3], salt);
      if (!contents) {
        problems.push(`${sideFilePath(folder, name)} is missing or damaged, and its messages are lost.`);
        lostChains.push({ name, capacityBytes, offset });
      }
      for (let at = SIDE_HEADER_BYTES; contents && at < contents.bytes.length; at += sizeAt(contents, at))
        messageCount++;
    });
    problems.push(problem);
  }
  return { messageCount, problems: problems.filter((problem) => problem !== undefined), lostChains };
}

/** Only with the folder's lock. Sets the file aside, and leaves a sound chain of no records in its place. */
export function emptyLostChain(folder: string, { name, capacityBytes, offset }: LostChain, salt: number): void {
  if (existsSync(sideFilePath(folder, name))) keepFile(folder, sideFilePath(folder, name));
  writeSideFile(folder, name, Region.allocate(SIDE_HEADER_BYTES));
  const file = new LaneFile(folder, name.lane, capacityBytes);
  // Built elsewhere and copied whole, since a pointer left half changed would end its lane.
  const pointer = Region.allocate(POINTER_BYTES);
  pointer.floats[RECORD_HEADER_BYTES >> 3] = 0;
  writeRecordHeader(pointer, 0, POINTER_BYTES | POINTER, name.ticket, nonceAt(file.lane.frames, offset), salt);
  file.lane.frames.bytes.set(pointer.bytes, offset);
  file.close();
}
