/**
 * Brings batches of drafts into a store from one source, so that after any kill or power cut it is known whether the
 * last batch is in.
 *
 * A batch has a random number, its receipt. That ends the batch's chain, as the declaration of a `maxBytes` for a queue
 * that holds nothing else. So it is stored if, and only if, the batch is, replaces the one before, and is no message that
 * a count or a limit would see.
 */
import { getRandomValues } from 'node:crypto';
import { join } from 'node:path';
import { wallMs } from '../../base/clock.js';
import { type PlainError, SpillwayError } from '../../base/errors.js';
import { aligned } from '../../base/region.js';
import { readIdentity } from '../../folder/folder.js';
import { fileIdentity } from '../../platform/file-identity.js';
import { tryHold } from '../../platform/lock.js';
import type { OpenFile } from '../../platform/open-file.js';
import { type Extras, freshExtras, Kind, writeEnvelope } from '../../ring/envelope.js';
import type { Handle, Reader } from '../handle.js';
import { checkLoad, type Load, pushLoads } from '../push/chain.js';
import { DeclaredQueue } from '../push/declared-queue.js';
import { lengthOf, tooLarge } from '../push/records.js';
import { describeRefusal } from '../push/refusals.js';
import { receiptQueueOf } from '../receipt-queues.js';
import { readStats } from '../stats.js';
import { checkQueueName, Store } from '../store.js';
import { type Draft, readDraft } from './draft.js';

/** A draft as its source has it. `body` is absent if it has more than `maxMessageBytes`. */
export type Arrival = Omit<Draft, 'body'> & Readonly<{ queue: string; body: Buffer | undefined; ageMs: number }>;

/** What a queue had no room for, after the `count` messages that it had room for. */
export type Shortage = Readonly<{ count: number; sizeBytes: number; isDelayed: boolean; reason: string }>;

/** Why nothing of a batch was stored: the arrivals that never can be, or else the queues that lack room. */
export type Obstacles<Each> = Readonly<{ unfit: ReadonlyMap<Each, unknown>; full: ReadonlyMap<string, Shortage> }>;

interface Entry {
  readonly queue: DeclaredQueue;
  readonly madeAt: number;
  readonly kind: Kind;
  readonly extras: Extras | undefined;
  readonly body: string | Uint8Array;
  readonly length: number;
}

/** Receipts lie above this, and below twice it. */
const NO_RECEIPT = 2 ** 52;
const CACHED_QUEUES_MAX = 2048;

export function newReceipt(): number {
  return NO_RECEIPT + (Number(getRandomValues(new BigUint64Array(1))[0] >> 12n) || 1);
}

export class Inlet {
  /** The same for all that open this folder, and another for a copy of it. */
  readonly folderId: string;
  readonly maxMessageBytes: number;
  readonly #handle: Handle;
  readonly #receipts: DeclaredQueue;
  readonly #receiptBytes: number;
  readonly #queues = new Map<string, DeclaredQueue>();
  #lock: OpenFile | undefined;
  /** The last batch of this inlet, and its place in the lane. */
  #pushed: Readonly<{ receipt: number; from: number; to: number }> | undefined;

  /** `sourceId` becomes part of the names of a file and a queue. */
  constructor(store: Store, sourceId: string) {
    this.#handle = Store.handleOf(store);
    this.folderId = `${readIdentity(store.path)}:${fileIdentity(store.path)}`;
    this.maxMessageBytes = this.#handle.maxMessageBytes;
    this.#receipts = new DeclaredQueue(this.#handle, receiptQueueOf(sourceId));
    this.#receiptBytes = aligned(this.#receiptEntry(NO_RECEIPT).length);
  }

  /** The folder was deleted or replaced. */
  get isLost(): boolean {
    return this.#handle.session.client.isCutOff;
  }

  /** Has the store wait for `reader` when it closes. */
  addReader(start: (ended: () => void) => Reader): void {
    this.#handle.addReader(this.#receipts.name, 'forwarder', start);
  }

  get isLocked(): boolean {
    return this.#lock !== undefined;
  }

  /** One inlet of a folder at a time may read receipts and push. */
  tryLock(): boolean {
    this.#lock ??= tryHold(join(this.#handle.session.folder, `${this.#receipts.name}.lock`));
    return this.isLocked;
  }

  unlock(): void {
    this.#lock?.close();
    this.#lock = undefined;
    this.#pushed = undefined;
  }

  /** As the store's `error` event. */
  report(detail: PlainError): void {
    this.#handle.session.events.dispatch({ event: 'error', detail });
  }

  /** That of the last batch that any thread has pushed. It resolves once that batch is durable. */
  async lastReceipt(): Promise<number> {
    const { producer } = this.#handle.session;
    const pushed = this.#pushed;
    // Unlike `store.flush`, this covers the lane of a thread that has died. And it fails on a full disk, where `stats`
    // would leave out what is still in the lanes.
    await this.#handle.call('flush', {});
    if (pushed && producer.isTakenUpTo(pushed.to) && !producer.hasLostAfter(pushed.from)) return pushed.receipt;
    const stored = await this.#storedReceipt();
    if (stored !== undefined) return stored;
    // The engine may refuse a queue its first limit, but never a later one.
    this.#receipts.configure({ maxBytes: NO_RECEIPT });
    if ((await this.#storedReceipt()) === NO_RECEIPT) return NO_RECEIPT;
    throw new SpillwayError('ERR_STORE_FULL', `The store has no room for the queue ${this.#receipts.name}.`);
  }

  hasRoom(queue: string, { sizeBytes, isDelayed }: Shortage): boolean {
    return this.#handle.session.limiter.roomFor(this.#queue(queue), isDelayed, sizeBytes) >= sizeBytes;
  }

  /** Accepts all of `arrivals` with `receipt`, or none. It throws if the store takes nothing for any queue. */
  push<Each extends Arrival>(arrivals: readonly Each[], receipt: number): Obstacles<Each> | undefined {
    const nowMs = wallMs();
    const entries: Entry[] = [];
    const byQueue = new Map<string, Entry[]>();
    const unfit = new Map<Each, unknown>();
    const maxBytes = new Map<DeclaredQueue, number>();
    for (const arrival of arrivals) {
      try {
        const entry = this.#entryOf(arrival, nowMs);
        this.#checkFits(entry, maxBytes);
        entries.push(entry);
        if (!byQueue.get(arrival.queue)?.push(entry)) byQueue.set(arrival.queue, [entry]);
      } catch (error) {
        unfit.set(arrival, error);
      }
    }
    const { loads, full } = this.#weigh(byQueue.values());
    if (unfit.size > 0 || full.size > 0) return { unfit, full };
    entries.push(this.#receiptEntry(receipt));
    const lengths = entries.map(({ length }) => length);
    const { producer } = this.#handle.session;
    const from = producer.position;
    pushLoads(
      this.#handle,
      loads,
      {
        lengths,
        fill(index, region, offset) {
          const { queue, madeAt, kind, extras, body } = entries[index];
          writeEnvelope(region, offset, queue.key, madeAt, kind, extras, body);
        },
      },
      true,
    );
    this.#pushed = { receipt, from, to: producer.position };
    return undefined;
  }

  async #storedReceipt(): Promise<number | undefined> {
    const { name } = this.#receipts;
    return (await readStats(this.#handle, { names: [name], queueLimit: 1, idleLimit: 0 })).queues[name].maxBytes;
  }

  #receiptEntry(receipt: number): Entry {
    const queue = this.#receipts;
    const extras = freshExtras(0, 0, 0, JSON.stringify({ maxBytes: receipt }));
    const length = lengthOf(queue.name, extras, Infinity);
    return { queue, madeAt: 0, kind: Kind.declaration, extras, body: queue.name, length };
  }

  #queue(name: string): DeclaredQueue {
    let queue = this.#queues.get(name);
    if (queue) return queue;
    checkQueueName(name);
    if (this.#queues.size === CACHED_QUEUES_MAX) this.#queues.clear();
    queue = new DeclaredQueue(this.#handle, name);
    this.#queues.set(name, queue);
    return queue;
  }

  #entryOf({ queue: name, codec, body, options, ageMs }: Arrival, nowMs: number): Entry {
    const queue = this.#queue(name);
    if (!body) throw tooLarge(`The message has more than ${this.maxMessageBytes} bytes, the store's maxMessageBytes`);
    const madeAt = nowMs - Math.min(nowMs, Math.max(0, Math.floor(ageMs) || 0));
    const { extras, isChecked } = readDraft({ codec, body, options }, madeAt, nowMs);
    const kind = Kind[codec];
    if (!isChecked) queue.checkEncoded(kind, body);
    return { queue, madeAt, kind, extras, body, length: lengthOf(body, extras, this.maxMessageBytes) };
  }

  /** Throws for one that an empty store would refuse. `maxBytes` has the largest that is known to fit each queue. */
  #checkFits({ queue, length }: Entry, maxBytes: Map<DeclaredQueue, number>): void {
    const sizeBytes = aligned(length) + this.#receiptBytes;
    if (sizeBytes <= (maxBytes.get(queue) ?? 0)) return;
    const load = { queue, count: 1, sizeBytes, delayedBytes: 0 };
    checkLoad(this.#handle.session.limiter, load, load);
    maxBytes.set(queue, sizeBytes);
  }

  /** Each queue's entries as a load, as far as there is room. The first load carries the receipt. */
  #weigh(byQueue: Iterable<Entry[]>): { loads: Load[]; full: Map<string, Shortage> } {
    const { limiter } = this.#handle.session;
    const loads: Load[] = [];
    const full = new Map<string, Shortage>();
    let earlierBytes = 0;
    for (const entries of byQueue) {
      const { queue } = entries[0];
      const isDelayed = entries.some(({ extras }) => extras?.dueAt);
      const queueRoomBytes = limiter.roomFor(queue, isDelayed, Infinity, earlierBytes);
      const roomBytes = Math.min(queueRoomBytes, limiter.store.maxBytes - earlierBytes);
      const load = { queue, count: 0, sizeBytes: earlierBytes === 0 ? this.#receiptBytes : 0, delayedBytes: 0 };
      for (const { length, extras } of entries) {
        const sizeBytes = aligned(length);
        if (load.sizeBytes + sizeBytes > roomBytes) {
          const reason = describeRefusal('store-full', this.#handle, queue);
          full.set(queue.name, { count: load.count, sizeBytes: sizeBytes + this.#receiptBytes, isDelayed, reason });
          break;
        }
        load.count++;
        load.sizeBytes += sizeBytes;
        if (extras?.dueAt) load.delayedBytes += sizeBytes;
      }
      loads.push(load);
      if (load.count > 0) earlierBytes += load.sizeBytes;
    }
    return { loads, full };
  }
}
