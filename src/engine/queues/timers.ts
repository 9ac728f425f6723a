import { after } from '../../wal/keys.js';
import { Table } from '../../wal/tables.js';
import type { Context } from '../context.js';
import type { Scheduler } from '../schedules/scheduler.js';
import type { Catalog } from './catalog.js';

const WAKES_PER_TURN = 256;

/** What time alone does to the queues, loaded or not. */
export class Timers {
  readonly #context: Context;
  readonly #catalog: Catalog;
  readonly #scheduler: Scheduler;
  /** No loaded queue has work before the first, and no other before the second. */
  #loadedAt = 0;
  #unloadedAt = 0;

  constructor(context: Context, catalog: Catalog, scheduler: Scheduler) {
    this.#scheduler = scheduler;
    this.#context = context;
    this.#catalog = catalog;
  }

  get wakeAt(): number {
    return Math.min(this.#loadedAt, this.#unloadedAt);
  }

  /** Moves what has come due, and drops what has expired. */
  advance(): void {
    const { nowMs } = this.#context;
    const catalog = this.#catalog;
    if (this.#unloadedAt <= nowMs) this.#loadWoken();
    const due = new Set([...catalog.changed].filter(({ wakeAt }) => wakeAt <= nowMs));
    if (this.#loadedAt <= nowMs) {
      this.#loadedAt = Infinity;
      for (const queue of catalog.timed) {
        if (queue.wakeAt <= nowMs) due.add(queue);
        else this.#loadedAt = Math.min(this.#loadedAt, queue.wakeAt);
      }
    }
    if (due.size === 0) return;
    const [moves, expiries, ticks] = [this.#context.newBudget(), this.#context.newBudget(), this.#context.newBudget()];
    // The one that has waited longest for its turn first, so that a flood of due messages starves no other queue.
    let leftCount = this.#context.queuesPerTurn;
    for (const queue of [...due].sort((left, right) => left.advancedAtMs - right.advancedAtMs)) {
      if (moves.isSpent || expiries.isSpent || ticks.isSpent || leftCount-- <= 0) {
        this.#loadedAt = nowMs;
        return;
      }
      queue.advancedAtMs = this.#context.steadyMs;
      queue.advance(moves, expiries);
      this.#scheduler.tick(queue, ticks);
    }
  }

  /** After the turn's changes. */
  update(): void {
    for (const { wakeAt } of this.#catalog.changed) this.#loadedAt = Math.min(this.#loadedAt, wakeAt);
    for (const { row } of this.#catalog.departed) this.#unloadedAt = Math.min(this.#unloadedAt, row.wakeAt ?? Infinity);
  }

  #loadWoken(): void {
    const { rows, nowMs, queuesPerTurn } = this.#context;
    const catalog = this.#catalog;
    const prefix = [Table.BY_WAKE];
    for (const entry of rows.keys(prefix, after([...prefix, nowMs]), Math.min(WAKES_PER_TURN, queuesPerTurn))) {
      rows.remove(entry);
      const queue = catalog.byKey(entry[2]);
      if (queue.isStored) queue.forceSave();
    }
    this.#unloadedAt = rows.keys(prefix, after(prefix), 1)[0]?.[1] ?? Infinity;
  }
}
