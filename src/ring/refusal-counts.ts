/**
 * How many messages were refused for lack of room. The threads that push count them in the ring file, since a full or
 * stalled engine could not store the figure.
 *
 *   | all queues: i64 | a queue's key for each slot: i64, 0 if free | a count for each slot: i64 |
 *
 * A queue may use any slot of one set, chosen by its key. In a full set it takes over the slot with the lowest count.
 */
const SLOT_COUNT = 2048;
const SET_SLOTS = 32;

export class RefusalCounts {
  readonly #total: BigInt64Array;
  readonly #keys: BigInt64Array;
  readonly #counts: BigInt64Array;

  constructor(buffer: SharedArrayBuffer, offset: number) {
    this.#total = new BigInt64Array(buffer, offset, 1);
    this.#keys = new BigInt64Array(buffer, offset + 8, SLOT_COUNT);
    this.#counts = new BigInt64Array(buffer, offset + 8 + SLOT_COUNT * 8, SLOT_COUNT);
  }

  get total(): number {
    return Number(Atomics.load(this.#total, 0));
  }

  of(queueKey: number): number {
    const slot = this.#slotOf(queueKey);
    return slot < 0 ? 0 : Number(Atomics.load(this.#counts, slot));
  }

  add(queueKey: number, count: number): void {
    Atomics.add(this.#total, 0, BigInt(count));
    Atomics.add(this.#counts, this.#claimSlot(queueKey), BigInt(count));
  }

  reset(queueKey: number): void {
    const slot = this.#slotOf(queueKey);
    if (slot >= 0) Atomics.store(this.#counts, slot, 0n);
  }

  clear(): void {
    for (const words of [this.#total, this.#keys, this.#counts]) words.fill(0n);
  }

  #slotOf(queueKey: number): number {
    const first = firstSlotOf(queueKey);
    const place = this.#keys.subarray(first, first + SET_SLOTS).indexOf(BigInt(queueKey));
    return place < 0 ? -1 : first + place;
  }

  #claimSlot(queueKey: number): number {
    const key = BigInt(queueKey);
    const first = firstSlotOf(queueKey);
    let lowest = first;
    for (let slot = first; slot < first + SET_SLOTS; slot++) {
      const holder = this.#keys[slot] || Atomics.compareExchange(this.#keys, slot, 0n, key);
      if (holder === 0n || holder === key) return slot;
      if (this.#counts[slot] < this.#counts[lowest]) lowest = slot;
    }
    if (Atomics.exchange(this.#keys, lowest, key) !== key) Atomics.store(this.#counts, lowest, 0n);
    return lowest;
  }
}

function firstSlotOf(queueKey: number): number {
  return queueKey & (SLOT_COUNT - SET_SLOTS);
}
