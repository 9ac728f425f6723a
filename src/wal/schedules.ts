/** One queue's schedules: a row for each, under the hash of its name, and an index by their next time. */
import type { ScheduleRow } from '../base/parcel.js';
import { queueKeyOf } from '../ring/envelope.js';
import { ROWS_PER_TURN, type WalContext } from './context.js';
import { after, type Key, NO_VALUE } from './keys.js';
import { parseJson } from './row-format.js';
import type { QueueRow } from './schema.js';
import { Table } from './tables.js';

/** About what a schedule's two rows take beyond its texts. */
const ROWS_BYTES = 384;
const TOMBSTONES_MAX = 32;

export function scheduleBytesOf({ name, template }: ScheduleRow): number {
  return Buffer.byteLength(name) + template.length + ROWS_BYTES;
}

export class Schedules {
  readonly #context: WalContext;
  readonly #queueKey: number;
  readonly #queue: QueueRow;

  constructor(context: WalContext, queueKey: number, queue: QueueRow) {
    this.#context = context;
    this.#queueKey = queueKey;
    this.#queue = queue;
  }

  get(name: string): ScheduleRow | undefined {
    return this.#queue.schedules && (this.#context.rows.getJson<ScheduleRow>(this.#keyOf(name)) ?? undefined);
  }

  /** `old` is the one of the same name, if there is one. */
  put(schedule: ScheduleRow, old: ScheduleRow | undefined): void {
    const key = this.#keyOf(schedule.name);
    this.#queue.schedules ??= { count: 0, bytes: 0, nextAt: Infinity, gone: [] };
    const tally = this.#queue.schedules;
    if (old) this.#remove(old);
    this.#context.rows.putJson(key, schedule);
    this.#list(key, schedule);
    tally.gone = tally.gone.filter((hash) => hash !== key[2]);
  }

  delete(schedule: ScheduleRow): void {
    this.#remove(schedule);
    const tally = this.#queue.schedules;
    if (tally) tally.gone = [...tally.gone, queueKeyOf(schedule.name)].slice(-TOMBSTONES_MAX);
    this.findNext();
  }

  /** Those that are due by `byMs`, the earliest first. Call `findNext` afterwards. */
  *due(byMs: number): Generator<ScheduleRow> {
    const { rows } = this.#context;
    const prefix = [Table.SCHEDULE_DUE, this.#queueKey];
    for (const entry of rows.keys(prefix, [...prefix, byMs, Infinity], ROWS_PER_TURN)) {
      const key = [Table.SCHEDULE, this.#queueKey, entry[3]];
      const row = rows.get(key);
      const schedule = parseJson<ScheduleRow>(row);
      if (schedule?.nextAt === entry[2]) {
        yield schedule;
        continue;
      }
      // Only damage leaves such an entry.
      rows.remove(entry);
      if (row && !schedule) {
        this.#context.damaged(key, row.bytes, 0);
        rows.remove(key, row.bytes.length);
      }
      this.recount();
    }
  }

  /** In the order of their hashes, from `hash` on. */
  *from(hash: number): Generator<readonly [hash: number, ScheduleRow]> {
    const { rows } = this.#context;
    const prefix = [Table.SCHEDULE, this.#queueKey];
    for (const key of rows.keysFrom([...prefix, hash], after(prefix))) {
      const schedule = rows.getJson<ScheduleRow>(key);
      if (schedule) yield [key[2], schedule];
    }
  }

  findNext(): void {
    const prefix = [Table.SCHEDULE_DUE, this.#queueKey];
    const [first] = this.#context.rows.keys(prefix, after(prefix), 1);
    if (!first) this.#queue.schedules = undefined;
    else if (this.#queue.schedules) this.#queue.schedules.nextAt = first[2];
  }

  /** Rebuilds the tally from the rows, after damage. */
  recount(): void {
    this.#queue.schedules = { count: 0, bytes: 0, nextAt: Infinity, gone: this.#queue.schedules?.gone ?? [] };
    for (const [, schedule] of this.from(0)) this.#list(this.#keyOf(schedule.name), schedule);
    this.findNext();
  }

  #keyOf(name: string): Key {
    return [Table.SCHEDULE, this.#queueKey, queueKeyOf(name)];
  }

  #list(key: Key, schedule: ScheduleRow): void {
    this.#context.rows.put([Table.SCHEDULE_DUE, this.#queueKey, schedule.nextAt, key[2]], NO_VALUE);
    this.#count(schedule, 1);
  }

  #remove(schedule: ScheduleRow): void {
    const key = this.#keyOf(schedule.name);
    this.#context.rows.remove(key, Buffer.byteLength(JSON.stringify(schedule)));
    this.#context.rows.remove([Table.SCHEDULE_DUE, this.#queueKey, schedule.nextAt, key[2]]);
    this.#count(schedule, -1);
  }

  #count(schedule: ScheduleRow, sign: 1 | -1): void {
    const tally = this.#queue.schedules;
    if (!tally) return;
    tally.count += sign;
    tally.bytes += sign * scheduleBytesOf(schedule);
    if (sign > 0) tally.nextAt = Math.min(tally.nextAt, schedule.nextAt);
  }
}
