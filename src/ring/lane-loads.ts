/**
 * What each lane holds that the store will have to keep, so that a thread can count the others' pushes before the
 * engine has taken them in. Threads tell it whenever they look at the limits.
 *
 *   | lanes in use: f64 | for each lane: end | kept bytes | bytes in side files | head + 1, or 0 |: f64
 */
import type { Region } from '../base/region.js';

const FIELDS = 4;

export class LaneLoads {
  readonly #floats: Float64Array;
  readonly #laneCount: Int32Array;

  constructor(region: Region) {
    this.#laneCount = region.words.subarray(0, 1);
    this.#floats = region.floats.subarray(1);
  }

  /** The lane's holder only: up to position `end`, it holds `keptBytes`. */
  tell(lane: number, end: number, keptBytes: number, sideBytes: number): void {
    for (let count = this.#laneCount[0]; count <= lane; count = this.#laneCount[0]) {
      Atomics.compareExchange(this.#laneCount, 0, count, lane + 1);
    }
    this.#floats[lane * FIELDS] = end;
    this.#floats[lane * FIELDS + 1] = keptBytes;
    this.#floats[lane * FIELDS + 2] = sideBytes;
  }

  /** Owner only. */
  noteHead(lane: number, head: number): void {
    this.#floats[lane * FIELDS + 3] = head + 1;
  }

  /** Whether the owner has opened that lane's file. */
  isRead(lane: number): boolean {
    return this.#floats[lane * FIELDS + 3] > 0;
  }

  /** Owner only, at its start: a power cut may have left anything here. */
  clear(): void {
    this.#floats.fill(0);
  }

  keptBeside(ownLane: number): number {
    const floats = this.#floats;
    const end = Math.min(this.#laneCount[0] * FIELDS, floats.length);
    let keptBytes = 0;
    for (let at = 0; at < end; at += FIELDS) {
      const unreadBytes = floats[at] - Math.max(0, floats[at + 3] - 1);
      if (unreadBytes > 0 && at !== ownLane * FIELDS)
        keptBytes += Math.min(floats[at + 1], unreadBytes + floats[at + 2]);
    }
    return keptBytes;
  }
}
