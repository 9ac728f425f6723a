import { Kind, kindAt } from '../protocol/envelope.js';
import { saltOf } from '../protocol/folder.js';
import { hasFlag, POINTER, RECORD_HEADER_BYTES, sizeAt } from '../ring/record.js';
import { readSideFile, SIDE_HEADER_BYTES, sideFilePath } from '../ring/side-file.js';
import type { StoreRow } from '../wal/schema.js';
import { capacityOf, copyOfLane, describeRuin, knownLanes, walkLane } from './lanes.js';
import { describeControlLoss } from './replay.js';

/** Reads the records that are not yet in the data file, in lanes and side files. Changes nothing. */
export function verifyRing(folder: string, row: StoreRow): { messageCount: number; problems: string[] } {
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
    const { problem } = walkLane(known, lane, salt, ({ offset, ticket }) => {
      if (!hasFlag(lane.frames, offset, POINTER)) {
        if (kindAt(lane.frames, offset) !== Kind.declaration) messageCount++;
        return;
      }
      const name = { lane: known.index, ticket };
      const contents = readSideFile(folder, name, lane.frames.floats[(offset + RECORD_HEADER_BYTES) >> 3], salt);
      if (!contents)
        problems.push(`${sideFilePath(folder, name)} is missing or damaged. The next open passes over its messages.`);
      for (let at = SIDE_HEADER_BYTES; contents && at < contents.bytes.length; at += sizeAt(contents, at))
        messageCount++;
    });
    problems.push(problem);
  }
  return { messageCount, problems: problems.filter((problem) => problem !== undefined) };
}
