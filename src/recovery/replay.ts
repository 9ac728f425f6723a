/**
 * What a start means for the ring. Replay itself is ordinary reading: each lane continues from the checkpoint that was
 * stored in the same commit as its records, so nothing is taken twice or skipped.
 *
 * A lane that someone holds has been in memory ever since it was last checked, and is trusted. Any other may have been
 * through a power cut, so its cursors are rebuilt from its records.
 */
import { ftruncateSync, mkdirSync } from 'node:fs';
import type { PlainError } from '../base/errors.js';
import { saltOf } from '../folder/folder.js';
import { currentBoot } from '../platform/boot.js';
import { tryHold } from '../platform/lock.js';
import { Control, controlPath, hasControl } from '../ring/control.js';
import { Intake } from '../ring/intake.js';
import { journaledCapacity } from '../ring/journal.js';
import type { Checkpoint } from '../ring/lane-cursor.js';
import { impliedCapacity, isDrained, LANE_MIN_BYTES, LaneFile, lanesPath, statedCapacity } from '../ring/lane-file.js';
import { RECORD_HEADER_BYTES } from '../ring/record.js';
import { sidePath } from '../ring/side-file.js';
import type { StoreRow } from '../wal/schema.js';
import { capacityOf, describeRuin, type KnownLane, knownLanes, walkLane } from './lanes.js';
import { keepFile } from './quarantine.js';

/** More than the tickets that one lane's unread side files can hold. */
const SIDE_TICKETS = 2 ** 24;

type Report = (trouble: PlainError) => void;
type Recovered = Readonly<{ file: LaneFile; checkpoint: Checkpoint; lastTicket: number }>;

/** A power cut can take a lane's last records together with the tail that told of them, and leave no other trace. */
export function reportReboot(folder: string, row: StoreRow, report: Report): void {
  if (row.boot === null || row.boot === (currentBoot() ?? row.boot)) return;
  report({
    code: 'ERR_UNFLUSHED_LOST',
    message:
      `The store in ${folder} was not closed, and its machine has since restarted or changed. All that was flushed ` +
      'is here; if the power failed, the last pushes may be missing.',
  });
}

export function describeControlLoss(folder: string, row: StoreRow): string | undefined {
  if (row.lanes.length === 0 || hasControl(folder)) return undefined;
  return `${controlPath(folder)} is missing or damaged. No message is lost, but jobs that had just finished may run again.`;
}

export function recoverRing(folder: string, row: StoreRow, report: Report): { control: Control; intake: Intake } {
  for (const path of [lanesPath(folder), sidePath(folder)]) mkdirSync(path, { recursive: true, mode: 0o700 });
  const controlLoss = describeControlLoss(folder, row);
  if (controlLoss) report({ code: 'ERR_DAMAGED', message: controlLoss });
  const control = new Control(folder, saltOf(row.id));
  const intake = new Intake(folder, control);
  try {
    let ticketFloor = row.ticket;
    for (const known of knownLanes(folder, row)) {
      const lane = recoverLane(folder, known, control.salt, report);
      if (!lane) continue;
      lane.file.release(lane.checkpoint);
      intake.add(lane.file, lane.checkpoint);
      const unreadTickets = Math.ceil(lane.file.lane.capacityBytes / RECORD_HEADER_BYTES) + SIDE_TICKETS;
      ticketFloor = Math.max(ticketFloor, lane.lastTicket) + unreadTickets;
    }
    intake.wipe();
    // Past every ticket that could have been issued, including those whose records a power cut took.
    control.raiseTicket(ticketFloor);
    return { control, intake };
  } catch (error) {
    intake.close();
    control.close();
    throw error;
  }
}

function recoverLane(folder: string, known: KnownLane, salt: number, report: Report): Recovered | undefined {
  const lock = tryHold(known.path);
  if (!lock) return resumeHeldLane(folder, known);
  try {
    let capacityBytes = capacityOf(folder, known);
    const isRuined = capacityBytes === undefined;
    if (capacityBytes === undefined) {
      const ruin = describeRuin(known);
      const kept = ruin && known.exists ? ` ${keepFile(folder, known.path, known.checkpoint.position)}` : '';
      if (ruin) report({ code: 'ERR_DAMAGED', message: ruin + kept });
      ftruncateSync(lock.fd);
      capacityBytes = journaledCapacity(folder, known.index) ?? (ruin ? LANE_MIN_BYTES : undefined);
      if (capacityBytes === undefined) return undefined;
    }
    const file = new LaneFile(folder, known.index, capacityBytes);
    const { end, problem } = walkLane(folder, known, file.lane, salt);
    if (problem && !isRuined)
      report({ code: 'ERR_UNFLUSHED_LOST', message: `${problem} ${keepFile(folder, file.path)}` });
    file.lane.setTail(end.position);
    file.writeHeader();
    return { file, checkpoint: known.checkpoint, lastTicket: end.ticket };
  } finally {
    lock.close();
  }
}

function resumeHeldLane(folder: string, { index, checkpoint }: KnownLane): Recovered | undefined {
  // A lane with no header is still being made, unless it holds records: then its header is damaged.
  const capacityBytes =
    statedCapacity(folder, index) ?? (isDrained(folder, index) ? undefined : impliedCapacity(folder, index));
  if (capacityBytes === undefined) return undefined;
  const file = new LaneFile(folder, index, capacityBytes);
  return {
    file,
    checkpoint: { ...checkpoint, position: Math.max(checkpoint.position, file.lane.head()) },
    lastTicket: checkpoint.ticket,
  };
}
