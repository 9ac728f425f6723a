/**
 * A lane: a queue of byte frames from one writer to one reader, in any SharedArrayBuffer. All zeros is an empty lane.
 *
 *   lane   | tail: i32 | writing: i32, padded | head: i64 | held: u32 | unwiped: i32, padded | frames (capacityBytes) |
 *   frame  | size word: i32, above 0 | the rest, padded to 8 bytes |
 *   filler | -1: i32 | lap: i32 |      skips to offset 0, so that no frame wraps
 *
 * A position counts bytes since the lane was made and never wraps; an offset is a position modulo the capacity.
 *
 * L1  The writer moves tail, the reader moves head, and head <= tail <= head + capacity.
 * L2  Storing tail publishes every frame before it, so that store is atomic and comes last. A writer that dies
 *     earlier has published nothing, and the next writer starts at tail.
 * L3  Only the low 32 bits of tail are shared, which avoids a BigInt per write. By L1, head supplies the rest.
 * L4  `writing` is tail + 1 from just before a push takes its ticket until it is published.
 * L5  A reader may wipe the frames that it has passed. `unwiped` is then their start + 1, from before the head moves until
 *     they are zeros, and keeps the writer out. Whoever else has read frames must check that the head has not passed them.
 */
import { Region } from '../base/region.js';

const CURSOR_STRIDE_BYTES = 128; // Keeps the two cursors off each other's cache lines.
export const CURSORS_BYTES = 2 * CURSOR_STRIDE_BYTES;
export const FILLER = -1;
const PUSH_SPINS = 200;

export class Lane {
  readonly frames: Region;
  readonly capacityBytes: number;
  readonly #tail: Int32Array;
  readonly #head: BigInt64Array;
  readonly #held: Uint32Array;
  readonly #unwiped: Int32Array;

  constructor(buffer: SharedArrayBuffer, byteOffset: number, capacityBytes: number) {
    this.capacityBytes = capacityBytes;
    this.#tail = new Int32Array(buffer, byteOffset, 2);
    this.#head = new BigInt64Array(buffer, byteOffset + CURSOR_STRIDE_BYTES, 1);
    this.#held = new Uint32Array(buffer, byteOffset + CURSOR_STRIDE_BYTES + 8, 1);
    this.#unwiped = new Int32Array(buffer, byteOffset + CURSOR_STRIDE_BYTES + 12, 1);
    this.frames = new Region(buffer, byteOffset + CURSORS_BYTES, capacityBytes);
  }

  head(): number {
    return Number(Atomics.load(this.#head, 0));
  }

  /** Frees everything before `position`. Pairs with `head`. */
  setHead(position: number): void {
    Atomics.store(this.#head, 0, BigInt(position));
  }

  /** As `setHead`, but the room is free only after `wipePassed` (L5). */
  pass(position: number): void {
    const head = this.head();
    if (position !== head) Atomics.compareExchange(this.#unwiped, 0, 0, head + 1);
    this.setHead(position);
  }

  /** How much before `head` has yet to be wiped. Read the head first. */
  unwipedBytes(head: number): number {
    const word = Atomics.load(this.#unwiped, 0);
    return word === 0 ? 0 : Math.max(0, (head + 1 - word) | 0);
  }

  /** L5. It also finishes the work of a reader that died. */
  wipePassed(): void {
    if (Atomics.load(this.#unwiped, 0) === 0) return;
    const head = this.head();
    this.#wipe(head - this.unwipedBytes(head), head);
    Atomics.store(this.#unwiped, 0, 0);
  }

  /** For the writer, or in its absence: wipes what a power cut has brought back, and a push that was never published. */
  wipeFreeRoom(): void {
    const head = this.head();
    this.#wipe(this.tail(head) - this.capacityBytes, head);
  }

  /** Does nothing if the cursors break L1, since damaged ones could lead it to frames that are still unread. */
  #wipe(from: number, head: number): void {
    const { capacityBytes, frames } = this;
    const tail = this.tail(head);
    if (tail < head || from < tail - capacityBytes) return;
    const start = (from + capacityBytes) % capacityBytes;
    const end = start + head - from;
    frames.zero(start, Math.min(end, capacityBytes));
    frames.zero(0, end - capacityBytes);
  }

  /** Free room that the writer may not use yet, because the reader still has work to do for frames that it has freed. */
  get heldBytes(): number {
    return Atomics.load(this.#held, 0);
  }

  set heldBytes(sizeBytes: number) {
    // A write would give the kernel a page to write back.
    if (sizeBytes !== this.#held[0]) Atomics.store(this.#held, 0, sizeBytes & ~7);
  }

  /** `near` is any position within 2^31 of the tail, such as the head (L3). */
  tail(near: number): number {
    return near + ((Atomics.load(this.#tail, 0) - near) | 0);
  }

  /** Publishes everything before `position` (L2). Pairs with `tail`. */
  setTail(position: number): void {
    Atomics.store(this.#tail, 0, position | 0);
  }

  /** L4. A plain write, which taking the ticket then makes visible. */
  setWriting(isWriting: boolean): void {
    this.#tail[1] = isWriting ? this.#tail[0] + 1 : 0;
  }

  /** Waits a moment for the push that is under way, if one is. False if that is still unpublished. */
  spinUntilPublished(): boolean {
    const writingAt = (Atomics.load(this.#tail, 1) - 1) | 0;
    for (let tries = 0; tries < PUSH_SPINS; tries++) if (Atomics.load(this.#tail, 0) !== writingAt) return true;
    return false;
  }

  lapOf(position: number): number {
    return Math.floor(position / this.capacityBytes) | 0;
  }

  writeFiller(position: number): void {
    const index = (position % this.capacityBytes) >> 2;
    this.frames.words[index] = FILLER;
    this.frames.words[index + 1] = this.lapOf(position);
  }
}

/** The writing end. One thread at a time. */
export class LaneWriter {
  readonly lane: Lane;
  position: number;
  /** Where the next frame goes. Equals the capacity when the last frame ended flush with the lane. */
  offset: number;
  #fillerBytes = 0;

  constructor(lane: Lane) {
    this.lane = lane;
    this.position = lane.tail(lane.head());
    this.offset = (this.position % lane.capacityBytes) | 0;
  }

  /** The position after the last frame. A filler is published only with the frame that follows it. */
  get publishedPosition(): number {
    return this.offset === 0 ? this.position - this.#fillerBytes : this.position;
  }

  /** Any frames up to this size together fit once the reader has caught up, wherever the lane stands. */
  get claimMaxBytes(): number {
    return (this.lane.capacityBytes >> 4) << 3;
  }

  /** Makes `sizeBytes` writable at `offset`. Returns how many bytes are writable there, or 0 if too few are free. */
  claim(sizeBytes: number): number {
    const { lane } = this;
    const head = lane.head();
    const freeBytes = head + lane.capacityBytes - Math.max(lane.heldBytes, lane.unwipedBytes(head)) - this.position;
    const toEndBytes = lane.capacityBytes - this.offset;
    if (sizeBytes <= toEndBytes) return sizeBytes <= freeBytes ? Math.min(toEndBytes, freeBytes) : 0;
    if (toEndBytes + sizeBytes > freeBytes) return 0;
    if (toEndBytes > 0) lane.writeFiller(this.position);
    this.#fillerBytes = toEndBytes;
    this.position += toEndBytes;
    this.offset = 0;
    return freeBytes - toEndBytes;
  }

  /** `sizeBytes` is a multiple of 8, within what was claimed. */
  publish(sizeBytes: number): void {
    this.offset += sizeBytes;
    this.position += sizeBytes;
    this.lane.setTail(this.position);
  }
}
