/**
 * What `push` needs to know of the limits, in the ring file. The engine writes it after each commit. It is only ever a
 * summary of the store, and each engine writes it afresh.
 *
 *   summary | maxBytes | used | droppable | yielded | drops oldest | fullest's size | its text's length |: f64
 *           | the fullest queue's name and state: JSON |
 *   queues  | a key for each slot: f64, 0 if free | for each slot: used | backlog | maxBytes | borrowed | flags |: f64
 *
 * A queue may stand in any of the slots of one set, chosen by its key. One that has none counts as empty and without
 * limits of its own until the engine next sees it.
 */
import type { Region } from '../base/region.js';
import type { Overflow } from '../base/stats.js';

export const SUMMARY_BYTES = 2048;
const SLOT_COUNT = 16_384;
const SET_SLOTS = 16;
const SLOT_FIELDS = 5;
export const SLOTS_BYTES = SLOT_COUNT * (1 + SLOT_FIELDS) * 8;
const TEXT_OFFSET = 56;
const OVERFLOWS = [undefined, 'reject', 'drop-oldest'] as const;
const LOADED_FLAG = 16;
const AWAITED_SHIFT = 5;

/** `stuck`: it is paused, its broker is away, or its jobs all fail. */
export const ReaderState = { NONE: 0, DRAINING: 1, STUCK: 2 } as const;
export type ReaderState = (typeof ReaderState)[keyof typeof ReaderState];

/** Which new messages cannot wait for the engine's next look. `ALL`: delayed ones too, as for a broker that does the delaying. */
export const Awaited = { NONE: 0, DUE: 1, ALL: 2 } as const;
export type Awaited = (typeof Awaited)[keyof typeof Awaited];

export class StoreLimits {
  maxBytes = 0;
  /** What counts against `maxBytes`. */
  usedBytes = 0;
  /** The part of it that `'drop-oldest'` could drop, and how much of that would be dropped for another queue's sake. */
  droppableBytes = 0;
  yieldedBytes = 0;
  dropsOldest = false;
}

export class QueueLimits {
  usedBytes = 0;
  backlogBytes = 0;
  /** Its own, if it has any. */
  maxBytes = Infinity;
  overflow: Overflow | undefined = undefined;
  /** How much it has grown since the store became full. */
  borrowedBytes = 0;
  reader: ReaderState = ReaderState.NONE;
  /** It is in the engine's memory, so its slot is the last to be given away. */
  isLoaded = false;
  awaited: Awaited = Awaited.NONE;
}

export type Fullest = Readonly<{ name: string; state: 'waiting' | 'delayed' | 'dead'; usedBytes: number }>;

export class LimitTable {
  readonly #summary: Region;
  readonly #keys: Float64Array;
  readonly #fields: Float64Array;

  constructor(summary: Region, slots: Region) {
    this.#summary = summary;
    this.#keys = slots.floats.subarray(0, SLOT_COUNT);
    this.#fields = slots.floats.subarray(SLOT_COUNT);
  }

  get maxBytes(): number {
    return this.#summary.floats[0];
  }

  readStore(into: StoreLimits): void {
    const { floats } = this.#summary;
    into.maxBytes = floats[0];
    into.usedBytes = floats[1];
    into.droppableBytes = floats[2];
    into.yieldedBytes = floats[3];
    into.dropsOldest = floats[4] !== 0;
  }

  writeStore({ maxBytes, usedBytes, droppableBytes, yieldedBytes, dropsOldest }: StoreLimits): void {
    this.#summary.floats.set([maxBytes, usedBytes, droppableBytes, yieldedBytes, Number(dropsOldest)]);
  }

  /** `undefined` also if it is being written. */
  readFullest(): Fullest | undefined {
    const { floats, bytes } = this.#summary;
    try {
      return { ...JSON.parse(bytes.toString('utf8', TEXT_OFFSET, TEXT_OFFSET + floats[6])), usedBytes: floats[5] };
    } catch {
      return undefined;
    }
  }

  writeFullest(fullest: Fullest | undefined): void {
    const { floats, bytes } = this.#summary;
    floats[5] = fullest?.usedBytes ?? 0;
    floats[6] = fullest ? bytes.write(JSON.stringify({ name: fullest.name, state: fullest.state }), TEXT_OFFSET) : 0;
  }

  /** False, with `into` as for an empty queue, if it has no slot. */
  readQueue(key: number, into: QueueLimits): boolean {
    const slot = this.#slotOf(key);
    const fields = this.#fields;
    const at = slot * SLOT_FIELDS;
    const flags = slot < 0 ? 0 : fields[at + 4];
    into.usedBytes = slot < 0 ? 0 : fields[at];
    into.backlogBytes = slot < 0 ? 0 : fields[at + 1];
    into.maxBytes = slot < 0 ? Infinity : fields[at + 2];
    into.borrowedBytes = slot < 0 ? 0 : fields[at + 3];
    into.overflow = OVERFLOWS[flags & 3];
    into.reader = ((flags >> 2) & 3) as ReaderState;
    return slot >= 0;
  }

  /** `ALL` for a queue that has no slot. */
  awaitedOf(key: number): Awaited {
    const slot = this.#slotOf(key);
    return slot < 0 ? Awaited.ALL : ((this.#fields[slot * SLOT_FIELDS + 4] >> AWAITED_SHIFT) as Awaited);
  }

  hasSlot(key: number): boolean {
    return this.#slotOf(key) >= 0;
  }

  /** With no `limits`, frees the queue's slot. */
  writeQueue(key: number, limits: QueueLimits | undefined): void {
    let slot = this.#slotOf(key);
    if (!limits) {
      if (slot >= 0) this.#keys[slot] = 0;
      return;
    }
    if (slot < 0) {
      slot = this.#leastNeededSlot(key);
      this.#keys[slot] = 0;
    }
    const { usedBytes, backlogBytes, maxBytes, borrowedBytes, overflow, reader, isLoaded, awaited } = limits;
    const flags =
      OVERFLOWS.indexOf(overflow) + (reader << 2) + (isLoaded ? LOADED_FLAG : 0) + (awaited << AWAITED_SHIFT);
    this.#fields.set([usedBytes, backlogBytes, maxBytes, borrowedBytes, flags], slot * SLOT_FIELDS);
    // Last, since a push does not wait long for an engine that is held up in here.
    this.#keys[slot] = key;
  }

  /** The keys of the queues that `selects`. It reads every slot. */
  findQueues(selects: (limits: QueueLimits) => boolean): number[] {
    const limits = new QueueLimits();
    const found: number[] = [];
    for (const key of this.#keys) if (key > 0 && this.readQueue(key, limits) && selects(limits)) found.push(key);
    return found;
  }

  clearQueues(): void {
    // Writing zeros over zeros would give the kernel pages to write back.
    for (let slot = 0; slot < SLOT_COUNT; slot++) if (this.#keys[slot] !== 0) this.#keys[slot] = 0;
  }

  #slotOf(key: number): number {
    const first = firstSlotOf(key);
    for (let slot = first; slot < first + SET_SLOTS; slot++) if (this.#keys[slot] === key) return slot;
    return -1;
  }

  /** A free one; else one whose queue is not loaded, has no limits of its own and holds least, in that order. */
  #leastNeededSlot(key: number): number {
    const first = firstSlotOf(key);
    let least = first;
    for (let slot = first, leastNeed = Infinity; slot < first + SET_SLOTS; slot++) {
      if (this.#keys[slot] === 0) return slot;
      const at = slot * SLOT_FIELDS;
      const flags = this.#fields[at + 4];
      const hasLimits = this.#fields[at + 2] < Infinity || (flags & 3) !== 0;
      const need = (flags & LOADED_FLAG ? 2 ** 51 : 0) + (hasLimits ? 2 ** 50 : 0) + this.#fields[at];
      if (need < leastNeed) [least, leastNeed] = [slot, need];
    }
    return least;
  }
}

function firstSlotOf(key: number): number {
  return key & (SLOT_COUNT - SET_SLOTS);
}
