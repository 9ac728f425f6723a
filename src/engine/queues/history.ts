import type { Outcome } from '../../base/stats.js';
import { type Key, Table } from '../../wal/keys.js';
import type { Context } from '../context.js';

export const HISTORY_LENGTH = 100;
const SAVE_EVERY_MS = 1000;

/** A queue's most recent job outcomes. Saved at most once a second, to stay off the plain path. */
export class History {
  readonly #context: Context;
  readonly #key: Key;
  #outcomes: Outcome[] | undefined;
  #savedAtMs = -Infinity;
  unsaved = false;

  constructor(context: Context, queueKey: number) {
    this.#context = context;
    this.#key = [Table.HISTORY, queueKey];
  }

  add(outcome: Outcome): void {
    const outcomes = this.#loaded();
    outcomes.push(outcome);
    if (outcomes.length >= 2 * HISTORY_LENGTH) outcomes.splice(0, HISTORY_LENGTH);
    this.unsaved = true;
  }

  newestFirst(): Outcome[] {
    return this.#loaded().slice(-HISTORY_LENGTH).reverse();
  }

  save(force: boolean): void {
    if (!this.unsaved || (!force && this.#context.steadyMs - this.#savedAtMs < SAVE_EVERY_MS)) return;
    this.#context.rows.putJson(this.#key, this.#loaded().slice(-HISTORY_LENGTH));
    this.#savedAtMs = this.#context.steadyMs;
    this.unsaved = false;
  }

  #loaded(): Outcome[] {
    this.#outcomes ??= this.#context.rows.getJson<Outcome[]>(this.#key) ?? [];
    return this.#outcomes;
  }
}
