/** One thread's view of the limits: what the engine last published, and what has been pushed since. */
import type { Overflow } from '../../base/stats.js';
import { roomInQueue, roomInStore } from '../../folder/quota.js';
import { CREDIT_BYTES } from '../../ring/control.js';
import type { QueueSettings } from '../../ring/envelope.js';
import { type Fullest, QueueLimits, ReaderState, StoreLimits } from '../../ring/limit-table.js';
import type { Producer } from '../../ring/producer.js';
import { UnreadPushes } from './unread-pushes.js';

export interface LimitedQueue {
  readonly key: number;
  readonly name: string;
  /** What this thread last gave it. */
  readonly settings: QueueSettings | undefined;
  /** Set by each look at its limits. */
  dropsOldest: boolean;
}

type GivenLimits = Readonly<{ maxBytes?: number | undefined; overflow?: Overflow | undefined }>;

/** Settings that the engine will have seen once it has read the lane up to `position`. */
type Pending = Readonly<{ settings: QueueSettings; position: number }>;

export class Limiter {
  readonly unread: UnreadPushes;
  /** As of the last look. */
  readonly store = new StoreLimits();
  readonly queue = new QueueLimits();
  /** After `roomFor`: the room was set by the queue's own limit, and not by the store's. */
  isOwnLimit = false;
  /** The same: it is mostly headroom, which is too scarce to be taken a credit at a time. */
  isBorrowing = false;
  /** The lane's credit, if the store had room for all of it at the last look. */
  roomyCredit = -1;
  readonly #producer: Producer;
  readonly #hasReader: (name: string) => boolean;
  readonly #pending = new Map<number, Pending>();
  #head = 0;
  #hasSlot = false;
  /** In this thread's lane, and in all lanes. */
  #ownKeptBytes = 0;
  #keptBytes = 0;

  constructor(producer: Producer, hasReader: (name: string) => boolean) {
    this.#producer = producer;
    this.#hasReader = hasReader;
    this.unread = new UnreadPushes(producer);
  }

  /** How much the queue may add, beside `otherBytes` for other queues. Above `wantedBytes`, the answer may be too low. */
  roomFor(queue: LimitedQueue, isDelayed: boolean, wantedBytes: number, otherBytes = 0): number {
    this.#look(queue);
    this.#keptBytes += otherBytes;
    const roomBytes = this.#roomGiven(queue, isDelayed, this.#ownKeptBytes);
    if (roomBytes >= wantedBytes || this.#ownKeptBytes === 0) return roomBytes;
    const { allBytes, delayedBytes } = this.unread.ofQueue(queue.key, this.#head);
    // The engine may have wiped some of what was to be counted (L5).
    if (this.#producer.head() !== this.#head) return this.roomFor(queue, isDelayed, wantedBytes, otherBytes);
    return this.#roomGiven(queue, isDelayed, queue.dropsOldest ? delayedBytes : allBytes);
  }

  /** Sets `roomyCredit`. */
  lookAtStore(): void {
    this.#look(undefined);
  }

  isStored({ maxBytes, overflow }: GivenLimits): boolean {
    this.#look(undefined);
    const storedOverflow = this.store.dropsOldest ? 'drop-oldest' : 'reject';
    return (maxBytes ?? this.store.maxBytes) === this.store.maxBytes && (overflow ?? storedOverflow) === storedOverflow;
  }

  /** Whether the stored limits could drop a message that `limits` would keep. */
  mayDropWithout(limits: GivenLimits): boolean {
    this.#look(undefined);
    const { maxBytes, dropsOldest } = this.store;
    if ((limits.maxBytes ?? 0) <= maxBytes) return dropsOldest && limits.overflow === 'reject';
    return (
      dropsOldest || this.#producer.control.limits.findQueues(({ overflow }) => overflow === 'drop-oldest').length > 0
    );
  }

  /** What is left of `maxBytes` itself, counting as free what would be dropped. */
  freeBytes(): number {
    this.#look(undefined);
    const { maxBytes, usedBytes, droppableBytes } = this.store;
    return maxBytes - usedBytes + droppableBytes - this.#keptBytes;
  }

  /** Lets other threads count what this one has pushed. */
  tell(): void {
    this.#producer.tellLoad(this.unread.keptSince(this.#producer.head()));
  }

  /** Whether the queue has these settings already. */
  hasSettings(queue: LimitedQueue, { maxBytes, overflow }: QueueSettings): boolean {
    this.#look(queue);
    const isKnown = this.#hasSlot || this.#pending.has(queue.key);
    const hasLimit = maxBytes === undefined || (maxBytes ?? Infinity) === this.queue.maxBytes;
    return isKnown && hasLimit && (overflow === undefined || overflow === this.queue.overflow);
  }

  /** They have just been written to the lane. */
  noteSettings(key: number, settings: QueueSettings): void {
    const earlier = this.#pending.get(key)?.settings;
    this.#pending.delete(key);
    this.#pending.set(key, { settings: { ...earlier, ...settings }, position: this.#producer.position });
  }

  /** The queue that holds most, which may be the one that was last looked at if its pushes are still in the lane. */
  fullest(asking: LimitedQueue | undefined): Fullest | undefined {
    const known = this.#producer.control.limits.readFullest();
    if (!asking) return known;
    const { allBytes, delayedBytes } = this.unread.ofQueue(asking.key, this.#head);
    const usedBytes = this.queue.usedBytes + allBytes;
    if (known && (known.name === asking.name ? known.usedBytes * 2 : known.usedBytes) >= usedBytes) return known;
    return usedBytes > 0
      ? { name: asking.name, state: delayedBytes * 2 > allBytes ? 'delayed' : 'waiting', usedBytes }
      : known;
  }

  #look(queue: LimitedQueue | undefined): void {
    const producer = this.#producer;
    const { control } = producer;
    let othersBytes = 0;
    for (let tries = 0, isSettled = false; !isSettled; tries++) {
      const revision = control.revision();
      this.#head = producer.head();
      control.limits.readStore(this.store);
      this.#hasSlot = !!queue && control.limits.readQueue(queue.key, this.queue);
      othersBytes = producer.keptInOtherLanes();
      isSettled = control.isSettled(revision, tries);
    }
    this.#ownKeptBytes = this.unread.keptSince(this.#head);
    this.#keptBytes = this.#ownKeptBytes + othersBytes;
    producer.tellLoad(this.#ownKeptBytes);
    const isRoomy = this.store.maxBytes - this.store.usedBytes - this.#keptBytes >= CREDIT_BYTES;
    this.roomyCredit = isRoomy ? producer.creditNumber : -1;
    if (!queue) return;
    if (this.#pending.size > 0) this.#forgetStoredSettings();
    const settings = this.#pending.get(queue.key)?.settings ?? (this.#hasSlot ? undefined : queue.settings);
    if (settings?.maxBytes !== undefined) this.queue.maxBytes = settings.maxBytes ?? Infinity;
    if (settings?.overflow !== undefined) this.queue.overflow = settings.overflow;
    queue.dropsOldest = this.queue.overflow ? this.queue.overflow === 'drop-oldest' : this.store.dropsOldest;
  }

  #forgetStoredSettings(): void {
    for (const [key, { position }] of this.#pending) {
      if (position > this.#head) return;
      this.#pending.delete(key);
    }
  }

  #roomGiven({ name, dropsOldest }: LimitedQueue, isDelayed: boolean, unreadBytes: number): number {
    const { store, queue } = this;
    const ownDroppableBytes = dropsOldest ? queue.backlogBytes : 0;
    // A message that joins the line can always be made room for, if only by dropping it. Any other is there to stay.
    const droppableBytes =
      dropsOldest && !isDelayed ? store.droppableBytes : Math.max(ownDroppableBytes, store.yieldedBytes);
    const storeUse = { maxBytes: store.maxBytes, usedBytes: store.usedBytes - droppableBytes + this.#keptBytes };
    const queueUse = {
      maxBytes: queue.maxBytes,
      usedBytes: queue.usedBytes - ownDroppableBytes + unreadBytes,
      borrowedBytes: queue.borrowedBytes + unreadBytes,
      // A reader that has only just started here is not yet known to the engine.
      isDraining: queue.reader === ReaderState.DRAINING || (queue.reader === ReaderState.NONE && this.#hasReader(name)),
    };
    const ownRoomBytes = roomInQueue(storeUse, queueUse);
    const storeRoomBytes = roomInStore(storeUse, queueUse);
    this.isOwnLimit = queue.maxBytes < store.maxBytes && ownRoomBytes <= storeRoomBytes;
    this.isBorrowing = store.maxBytes - storeUse.usedBytes < CREDIT_BYTES;
    return Math.min(ownRoomBytes, storeRoomBytes);
  }
}
