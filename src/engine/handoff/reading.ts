/**
 * Reads a whole store into parts, in an order in which a taker can admit each message as it comes. Nothing else may
 * change the store meanwhile. A turn may end at any `yield`, so no row is kept across one.
 */
import type { RecordsHead } from '../../base/parcel.js';
import { Region } from '../../base/region.js';
import { quote } from '../../base/text.js';
import { formatLabels, freshExtras, hasKeys, Kind, keysAt, newRecord } from '../../ring/envelope.js';
import { sizeAt, ticketAt } from '../../ring/record.js';
import { PARKED_RANK, RecordState } from '../../wal/block.js';
import type { FamilyRow } from '../../wal/family-rows.js';
import { after, compareKeys, type Key, tallyOf } from '../../wal/keys.js';
import { LOST } from '../../wal/record-row.js';
import { scheduleBytesOf } from '../../wal/schedules.js';
import { DEDUPE_FIELDS, hasContents, messageCountOf } from '../../wal/schema.js';
import type { SortKey } from '../../wal/sorted-reader.js';
import type { SortedRecords } from '../../wal/sorted-records.js';
import { Table } from '../../wal/tables.js';
import type { Context } from '../context.js';
import { listTakenKeys } from '../keys/taken-keys.js';
import type { Catalog } from '../queues/catalog.js';
import { findInRow } from '../queues/lookup.js';
import type { QueueState } from '../queues/queue-state.js';
import type { PartWriter } from './part-writer.js';

/** Each step yields about how many bytes it has read. */
export type Reading = Generator<number, void>;

const STEP_BYTES = 2 ** 20;
/** So much of a queue's groups is put in order at a time. Rows whose tickets lie scattered are read once for each. */
const WINDOW_BYTES = 32 * 2 ** 20;
const WINDOW_MESSAGES = 200_000;
const QUEUE_BYTES = 4096;

export function* readStore(context: Context, catalog: Catalog, part: PartWriter): Reading {
  const sizes: (readonly [queueKey: number, messageCount: number])[] = [];
  for (const [, queueKey] of context.rows.allKeys([Table.QUEUE])) {
    const row = catalog.rowOf(queueKey);
    if (!row || hasContents(row)) sizes.push([queueKey, row ? messageCountOf(row) : 0]);
    yield QUEUE_BYTES;
  }
  yield* readChildEnds(context, catalog, part);
  // Small queues first, so that they do not wait in a taker that one large queue has filled.
  for (const [queueKey] of sizes.sort((left, right) => left[1] - right[1])) {
    const wasLoaded = catalog.loaded.has(queueKey);
    const queue = catalog.byKey(queueKey);
    yield* new QueueReader(context, queue, part).read();
    if (wasLoaded) continue;
    catalog.flush(queue);
    catalog.unload(queue);
  }
}

/** Each as a record, with no ticket. Those of a family whose parent has left are of no more use. */
function* readChildEnds({ rows }: Context, catalog: Catalog, part: PartWriter): Reading {
  let queueKey: number | undefined;
  for (const key of rows.allKeys([Table.FAMILY])) {
    const family = rows.getJson<FamilyRow>(key);
    if (family && !family.isOrphaned) {
      if (family.queueKey !== queueKey) part.endPiece();
      queueKey = family.queueKey;
      for (const [index, end] of catalog.families.ends.of(key[1])) {
        const labels = formatLabels({ kin: { endOf: [key[1], index, family.total] } });
        const record = newRecord(queueKey, 0, Kind.bytes, { ...freshExtras(0, 0, 0, labels), hasKin: true }, end);
        part.addRecord(catalog.byKey(queueKey), 'ends', record, 0);
        yield record.bytes.length;
      }
    }
    yield QUEUE_BYTES;
  }
  part.endPiece();
}

class QueueReader {
  readonly #context: Context;
  readonly #queue: QueueState;
  readonly #part: PartWriter;
  /** The tickets of the messages that went in a once-only batch. */
  readonly #batched = new Set<number>();

  constructor(context: Context, queue: QueueState, part: PartWriter) {
    this.#context = context;
    this.#queue = queue;
    this.#part = part;
  }

  *read(): Reading {
    const [queue, part] = [this.#queue, this.#part];
    const { row } = queue;
    const countBefore = part.messageCount;
    yield* this.#readSchedules();
    yield* this.#readBatches();
    yield* this.#readLine();
    if (row.keys?.groups.count) yield* this.#readGroups();
    if (row.backlog.parkedCount) yield* this.#readWaitingParents();
    yield* this.#readSorted(queue.delayed, 'messages', (region, offset) => !hasGroup(region, offset));
    if (row.unadmitted) yield* this.#readSorted(queue.unadmitted, 'messages', () => true);
    yield* this.#readTakenKeys();
    yield* this.#readSorted(queue.dead.records, 'dead', () => true);
    const expectedCount = messageCountOf(row) + (row.unadmitted?.count ?? 0);
    const readCount = part.messageCount - countBefore;
    if (readCount !== expectedCount)
      part.shortfall = `Only ${readCount} of the ${expectedCount} messages of ${quote(queue.name)} could be read.`;
    yield QUEUE_BYTES;
  }

  *#readSchedules(): Reading {
    const { key: queueKey, row } = this.#queue;
    if (!row.schedules) return;
    for (const [, schedule] of this.#queue.schedules.from(0)) {
      const sizeBytes = scheduleBytesOf(schedule);
      this.#part.add({ queueKey, queue: row.name, kind: 'schedules', count: 1, schedules: [schedule] }, sizeBytes);
      yield sizeBytes;
    }
  }

  *#readTakenKeys(): Reading {
    const { key: queueKey, row } = this.#queue;
    for (let from: number | undefined = 0; row.keys && from !== undefined; ) {
      const { keys, next } = listTakenKeys(this.#queue, from, this.#context.nowMs);
      const sizeBytes = keys.length * DEDUPE_FIELDS * 8;
      if (keys.length > 0)
        this.#part.add({ queueKey, queue: row.name, kind: 'keys', count: keys.length, keys }, sizeBytes);
      from = next;
      yield STEP_BYTES / 4;
    }
  }

  *#readBatches(): Reading {
    const queue = this.#queue;
    for (const { onceOnly, epoch, number, isMaybeSent, spans } of queue.row.batches) {
      if (!onceOnly) continue;
      for (const span of spans) {
        queue.backlog.eachIn(span, RecordState.HELD, ({ region, offsets }, index) => {
          this.#batched.add(ticketAt(region, offsets[index]));
          this.#part.addRecord(queue, 'messages', region, offsets[index], { epoch, number, isMaybeSent });
        });
      }
      this.#part.endPiece();
      yield STEP_BYTES;
    }
  }

  /** Those whose turn it is, as a reader would get them. A job that is still running counts as waiting. */
  #readLine(): Reading {
    const prefix = [Table.BLOCK, this.#queue.key];
    const batched = this.#batched;
    return this.#readBlocks(
      prefix,
      [...prefix, PARKED_RANK],
      (region, offset) =>
        !(batched.size > 0 && batched.has(ticketAt(region, offset))) && !this.#isBlocked(region, offset),
    );
  }

  /** Those that have a group have gone with that. */
  #readWaitingParents(): Reading {
    const prefix = [Table.BLOCK, this.#queue.key, PARKED_RANK];
    return this.#readBlocks(prefix, after(prefix), (region, offset) => !hasGroup(region, offset));
  }

  *#readBlocks(first: Key, end: Key, selects: (region: Region, offset: number) => boolean): Reading {
    const [queue, part] = [this.#queue, this.#part];
    for (const key of this.#context.rows.keysFrom(first, end)) {
      const { region, offsets, states } = queue.backlog.blockAt(key);
      for (let index = 0; index < offsets.length; index++) {
        const offset = offsets[index];
        if (offset === LOST || states[index] === RecordState.DONE) continue;
        if (selects(region, offset)) part.addRecord(queue, 'messages', region, offset);
      }
      part.copy();
      queue.backlog.flush(); // Lets go of the block.
      yield tallyOf(key).bytes;
    }
    part.endPiece();
  }

  #isBlocked(region: Region, offset: number): boolean {
    return hasKeys(region, offset) && this.#queue.keys.members.isBlocked(ticketAt(region, offset));
  }

  /** The members of groups that were not in line, each behind the one that it waits for. */
  *#readGroups(): Reading {
    const queue = this.#queue;
    const { backlog, delayed } = queue.row;
    const meanBytes = (backlog.bytes + delayed.bytes) / (backlog.count + delayed.count);
    const windowCount = Math.min(WINDOW_MESSAGES, WINDOW_BYTES / meanBytes);
    const copies = new RecordCopies(Math.min(WINDOW_BYTES, backlog.bytes + delayed.bytes));
    let tickets: number[] = [];
    for (const some of queue.keys.members.inOrder()) {
      for (const ticket of some) {
        if (tickets.push(ticket) < windowCount) continue;
        yield* this.#readWindow(tickets, copies);
        tickets = [];
      }
      yield STEP_BYTES / 4;
    }
    yield* this.#readWindow(tickets, copies);
    this.#part.endPiece();
  }

  *#readWindow(tickets: readonly number[], copies: RecordCopies): Reading {
    const queue = this.#queue;
    const sorted = tickets.toSorted((left, right) => left - right);
    const places = new Map<number, number>();
    const keys = queue.rowsHolding(sorted).filter(([table]) => table !== Table.DEAD);
    for (const key of keys.sort(compareKeys)) {
      const isInLine = key[0] === Table.BLOCK && key[2] !== PARKED_RANK;
      for (const { region, offset } of findInRow(queue, key, sorted)) {
        const hasGone = isInLine && (this.#batched.has(ticketAt(region, offset)) || !this.#isBlocked(region, offset));
        if (!hasGone) places.set(ticketAt(region, offset), copies.add(region, offset));
      }
      queue.backlog.flush();
      yield tallyOf(key).bytes;
    }
    for (const ticket of tickets) {
      const place = places.get(ticket);
      if (place === undefined) continue;
      this.#part.addRecord(queue, 'messages', copies.region, place);
      if (this.#part.isFull) yield 0;
    }
    this.#part.copy();
    copies.usedBytes = 0;
  }

  *#readSorted(
    records: SortedRecords,
    kind: RecordsHead['kind'],
    selects: (region: Region, offset: number) => boolean,
  ): Reading {
    // A window at a time, since each new start reads a row of every run that is yet to be merged.
    const copies = new RecordCopies(Math.min(WINDOW_BYTES, records.tally.bytes));
    for (let from: SortKey | undefined = [0, 0]; from; ) {
      let readBytes = 0;
      from = records.read(from, (region, offset) => {
        if (readBytes > 0 && readBytes + sizeAt(region, offset) > WINDOW_BYTES) return false;
        readBytes += sizeAt(region, offset);
        if (selects(region, offset)) copies.add(region, offset);
        return true;
      });
      yield readBytes;
      for (let place = 0; place < copies.usedBytes; place += sizeAt(copies.region, place)) {
        this.#part.addRecord(this.#queue, kind, copies.region, place);
        if (this.#part.isFull) yield 0;
      }
      this.#part.copy();
      copies.usedBytes = 0;
    }
    this.#part.endPiece();
  }
}

function hasGroup(region: Region, offset: number): boolean {
  return hasKeys(region, offset) && keysAt(region, offset).group !== undefined;
}

/** Records, end to end, that outlast their rows. */
class RecordCopies {
  region: Region;
  usedBytes = 0;

  constructor(expectedBytes: number) {
    this.region = Region.allocate(expectedBytes);
  }

  /** Returns where it lies. */
  add(source: Region, offset: number): number {
    const sizeBytes = sizeAt(source, offset);
    if (this.usedBytes + sizeBytes > this.region.bytes.length) {
      const { bytes } = this.region;
      this.region = Region.allocate(Math.ceil(1.25 * (this.usedBytes + sizeBytes)));
      bytes.copy(this.region.bytes, 0, 0, this.usedBytes);
    }
    this.region.copyFrom(source, offset, sizeBytes, this.usedBytes);
    this.usedBytes += sizeBytes;
    return this.usedBytes - sizeBytes;
  }
}
