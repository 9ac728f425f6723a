/**
 * `'drop-oldest'`: whose messages make way.
 *
 * O1  A queue past its own limit drops its own.
 * O2  In a full store the heaviest queue drops, until another is heavier.
 * O3  If the heaviest has nothing that it may drop, the others are not to blame. Each keeps what `'reject'` would have
 *     let it push, and drops only to make way for its own pushes beyond that.
 */
import { Heap } from '../../base/heap.js';
import { roomInStore } from '../../folder/quota.js';
import { Category, largestIn } from '../../wal/queue-index.js';
import type { Context } from '../context.js';
import type { Catalog } from './catalog.js';
import { OldestFirst } from './oldest-first.js';
import type { QueueState } from './queue-state.js';
import type { Quotas } from './quotas.js';

/** Beyond what the turn has taken in, for when a limit has been lowered a long way. */
const DROP_MAX_BYTES = 16 * 2 ** 20;
const UNLOADED_PER_TURN = 2048;

type Candidate = { readonly key: number; weight: number };

export class OverflowPolicy {
  /** There may be something to drop although nothing was pushed. */
  isDue = true;
  readonly #context: Context;
  readonly #catalog: Catalog;
  readonly #quotas: Quotas;
  readonly #cursors = new Map<QueueState, OldestFirst>();
  #unfinished: QueueState[] = [];
  #leftBytes = 0;

  constructor(context: Context, catalog: Catalog, quotas: Quotas) {
    this.#context = context;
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
      this.#drop(queue, queue.usedBytes - this.#quotas.grownBytesOf(queue) - queue.row.maxBytes); // O1
      if (this.#leftBytes <= 0) this.#unfinished.push(queue);
    }
    if ((hasPushes || wasDue) && (mayDrop || this.#quotas.droppableBytes > 0)) this.#fitStore();
    this.isDue ||= this.#leftBytes <= 0;
    this.#cursors.clear();
  }

  #fitStore(): void {
    const quotas = this.#quotas;
    this.#catalog.updateSums();
    let excessBytes = quotas.droppableBytes > 0 ? quotas.excessBytes() : 0;
    if (excessBytes <= 0) return;
    excessBytes = this.#dropHeaviest(excessBytes);
    if (this.isDue) return;
    for (const queue of this.#catalog.changed) {
      const { pushedBytes, overflowedBytes } = queue.usage;
      const addedBytes = pushedBytes - overflowedBytes;
      if (excessBytes <= 0 || addedBytes <= 0 || !quotas.mayDrop(queue)) continue;
      const { maxBytes, usedBytes } = quotas.storeUse();
      const before = { ...quotas.useOf(queue), usedBytes: queue.usedBytes - addedBytes };
      const roomBytes = roomInStore(
        { maxBytes, usedBytes: usedBytes - addedBytes, rivalBytes: 0, evictableBytes: 0 },
        before,
      );
      excessBytes -= this.#drop(queue, Math.min(excessBytes, addedBytes - Math.max(0, roomBytes))); // O3
    }
  }

  /** O2. Returns what is still in excess. */
  #dropHeaviest(sizeBytes: number): number {
    const catalog = this.#catalog;
    const quotas = this.#quotas;
    const { rows } = this.#context;
    const follows = catalog.row.overflow === 'drop-oldest';
    const candidates = new Heap<Candidate>((left, right) => left.weight > right.weight);
    /** The heaviest queue that can drop nothing, and the heaviest that may be missing among the candidates. */
    let keptWeight = 0;
    let unseenWeight = 0;
    for (const queue of catalog.loaded.values()) {
      if (quotas.givesWay(queue)) candidates.push({ key: queue.key, weight: quotas.weightOf(queue) });
      else keptWeight = Math.max(keptWeight, quotas.weightOf(queue));
    }
    const loadedWeight = candidates.first?.weight ?? 0;
    for (const category of [Category.KEEPING, Category.FOLLOWING, Category.DROPPING]) {
      const drops = category === Category.DROPPING || (category === Category.FOLLOWING && follows);
      let entries = largestIn(rows, category, 1);
      const isInReach = entries.length > 0 && -entries[0][2] > loadedWeight - sizeBytes;
      if (drops && isInReach) entries = largestIn(rows, category, UNLOADED_PER_TURN);
      if (entries.length === UNLOADED_PER_TURN) unseenWeight = Math.max(unseenWeight, -entries[entries.length - 1][2]);
      for (const [, , negativeBytes, key] of entries) {
        if (catalog.loaded.has(key)) continue;
        if (drops) candidates.push({ key, weight: -negativeBytes });
        else keptWeight = Math.max(keptWeight, -negativeBytes);
      }
    }

    let excessBytes = sizeBytes;
    while (excessBytes > 0 && this.#leftBytes > 0) {
      const heaviest = candidates.pop();
      if (!heaviest || heaviest.weight < keptWeight) break;
      if (heaviest.weight < unseenWeight && excessBytes < sizeBytes) {
        // Those that were dropped from have left the index by the next turn.
        this.isDue = true;
        break;
      }
      const queue = catalog.byKey(heaviest.key);
      const rivalWeight = Math.max(keptWeight, unseenWeight, candidates.first?.weight ?? 0);
      excessBytes -= this.#drop(
        queue,
        Math.min(excessBytes, rivalWeight === 0 ? Infinity : Math.max(1, heaviest.weight - rivalWeight)),
      );
      heaviest.weight = quotas.weightOf(queue);
      if (quotas.givesWay(queue)) candidates.push(heaviest);
      else keptWeight = Math.max(keptWeight, heaviest.weight);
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
