/**
 * Which jobs somebody waits for, in the ring file. A caller marks its job before its call has gone anywhere, so a
 * consumer knows to send the handler's value, and sends no other. A mark is the time until which it holds. Slots are
 * shared, so a job counts as marked only if its queue is too.
 */
import type { Region } from '../base/region.js';
import { BOARD_BYTES } from './board.js';

/** Long enough for a call to reach an engine, which then holds the mark, or to find the next one. */
export const MARK_MS = 5000;
const QUEUE_SLOTS = 1024;
const TICKET_SLOTS = 4096;

export class ResultMarks {
  readonly #untilAt: Float64Array;

  constructor(spare: Region) {
    this.#untilAt = spare.floats.subarray(BOARD_BYTES / 8, BOARD_BYTES / 8 + QUEUE_SLOTS + TICKET_SLOTS);
  }

  slotsOf(queueKey: number, ticket: number): readonly number[] {
    return [queueKey & (QUEUE_SLOTS - 1), QUEUE_SLOTS + (ticket & (TICKET_SLOTS - 1))];
  }

  hasQueue(queueKey: number, nowMs: number): boolean {
    return this.#untilAt[queueKey & (QUEUE_SLOTS - 1)] > nowMs;
  }

  has(queueKey: number, ticket: number, nowMs: number): boolean {
    return this.hasQueue(queueKey, nowMs) && this.#untilAt[QUEUE_SLOTS + (ticket & (TICKET_SLOTS - 1))] > nowMs;
  }

  set(slot: number, untilAt: number): void {
    this.#untilAt[slot] = untilAt;
  }

  add(queueKey: number, ticket: number, nowMs: number): void {
    for (const slot of this.slotsOf(queueKey, ticket)) {
      if (!(this.#untilAt[slot] >= nowMs + MARK_MS)) this.set(slot, nowMs + MARK_MS);
    }
  }

  endAllBy(untilAt: number): void {
    this.#untilAt.forEach((at, slot) => {
      if (at > untilAt) this.set(slot, untilAt);
    });
  }
}
