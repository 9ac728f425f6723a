/**
 * A lane in a file of its own. It belongs to whoever holds the file's lock; life is never judged by pid or timeout.
 * Lane files are reused and never shrink.
 *
 *   file | mapped-file header | capacity: i32 | holder: i32 | checkpoint | lost: i64 | reach: i32 | lane, frames from 65536 |
 *   checkpoint | checksum: i32 | padding: i32 | position: f64 | ticket: f64 |
 *
 * The checkpoint repeats the one in the data file, so that losing that file does not bring earlier laps back.
 * `lost` is the position after the last records that an owner could not read, which is how their writer learns of it.
 * `reach` is the number of the engine that the holder can wake, or 0.
 */
import { randomInt } from 'node:crypto';
import { fstatSync, ftruncateSync, readdirSync, readSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { checksum } from '../base/checksum.js';
import { SpillwayError } from '../base/errors.js';
import { isHeld, tryHold } from '../platform/lock.js';
import { type OpenFile, withFile } from '../platform/open-file.js';
import { CURSORS_BYTES, Lane } from './lane.js';
import type { Checkpoint } from './lane-cursor.js';
import type { LaneLoads } from './lane-loads.js';
import { FIRST_FREE_INDEX, MappedFile, PAGE_BYTES, readHeader } from './mapped-file.js';

export const LANES_MAX = 256;
export const LANE_MIN_BYTES = PAGE_BYTES;
export const LANE_MAX_BYTES = 2 ** 30;
const MAGIC = 0x4e4c5053; // "SPLN"
const CAPACITY_INDEX = FIRST_FREE_INDEX;
const HOLDER_INDEX = FIRST_FREE_INDEX + 1;
const CHECKPOINT_CHECKSUM_INDEX = FIRST_FREE_INDEX + 2;
const CHECKPOINT_INDEX = FIRST_FREE_INDEX + 4;
const LOST_INDEX = FIRST_FREE_INDEX + 8;
const REACH_INDEX = FIRST_FREE_INDEX + 10;

export function lanesPath(folder: string): string {
  return join(folder, 'lanes');
}

export function lanePath(folder: string, index: number): string {
  return join(lanesPath(folder), `${index}.lane`);
}

/** Those that have a file of that kind. */
export function laneIndexes(folder: string, kind: 'lane' | 'journal' = 'lane'): number[] {
  const pattern = new RegExp(`^(\\d+)\\.${kind}$`);
  const indexes = readdirSync(lanesPath(folder)).map((name) => Number(pattern.exec(name)?.[1]));
  return indexes.filter((index) => index < LANES_MAX).sort((left, right) => left - right);
}

export function laneOfHolder(holder: number): number {
  return holder % LANES_MAX;
}

export function isCapacity(bytes: number): boolean {
  return bytes >= LANE_MIN_BYTES && bytes <= LANE_MAX_BYTES && bytes % PAGE_BYTES === 0;
}

/** The capacity that the header states, or `undefined` while the file is being made or if the header is damaged. */
export function statedCapacity(folder: string, index: number): number | undefined {
  const capacityBytes = readHeader(lanePath(folder, index), MAGIC)?.[CAPACITY_INDEX];
  return capacityBytes !== undefined && isCapacity(capacityBytes) ? capacityBytes : undefined;
}

function checkpointChecksum(header: Int32Array): number {
  return checksum(header, CHECKPOINT_INDEX, CHECKPOINT_INDEX + 4, MAGIC);
}

function checkpointFields(header: Int32Array): Float64Array {
  return new Float64Array(header.buffer, CHECKPOINT_INDEX * 4, 2);
}

/** How far the header says that the lane has been stored, if it says so soundly. */
export function statedCheckpoint(folder: string, index: number): Checkpoint | undefined {
  const header = readHeader(lanePath(folder, index), MAGIC);
  if (!header || header[CHECKPOINT_CHECKSUM_INDEX] !== checkpointChecksum(header)) return undefined;
  const [position, ticket] = checkpointFields(header);
  return { position, ticket };
}

/** Whether the file says, consistently, that all its records have been stored. */
export function isDrained(folder: string, index: number): boolean {
  const cursors = new SharedArrayBuffer(CURSORS_BYTES);
  withFile(lanePath(folder, index), 'read', (fd) =>
    readSync(fd, new Uint8Array(cursors), 0, CURSORS_BYTES, PAGE_BYTES - CURSORS_BYTES),
  );
  const lane = new Lane(cursors, 0, 0);
  const { position = 0 } = statedCheckpoint(folder, index) ?? {};
  return lane.head() === position && lane.tail(position) === position;
}

/** The capacity that the file's size implies, if any. */
export function impliedCapacity(folder: string, index: number): number | undefined {
  const capacityBytes = statSync(lanePath(folder, index)).size - PAGE_BYTES;
  return isCapacity(capacityBytes) ? capacityBytes : undefined;
}

export class LaneFile {
  readonly index: number;
  readonly path: string;
  readonly lane: Lane;
  readonly #file: MappedFile;
  readonly #lost: BigInt64Array;
  #lock: OpenFile | undefined;
  #goneHolder: number | undefined;

  constructor(folder: string, index: number, capacityBytes: number) {
    this.index = index;
    this.path = lanePath(folder, index);
    this.#file = new MappedFile(this.path, PAGE_BYTES + capacityBytes);
    this.#lost = new BigInt64Array(this.#file.buffer, LOST_INDEX * 4, 1);
    this.lane = new Lane(this.#file.buffer, PAGE_BYTES - CURSORS_BYTES, capacityBytes);
  }

  /** Takes a free lane of the wanted size, else makes one, else takes a free lane of any size. */
  static acquire(folder: string, laneBytes: number, loads: LaneLoads): LaneFile {
    const wantedBytes = Math.ceil(laneBytes / PAGE_BYTES) * PAGE_BYTES;
    for (const anySize of [false, true]) {
      for (let index = 0; index < LANES_MAX; index++) {
        const lock = tryHold(lanePath(folder, index));
        if (!lock) continue;
        let file: LaneFile | undefined;
        try {
          const statedBytes = statedCapacity(folder, index);
          // This lane's file was deleted, and the engine still reads the old one. It would never see a new one.
          if (statedBytes === undefined && loads.isRead(index)) continue;
          const capacityBytes = statedBytes ?? wantedBytes;
          if (capacityBytes !== wantedBytes && !anySize) continue;
          file = LaneFile.#mapWhole(folder, index, capacityBytes, lock);
        } finally {
          if (!file) lock.close();
        }
        file.#hold(lock);
        return file;
      }
    }
    throw new SpillwayError(
      'ERR_TOO_MANY_LANES',
      `${LANES_MAX} threads already have ${folder} open, which is the limit. Close some, or use a second folder.`,
    );
  }

  /** If the lane does not fit on the disk, its file is cut back, or it would keep the last free space. */
  static #mapWhole(folder: string, index: number, capacityBytes: number, { fd }: OpenFile): LaneFile {
    const { size } = fstatSync(fd);
    try {
      return new LaneFile(folder, index, capacityBytes);
    } catch (error) {
      ftruncateSync(fd, size);
      throw error;
    }
  }

  /**
   * Identifies the thread that holds this lane now: a random number, whose remainder by `LANES_MAX` is the lane's
   * index.
   */
  get holder(): number {
    return Atomics.load(this.#file.header, HOLDER_INDEX);
  }

  isHeldBy(holder: number): boolean {
    return this.holder === holder && isHeld(this.path);
  }

  /** Whether nobody holds it. The kernel is asked only until it has said so. */
  isVacant(): boolean {
    const { holder } = this;
    if (holder !== this.#goneHolder && !this.isHeldBy(holder)) this.#goneHolder = holder;
    return this.isKnownVacant;
  }

  get isKnownVacant(): boolean {
    return this.holder === this.#goneHolder;
  }

  get reach(): number {
    return Atomics.load(this.#file.header, REACH_INDEX);
  }

  /** Only with the lock. */
  set reach(engineNumber: number) {
    Atomics.store(this.#file.header, REACH_INDEX, engineNumber);
  }

  /** Owner only. Frees everything before `checkpoint`, once the lane's `wipePassed` has followed. */
  release(checkpoint: Checkpoint): void {
    const { header } = this.#file;
    checkpointFields(header).set([checkpoint.position, checkpoint.ticket]);
    header[CHECKPOINT_CHECKSUM_INDEX] = checkpointChecksum(header);
    this.lane.pass(checkpoint.position);
  }

  get lostPosition(): number {
    return Number(Atomics.load(this.#lost, 0));
  }

  /** Owner only, and before the commit that passes over the records: the next owner would not know of them. */
  noteLost(position: number): void {
    Atomics.store(this.#lost, 0, BigInt(position));
  }

  /** Only with the lock. */
  writeHeader(): void {
    this.#file.header[CAPACITY_INDEX] = this.lane.capacityBytes;
    this.#file.writeMagic(MAGIC);
  }

  close(): void {
    this.#file.close();
    this.#lock?.close();
  }

  #hold(lock: OpenFile): void {
    this.#lock = lock;
    this.noteLost(0);
    this.reach = 0;
    this.lane.setWriting(false);
    Atomics.store(this.#file.header, HOLDER_INDEX, randomInt(1, 2 ** 31 / LANES_MAX) * LANES_MAX + this.index);
    this.writeHeader();
    this.#file.prefault();
    this.lane.wipeFreeRoom();
  }
}
