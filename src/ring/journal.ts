/**
 * A lane's journal: a synced copy of the records that its thread has flushed and the engine has yet to store.
 *
 * The lane itself is never synced. That would put its pages under writeback, where the next push to one takes a fault,
 * and on some filesystems waits for the disk.
 *
 *   file | magic: i32 | format version: i32 | padding | the lane's capacity: i32 | padding | window, from 4096 |
 *
 * J1  The byte at a position of the lane stands at that position modulo the window's size.
 * J2  A write ends no further than one window from the lane's head, so it replaces only what has been stored.
 * J3  Writes leave no gap after the head. So the journal reads as the lane does, from the stored checkpoint to the first
 *     record that is torn or stale.
 * J4  To delete the journals, the engine closes their gate, stores all that was pushed before, deletes them and opens the
 *     gate. So a write counts only if the gate has been open, and the same, since before its file was opened.
 */
import { rmSync } from 'node:fs';
import { join } from 'node:path';
import { FORMAT_VERSION } from '../base/format.js';
import { DurableFile } from '../platform/durable-file.js';
import { readWholeFile } from '../platform/open-file.js';
import { whenNotInUse } from '../platform/sync.js';
import { passChain } from './chain.js';
import type { Control } from './control.js';
import { Gate } from './gate.js';
import { CURSORS_BYTES, Lane } from './lane.js';
import { type Checkpoint, LaneCursor } from './lane-cursor.js';
import { isCapacity, laneIndexes, lanesPath } from './lane-file.js';
import { FIRST_FREE_INDEX, readHeader } from './mapped-file.js';
import { hasFlag, POINTER } from './record.js';

const MAGIC = 0x4e4a5053; // "SPJN"
const CAPACITY_INDEX = FIRST_FREE_INDEX;
const HEADER_BYTES = 4096;
const WINDOW_MAX_BYTES = 2 ** 20;
const FILLER_BYTES = 8;

function journalPath(folder: string, index: number): string {
  return join(lanesPath(folder), `${index}.journal`);
}

function windowBytesOf(lane: Lane): number {
  return Math.min(WINDOW_MAX_BYTES, lane.capacityBytes);
}

/** Cuts the span between two positions where a ring of `ringBytes` wraps. */
function piecesOf(from: number, to: number, ringBytes: number): { start: number; end: number; position: number }[] {
  const start = from % ringBytes;
  const end = Math.min(ringBytes, start + to - from);
  const rest = from + end - start;
  return [{ start, end, position: from }, ...(rest < to ? piecesOf(rest, to, ringBytes) : [])];
}

/** The capacity of the lane that this journal was written for, if there is one. */
export function journaledCapacity(folder: string, index: number): number | undefined {
  const capacityBytes = readHeader(journalPath(folder, index), MAGIC)?.[CAPACITY_INDEX];
  return capacityBytes !== undefined && isCapacity(capacityBytes) ? capacityBytes : undefined;
}

/** Copies into the lane the flushed records from `from` to at most `limit`, up to where the lane has later ones. */
export function restoreFlushed(
  folder: string,
  index: number,
  lane: Lane,
  from: Checkpoint,
  limit: number,
  salt: number,
): void {
  if (journaledCapacity(folder, index) !== lane.capacityBytes) return;
  const windowBytes = windowBytesOf(lane);
  const window = readWholeFile(journalPath(folder, index)).subarray(HEADER_BYTES);
  const end = Math.min(limit, from.position + windowBytes);
  const copy = new Lane(new SharedArrayBuffer(CURSORS_BYTES + lane.capacityBytes), 0, lane.capacityBytes);
  for (const inLane of piecesOf(from.position, end, lane.capacityBytes)) {
    for (const piece of piecesOf(inLane.position, inLane.position + inLane.end - inLane.start, windowBytes)) {
      copy.frames.bytes.set(window.subarray(piece.start, piece.end), piece.position % lane.capacityBytes);
    }
  }
  const flushed = new LaneCursor(copy, from, end, salt);
  for (let checkpoint = from; flushed.peek(); checkpoint = flushed.checkpoint) {
    const own = new LaneCursor(lane, checkpoint, limit, salt);
    const ownTicket = own.peek() ? own.ticket : -1;
    const isOwnLater = ownTicket > flushed.ticket;
    // The journal may hold a record whose flush an earlier power cut interrupted. It must not overwrite a newer record in
    // the lane. If the lane has only a filler there, the filler may be the stale one, so both records are kept.
    if (isOwnLater && !(own.position > flushed.position && passChain(new LaneCursor(copy, checkpoint, end, salt))))
      return;
    if (ownTicket !== flushed.ticket) {
      const offset = checkpoint.position % lane.capacityBytes;
      lane.frames.copyFrom(copy.frames, offset, FILLER_BYTES, offset);
      lane.frames.copyFrom(copy.frames, flushed.offset, flushed.sizeBytes, flushed.offset);
    }
    flushed.advance();
    if (isOwnLater && flushed.offset > 0) lane.writeFiller(flushed.position);
  }
}

/** J4 */
export function deleteJournals(folder: string): void {
  for (const index of laneIndexes(folder, 'journal'))
    whenNotInUse(() => rmSync(journalPath(folder, index), { force: true }));
}

/** The writing end, for the lane's holder. One write at a time, and none may be under way when it lets the lane go. */
export class Journal {
  /** Everything before this position is durable, here or in the store. */
  position = 0;
  readonly #folder: string;
  readonly #path: string;
  readonly #lane: Lane;
  readonly #salt: number;
  readonly #gate: Gate;
  #file: DurableFile | undefined;
  /** The value of the gate for which the file and the position hold. */
  #opening = 0;

  constructor(folder: string, index: number, lane: Lane, { salt, journalGate }: Control) {
    this.#folder = folder;
    this.#path = journalPath(folder, index);
    this.#lane = lane;
    this.#salt = salt;
    this.#gate = journalGate;
  }

  /** J4. False if the engine may have deleted the file that was last written to. */
  get isCurrent(): boolean {
    return this.#gate.value === this.#opening;
  }

  /** False if anyone else has deleted or replaced its file. */
  isInPlace(): boolean {
    return (this.#file?.isInPlace() ?? true) || !this.isCurrent;
  }

  /**
   * Makes the lane durable up to `to`, if it `isCurrent` afterwards. `undefined` if only the engine can: too much, a side
   * file, damage, or a closed gate.
   */
  write(to: number): Promise<void> | undefined {
    if (!this.isCurrent) {
      this.close().catch(() => {});
      this.#opening = this.#gate.value;
    }
    if (!Gate.isOpen(this.#opening)) return undefined;
    const lane = this.#lane;
    const head = lane.head();
    const from = Math.max(head, this.position);
    if (to - head > windowBytesOf(lane)) return undefined; // J2
    if (!this.#isWholeInLane(from, to)) return lane.head() === head ? undefined : this.write(to); // L5
    // A copy, since pushes may go round the lane meanwhile.
    const views = piecesOf(from, to, lane.capacityBytes).map(({ start, end }) => lane.frames.view(start, end));
    return this.#writeAt(from, Buffer.concat(views));
  }

  /** The next write starts afresh. */
  async close(): Promise<void> {
    const file = this.#file;
    this.#file = undefined;
    this.position = 0;
    await file?.close();
  }

  #isWholeInLane(from: number, to: number): boolean {
    const cursor = new LaneCursor(this.#lane, { position: from, ticket: -1 }, to, this.#salt);
    while (cursor.peek() && !hasFlag(this.#lane.frames, cursor.offset, POINTER)) cursor.advance();
    return cursor.position === to;
  }

  async #writeAt(from: number, bytes: Buffer): Promise<void> {
    const file = this.#file ?? (await this.#open());
    // This may be the next file, and the messages may have left the store.
    if (!this.isCurrent) return;
    for (const { start, end, position } of piecesOf(from, from + bytes.length, windowBytesOf(this.#lane))) {
      await file.write(bytes.subarray(position - from, position - from + end - start), HEADER_BYTES + start);
    }
    this.position = from + bytes.length;
  }

  async #open(): Promise<DurableFile> {
    const sizeBytes = HEADER_BYTES + windowBytesOf(this.#lane);
    this.#file = await DurableFile.open(this.#path, sizeBytes, [lanesPath(this.#folder), this.#folder]);
    const header = Int32Array.of(MAGIC, FORMAT_VERSION, 0, 0, this.#lane.capacityBytes);
    await this.#file.write(Buffer.from(header.buffer), 0);
    return this.#file;
  }
}
