/**
 * One thread's writing end of a store's ring. It waits for no other producer, and an ordinary write makes no system call.
 *
 * The fast path spends credit: bytes that are known to fit the lane. Everything else (wrapping, waiting, chains, side
 * files) is `writeChain`. The store's limits are for the caller to look at, once a credit.
 */
import { getRandomValues } from 'node:crypto';
import { performance } from '../base/clock.js';
import { aligned, Region } from '../base/region.js';
import { isOutOfSpace } from '../platform/errno.js';
import { Bell, Listening, LOOK_EVERY_MAX_MS } from './bell.js';
import { Admission, Control, CREDIT_BYTES } from './control.js';
import { dueAt, enqueuedAt, queueKeyAt } from './envelope.js';
import { formatId, idSuffix } from './id.js';
import { Journal } from './journal.js';
import { FILLER, LaneWriter } from './lane.js';
import { LaneFile } from './lane-file.js';
import { lingeringMaxBytes } from './lane-scan.js';
import { Awaited } from './limit-table.js';
import { hasFlag, MORE, type Nonce, POINTER, RECORD_HEADER_BYTES, sizeAt, writeRecordHeader } from './record.js';
import { POINTER_BYTES, SIDE_HEADER_BYTES, writeSideFile } from './side-file.js';

export type Refusal = 'disk-full' | 'failing' | 'lane-full';

/** Records to publish together. `fill` writes one's payload and runs no user code. */
export interface Chain {
  readonly lengths: readonly number[];
  fill(index: number, region: Region, offset: number): void;
}

/** `pushed`: have a look. `store`: store the lanes now. `stalled`: the same, for an engine that may be gone. */
export type Nudge = 'pushed' | 'store' | 'stalled';

/** Side files that the engine has yet to take count as a full lane beyond this, or this share of `maxBytes`. */
const SIDE_BACKLOG_BYTES = 64 * 2 ** 20;
const SIDE_BACKLOG_SHARE = 1 / 8;
/** A small lane has a small credit, so that its thread finds out in time that it is filling up. */
const CREDITS_PER_LANE = 8;
const WAIT_STEP_MS = 0.1;
/** Half of a journal, so that a stream of flushes finds room there while the engine stores the lane. */
const NUDGE_FROM_BYTES = 2 ** 19;
const NUDGE_EVERY_MS = 50;
const sleeper = new Int32Array(new SharedArrayBuffer(4));

export class Producer {
  readonly control: Control;
  readonly frames: Region;
  readonly holder: number;
  /** Changes whenever the credit is renewed. */
  creditNumber = 0;
  /** Hears of each single push while it is set, and returns true if a reader on this thread will take it. */
  onPush: ((frames: Region, offset: number) => boolean) | undefined = undefined;
  readonly #folder: string;
  readonly #file: LaneFile;
  readonly #writer: LaneWriter;
  readonly #salt: number;
  readonly #nonce: Nonce;
  readonly #idSuffix: string;
  readonly #bell: Bell;
  readonly #nudge: (nudge: Nudge) => void;
  readonly #creditMaxBytes: number;
  #seenBell = 0;
  /** At this value of the bell, this queue was found to have no reader that waits. */
  #quietBell = 0;
  #quietKey = 0.5;
  #sideFiles: { position: number; sizeBytes: number }[] = [];
  #creditBytes = 0;
  #nudgedAtHead = -1;
  /** Not 0: when a field of integers gets its first fraction, V8 throws the compiled `push` away. */
  #nudgedAtMs = -Infinity;
  /** The head at which a wait last timed out. Until the head moves, waiting again would be pointless. */
  #stalledAtHead = -1;
  #isCutOff = false;
  /** For flushes that end after the lane is unmapped. */
  #atClose: Readonly<{ head: number; lostPosition: number }> | undefined;

  constructor(folder: string, laneBytes: number, nudge: (nudge: Nudge) => void) {
    this.control = new Control(folder);
    try {
      this.#file = LaneFile.acquire(folder, laneBytes, this.control.loads);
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
    this.#bell = this.control.bell;
    this.#nudge = nudge;
    this.#creditMaxBytes = Math.min(CREDIT_BYTES, this.#file.lane.capacityBytes / CREDITS_PER_LANE);
  }

  /** The offset in `frames` where a record of up to `maxLength` may be written at once, or -1. */
  tryReserve(maxLength: number): number {
    return maxLength <= this.#creditBytes ? this.#writer.offset : -1;
  }

  /** Leaves to `writeChain` a wrap, which needs the exact size, and a nudge, which may overwrite a borrowed body. */
  tryRenewCredit(maxLength: number): boolean {
    const sizeBytes = aligned(maxLength);
    const { lane, offset } = this.#writer;
    if (sizeBytes > this.#creditMaxBytes || offset + sizeBytes > lane.capacityBytes || this.refusal()) return false;
    if (this.#isEngineBehind() && this.#isNudgeDue(this.head())) return false;
    this.#endCredit();
    this.#creditBytes = Math.min(this.#writer.claim(sizeBytes), this.#creditMaxBytes);
    return this.#creditBytes > 0;
  }

  /** For the record at the reserved offset. */
  takeTicket(): number {
    this.#writer.lane.setWriting(true);
    return this.control.takeTicket();
  }

  /** Accepts the record at the reserved offset, and returns its id. */
  publish(offset: number, length: number, ticket: number): string {
    const sizeBytes = aligned(length);
    writeRecordHeader(this.frames, offset, length, ticket, this.#nonce, this.#salt);
    this.#creditBytes -= sizeBytes;
    this.#writer.publish(sizeBytes);
    if (this.#bell.value !== this.#seenBell || this.onPush) this.#announce(offset);
    return formatId(ticket, this.#idSuffix);
  }

  /** Accepts all of `chain` and returns the ids, or none of it. `sizeBytes` is the sum of its aligned lengths. */
  writeChain(chain: Chain, sizeBytes: number, maxWaitMs: number): string[] | Refusal {
    const writer = this.#writer;
    const inLane = this.fitsLane(sizeBytes);
    this.#endCredit();
    if (this.#isCutOff) return 'failing';
    const claimedBytes = this.#claim(inLane ? sizeBytes : POINTER_BYTES, !inLane, maxWaitMs);
    if (claimedBytes === 0) return this.refusal() ?? 'lane-full';

    const { offset } = writer;
    writer.lane.setWriting(true);
    const ticket = this.control.takeTickets(chain.lengths.length);
    if (inLane) this.#encodeChain(chain, this.frames, offset, ticket);
    else if (!this.#writeAside(chain, sizeBytes, ticket)) return 'disk-full';
    const writtenBytes = inLane ? sizeBytes : POINTER_BYTES;
    writer.publish(writtenBytes);
    if (inLane && chain.lengths.length === 1) this.#announce(offset);
    else this.#ring(this.#bell.value);

    this.#creditBytes = Math.min(claimedBytes - writtenBytes, this.#creditMaxBytes);
    if (this.#isEngineBehind()) this.#nudgeEngine();
    return chain.lengths.map((_, index) => formatId(ticket + index, this.#idSuffix));
  }

  /** A chain that is to reach the engine in a call. It takes no room in the lane, and is not accepted by this. */
  encodeAside(chain: Chain, sizeBytes: number): { records: Uint8Array; firstId: string } {
    const contents = Region.of(Buffer.alloc(sizeBytes));
    const ticket = this.control.takeTickets(chain.lengths.length);
    this.#encodeChain(chain, contents, 0, ticket);
    return { records: contents.bytes, firstId: formatId(ticket, this.#idSuffix) };
  }

  /** Why no message can be stored now, whatever the limits. */
  refusal(): Refusal | undefined {
    if (this.control.admission === Admission.DISK_FULL) return 'disk-full';
    return this.control.admission === Admission.FAILING || this.#isCutOff ? 'failing' : undefined;
  }

  /** Whether it fits an idle lane wherever that stands, beside the delivered records that may still be there. */
  fitsLane(sizeBytes: number): boolean {
    const { claimMaxBytes, lane } = this.#writer;
    return sizeBytes <= claimMaxBytes - lingeringMaxBytes(lane) / 2;
  }

  head(): number {
    return this.#writer.lane.head();
  }

  /** In the lane and its side files. */
  unreadBytes(head: number): number {
    return this.position - head + this.#sideBytes(head);
  }

  /** Shows the records from a position on that is not below the head, except those in side files. */
  visitUnread(from: number, visit: (region: Region, offset: number, sizeBytes: number) => void): void {
    const { frames, position: end } = this;
    const { capacityBytes } = this.#writer.lane;
    for (let position = from; position < end; ) {
      const offset = position % capacityBytes;
      const isFiller = frames.words[offset >> 2] === FILLER;
      const sizeBytes = isFiller ? capacityBytes - offset : Math.max(RECORD_HEADER_BYTES, sizeAt(frames, offset));
      if (!isFiller && !hasFlag(frames, offset, POINTER)) visit(frames, offset, sizeBytes);
      position += sizeBytes;
    }
  }

  /** Lets other threads count `keptBytes` of this lane until the engine has read it. */
  tellLoad(keptBytes: number): void {
    const sideBytes = this.#sideFiles.length === 0 ? 0 : this.#sideBytes(this.head());
    this.control.loads.tell(this.#file.index, this.position, keptBytes, sideBytes);
  }

  keptInOtherLanes(): number {
    return this.control.loads.keptBeside(this.#file.index);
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

  /** Tells the engine whether a nudge would reach it now. */
  setCanNudge(canNudge: boolean): void {
    this.#file.reach = canNudge ? this.#bell.engineNumber : 0;
  }

  isStalled(): boolean {
    return this.#stalledAtHead === this.#writer.lane.head();
  }

  /** For a copy of what the engine has yet to store. */
  newJournal(): Journal {
    return new Journal(this.#folder, this.#file.index, this.#file.lane, this.control);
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

  #endCredit(): void {
    this.#creditBytes = 0;
    this.creditNumber = (this.creditNumber + 1) & 0x3fffffff;
  }

  #isEngineBehind(): boolean {
    return this.unreadBytes(this.head()) > Math.min(this.#writer.lane.capacityBytes / 4, NUDGE_FROM_BYTES);
  }

  #isNudgeDue(head: number): boolean {
    return head !== this.#nudgedAtHead || performance.now() - this.#nudgedAtMs >= NUDGE_EVERY_MS;
  }

  #sideBytes(head: number): number {
    if (this.#sideFiles.length === 0) return 0;
    this.#sideFiles = this.#sideFiles.filter(({ position }) => position >= head);
    return this.#sideFiles.reduce((sum, { sizeBytes }) => sum + sizeBytes, 0);
  }

  #claim(sizeBytes: number, aside: boolean, maxWaitMs: number): number {
    const writer = this.#writer;
    const sideMaxBytes = Math.min(SIDE_BACKLOG_BYTES, this.control.limits.maxBytes * SIDE_BACKLOG_SHARE);
    let deadlineMs: number | undefined;
    for (;;) {
      const head = writer.lane.head();
      const claimedBytes = aside && this.#sideBytes(head) > sideMaxBytes ? 0 : writer.claim(sizeBytes);
      if (claimedBytes > 0) return claimedBytes;
      this.#nudgeEngine();
      if (maxWaitMs === 0 || head === this.#stalledAtHead || this.refusal()) return 0;
      deadlineMs ??= performance.now() + maxWaitMs;
      if (performance.now() >= deadlineMs) {
        this.#stalledAtHead = head;
        return 0;
      }
      Atomics.wait(sleeper, 0, 0, WAIT_STEP_MS);
    }
  }

  /** Tells whoever must know of the record that has just been published. */
  #announce(offset: number): void {
    const isTakenHere = this.onPush?.(this.frames, offset);
    const bell = this.#bell.value;
    if (bell === this.#seenBell) return;
    if (Bell.listeningOf(bell) === Listening.AWAITED) {
      const key = queueKeyAt(this.frames, offset);
      if (isTakenHere || (bell === this.#quietBell && key === this.#quietKey)) return;
      const awaited = this.control.limits.awaitedOf(key);
      const dueInMs = dueAt(this.frames, offset) - enqueuedAt(this.frames, offset);
      if (awaited === Awaited.DUE && dueInMs > LOOK_EVERY_MAX_MS) return;
      if (awaited === Awaited.NONE) {
        this.#quietBell = bell;
        this.#quietKey = key;
        return;
      }
    }
    this.#ring(bell);
  }

  #ring(bell: number): void {
    if (bell === this.#seenBell) return;
    this.#seenBell = bell;
    if (Bell.listeningOf(bell) !== Listening.NONE) this.#nudge('pushed');
  }

  #nudgeEngine(): void {
    const head = this.#writer.lane.head();
    if (!this.#isNudgeDue(head)) return;
    const stalled = head === this.#nudgedAtHead;
    this.#nudgedAtHead = head;
    this.#nudgedAtMs = performance.now();
    this.#nudge(stalled ? 'stalled' : 'store');
  }

  #encodeChain(chain: Chain, region: Region, start: number, ticket: number): void {
    const { lengths } = chain;
    for (let index = 0, offset = start; index < lengths.length; offset += aligned(lengths[index++])) {
      chain.fill(index, region, offset);
      const word = index < lengths.length - 1 ? lengths[index] | MORE : lengths[index];
      writeRecordHeader(region, offset, word, ticket + index, this.#nonce, this.#salt);
    }
  }

  #writeAside(chain: Chain, sizeBytes: number, ticket: number): boolean {
    const { offset, position } = this.#writer;
    const contents = Region.of(Buffer.alloc(SIDE_HEADER_BYTES + sizeBytes));
    this.#encodeChain(chain, contents, SIDE_HEADER_BYTES, ticket);
    try {
      writeSideFile(this.#folder, { lane: this.#file.index, ticket }, contents);
    } catch (error) {
      this.#writer.lane.setWriting(false);
      if (isOutOfSpace(error)) return false;
      throw error;
    }
    this.frames.floats[(offset + RECORD_HEADER_BYTES) >> 3] = sizeBytes;
    writeRecordHeader(this.frames, offset, POINTER_BYTES | POINTER, ticket, this.#nonce, this.#salt);
    this.#sideFiles.push({ position, sizeBytes });
    return true;
  }
}
