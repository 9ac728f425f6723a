/**
 * The folder stays within twice `maxBytes`, plus 20 MiB, plus its lanes. That is spent like this:
 *
 *   messages and the headroom beyond `maxBytes`, with what their rows waste     up to 1.4 times their size, and 5 MiB
 *   what retries and dead letters add to them                                   up to `growthLimitOf`
 *   pages that the last two commits wrote or freed                              a few times `turnBytesOf`
 *   the least reserve for a full disk, the ring file and the ballast            5 MiB
 *   the rest of the reserve                                                     up to half of what that leaves
 *
 * Rows are repacked to waste less than that. Whatever they still waste, as a great many tiny queues do, counts against
 * `maxBytes`.
 */
const MiB = 2 ** 20;
/** The least of the data file that new messages leave free. See space.ts. */
export const RESERVE_BYTES = 2 * MiB;
const QUEUES_PER_TURN_MIN = 32;
const BYTES_PER_QUEUE = 96 * 1024;
const FREE_WASTE_FACTOR = 1.4;
const FREE_WASTE_BYTES = 5 * MiB;
const OTHER_FILES_BYTES = 3 * MiB;

/** The most that the data file and a compact copy of it may take together. */
export function dataLimitOf(maxBytes: number): number {
  return 2 * maxBytes + 20 * MiB - OTHER_FILES_BYTES;
}

/** How much one turn writes for one purpose. */
export function turnBytesOf(maxBytes: number): number {
  return Math.min(8 * MiB, Math.max(MiB, maxBytes / 16));
}

/** Past this, a message does not grow by becoming a dead letter. */
export function growthLimitOf(maxBytes: number): number {
  return 1.5 * maxBytes + 4 * MiB;
}

/** How much of the file is kept for the totals of idle queues, and for histories. */
export function idleLimitOf(maxBytes: number): number {
  return maxBytes / 8 + 2 * MiB;
}

export function historyLimitOf(maxBytes: number): number {
  return maxBytes / 32 + MiB;
}

/**
 * How many queues one turn may change. Their rows lie far apart, so each costs copies of several pages, which two more
 * commits must pass before they are free. No turn can copy more than there is.
 */
export function queuesPerTurnOf(liveBytes: number, maxBytes: number): number {
  const spareBytes = dataLimitOf(maxBytes) - RESERVE_BYTES - liveBytes;
  return spareBytes > 3 * liveBytes
    ? Infinity
    : Math.max(QUEUES_PER_TURN_MIN, Math.floor(spareBytes / BYTES_PER_QUEUE));
}

/** False while the file is too small for its waste to matter. */
export function isWorthMeasuring(fileBytes: number, maxBytes: number): boolean {
  return fileBytes > FREE_WASTE_BYTES + maxBytes / 8;
}

/** Whether repacking can wait: the file is far from its limit, and its rows will probably be delivered first. */
export function isWasteHarmless(liveBytes: number, usedBytes: number, maxBytes: number): boolean {
  return liveBytes < maxBytes / 2 && liveBytes <= 2.5 * usedBytes;
}

/** What counts against `maxBytes` beside the messages, if `liveBytes` of the file are in use. */
export function overheadOf(liveBytes: number, usedBytes: number): number {
  return Math.max(0, Math.round((liveBytes - FREE_WASTE_BYTES) / FREE_WASTE_FACTOR) - usedBytes);
}
