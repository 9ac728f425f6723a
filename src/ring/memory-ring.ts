/**
 * The ring alone: lanes in a SharedArrayBuffer, for passing bytes between threads. Each writer has a lane and keeps
 * its own order; one reader reads them all. Nothing here outlives the process.
 *
 *   buffer | lane count: i32 | reader asleep: i32 | taken: i32 per lane | padding | lanes |
 *   frame  | length + 1: i32 | unused: i32 | bytes |
 */

import { performance } from '../base/clock.js';
import { SpillwayError } from '../base/errors.js';
import { checkOptions, checkValue, integer, invalidOption, rule } from '../base/options.js';
import { aligned, type Region } from '../base/region.js';
import { CURSORS_BYTES, FILLER, Lane, LaneWriter } from './lane.js';

export interface RingOptions {
  /** How many writers the buffer is divided between; the same for every writer and the reader. Default 1. */
  lanes?: number;
}

const LANES_MAX = 64;
const LANE_COUNT_INDEX = 0;
const ASLEEP_INDEX = 1;
const TAKEN_INDEX = 2;
const HEADER_BYTES = 384;
const FRAME_HEADER_BYTES = 8;
const CAPACITY_MIN_BYTES = 128;
const CAPACITY_MAX_BYTES = 2 ** 30;
const FIRST_SLEEP_MS = 0.1;
const LATER_SLEEP_MS = 100;
const LOOK_EVERY_MS = 0.001;
/** For a clock that stands still, as a test's may. */
const LOOK_SPINS_MAX = 32;
const sharedBuffer = rule('a SharedArrayBuffer', (value) => value instanceof SharedArrayBuffer);

function divide(call: string, buffer: SharedArrayBuffer, options: RingOptions): { header: Int32Array; lanes: Lane[] } {
  checkValue(call, 'buffer', buffer, sharedBuffer);
  checkOptions(call, options, { lanes: integer(1, LANES_MAX) });
  const count = options.lanes ?? 1;
  const shareBytes = Math.floor((buffer.byteLength - HEADER_BYTES) / count / 128) * 128;
  const capacityBytes = Math.min(shareBytes - CURSORS_BYTES, CAPACITY_MAX_BYTES);
  if (capacityBytes < CAPACITY_MIN_BYTES) {
    const neededBytes = HEADER_BYTES + count * (CURSORS_BYTES + CAPACITY_MIN_BYTES);
    throw invalidOption(`${call}: the buffer has ${buffer.byteLength} bytes and needs at least ${neededBytes}.`);
  }
  const header = new Int32Array(buffer, 0, HEADER_BYTES >> 2);
  const agreed = Atomics.compareExchange(header, LANE_COUNT_INDEX, 0, count) || count;
  if (agreed !== count) throw invalidOption(`${call}: lanes is ${count}, but the buffer is in use with ${agreed}.`);
  const lanes = Array.from(
    { length: count },
    (_, at) => new Lane(buffer, HEADER_BYTES + at * shareBytes, capacityBytes),
  );
  return { header, lanes };
}

/** Takes a free lane of `buffer`, which starts out zeroed. Use it from one thread. */
export class RingWriter {
  readonly maxMessageBytes: number;
  readonly #header: Int32Array;
  readonly #index: number;
  readonly #writer: LaneWriter;
  readonly #frames: Region;
  #roomBytes = 0;
  #closed = false;

  constructor(buffer: SharedArrayBuffer, options: RingOptions = {}) {
    const { header, lanes } = divide('RingWriter', buffer, options);
    this.#header = header;
    this.#index = lanes.findIndex((_, at) => Atomics.compareExchange(header, TAKEN_INDEX + at, 0, 1) === 0);
    if (this.#index < 0) {
      throw new SpillwayError(
        'ERR_TOO_MANY_LANES',
        `All ${lanes.length} lanes have a writer. Close one or raise lanes.`,
      );
    }
    this.#writer = new LaneWriter(lanes[this.#index]);
    this.#frames = this.#writer.lane.frames;
    this.maxMessageBytes = this.#writer.claimMaxBytes - FRAME_HEADER_BYTES;
  }

  /** Never waits. Returns `false` if the lane is full. */
  tryWrite(bytes: Uint8Array): boolean {
    if (!(bytes instanceof Uint8Array) || bytes.length > this.maxMessageBytes) throw this.#refusal(bytes);
    const writer = this.#writer;
    const sizeBytes = aligned(FRAME_HEADER_BYTES + bytes.length);
    if (sizeBytes > this.#roomBytes) {
      if (this.#closed) throw new SpillwayError('ERR_CLOSED', 'This RingWriter is closed. Make a new one.');
      this.#roomBytes = writer.claim(sizeBytes);
      if (this.#roomBytes === 0) return false;
    }
    this.#frames.words[writer.offset >> 2] = bytes.length + 1;
    this.#frames.write(bytes, writer.offset + FRAME_HEADER_BYTES);
    this.#roomBytes -= sizeBytes;
    writer.publish(sizeBytes);
    // A plain read: an atomic one would stall until the frame had reached the other core. See `wait`.
    if (this.#header[ASLEEP_INDEX] !== 0) {
      Atomics.store(this.#header, ASLEEP_INDEX, 0);
      Atomics.notify(this.#header, ASLEEP_INDEX);
    }
    return true;
  }

  /** Frees the lane for another writer. What was written stays readable. */
  close(): void {
    if (this.#closed) return;
    this.#closed = true;
    this.#roomBytes = 0;
    Atomics.store(this.#header, TAKEN_INDEX + this.#index, 0);
  }

  #refusal(value: unknown): SpillwayError {
    if (!(value instanceof Uint8Array))
      return new SpillwayError('ERR_ENCODE', 'tryWrite takes a Uint8Array or Buffer.');
    return new SpillwayError(
      'ERR_MESSAGE_TOO_LARGE',
      `The message has ${value.length} bytes and this ring takes up to ${this.maxMessageBytes}. Use a larger buffer.`,
    );
  }
}

/** Reads every lane of `buffer`. There must be only one reader at a time. */
export class RingReader {
  readonly #header: Int32Array;
  readonly #lanes: Lane[];
  #turn = 0;
  /** 0 unless the last read caught up with a writer. */
  #nextLookAtMs = 0;

  constructor(buffer: SharedArrayBuffer, options: RingOptions = {}) {
    ({ header: this.#header, lanes: this.#lanes } = divide('RingReader', buffer, options));
  }

  /**
   * Hands up to `limit` messages to `visit` in place, as `bytes[start..end)`, and returns how many. The bytes are
   * valid only during that call. A message on which `visit` throws counts as read. After a read that caught up with the
   * writers, the next starts no sooner than a microsecond later.
   */
  read(visit: (bytes: Buffer, start: number, end: number) => void, limit: number = Infinity): number {
    const lookedAtMs = this.#nextLookAtMs === 0 ? undefined : this.#letWritersLead();
    let count = 0;
    for (let left = this.#lanes.length; left > 0 && count < limit; left--) {
      this.#turn = (this.#turn + 1) % this.#lanes.length;
      count += readLane(this.#lanes[this.#turn], visit, limit - count);
    }
    this.#nextLookAtMs = count > 0 && count < limit ? (lookedAtMs ?? performance.now()) + LOOK_EVERY_MS : 0;
    return count;
  }

  /** A copy of the next message, if there is one. */
  tryRead(): Buffer | undefined {
    let message: Buffer | undefined;
    this.read((bytes, start, end) => {
      message = Buffer.from(bytes.subarray(start, end));
    }, 1);
    return message;
  }

  /** Blocks this thread until there is a message to read, or for `timeoutMs`. Returns whether there is one. */
  wait(timeoutMs: number = Infinity): boolean {
    const deadlineMs = performance.now() + timeoutMs;
    // A writer that publishes just as we fall asleep may miss the flag, so the first sleep is short and none is endless.
    for (let sleepMs = FIRST_SLEEP_MS; ; ) {
      Atomics.store(this.#header, ASLEEP_INDEX, 1);
      const ready = this.#lanes.some((lane) => lane.tail(lane.head()) !== lane.head());
      const leftMs = deadlineMs - performance.now();
      if (ready || !(leftMs > 0)) {
        Atomics.store(this.#header, ASLEEP_INDEX, 0);
        return ready;
      }
      const outcome = Atomics.wait(this.#header, ASLEEP_INDEX, 1, Math.min(leftMs, sleepMs));
      // Whoever woke us has cleared the flag, so the next sleep is a first one again.
      sleepMs = outcome === 'timed-out' ? LATER_SLEEP_MS : FIRST_SLEEP_MS;
    }
  }

  /** Each look at a lane takes cache lines from its writer, which a reader that spins would slow by a third or more. */
  #letWritersLead(): number {
    let nowMs = performance.now();
    for (let left = LOOK_SPINS_MAX; left > 0 && nowMs < this.#nextLookAtMs; left--) nowMs = performance.now();
    return nowMs;
  }
}

function readLane(lane: Lane, visit: (bytes: Buffer, start: number, end: number) => void, limit: number): number {
  const { capacityBytes } = lane;
  const { bytes, words } = lane.frames;
  const head = lane.head();
  const unreadBytes = (lane.tail(head) - head) | 0;
  if (unreadBytes === 0) return 0;
  let offset = (head % capacityBytes) | 0;
  let readBytes = 0;
  let count = 0;
  try {
    while (readBytes < unreadBytes && count < limit) {
      const word = words[offset >> 2];
      const start = offset + FRAME_HEADER_BYTES;
      const sizeBytes = word === FILLER ? capacityBytes - offset : aligned(FRAME_HEADER_BYTES + word - 1);
      readBytes += sizeBytes;
      offset = offset + sizeBytes === capacityBytes ? 0 : offset + sizeBytes;
      if (word === FILLER) continue;
      count++;
      visit(bytes, start, start + word - 1);
    }
  } finally {
    lane.setHead(head + readBytes);
  }
  return count;
}
