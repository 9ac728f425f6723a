/**
 * `'drop-oldest'`: whose messages make way.
 *
 * O1  A queue past its own limit drops its own.
 * O2  In a full store the largest queue drops, until another is larger.
 * O3  If the largest has nothing that it may drop, the others are not to blame. Each keeps what `'reject'` would have
 *     let it push, and drops only to make way for its own pushes beyond that.
 */
import { roomInStore } from '../../folder/quota.js';
import type { Catalog } from './catalog.js';
import { OldestFirst } from './oldest-first.js';
import type { QueueState } from './queue-state.js';
import type { Quotas } from './quotas.js';

/** Beyond what the turn has taken in, for when a limit has been lowered a long way. */
const DROP_MAX_BYTES = 16 * 2 ** 20;
const UNLOADED_PER_TURN = 2048;

export class OverflowPolicy {
  /** There may be something to drop although nothing was pushed. */
  isDue = true;
  readonly #catalog: Catalog;
  readonly #quotas: Quotas;
  readonly #cursors = new Map<QueueState, OldestFirst>();
  #unfinished: QueueState[] = [];
  #leftBytes = 0;

  constructor(catalog: Catalog, quotas: Quotas) {
    this.#catalog = catalog;
    this.#quotas = quotas;
  }

  /** Afterwards `isDue` says whether there is more to do. */
  apply(): void {
    const catalog = this.#catalog;
    for (const { key } of this.#unfinished.splice(0)) catalog.byKey(key).edit();
    const wasDue = this.isDue;
    this.isDue = false;
    this.#leftBytes = DROP_MAX_BYTES;
    for (const { usage } of catalog.changed) this.#leftBytes += usage.pushedBytes;
    const hasPushes = this.#leftBytes > DROP_MAX_BYTES;
    let mayDrop = false;
    for (const queue of catalog.changed) {
      if (!this.#quotas.mayDrop(queue)) continue;
      mayDrop = true;
      if (queue.row.maxBytes === undefined) continue;
      const admittedBytes = queue.usedBytes - queue.unadmittedBytes;
      this.#drop(queue, admittedBytes - this.#quotas.grownBytesOf(queue) - queue.row.maxBytes); // O1
      if (this.#leftBytes <= 0) this.#unfinished.push(queue);
    }
    if ((hasPushes || wasDue) && (mayDrop || this.#quotas.droppableBytes > 0)) this.#fitStore();
    this.isDue ||= this.#leftBytes <= 0;
    this.#cursors.clear();
  }

  #fitStore(): void {
    const quotas = this.#quotas;
    this.#catalog.updateSums();
    let excessBytes = quotas.droppableBytes > 0 ? quotas.excessBytes() - this.#catalog.unadmittedBytes : 0;
    if (excessBytes <= 0) return;
    excessBytes = this.#dropLargest(excessBytes);
    if (this.isDue) return;
    for (const queue of this.#catalog.changed) {
      const { pushedBytes, overflowedBytes } = queue.usage;
      const addedBytes = pushedBytes - overflowedBytes;
      if (excessBytes <= 0 || addedBytes <= 0 || !quotas.mayDrop(queue)) continue;
      const { maxBytes, usedBytes } = quotas.storeUse();
      const before = { ...quotas.useOf(queue), usedBytes: queue.usedBytes - addedBytes };
      const roomBytes = roomInStore({ maxBytes, usedBytes: usedBytes - addedBytes }, before);
      excessBytes -= this.#drop(queue, Math.min(excessBytes, addedBytes - Math.max(0, roomBytes))); // O3
    }
  }

  /** O2. Returns what is still in excess. */
  #dropLargest(sizeBytes: number): number {
    const quotas = this.#quotas;
    let largest = quotas.largest(1);
    // Mostly one queue is far ahead, and the others need not be listed.
    if (largest.unlistedBytes > Math.max(0, (largest.droppers.first?.usedBytes ?? 0) - sizeBytes))
      largest = quotas.largest(UNLOADED_PER_TURN);
    let { droppers, keptBytes, unlistedBytes } = largest;
    let excessBytes = sizeBytes;
    while (excessBytes > 0 && this.#leftBytes > 0) {
      const first = droppers.pop();
      if (!first || first.usedBytes < keptBytes) break;
      // Those that were dropped from have left the index by the next turn.
      this.isDue ||= first.usedBytes < unlistedBytes && excessBytes < sizeBytes;
      if (this.isDue) break;
      const queue = this.#catalog.byKey(first.key);
      const secondBytes = Math.max(keptBytes, unlistedBytes, droppers.first?.usedBytes ?? 0);
      excessBytes -= this.#drop(queue, Math.min(excessBytes, Math.max(1, first.usedBytes - secondBytes)));
      first.usedBytes = queue.usedBytes;
      if (quotas.givesWay(queue)) droppers.push(first);
      else keptBytes = Math.max(keptBytes, quotas.keptBytesOf(queue));
    }
    return excessBytes;
  }

  #drop(queue: QueueState, sizeBytes: number): number {
    if (sizeBytes <= 0 || this.#leftBytes <= 0) return 0;
    const cursor = this.#cursors.get(queue) ?? new OldestFirst(queue);
    this.#cursors.set(queue, cursor);
    const droppedBytes = cursor.drop(Math.min(sizeBytes, this.#leftBytes));
    this.#leftBytes -= droppedBytes;
    this.#catalog.count(queue);
    return droppedBytes;
  }
}
