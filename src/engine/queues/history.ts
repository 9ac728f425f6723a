import type { Failure } from '../../base/failure.js';
import type { Region } from '../../base/region.js';
import type { Outcome } from '../../base/stats.js';
import { enqueuedAt } from '../../ring/envelope.js';
import { idAt } from '../../ring/id.js';
import type { Key } from '../../wal/keys.js';
import { parseJson } from '../../wal/row-format.js';
import type { Rows } from '../../wal/rows.js';
import type { StoreRow } from '../../wal/schema.js';
import { Table } from '../../wal/tables.js';
import type { Context } from '../context.js';

export const HISTORY_LENGTH = 100;
const ERROR_CHARACTERS = 200;

/** Deletes a HISTORY row, and returns what it held. */
export function takeHistory(rows: Rows, store: StoreRow, key: Key): Outcome[] {
  const row = rows.get(key);
  if (!row) return [];
  rows.remove(key, row.bytes.length);
  store.historyBytes = Math.max(0, store.historyBytes - row.bytes.length);
  return parseJson<Outcome[]>(row) ?? [];
}

/** A queue's most recent job outcomes. They are saved about once a second, so that a job's end costs no write. */
export class History {
  savedAtMs = -Infinity;
  readonly #context: Context;
  readonly #store: StoreRow;
  readonly #key: Key;
  #unsaved: Outcome[] = [];

  constructor(context: Context, store: StoreRow, queueKey: number) {
    this.#context = context;
    this.#store = store;
    this.#key = [Table.HISTORY, queueKey];
  }

  get isSaved(): boolean {
    return this.#unsaved.length === 0;
  }

  record(
    { region, offsets }: Readonly<{ region: Region; offsets: ArrayLike<number> }>,
    index: number,
    outcome: Outcome['outcome'],
    attempt: number,
    failure?: Failure,
    finishedAt: number = this.#context.nowMs,
  ): void {
    const entry: Outcome = {
      id: idAt(region, offsets[index]),
      outcome,
      attempt,
      enqueuedAt: enqueuedAt(region, offsets[index]),
      finishedAt,
    };
    if (failure) entry.error = failure.message.slice(0, ERROR_CHARACTERS);
    if (this.#unsaved.push(entry) >= 2 * HISTORY_LENGTH) this.#unsaved.splice(0, HISTORY_LENGTH);
  }

  newestFirst(): Outcome[] {
    const saved = this.#context.rows.getJson<Outcome[]>(this.#key) ?? [];
    return [...saved, ...this.#unsaved].slice(-HISTORY_LENGTH).reverse();
  }

  /** Returns how much it wrote. */
  save(): number {
    const { rows } = this.#context;
    const outcomes = [...takeHistory(rows, this.#store, this.#key), ...this.#unsaved].slice(-HISTORY_LENGTH);
    const bytes = Buffer.from(JSON.stringify(outcomes));
    rows.put(this.#key, bytes);
    this.#store.historyBytes += bytes.length;
    this.#unsaved = [];
    return bytes.length;
  }

  /** An error's text may quote its message. Returns how much it wrote. */
  forgetErrors(): number {
    const saved = this.#context.rows.getJson<Outcome[]>(this.#key);
    const outcomes = [...(saved ?? []), ...this.#unsaved];
    if (saved !== null && outcomes.every(({ error }) => error === undefined)) return 0;
    this.delete();
    this.#unsaved = outcomes.map(({ error, ...rest }) => rest);
    return this.save();
  }

  delete(): void {
    takeHistory(this.#context.rows, this.#store, this.#key);
    this.#unsaved = [];
  }
}
