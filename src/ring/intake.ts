/**
 * The owner's reading end of a store's ring: every lane, held or not, merged in ticket order.
 *
 * I1  The counter is read before the tails, and only tickets below it are taken. If one push returned before another
 *     began, and the second is taken, then the first was published before the counter was read, and is taken first.
 * I2  A stalled producer may publish an old ticket later, so progress is kept per lane and never by ticket alone.
 * I3  Reading frees nothing. `release` and then `wipe` do, once the records are safe elsewhere.
 */
import type { Region } from '../base/region.js';
import { isHeld } from '../platform/lock.js';
import type { Control } from './control.js';
import { restoreFlushed } from './journal.js';
import type { Lane } from './lane.js';
import { type Checkpoint, LaneCursor } from './lane-cursor.js';
import { LaneFile, laneIndexes, laneOfHolder, statedCapacity } from './lane-file.js';
import { hasFlag, MORE, POINTER, RECORD_HEADER_BYTES, sizeAt } from './record.js';
import {
  listSideFiles,
  readSideFile,
  removeSideFile,
  SIDE_HEADER_BYTES,
  type SideFileName,
  sideFilePath,
} from './side-file.js';

export interface RecordSink {
  /** The bytes are shared, and valid until `release`. */
  accept(region: Region, offset: number, sizeBytes: number): void;
  /** Accepted records in this file were unreadable and have been passed over. A reading that is repeated gives the same lane `position`. */
  damaged(path: string, position: number): void;
  /** Ends the reading after the current chain, as a spent budget does. */
  readonly hasEnough?: boolean;
}

export interface IntakeResult {
  /** Every push that had returned when the counter stood at this value has now been read. */
  readonly belowTicket: number;
  readonly sizeBytes: number;
  /** More was ready to be read. */
  readonly isCutShort: boolean;
  readonly checkpoints: ReadonlyMap<number, Checkpoint>;
  readonly sideFiles: readonly SideFileName[];
}

type Source = { readonly file: LaneFile; checkpoint: Checkpoint };
type Reading = Readonly<{ file: LaneFile; cursor: LaneCursor }>;

export class Intake {
  /** Of all lanes together. */
  capacityBytes = 0;
  readonly #folder: string;
  readonly #control: Control;
  readonly #sources: Source[] = [];
  #lanesMade: number | undefined;

  constructor(folder: string, control: Control) {
    this.#folder = folder;
    this.#control = control;
  }

  add(file: LaneFile, checkpoint: Checkpoint): void {
    this.#sources.push({ file, checkpoint });
    this.capacityBytes += file.lane.capacityBytes;
    this.#control.loads.noteHead(file.index, checkpoint.position);
  }

  checkpoints(): Map<number, Checkpoint> {
    return new Map(this.#sources.map(({ file, checkpoint }) => [file.index, checkpoint]));
  }

  hasUnread(): boolean {
    this.#findNewLanes();
    for (const { file, checkpoint } of this.#sources)
      if (file.lane.tail(checkpoint.position) !== checkpoint.position) return true;
    return false;
  }

  files(): LaneFile[] {
    this.#findNewLanes();
    return this.#sources.map(({ file }) => file);
  }

  lanes(): Lane[] {
    return this.files().map(({ lane }) => lane);
  }

  isAlive(holder: number): boolean {
    this.#findNewLanes();
    return this.#source(laneOfHolder(holder))?.file.isHeldBy(holder) ?? false;
  }

  /** Whether every thread that holds a lane can wake this engine. */
  canAllRing(): boolean {
    const { engineNumber } = this.#control.bell;
    return this.#sources.every(({ file }) => file.reach === engineNumber || file.isVacant());
  }

  /** Reads from the last released checkpoints. Stops at the first whole chain past `budgetBytes`. */
  read(sink: RecordSink, budgetBytes: number): IntakeResult {
    const counter = this.#control.nextTicket(); // I1
    const readings = this.#startReading();
    const waiting = readings.filter((reading) => this.#peek(reading, counter, sink));
    const sideFiles: SideFileName[] = [];
    let belowTicket = counter;
    let sizeBytes = 0;

    while (waiting.length > 0) {
      const rivalTicket = moveOldestFirst(waiting);
      const reading = waiting[0];
      const { cursor } = reading;
      const { frames } = cursor.lane;
      if (sizeBytes >= budgetBytes || sink.hasEnough) {
        belowTicket = cursor.ticket;
        break;
      }
      let more: boolean;
      let inChain: boolean;
      do {
        inChain = hasFlag(frames, cursor.offset, MORE);
        if (hasFlag(frames, cursor.offset, POINTER)) sizeBytes += this.#readAside(reading, sink, sideFiles);
        else sink.accept(frames, cursor.offset, cursor.sizeBytes);
        sizeBytes += cursor.sizeBytes;
        cursor.advance();
        more = this.#peek(reading, counter, sink);
      } while (more && (inChain || (cursor.ticket < rivalTicket && sizeBytes < budgetBytes && !sink.hasEnough)));
      if (!more) waiting.shift();
    }
    const checkpoints = new Map(readings.map(({ file, cursor }) => [file.index, cursor.checkpoint]));
    return { belowTicket, sizeBytes, isCutShort: waiting.length > 0, checkpoints, sideFiles };
  }

  /** I3 */
  release({ checkpoints }: Pick<IntakeResult, 'checkpoints'>): void {
    for (const source of this.#sources) {
      const checkpoint = checkpoints.get(source.file.index);
      if (!checkpoint) continue;
      source.checkpoint = checkpoint;
      source.file.release(checkpoint);
      this.#control.loads.noteHead(source.file.index, checkpoint.position);
    }
  }

  /** Apart from `release`, since threads spin while the heads move. */
  wipe(): void {
    for (const { file } of this.#sources) file.lane.wipePassed();
  }

  /** Sets each lane's `heldBytes`. */
  holdRoom(heldBytesOf: (frames: Region, heldBytes: number) => number): void {
    for (const { file } of this.#sources) file.lane.heldBytes = heldBytesOf(file.lane.frames, file.lane.heldBytes);
  }

  /** Deletes the given side files, or else looks for any whose chain was stored or whose writer died before publishing. */
  removeSideFiles(names: readonly SideFileName[] = this.#spentSideFiles()): void {
    for (const name of names) removeSideFile(this.#folder, name);
  }

  close(): void {
    for (const { file } of this.#sources.splice(0)) file.close();
  }

  #source(index: number): Source | undefined {
    return this.#sources.find(({ file }) => file.index === index);
  }

  #findNewLanes(): void {
    const lanesMade = this.#control.lanesMade();
    if (lanesMade === this.#lanesMade) return;
    for (const index of laneIndexes(this.#folder)) {
      const capacityBytes = this.#source(index) ? undefined : statedCapacity(this.#folder, index);
      if (capacityBytes === undefined) continue;
      const file = new LaneFile(this.#folder, index, capacityBytes);
      this.add(file, { position: file.lane.head(), ticket: -1 });
    }
    this.#lanesMade = lanesMade;
  }

  #startReading(): Reading[] {
    this.#findNewLanes();
    const readings: Reading[] = [];
    for (const { file, checkpoint } of this.#sources) {
      const tail = file.lane.tail(checkpoint.position);
      if (tail > checkpoint.position)
        readings.push({ file, cursor: new LaneCursor(file.lane, checkpoint, tail, this.#control.salt) });
    }
    return readings;
  }

  #peek({ file, cursor }: Reading, counter: number, sink: RecordSink): boolean {
    if (cursor.peek() || (cursor.isTorn && this.#mend(file, cursor))) return cursor.ticket < counter;
    if (cursor.isTorn) {
      sink.damaged(file.path, cursor.position);
      cursor.skipToEnd();
      file.noteLost(cursor.position);
    }
    return false;
  }

  #mend({ index, lane }: LaneFile, cursor: LaneCursor): boolean {
    restoreFlushed(this.#folder, index, lane, cursor.checkpoint, lane.tail(cursor.position), this.#control.salt);
    return cursor.peek();
  }

  #readAside({ file, cursor }: Reading, sink: RecordSink, sideFiles: SideFileName[]): number {
    const name = { lane: file.index, ticket: cursor.ticket };
    const sizeBytes = cursor.lane.frames.floats[(cursor.offset + RECORD_HEADER_BYTES) >> 3];
    const contents = readSideFile(this.#folder, name, sizeBytes, this.#control.salt);
    sideFiles.push(name);
    if (!contents) {
      sink.damaged(sideFilePath(this.#folder, name), cursor.position);
      file.noteLost(cursor.position + cursor.sizeBytes);
      return 0;
    }
    for (let offset = SIDE_HEADER_BYTES; offset < contents.bytes.length; offset += sizeAt(contents, offset)) {
      sink.accept(contents, offset, sizeAt(contents, offset));
    }
    return sizeBytes;
  }

  #spentSideFiles(): SideFileName[] {
    return listSideFiles(this.#folder).filter(({ lane, ticket }) => {
      const source = this.#source(lane);
      if (!source) return false;
      const { file, checkpoint } = source;
      if (ticket <= checkpoint.ticket) return true;
      // No push under way first, then drained: in the other order its writer could publish in between.
      const isAtRest = file.lane.spinUntilPublished() || !isHeld(file.path);
      return isAtRest && file.lane.tail(checkpoint.position) === checkpoint.position;
    });
  }
}

/** Swaps the reading with the lowest ticket to the front, and returns the next lowest ticket. */
function moveOldestFirst(readings: Reading[]): number {
  let rivalTicket = Infinity;
  for (let index = 1; index < readings.length; index++) {
    const reading = readings[index];
    if (reading.cursor.ticket < readings[0].cursor.ticket) {
      readings[index] = readings[0];
      readings[0] = reading;
    }
    rivalTicket = Math.min(rivalTicket, readings[index].cursor.ticket);
  }
  return rivalTicket;
}
