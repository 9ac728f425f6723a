/**
 * The ring file: the words that all of a store's lanes share.
 *
 *   0     mapped-file header | salt: i32
 *   128   next ticket: i64                       every push adds to it, so it has a cache line to itself
 *   256   admission: i32                         every push reads it, and it rarely changes
 *   384   revision: i32 | lanes made: i32 | room: f64 | maxBytes: f64 | drops oldest: f64
 *   65536 spare pages, for the layer above
 */
import { join } from 'node:path';
import { Region } from '../base/region.js';
import { FIRST_FREE_INDEX, MappedFile, PAGE_BYTES, readHeader } from './mapped-file.js';

const MAGIC = 0x47525053; // "SPRG"
const SALT_INDEX = FIRST_FREE_INDEX;
const TICKET_OFFSET = 128;
const ADMISSION_INDEX = 256 / 4;
const REVISION_INDEX = 384 / 4;
const LANES_MADE_INDEX = REVISION_INDEX + 1;
const ROOM_INDEX = 392 / 8;
const MAX_BYTES_INDEX = ROOM_INDEX + 1;
const DROPS_OLDEST_INDEX = ROOM_INDEX + 2;
const SPARE_BYTES = 10 * PAGE_BYTES;
const REVISION_SPINS = 10_000;

/** `TIGHT`: so little room is left that every push must count. The last two refuse all pushes. */
export const Admission = { OPEN: 0, TIGHT: 1, DISK_FULL: 2, FAILING: 3 } as const;
export type Admission = (typeof Admission)[keyof typeof Admission];

/** How much a producer may write between looks at the limits. */
export const CREDIT_BYTES = 65_536;

export type Limits = Readonly<{ roomBytes: number; maxBytes: number; dropsOldest: boolean }>;

export function controlPath(folder: string): string {
  return join(folder, 'ring');
}

/** Whether the file is there with its header. Refuses a newer format. */
export function hasControl(folder: string): boolean {
  return readHeader(controlPath(folder), MAGIC) !== undefined;
}

export class Control {
  readonly spare: Region;
  readonly #file: MappedFile;
  readonly #words: Int32Array;
  readonly #floats: Float64Array;
  readonly #ticket: BigInt64Array;

  /** Only the owner passes `salt`, and only the owner may find the file missing or blank. */
  constructor(folder: string, salt?: number) {
    hasControl(folder);
    this.#file = new MappedFile(controlPath(folder), PAGE_BYTES + SPARE_BYTES);
    const { buffer } = this.#file;
    ({ words: this.#words, floats: this.#floats } = new Region(buffer, 0, PAGE_BYTES));
    this.#ticket = new BigInt64Array(buffer, TICKET_OFFSET, 1);
    this.spare = new Region(buffer, PAGE_BYTES, SPARE_BYTES);
    if (salt === undefined) return;
    this.#words[SALT_INDEX] = salt;
    this.#file.stamp(MAGIC);
  }

  get salt(): number {
    return this.#words[SALT_INDEX];
  }

  /** A plain read: a push that just misses a change is within the documented overshoot. */
  get admission(): Admission {
    return this.#words[ADMISSION_INDEX] as Admission;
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

  /** Owner only. Bytes leave the lanes and enter the store as one change, so that no producer counts them twice or never. */
  publishLimits(limits: Limits, refusal: Admission | undefined, moveHeads: () => void): void {
    const revision = Atomics.or(this.#words, REVISION_INDEX, 1) | 1;
    moveHeads();
    this.#floats[ROOM_INDEX] = limits.roomBytes;
    this.#floats[MAX_BYTES_INDEX] = limits.maxBytes;
    this.#floats[DROPS_OLDEST_INDEX] = Number(limits.dropsOldest);
    const admission = refusal ?? (limits.roomBytes < CREDIT_BYTES ? Admission.TIGHT : Admission.OPEN);
    if (admission !== this.admission) Atomics.store(this.#words, ADMISSION_INDEX, admission);
    Atomics.store(this.#words, REVISION_INDEX, revision + 1);
  }

  /** Owner only. Holds until the next `publishLimits`. */
  refuse(refusal: Admission): void {
    Atomics.store(this.#words, ADMISSION_INDEX, refusal);
  }

  /** The limits, less what `unreadBytes` says is still in the caller's lane. Gives up on an owner that died mid-change. */
  limits(unreadBytes: () => number): Limits {
    for (let spins = REVISION_SPINS; ; spins--) {
      const revision = Atomics.load(this.#words, REVISION_INDEX);
      const dropsOldest = this.#floats[DROPS_OLDEST_INDEX] !== 0;
      const roomBytes = this.#floats[ROOM_INDEX] - (dropsOldest ? 0 : unreadBytes());
      const settled = (revision & 1) === 0 && revision === Atomics.load(this.#words, REVISION_INDEX);
      if (settled || spins === 0) return { roomBytes, maxBytes: this.#floats[MAX_BYTES_INDEX], dropsOldest };
    }
  }

  close(): void {
    this.#file.close();
  }
}
