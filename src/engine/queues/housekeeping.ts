/** Keeps the engine's memory to the queues that are in use, and the disk to what is worth keeping of the others. */
import type { Block } from '../../wal/block.js';
import { ROWS_PER_TURN } from '../../wal/context.js';
import { historyLimitOf, idleLimitOf } from '../../wal/disk-bound.js';
import { after, type Key, next } from '../../wal/keys.js';
import { Category, categoryOf } from '../../wal/queue-index.js';
import { needsRepack } from '../../wal/repack.js';
import { Table } from '../../wal/tables.js';
import type { Context } from '../context.js';
import type { Catalog } from './catalog.js';
import { takeHistory } from './history.js';
import type { QueueState } from './queue-state.js';

const LOOK_EVERY_MS = 1000;
const UNLOAD_AFTER_MS = 5000;
/** The most queues that stay loaded, not counting those with a reader or a waiting call. */
const LOADED_MAX = 4096;
const UNLOADS_PER_TURN = 1500;
const UNSAVED_HISTORIES_MAX = 128;
/** The waste that is not worth repacking: of all loaded queues, of one of them, and of one that is not loaded. */
const SHARED_WASTE_BYTES = 2 * 2 ** 20;
const LOADED_WASTE_BYTES = 32_768;
const UNLOADED_WASTE_BYTES = 4096;

export class Housekeeping {
  /** There is more to do at once. */
  isDue = false;
  readonly #context: Context;
  readonly #catalog: Catalog;
  readonly #unsaved = new Set<QueueState>();
  #lookAtMs = 0;
  #pinnedCount = 0;
  /** Where the last round of forgetting stopped, so that each queue has its turn. */
  #historyFrom: Key = [Table.HISTORY];
  #idleFrom: Key = [Table.BY_SIZE, Category.IDLE];

  constructor(context: Context, catalog: Catalog) {
    this.#context = context;
    this.#catalog = catalog;
  }

  /** Before the turn's queues are written. */
  repack(onRepacked: (queue: QueueState, from: Block, to: Block) => void): void {
    const { changed, loaded } = this.#catalog;
    if (changed.size === 0 || !this.#context.mayWrite) return;
    const budget = this.#context.newBudget();
    const shareBytes = Math.max(UNLOADED_WASTE_BYTES, SHARED_WASTE_BYTES / loaded.size);
    const toleratedBytes = this.#context.isWasteHarmless ? Infinity : Math.min(LOADED_WASTE_BYTES, shareBytes);
    for (const queue of changed) queue.repack(toleratedBytes, budget, (from, to) => onRepacked(queue, from, to));
  }

  /** After they are written. */
  tidy(isStopping: boolean): void {
    const { steadyMs, mayWrite } = this.#context;
    const catalog = this.#catalog;
    const looks = this.isDue || steadyMs >= this.#lookAtMs || catalog.loaded.size > this.#pinnedCount + LOADED_MAX;
    this.isDue = false;
    for (const queue of catalog.changed) if (!queue.history.isSaved) this.#unsaved.add(queue);
    if (!mayWrite) return;
    this.#saveHistories(isStopping);
    if (catalog.row.historyBytes > historyLimitOf(catalog.row.maxBytes)) this.#forgetHistories();
    if (isStopping) return;
    if (looks) {
      this.#lookAtMs = steadyMs + LOOK_EVERY_MS;
      this.#unloadIdle();
      for (const [key, { atMs }] of catalog.formerNames) {
        if (steadyMs - atMs < UNLOAD_AFTER_MS && catalog.formerNames.size <= LOADED_MAX) break;
        catalog.formerNames.delete(key);
      }
    }
    if (catalog.row.sums.idleBytes > idleLimitOf(catalog.row.maxBytes)) this.#forgetIdle();
  }

  #saveHistories(isStopping: boolean): void {
    if (this.#unsaved.size === 0 || !this.#context.room.mayGrow) return;
    const { steadyMs } = this.#context;
    const budget = this.#context.newBudget();
    for (const queue of this.#unsaved) {
      const { history } = queue;
      const mayWait = steadyMs - history.savedAtMs < LOOK_EVERY_MS && this.#unsaved.size <= UNSAVED_HISTORIES_MAX;
      if (mayWait && !isStopping) continue;
      if (budget.isSpent && !isStopping) {
        this.isDue = true;
        return;
      }
      if (!history.isSaved) budget.spend(history.save());
      history.savedAtMs = steadyMs;
      this.#unsaved.delete(queue);
    }
  }

  #unloadIdle(): void {
    const catalog = this.#catalog;
    const { steadyMs, queuesPerTurn } = this.#context;
    const surplusCount = catalog.loaded.size - this.#pinnedCount - LOADED_MAX;
    let unloadedCount = 0;
    this.#pinnedCount = 0;
    for (const queue of catalog.loaded.values()) {
      const isIdle = steadyMs - queue.usedAtMs >= UNLOAD_AFTER_MS;
      const isPinned =
        queue.hasReader || queue.hasUnadmitted || queue.onChange !== undefined || !!queue.row.keys?.standIns;
      if (isPinned) this.#pinnedCount++;
      // End an idle queue's failure streak. Its pushes may be refused meanwhile, so no delivery might ever end it.
      if (isIdle && isPinned && queue.usage.failureStreak > 0) {
        queue.edit();
        queue.usage.failureStreak = 0;
      }
      if (!isIdle && (isPinned || unloadedCount >= surplusCount)) continue;
      if (unloadedCount >= Math.min(UNLOADS_PER_TURN, 1.5 * queuesPerTurn)) {
        this.isDue ||= !isPinned;
        continue;
      }
      if (needsRepack(queue.row.backlog, UNLOADED_WASTE_BYTES)) {
        // That gives it a turn at once, in which it is loaded again if need be.
        queue.edit().backlog.repackFrom ??= [];
        catalog.flush(queue);
      }
      if (isPinned || this.#unsaved.has(queue)) continue;
      catalog.unload(queue);
      unloadedCount++;
    }
  }

  #forgetHistories(): void {
    const { row } = this.#catalog;
    const budget = this.#context.newBudget();
    const prefix = [Table.HISTORY];
    const keys = this.#nextKeys(this.#historyFrom, prefix);
    if (keys.length === 0) row.historyBytes = 0;
    for (const key of keys) {
      if (row.historyBytes <= historyLimitOf(row.maxBytes)) return;
      const beforeBytes = row.historyBytes;
      takeHistory(this.#context.rows, row, key);
      this.#historyFrom = next(key);
      budget.spend((beforeBytes - row.historyBytes) / 2);
      if (budget.isSpent) break;
    }
    this.isDue ||= keys.length > 0;
  }

  #forgetIdle(): void {
    const catalog = this.#catalog;
    const { sums, maxBytes } = catalog.row;
    for (const entry of this.#nextKeys(this.#idleFrom, [Table.BY_SIZE, Category.IDLE])) {
      // A little further than needed, since every thread has to declare its queues again each time.
      if (sums.idleBytes <= idleLimitOf(maxBytes) * 0.95) return;
      this.#idleFrom = next(entry);
      if (catalog.loaded.has(entry[3])) continue;
      this.#context.rows.remove(entry);
      const queue = catalog.byKey(entry[3]);
      if (categoryOf(queue.row) === Category.IDLE) catalog.delete(queue);
      else catalog.flush(queue);
      this.isDue = true;
    }
  }

  /** A turn's worth from `from` on, or from the start of the table once that is used up. */
  #nextKeys(from: Key, prefix: Key): Key[] {
    const { rows, queuesPerTurn } = this.#context;
    const limit = Math.min(ROWS_PER_TURN, queuesPerTurn);
    const keys = rows.keys(from, after(prefix), limit);
    return keys.length > 0 ? keys : rows.keys(prefix, after(prefix), limit);
  }
}
