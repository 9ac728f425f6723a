/**
 * One queue's completed jobs, each until its time is up.
 *
 *   | untilAt: f64 | finishedAt: f64 | finishedMicroseconds: f64 | size of the record: f64 | record | value |
 *
 * A brief one is only for a call that was on its way, or lost its engine, when the job ended. It has the system's
 * steady clock, which tells such calls from later ones, and only the header of its record.
 */
import { Region } from '../base/region.js';
import { RECORD_HEADER_BYTES, sizeAt, ticketAt } from '../ring/record.js';
import { type Budget, ROWS_PER_TURN, type WalContext } from './context.js';
import { after, type Key, NO_VALUE } from './keys.js';
import type { QueueRow } from './schema.js';
import { Table } from './tables.js';

const RESULT_HEADER_BYTES = 32;
/** About what a result's two rows take beyond its contents. */
const ROWS_BYTES = 256;

export interface Result {
  readonly untilAt: number;
  readonly finishedAt: number;
  /** 0 unless it is brief. */
  readonly finishedMicroseconds: number;
  readonly region: Region;
  readonly offset: number;
  readonly value: Uint8Array | undefined;
}

function recordBytesOf({ finishedMicroseconds, region, offset }: Result): number {
  return finishedMicroseconds > 0 ? RECORD_HEADER_BYTES : sizeAt(region, offset);
}

export function resultBytesOf(result: Result): number {
  return RESULT_HEADER_BYTES + recordBytesOf(result) + (result.value?.length ?? 0) + ROWS_BYTES;
}

export function parseResult(bytes: Buffer): Result {
  const region = Region.of(bytes);
  const [untilAt, finishedAt, finishedMicroseconds, recordBytes] = region.floats;
  const value = bytes.subarray(RESULT_HEADER_BYTES + recordBytes);
  const offset = RESULT_HEADER_BYTES;
  return { untilAt, finishedAt, finishedMicroseconds, region, offset, value: value.length > 0 ? value : undefined };
}

export class Results {
  readonly #context: WalContext;
  readonly #queueKey: number;
  readonly #queue: QueueRow;

  constructor(context: WalContext, queueKey: number, queue: QueueRow) {
    this.#context = context;
    this.#queueKey = queueKey;
    this.#queue = queue;
  }

  get(ticket: number): Result | undefined {
    const row = this.#queue.results && this.#context.rows.get([Table.RESULT, this.#queueKey, ticket]);
    return row?.intact ? parseResult(row.bytes) : undefined;
  }

  add(result: Result): void {
    const { untilAt, finishedAt, finishedMicroseconds, region, offset, value = NO_VALUE } = result;
    const { rows } = this.#context;
    const ticket = ticketAt(region, offset);
    const record = region.view(offset, offset + recordBytesOf(result));
    const header = new Uint8Array(Float64Array.of(untilAt, finishedAt, finishedMicroseconds, record.length).buffer);
    const entry = [untilAt, ticket, resultBytesOf(result), Number(finishedMicroseconds > 0)];
    rows.put([Table.RESULT, this.#queueKey, ticket], Buffer.concat([header, record, value]));
    rows.put([Table.RESULT_EXPIRY, this.#queueKey, ...entry], NO_VALUE);
    this.#queue.results ??= { bytes: 0, briefBytes: 0, nextAt: untilAt };
    const tally = this.#queue.results;
    tally[entry[3] ? 'briefBytes' : 'bytes'] += entry[2];
    tally.nextAt = Math.min(tally.nextAt, untilAt);
  }

  /** Deletes those whose time is up by `byMs`, as far as the budget goes. */
  expire(byMs: number, budget: Budget): void {
    const prefix = [Table.RESULT_EXPIRY, this.#queueKey];
    const { rows } = this.#context;
    for (const key of rows.keys(prefix, [...prefix, byMs, Infinity], ROWS_PER_TURN)) {
      budget.spend(this.#remove(key));
      if (budget.isSpent) break;
    }
    const [first] = rows.keys(prefix, after(prefix), 1);
    if (!first) this.#queue.results = undefined;
    else if (this.#queue.results) this.#queue.results.nextAt = first[2];
  }

  /** Deletes those with the least time left until `sizeBytes` are free. False if there were too few. */
  evict(sizeBytes: number): boolean {
    const prefix = [Table.RESULT_EXPIRY, this.#queueKey];
    const { bytes = 0, briefBytes = 0 } = this.#queue.results ?? {};
    if (bytes + briefBytes < sizeBytes) return false;
    for (let freedBytes = 0; freedBytes < sizeBytes; ) {
      const [key] = this.#context.rows.keys(prefix, after(prefix), 1);
      if (!key) return false;
      freedBytes += this.#remove(key);
    }
    return true;
  }

  /** Rebuilds the tally from the keys, after damage. */
  recount(): void {
    for (const [, , untilAt, , sizeBytes, isBrief] of this.#context.rows.allKeys([
      Table.RESULT_EXPIRY,
      this.#queueKey,
    ])) {
      this.#queue.results ??= { bytes: 0, briefBytes: 0, nextAt: untilAt };
      this.#queue.results[isBrief ? 'briefBytes' : 'bytes'] += sizeBytes;
    }
  }

  #remove(key: Key): number {
    const [, , , ticket, sizeBytes, isBrief] = key;
    this.#context.rows.remove(key);
    this.#context.rows.remove([Table.RESULT, this.#queueKey, ticket], sizeBytes);
    if (this.#queue.results) this.#queue.results[isBrief ? 'briefBytes' : 'bytes'] -= sizeBytes;
    return sizeBytes;
  }
}
