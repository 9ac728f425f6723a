/** When the records of an all-or-nothing push count as whole, in a lane that may have been through a power cut. */
import type { LaneCursor } from './lane-cursor.js';
import { hasFlag, MORE } from './record.js';

/** Moves past the rest of the next record's chain, and returns whether all of that is there. */
export function passChain(cursor: LaneCursor, visit?: (cursor: LaneCursor) => void): boolean {
  // A chain's tickets are consecutive, so the start of one that an earlier cut left behind cannot join a later record.
  for (let isFirst = true; cursor.peek() && (isFirst || cursor.ticket === cursor.lastTicket + 1); isFirst = false) {
    const isLast = !hasFlag(cursor.lane.frames, cursor.offset, MORE);
    visit?.(cursor);
    cursor.advance();
    if (isLast) return true;
  }
  return false;
}
