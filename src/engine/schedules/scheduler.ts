/** Schedules. The engine itself pushes at each tick, in the commit that stores the next time, so each tick is one push. */

import { randomBytes } from 'node:crypto';
import { isDeepStrictEqual } from 'node:util';
import { messageOf, type SpillwayError } from '../../base/errors.js';
import type { When } from '../../base/message.js';
import { invalidOption } from '../../base/options.js';
import type { ScheduleRow } from '../../base/parcel.js';
import { Region } from '../../base/region.js';
import { quote } from '../../base/text.js';
import type { Reply, Request } from '../../ipc/calls.js';
import {
  bodyAt,
  extrasAt,
  formatLabels,
  kindAt,
  newRecord,
  parseLabelsAt,
  TEXT_MAX_BYTES,
} from '../../ring/envelope.js';
import { lengthAt, type Nonce, writeRecordHeader } from '../../ring/record.js';
import type { Budget } from '../../wal/context.js';
import { scheduleBytesOf } from '../../wal/schedules.js';
import type { Context } from '../context.js';
import type { Catalog } from '../queues/catalog.js';
import type { QueueState } from '../queues/queue-state.js';
import type { Quotas } from '../queues/quotas.js';
import { keptOrNextTimeOf, nextTimeOf } from './next-time.js';

const FULL_RETRY_MS = 1000;
const PAGE_BYTES = 2 ** 20;
/** Working out a cron's next time takes as long as writing so many rows. */
const CRON_ROWS = 10;

/** The latest tick that is due, given the first. It halves the span, since a pattern can only be read forwards. */
function lastTickOf(when: When, firstAt: number, nowMs: number): number {
  let tickAt = firstAt;
  for (let from = firstAt, upTo = nowMs; tickAt < upTo; from = Math.floor((tickAt + upTo) / 2)) {
    const laterAt = nextTimeOf(when, firstAt, from) ?? Infinity;
    if (laterAt <= nowMs) tickAt = laterAt;
    else upTo = from;
  }
  return tickAt;
}

export class Scheduler {
  readonly #context: Context;
  readonly #catalog: Catalog;
  readonly #quotas: Quotas;
  readonly #takeTicket: () => number;
  #nonce: Nonce | undefined;

  constructor(context: Context, catalog: Catalog, quotas: Quotas, takeTicket: () => number) {
    this.#context = context;
    this.#catalog = catalog;
    this.#quotas = quotas;
    this.#takeTicket = takeTicket;
  }

  /** One that is declared again with the same `when` keeps its next time, or restarts could put it off for ever. */
  declare(queue: QueueState, { name, when, template, firstAt }: Request<'schedule'>): null | SpillwayError {
    const { nowMs } = this.#context;
    const old = queue.schedules.get(name);
    const isSame = old !== undefined && isDeepStrictEqual(old.when, when);
    const keptAt = isSame ? old.nextAt : firstAt;
    let nextAt = keptAt;
    try {
      if (!isSame || (old.setAt ?? 0) > nowMs) nextAt = keptOrNextTimeOf(when, keptAt, nowMs);
    } catch (error) {
      return invalidOption(`schedule: cron cannot be read: ${messageOf(error).replace(/^Cron\w*: /, '')}`);
    }
    if (nextAt === undefined) return invalidOption('schedule: cron names no time that is still to come.');
    const setAt = isSame && nextAt === keptAt ? old.setAt : nowMs;
    const schedule = { name, when, nextAt, setAt, template: Buffer.from(template).toString('base64') };
    if (isSame && nextAt === keptAt && schedule.template === old.template) return null;
    const addedBytes = scheduleBytesOf(schedule) - (old ? scheduleBytesOf(old) : 0);
    if (addedBytes > 0 && !this.#quotas.hasRoom(queue, addedBytes, true)) {
      return this.#quotas.noRoomError(`the schedule ${quote(name)}`);
    }
    queue.schedules.put(schedule, old);
    return null;
  }

  list(queue: QueueState, from: number): Reply<'schedules'> {
    const schedules: Reply<'schedules'>['schedules'] = [];
    let sizeBytes = 0;
    for (const [hash, schedule] of queue.schedules.from(from)) {
      if (sizeBytes >= PAGE_BYTES) return { schedules, next: hash };
      schedules.push({ ...schedule, template: Buffer.from(schedule.template, 'base64') });
      sizeBytes += scheduleBytesOf(schedule);
    }
    return { schedules, next: undefined };
  }

  /** A tick that finds no room waits for some, and those that pass meanwhile are one with it. */
  tick(queue: QueueState, budget: Budget): void {
    const { nowMs } = this.#context;
    const { schedules, row } = queue;
    if (!row.schedules || Math.max(row.schedules.nextAt, queue.tickRetryAt) > nowMs) return;
    for (const schedule of schedules.due(nowMs)) {
      if (budget.isSpent) break;
      const { tickAt, nextAt } = this.#timesOf(schedule);
      if (!this.#push(queue, schedule, tickAt)) {
        queue.tickRetryAt = nowMs + FULL_RETRY_MS;
        continue;
      }
      if (nextAt === undefined) schedules.delete(schedule);
      else schedules.put({ ...schedule, nextAt, setAt: nowMs }, schedule);
      budget.spend(2 * schedule.template.length, 'cron' in schedule.when ? CRON_ROWS : 1);
    }
    schedules.findNext();
    queue.removeReplaced();
  }

  /** A time zone that this Node does not know must not stop the engine, nor end the schedule. */
  #timesOf({ name, when, nextAt }: ScheduleRow): { tickAt: number; nextAt: number | undefined } {
    const { nowMs } = this.#context;
    try {
      return { tickAt: lastTickOf(when, nextAt, nowMs), nextAt: nextTimeOf(when, nextAt, nowMs) };
    } catch (error) {
      const message = `The schedule ${quote(name)} has no next time, and waits a day: ${messageOf(error)}`;
      this.#context.emit({ event: 'error', detail: { code: 'ERR_INVALID_OPTION', message } });
      return { tickAt: nextAt, nextAt: nowMs + 86_400_000 };
    }
  }

  /** The job counts as pushed at `tickAt`, so its `delayMs`, `ttlMs` and `dedupeMs` start then. */
  #push(queue: QueueState, { name, template: stored }: ScheduleRow, tickAt: number): boolean {
    const { nowMs, rows } = this.#context;
    const template = Region.of(Buffer.from(stored, 'base64'));
    const extras = extrasAt(template, 0);
    const labels = formatLabels({ ...parseLabelsAt(template, 0), schedule: { name, tickAt } });
    // Only a schedule of format 2 can have left no room for its name.
    if (Buffer.byteLength(labels) <= TEXT_MAX_BYTES) extras.labels = labels;
    if (extras.dueAt) extras.dueAt += tickAt;
    if (extras.expiresAt) extras.expiresAt += tickAt;
    if (extras.expiresAt && extras.expiresAt <= nowMs) {
      // Without being stored, so that it replaces no earlier job.
      queue.countExpired();
      return true;
    }
    const record = newRecord(queue.key, tickAt, kindAt(template, 0), extras, bodyAt(template, 0));
    if (!this.#quotas.hasRoom(queue, record.bytes.length, extras.dueAt > 0)) return false;
    const ticket = this.#takeTicket();
    this.#nonce ??= [randomBytes(4).readInt32LE(), randomBytes(4).readInt32LE()];
    writeRecordHeader(record, 0, lengthAt(record, 0), ticket, this.#nonce, rows.salt);
    this.#catalog.row.ticket = Math.max(this.#catalog.row.ticket, ticket + 1);
    this.#context.noteMove(record.bytes.length);
    queue.admit(record, 0, record.bytes.length);
    return true;
  }
}
