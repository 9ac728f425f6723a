/**
 * What a start means for the ring. Replay itself is ordinary reading: each lane continues from the mark that was
 * stored in the same commit as its records, so nothing is taken twice or skipped.
 *
 * A lane that someone holds has been in memory ever since it was last checked, and is trusted. Any other may have been
 * through a power cut, so its cursors are rebuilt from its records.
 */
import { closeSync, mkdirSync, readFileSync } from 'node:fs';
import type { PlainError } from '../base/errors.js';
import type { Control } from '../ring/control.js';
import { Intake } from '../ring/intake.js';
import type { Lane } from '../ring/lane.js';
import { LaneCursor, type LaneMark } from '../ring/lane-cursor.js';
import { impliedCapacity, LaneFile, laneIndexes, lanePath, lanesPath, statedCapacity } from '../ring/lane-file.js';
import { tryHold } from '../ring/mapped-file.js';
import { hasFlag, MORE, RECORD_HEADER_BYTES } from '../ring/record.js';
import { sidePath } from '../ring/side-file.js';
import type { StoreRow } from '../wal/schema.js';
import { keepFile } from './set-aside.js';

/** More than the tickets that one lane's unread side files can hold. */
const SIDE_TICKETS = 2 ** 24;

type Report = (trouble: PlainError) => void;

export function currentBoot(): string {
  return readFileSync('/proc/sys/kernel/random/boot_id', 'utf8').trim();
}

export function recoverRing(folder: string, control: Control, row: StoreRow, report: Report): Intake {
  for (const path of [lanesPath(folder), sidePath(folder)]) mkdirSync(path, { recursive: true, mode: 0o700 });
  if (row.boot !== null && row.boot !== currentBoot()) {
    report({
      code: 'ERR_UNFLUSHED_LOST',
      message:
        `The store in ${folder} was not closed, and its machine has since restarted or changed. All that was flushed ` +
        'is here; if the power failed, pushes from the last milliseconds may be missing.',
    });
  }

  const intake = new Intake(folder, control);
  const storedMarks = new Map(row.lanes.map(([index, position, ticket]) => [index, { position, ticket }]));
  let ticketFloor = row.ticket;
  for (const index of laneIndexes(folder)) {
    const lockFd = tryHold(lanePath(folder, index));
    try {
      const stated = statedCapacity(folder, index);
      const capacityBytes = stated ?? (lockFd === undefined ? undefined : impliedCapacity(folder, index));
      if (capacityBytes === undefined) continue;
      const file = new LaneFile(folder, index, capacityBytes);
      const mark = startingMark(file, storedMarks.get(index), stated !== undefined);
      const last = lockFd === undefined ? mark : rebuild(folder, file, mark, control.salt, report);
      file.lane.setHead(mark.position);
      intake.add(file, mark);
      ticketFloor = Math.max(ticketFloor, last.ticket) + Math.ceil(capacityBytes / RECORD_HEADER_BYTES) + SIDE_TICKETS;
    } finally {
      if (lockFd !== undefined) closeSync(lockFd);
    }
  }
  // Past every ticket that could have been issued, including those whose records a power cut took.
  control.raiseTicket(ticketFloor);
  return intake;
}

/** A head is ahead of the stored mark only if the data file went back in time, and what lay between is overwritten. */
function startingMark({ lane }: LaneFile, stored: LaneMark | undefined, headerIsSound: boolean): LaneMark {
  const head = headerIsSound ? lane.head() : 0;
  const plausible = Number.isSafeInteger(head) && head >= 0 && head % 8 === 0;
  return { position: Math.max(plausible ? head : 0, stored?.position ?? 0), ticket: stored?.ticket ?? -1 };
}

/** Sets the tail after the last whole group that follows `from` without a gap, and returns that place. */
function rebuild(folder: string, file: LaneFile, from: LaneMark, salt: number, report: Report): LaneMark {
  const statedTail = file.lane.tail(from.position);
  const end = lastWholeGroup(file.lane, from, salt);
  if (statedTail > end.position || statedTail < from.position) {
    const torn = statedTail > end.position;
    report({
      code: 'ERR_UNFLUSHED_LOST',
      message:
        `${file.path} has pages that never reached the disk, as after a power cut. All that was flushed is here; ` +
        (torn ? `up to ${statedTail - end.position} bytes of later pushes are lost. ` : 'later pushes may be lost. ') +
        keepFile(folder, file.path),
    });
  }
  file.lane.setTail(end.position);
  file.writeHeader();
  return end;
}

function lastWholeGroup(lane: Lane, from: LaneMark, salt: number): LaneMark {
  const cursor = new LaneCursor(lane, from, from.position + lane.capacityBytes, salt);
  let end = from;
  while (cursor.peek()) {
    const endsGroup = !hasFlag(lane.frames, cursor.offset, MORE);
    cursor.advance();
    if (endsGroup) end = cursor.mark;
  }
  return end;
}
