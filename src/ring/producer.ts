/**
 * One thread's writing end of a store's ring. It waits for no other producer, and an ordinary write makes no system call.
 *
 * The fast path spends credit: bytes that are known to fit both the lane and the store. Everything else (limits,
 * wrapping, waiting, groups, side files) is `writeGroup`, which also renews the credit.
 */
import { getRandomValues } from 'node:crypto';
import { aligned, Region } from '../base/region.js';
import { isOutOfSpace } from '../platform/errno.js';
import { Admission, Control, CREDIT_BYTES, type Limits } from './control.js';
import { formatId, idSuffix } from './id.js';
import { LaneWriter } from './lane.js';
import { LaneFile } from './lane-file.js';
import { MORE, type Nonce, POINTER, RECORD_HEADER_BYTES, writeRecordHeader } from './record.js';
import { POINTER_BYTES, SIDE_HEADER_BYTES, writeSideFile } from './side-file.js';

export type Refusal = 'store-full' | 'disk-full' | 'failing' | 'lane-full';

/** Records to publish together. `fill` writes one's payload and runs no user code. */
export interface Group {
  readonly lengths: readonly number[];
  fill(index: number, region: Region, offset: number): void;
}

/** Side files that the engine has yet to take count as a full lane beyond this. */
const SIDE_BACKLOG_BYTES = 64 * 2 ** 20;
const WAIT_STEP_MS = 0.1;
const NUDGE_EVERY_MS = 50;
const sleeper = new Int32Array(new SharedArrayBuffer(4));

export class Producer {
  readonly control: Control;
  readonly frames: Region;
  readonly holder: number;
  readonly #folder: string;
  readonly #file: LaneFile;
  readonly #writer: LaneWriter;
  readonly #salt: number;
  readonly #nonce: Nonce;
  readonly #idSuffix: string;
  readonly #nudge: (stalled: boolean) => void;
  #sideFiles: { position: number; sizeBytes: number }[] = [];
  #creditBytes = 0;
  #nudgedAtHead = -1;
  #nudgedAtMs = 0;
  /** The head at which a wait last timed out. Until the head moves, waiting again would be pointless. */
  #stalledAtHead = -1;
  #isCutOff = false;
  /** For flushes that end after the lane is unmapped. */
  #atClose: Readonly<{ head: number; lostPosition: number }> | undefined;

  /** `nudge` asks the engine to read now; `stalled` means that it has not for a while, and may be gone. */
  constructor(folder: string, laneBytes: number, nudge: (stalled: boolean) => void) {
    this.control = new Control(folder);
    try {
      this.#file = LaneFile.acquire(folder, laneBytes);
    } catch (error) {
      this.control.close();
      throw error;
    }
    this.control.announceLane();
    this.#folder = folder;
    this.#writer = new LaneWriter(this.#file.lane);
    this.frames = this.#file.lane.frames;
    this.holder = this.#file.holder;
    this.#salt = this.control.salt;
    const [high, low] = getRandomValues(new Int32Array(2));
    this.#nonce = [high, low];
    this.#idSuffix = idSuffix(this.#nonce);
    this.#nudge = nudge;
  }

  /** The offset in `frames` where a record of up to `maxLength` may be written at once, or -1. */
  tryReserve(maxLength: number): number {
    return maxLength <= this.#creditBytes && this.control.admission === Admission.OPEN ? this.#writer.offset : -1;
  }

  /** Accepts the record at the reserved offset, and returns its id. */
  publish(offset: number, length: number): string {
    const ticket = this.control.takeTicket();
    const sizeBytes = aligned(length);
    writeRecordHeader(this.frames, offset, length, ticket, this.#nonce, this.#salt);
    this.#creditBytes -= sizeBytes;
    this.#writer.publish(sizeBytes);
    return formatId(ticket, this.#idSuffix);
  }

  /** Accepts all of `group` and returns the ids, or none of it. `sizeBytes` is the sum of its aligned lengths. */
  writeGroup(group: Group, sizeBytes: number, maxWaitMs: number, counted: boolean): string[] | Refusal {
    const writer = this.#writer;
    const inLane = sizeBytes <= writer.claimMaxBytes;
    this.#creditBytes = 0;
    const refusal = this.refusal(counted ? sizeBytes : -Infinity);
    if (refusal) return refusal;
    const claimedBytes = this.#claim(inLane ? sizeBytes : POINTER_BYTES, !inLane, maxWaitMs);
    if (claimedBytes === 0) return this.#diskRefusal() ?? 'lane-full';

    const ticket = this.control.takeTickets(group.lengths.length);
    if (inLane) this.#encodeGroup(group, this.frames, writer.offset, ticket);
    else if (!this.#writeAside(group, sizeBytes, ticket)) return 'disk-full';
    const writtenBytes = inLane ? sizeBytes : POINTER_BYTES;
    writer.publish(writtenBytes);

    this.#creditBytes = Math.max(0, Math.min(claimedBytes - writtenBytes, this.limits().roomBytes, CREDIT_BYTES)) & ~7;
    if (this.#unreadBytes() > writer.lane.capacityBytes / 8) this.#nudgeEngine();
    return group.lengths.map((_, index) => formatId(ticket + index, this.#idSuffix));
  }

  /** Why the store would refuse `sizeBytes` more, if it would. */
  refusal(sizeBytes: number): Refusal | undefined {
    return this.#diskRefusal() ?? (sizeBytes > this.limits().roomBytes ? 'store-full' : undefined);
  }

  limits(): Limits {
    return this.control.limits(this.#unreadBytes);
  }

  /** How far this lane has been written. Positions only rise. */
  get position(): number {
    return this.#writer.publishedPosition;
  }

  /** An owner has taken everything before `position`, and stored all of it that was not lost. */
  isTakenUpTo(position: number): boolean {
    return (this.#atClose?.head ?? this.#writer.lane.head()) >= position;
  }

  /** Whether an owner has passed over unreadable records after `position`. */
  hasLostAfter(position: number): boolean {
    const { lostPosition } = this.#atClose ?? this.#file;
    return lostPosition > position && lostPosition <= this.position;
  }

  /** For a lane that the owner does not read, as when it took over while the header was damaged. */
  announceAgain(): void {
    this.#file.writeHeader();
    this.control.announceLane();
  }

  isStalled(): boolean {
    return this.#stalledAtHead === this.#writer.lane.head();
  }

  get lanePath(): string {
    return this.#file.path;
  }

  /** Refuses every later write, for a lane that no engine will read again. */
  cutOff(): void {
    this.#isCutOff = true;
    this.#creditBytes = 0;
  }

  close(): void {
    this.#creditBytes = 0;
    this.#atClose ??= { head: this.#writer.lane.head(), lostPosition: this.#file.lostPosition };
    this.#file.close();
    this.control.close();
  }

  readonly #unreadBytes = (): number => {
    const head = this.#writer.lane.head();
    return this.#writer.position - head + this.#sideBytes(head);
  };

  #diskRefusal(): Refusal | undefined {
    if (this.control.admission === Admission.DISK_FULL) return 'disk-full';
    return this.control.admission === Admission.FAILING || this.#isCutOff ? 'failing' : undefined;
  }

  #sideBytes(head: number): number {
    if (this.#sideFiles.length === 0) return 0;
    this.#sideFiles = this.#sideFiles.filter(({ position }) => position >= head);
    return this.#sideFiles.reduce((sum, { sizeBytes }) => sum + sizeBytes, 0);
  }

  #claim(sizeBytes: number, aside: boolean, maxWaitMs: number): number {
    const writer = this.#writer;
    let deadlineMs: number | undefined;
    for (;;) {
      const head = writer.lane.head();
      const claimedBytes = aside && this.#sideBytes(head) >= SIDE_BACKLOG_BYTES ? 0 : writer.claim(sizeBytes);
      if (claimedBytes > 0) return claimedBytes;
      this.#nudgeEngine();
      if (maxWaitMs === 0 || head === this.#stalledAtHead || this.#diskRefusal()) return 0;
      deadlineMs ??= performance.now() + maxWaitMs;
      if (performance.now() >= deadlineMs) {
        this.#stalledAtHead = head;
        return 0;
      }
      Atomics.wait(sleeper, 0, 0, WAIT_STEP_MS);
    }
  }

  #nudgeEngine(): void {
    const head = this.#writer.lane.head();
    const stalled = head === this.#nudgedAtHead;
    if (stalled && performance.now() - this.#nudgedAtMs < NUDGE_EVERY_MS) return;
    this.#nudgedAtHead = head;
    this.#nudgedAtMs = performance.now();
    this.#nudge(stalled);
  }

  #encodeGroup(group: Group, region: Region, start: number, ticket: number): void {
    const { lengths } = group;
    for (let index = 0, offset = start; index < lengths.length; offset += aligned(lengths[index++])) {
      group.fill(index, region, offset);
      const word = index < lengths.length - 1 ? lengths[index] | MORE : lengths[index];
      writeRecordHeader(region, offset, word, ticket + index, this.#nonce, this.#salt);
    }
  }

  #writeAside(group: Group, sizeBytes: number, ticket: number): boolean {
    const { offset, position } = this.#writer;
    const contents = Region.of(Buffer.alloc(SIDE_HEADER_BYTES + sizeBytes));
    this.#encodeGroup(group, contents, SIDE_HEADER_BYTES, ticket);
    try {
      writeSideFile(this.#folder, { lane: this.#file.index, ticket }, contents);
    } catch (error) {
      if (isOutOfSpace(error)) return false;
      throw error;
    }
    this.frames.floats[(offset + RECORD_HEADER_BYTES) >> 3] = sizeBytes;
    writeRecordHeader(this.frames, offset, POINTER_BYTES | POINTER, ticket, this.#nonce, this.#salt);
    this.#sideFiles.push({ position, sizeBytes });
    return true;
  }
}
