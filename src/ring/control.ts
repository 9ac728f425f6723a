/**
 * The ring file: the words that all of a store's lanes share.
 *
 *   0     mapped-file header | salt: i32 | padding | the fingerprint of the last clean stop: f64
 *   128   next ticket: i64                       every push adds to it, so it has a cache line to itself
 *   256   admission: i32 | limits version: i32 | names revision: i32 | the bell | the gate     every push reads these, and they rarely change
 *   384   revision: i32 | lanes made: i32 | the journals' gate
 *   1024  the engine's heartbeat: last beat: i32 | pid: i32 | protocol: i32 | the sleep that follows: i32
 *   2048  the summary of the limits
 *   4096  the lanes' loads
 *   16384 the counts of refused messages
 *   65536 spare pages, for the layer above; then the limits of each queue
 */
import { join } from 'node:path';
import { Region } from '../base/region.js';
import { Bell } from './bell.js';
import { Gate } from './gate.js';
import { LaneLoads } from './lane-loads.js';
import {
  type Fullest,
  LimitTable,
  type QueueLimits,
  SLOTS_BYTES,
  type StoreLimits,
  SUMMARY_BYTES,
} from './limit-table.js';
import { FIRST_FREE_INDEX, MappedFile, PAGE_BYTES, readHeader, VERSION_INDEX } from './mapped-file.js';
import { RefusalCounts } from './refusal-counts.js';

const MAGIC = 0x47525053; // "SPRG"
const SALT_INDEX = FIRST_FREE_INDEX;
const FINGERPRINT_OFFSET = 24;
const TICKET_OFFSET = 128;
const ADMISSION_INDEX = 256 / 4;
const LIMITS_VERSION_INDEX = ADMISSION_INDEX + 1;
const NAMES_INDEX = ADMISSION_INDEX + 2;
const BELL_OFFSET = (ADMISSION_INDEX + 3) * 4;
const GATE_OFFSET = BELL_OFFSET + 8;
const REVISION_INDEX = 384 / 4;
const LANES_MADE_INDEX = REVISION_INDEX + 1;
const JOURNAL_GATE_OFFSET = (LANES_MADE_INDEX + 1) * 4;
const HEARTBEAT_OFFSET = 1024;
const SUMMARY_OFFSET = 2048;
const LOADS_OFFSET = 4096;
const LOADS_BYTES = 8 + 256 * 32;
const REFUSALS_OFFSET = 16_384;
const SPARE_BYTES = 23 * PAGE_BYTES;
const FILE_BYTES = PAGE_BYTES + SPARE_BYTES + SLOTS_BYTES;
const REVISION_SPINS = 10_000;

/** The words of `Control.heartbeat`. */
export const HeartbeatWord = { BEAT: 0, PID: 1, PROTOCOL: 2, SLEEP: 3 } as const;

/** The last two refuse all pushes. */
export const Admission = { OPEN: 0, DISK_FULL: 2, FAILING: 3 } as const;
export type Admission = (typeof Admission)[keyof typeof Admission];

/** How much a producer may write between looks at the limits. */
export const CREDIT_BYTES = 65_536;

export interface LimitChanges {
  readonly store: StoreLimits;
  /** `undefined` frees a queue's slot. */
  readonly queues: ReadonlyMap<number, QueueLimits | undefined>;
  readonly fullest: Fullest | undefined;
  /** These are the first that this engine's memory gives, and replace all others. */
  readonly isFirst: boolean;
  /** A limit is new or near, so threads must not go on with the credit that they have. */
  readonly isUrgent: boolean;
  readonly forgetsNames: boolean;
}

export function controlPath(folder: string): string {
  return join(folder, 'ring');
}

/** Whether the file is there with its header. Refuses a newer format. */
export function hasControl(folder: string): boolean {
  return controlFormat(folder) !== undefined;
}

export function controlFormat(folder: string): number | undefined {
  return readHeader(controlPath(folder), MAGIC)?.[VERSION_INDEX];
}

/** Read without mapping the file. `counters` is only for comparing. */
export function statedControl(folder: string): { fingerprint: number; counters: number[] } | undefined {
  const header = readHeader(controlPath(folder), MAGIC);
  if (!header) return undefined;
  const [fingerprint] = new Float64Array(header.buffer, FINGERPRINT_OFFSET, 1);
  return { fingerprint, counters: [header[SALT_INDEX], ...new Int32Array(header.buffer, TICKET_OFFSET, 2)] };
}

/** Gives the file its full size, and changes nothing in it. */
export function reserveControl(folder: string): void {
  if (hasControl(folder)) new Control(folder).close();
}

export class Control {
  readonly bell: Bell;
  readonly gate: Gate;
  /** Unlike the other, it is closed only while the engine deletes the journals. */
  readonly journalGate: Gate;
  readonly heartbeat: Int32Array;
  readonly spare: Region;
  readonly limits: LimitTable;
  readonly loads: LaneLoads;
  readonly refusals: RefusalCounts;
  readonly #file: MappedFile;
  readonly #words: Int32Array;
  readonly #ticket: BigInt64Array;

  /** Only the owner passes `salt`, and only the owner may find the file missing or blank. */
  constructor(folder: string, salt?: number) {
    const isIntact = hasControl(folder);
    this.#file = new MappedFile(controlPath(folder), FILE_BYTES);
    const { buffer } = this.#file;
    this.#words = new Region(buffer, 0, PAGE_BYTES).words;
    this.#ticket = new BigInt64Array(buffer, TICKET_OFFSET, 1);
    this.bell = new Bell(buffer, BELL_OFFSET);
    this.gate = new Gate(buffer, GATE_OFFSET);
    this.journalGate = new Gate(buffer, JOURNAL_GATE_OFFSET);
    this.heartbeat = new Int32Array(buffer, HEARTBEAT_OFFSET, 4);
    this.spare = new Region(buffer, PAGE_BYTES, SPARE_BYTES);
    const slots = new Region(buffer, PAGE_BYTES + SPARE_BYTES, SLOTS_BYTES);
    this.limits = new LimitTable(new Region(buffer, SUMMARY_OFFSET, SUMMARY_BYTES), slots);
    this.loads = new LaneLoads(new Region(buffer, LOADS_OFFSET, LOADS_BYTES));
    this.refusals = new RefusalCounts(buffer, REFUSALS_OFFSET);
    if (salt === undefined) return;
    this.gate.setOpen(false);
    this.journalGate.setOpen(true);
    if (!isIntact) this.refusals.clear();
    this.loads.clear();
    this.#words[SALT_INDEX] = salt;
    this.#file.writeMagic(MAGIC);
  }

  get salt(): number {
    return this.#words[SALT_INDEX];
  }

  /** A plain read: a push that just misses a change is within the documented overshoot. */
  get admission(): Admission {
    return this.#words[ADMISSION_INDEX] as Admission;
  }

  /** Changes whenever threads must look at the limits again. Also a plain read. */
  get limitsVersion(): number {
    return this.#words[LIMITS_VERSION_INDEX];
  }

  /** Changes whenever the store forgets a queue, whose name has to be declared again. */
  get namesRevision(): number {
    return this.#words[NAMES_INDEX];
  }

  /** Owner only. */
  noteFingerprint(fingerprint: number): void {
    new Float64Array(this.#file.buffer, FINGERPRINT_OFFSET, 1)[0] = fingerprint;
  }

  takeTicket(): number {
    return Number(Atomics.add(this.#ticket, 0, 1n));
  }

  takeTickets(count: number): number {
    return Number(Atomics.add(this.#ticket, 0, BigInt(count)));
  }

  nextTicket(): number {
    return Number(Atomics.load(this.#ticket, 0));
  }

  /** Moves the counter to at least `floor`. A value that no counter can reach is damage, and is replaced. */
  raiseTicket(floor: number): void {
    const next = this.nextTicket();
    if (next < 0 || next > floor + 2 ** 44) Atomics.store(this.#ticket, 0, BigInt(floor));
    else if (next < floor) this.takeTickets(floor - next);
  }

  /** Changes whenever a lane file is made. */
  lanesMade(): number {
    return Atomics.load(this.#words, LANES_MADE_INDEX);
  }

  announceLane(): void {
    Atomics.add(this.#words, LANES_MADE_INDEX, 1);
  }

  /** Owner only. Bytes leave the lanes and enter the store as one change, so that no thread counts them twice or never. */
  publishLimits(changes: LimitChanges, admission: Admission, moveHeads: () => void): void {
    const { limits } = this;
    const revision = Atomics.or(this.#words, REVISION_INDEX, 1) | 1;
    if (changes.isFirst) limits.clearQueues();
    moveHeads();
    limits.writeStore(changes.store);
    let { isUrgent } = changes;
    for (const [key, queue] of changes.queues) {
      // A thread may have taken the queue for one without a cap, and would not look again.
      isUrgent ||= queue !== undefined && queue.maxBytes < Infinity && !limits.hasSlot(key);
      limits.writeQueue(key, queue);
    }
    if (changes.queues.size > 0 || changes.isUrgent) limits.writeFullest(changes.fullest);
    Atomics.store(this.#words, REVISION_INDEX, revision + 1);
    // An engine that died may have deleted a queue and not said so.
    const forgetsNames = changes.forgetsNames || changes.isFirst;
    if (forgetsNames) Atomics.add(this.#words, NAMES_INDEX, 1);
    if (forgetsNames || isUrgent || admission !== this.admission) this.setAdmission(admission);
  }

  /** Owner only. Holds until the next `publishLimits`. */
  setAdmission(admission: Admission): void {
    Atomics.store(this.#words, ADMISSION_INDEX, admission);
    this.bumpLimitsVersion();
  }

  bumpLimitsVersion(): void {
    Atomics.add(this.#words, LIMITS_VERSION_INDEX, 1);
  }

  /** Read this before the limits, and `isSettled` after them. */
  revision(): number {
    return Atomics.load(this.#words, REVISION_INDEX);
  }

  /** Whether they were read whole. It gives up on an owner that died mid-change. */
  isSettled(revision: number, tries: number): boolean {
    return ((revision & 1) === 0 && revision === this.revision()) || tries >= REVISION_SPINS;
  }

  close(): void {
    this.#file.close();
  }
}
