/** Writes a sound data file from whatever can be read of a damaged one. Tallies and indexes are made afresh. */

import { SpillwayError } from '../base/errors.js';
import type { Region } from '../base/region.js';
import { saltOf } from '../folder/folder.js';
import { failureAt, hasKeys, hasKin } from '../ring/envelope.js';
import { sizeAt, ticketAt } from '../ring/record.js';
import { Block, PARKED_RANK, progressKey, RecordState } from '../wal/block.js';
import { BlockPacker, writePacked } from '../wal/block-packer.js';
import type { WalContext } from '../wal/context.js';
import { FailureCounts } from '../wal/failure-counts.js';
import { failureBytesIn } from '../wal/failures.js';
import { compareKeys, type Key, STORE_KEY, sequenceOf } from '../wal/keys.js';
import type { MigratingRow } from '../wal/migration.js';
import { Origins } from '../wal/origins.js';
import { putUnloaded } from '../wal/queue-index.js';
import { LOST, parseRecordRow } from '../wal/record-row.js';
import { parseKept, Results } from '../wal/results.js';
import { parseJson, type Row } from '../wal/row-format.js';
import { Rows } from '../wal/rows.js';
import { Schedules } from '../wal/schedules.js';
import { messageCountOf, newQueueRow, newStoreRow, type QueueRow, type StoreRow, tallyIn } from '../wal/schema.js';
import { SortedRecords, wakeTimeOf } from '../wal/sorted-records.js';
import { roleOf, Table } from '../wal/tables.js';
import type { StaleRecords } from './stale-records.js';

const COMMIT_BYTES = 16 * 2 ** 20;
/** Delayed messages and dead letters are in memory until the commit. */
const COMMIT_ROWS = 4000;
/** Added to sequences and tickets, so that none that a lost row had is used again. */
const LEAP = 2 ** 32;

export interface RowSource {
  /** The keys are exactly those of the last commit. If not, they include deleted rows and may lack live ones. */
  readonly isExact: boolean;
  /** For a source that is not exact. */
  readonly stale?: StaleRecords;
  /** In order. */
  keys(): Iterable<Key>;
  get(key: Key): Row | undefined;
}

export interface Rebuilt {
  readonly row: StoreRow;
  /** The store's own row was found, and with it the settings. */
  readonly hasSettings: boolean;
  readonly messageCount: number;
  readonly lostCount: number;
}

type Queue = Readonly<{ stated: QueueRow; row: QueueRow; failures: FailureCounts }>;

function recordCountOf(row: QueueRow): number {
  return messageCountOf(row) + (row.unadmitted?.count ?? 0);
}

export function rebuild(source: RowSource, id: string, path: string): Rebuilt {
  const target = new Rows(path);
  target.salt = saltOf(id);
  try {
    return new Rebuilder(source, target, id).run();
  } finally {
    target.close();
  }
}

class Rebuilder implements WalContext {
  readonly rows: Rows;
  readonly #source: RowSource;
  readonly #row: MigratingRow;
  readonly #hasSettings: boolean;
  readonly #queues = new Map<number, Queue>();
  /** The delayed messages or dead letters that are being carried. */
  #sorted: { prefix: Key; records: SortedRecords } | undefined;
  #lostCount = 0;

  constructor(source: RowSource, target: Rows, id: string) {
    this.rows = target;
    this.#source = source;
    const row = parseJson<StoreRow>(source.get(STORE_KEY));
    const blank = newStoreRow(id);
    const { format, sums, historyBytes } = blank;
    this.#hasSettings = !!row;
    // Fields that a later release has added are kept.
    this.#row = { ...blank, ...row, format, sums, historyBytes, migratedQueue: undefined };
    if (source.isExact) return;
    for (const key of source.keys()) {
      if (roleOf(key) === 'records') this.#row.sequence = Math.max(this.#row.sequence, sequenceOf(key));
    }
    this.#row.sequence += LEAP;
  }

  run(): Rebuilt {
    this.#inCommits(this.#source.keys(), (key) => this.#carry(key));
    if (!this.#source.isExact) this.#row.ticket += LEAP;
    let messageCount = 0;
    let missingCount = 0;
    this.#inCommits(this.#queues, ([queueKey, { stated, row, failures }]) => {
      failures.write(this.rows, queueKey);
      row.failureBytes = failureBytesIn(this.rows, queueKey) || undefined;
      new Origins(this, queueKey, row).recount();
      putUnloaded(this.rows, this.#row.sums, queueKey, row);
      messageCount += recordCountOf(row);
      missingCount += Math.max(0, recordCountOf(stated) - recordCountOf(row));
    });
    this.rows.transact(() => this.rows.putJson(STORE_KEY, this.#row));
    const lostCount = Math.max(this.#lostCount, missingCount);
    return { row: this.#row, hasSettings: this.#hasSettings, messageCount, lostCount };
  }

  nextSequence(): number {
    return ++this.#row.sequence;
  }

  damaged(key: Key): void {
    throw new SpillwayError('ERR_STORAGE', `The row ${key} of the new data file was damaged as it was written.`);
  }

  #inCommits<Item>(items: Iterable<Item>, carry: (item: Item) => void): void {
    const iterator = items[Symbol.iterator]();
    for (let step = iterator.next(); !step.done; ) {
      this.rows.transact(() => {
        for (let count = 0; !step.done && this.rows.writtenBytes < COMMIT_BYTES && count < COMMIT_ROWS; count++) {
          carry(step.value);
          step = iterator.next();
        }
        this.#sorted?.records.flush();
      });
    }
  }

  #queue(queueKey: number): Queue {
    let queue = this.#queues.get(queueKey);
    if (!queue) {
      const stated = parseJson<QueueRow>(this.#source.get([Table.QUEUE, queueKey])) ?? newQueueRow();
      const { backlog, delayed, dead } = newQueueRow();
      // A scan may find an outdated batch. Sent under its old number, it would be skipped by a once-only destination.
      const batches = this.#source.isExact ? stated.batches : [];
      const derived = {
        unadmitted: undefined,
        recent: undefined,
        index: undefined,
        keys: undefined,
        results: undefined,
        schedules: undefined,
        familyBytes: undefined,
      };
      const row = { ...stated, ...derived, backlog, delayed, dead, batches };
      queue = { stated, row, failures: new FailureCounts() };
      this.#queues.set(queueKey, queue);
    }
    return queue;
  }

  #carry(key: Key): void {
    if (key[0] === Table.QUEUE) this.#queue(key[1]);
    if (roleOf(key) === 'state') this.#carryState(key);
    if (roleOf(key) !== 'records') return;
    const queue = this.#queue(key[1]);
    const stale = this.#source.stale ? this.#source.stale.get(key.join()) : [];
    if (!stale) return;
    if (key[0] === Table.BLOCK) this.#carryBlock(key, queue, stale);
    else this.#carrySorted(key, queue, new Set(stale));
  }

  #carryState(key: Key): void {
    const row = this.#source.get(key);
    if (!row?.intact) return;
    if (key[0] === Table.RESULT) {
      const kept = parseKept(key[2], row.bytes);
      if (kept) new Results(this, key[1], this.#queue(key[1]).row).add(kept);
      return;
    }
    if (key[0] === Table.SCHEDULE) {
      const queue = this.#queue(key[1]);
      // A scan also finds schedules that were removed.
      const isGone = queue.stated.name !== null && (queue.stated.schedules?.gone.includes(key[2]) ?? true);
      if (!isGone) new Schedules(this, key[1], queue.row).put(JSON.parse(row.bytes.toString()), undefined);
      return;
    }
    this.rows.put(key, row.bytes);
    if (key[0] === Table.DEDUPE) this.#queue(key[1]).row.isUnlinked = true;
    if (key[0] === Table.FAMILY || key[0] === Table.CHILD_END) this.#row.doubtsFamilies = true;
    if (key[0] === Table.HISTORY) this.#row.historyBytes += row.bytes.length;
  }

  /** Records keep their addresses, which leases and batches refer to. */
  #carryBlock(key: Key, queue: Queue, stale: readonly number[]): void {
    const { backlog } = queue.row;
    const progress = this.#source.get(progressKey(key));
    const contents = parseRecordRow(key, this.#source.get(key), this.rows.salt);
    const block = new Block(key, contents, progress?.intact ? progress.bytes : undefined);
    block.offsets.forEach((offset, index) => {
      if (offset !== LOST) this.#noteTicket(ticketAt(block.region, offset));
      else if (block.states[index] !== RecordState.DONE) this.#lostCount++;
    });
    for (const index of stale) block.states[index] = RecordState.DONE;
    const packer = new BlockPacker();
    packer.add(block);
    const packed = packer.pack(this.nextSequence());
    if (!packed) return;
    writePacked(this.rows, packed);
    for (const offset of packed.offsets) this.#noteRecord(queue, packed.region, offset);
    if (packed.rank === PARKED_RANK) backlog.parkedCount = (backlog.parkedCount ?? 0) + packed.left.count;
    backlog.count += packed.left.count;
    backlog.bytes += packed.left.bytes;
    backlog.wasteBytes = (backlog.wasteBytes ?? 0) + packed.wasteBytes;
  }

  #carrySorted(key: Key, queue: Queue, stale: ReadonlySet<number>): void {
    const { row } = queue;
    const prefix = key.slice(0, 2);
    if (!this.#sorted || compareKeys(this.#sorted.prefix, prefix) !== 0) {
      this.#sorted?.records.flush();
      const orderOf = key[0] === Table.DELAYED ? wakeTimeOf : ticketAt;
      this.#sorted = { prefix, records: new SortedRecords(this, prefix, tallyIn(row, key[0]), orderOf) };
    }
    const { records } = this.#sorted;
    const { region, offsets } = parseRecordRow(key, this.#source.get(key), this.rows.salt);
    for (const [index, offset] of offsets.entries()) {
      if (offset === LOST) {
        this.#lostCount++;
        continue;
      }
      this.#noteTicket(ticketAt(region, offset));
      if (stale.has(index)) continue;
      records.add(region, offset, sizeAt(region, offset));
      this.#noteRecord(queue, region, offset);
    }
  }

  /** Groups, keys and families are left to the engine, which works them out from the messages. */
  #noteRecord({ row, failures }: Queue, region: Region, offset: number): void {
    failures.add(failureAt(region, offset));
    if (hasKeys(region, offset)) row.isUnlinked = true;
    if (hasKin(region, offset)) this.#row.doubtsFamilies = true;
  }

  #noteTicket(ticket: number): void {
    this.#row.ticket = Math.max(this.#row.ticket, ticket + 1);
  }
}
