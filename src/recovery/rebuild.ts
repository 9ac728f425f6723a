/** Writes a sound data file from whatever can be read of a damaged one. Tallies and indexes are made afresh. */
import type { Region } from '../base/region.js';
import { saltOf } from '../folder/folder.js';
import { sizeAt, ticketAt } from '../ring/record.js';
import { Block, progressKey, RecordState } from '../wal/block.js';
import { expiryKey } from '../wal/block-writer.js';
import { holdsRecords, type Key, STORE_KEY, Table, type Tally } from '../wal/keys.js';
import { GAP, LOST, parseRecordRow } from '../wal/record-row.js';
import { parseJson, type Row } from '../wal/row-format.js';
import { Rows } from '../wal/rows.js';
import { messageCountOf, newQueueRow, newStoreRow, type QueueRow, type StoreRow, tallyIn } from '../wal/schema.js';
import { isGone } from '../wal/tombstones.js';

const COMMIT_BYTES = 16 * 2 ** 20;
/** More than the sequences and tickets that lost rows can have used. */
const LEAP = 2 ** 32;

export interface RowSource {
  /** The keys are exactly those of the last commit. If not, they include deleted rows and may lack live ones. */
  readonly isExact: boolean;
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

type Queue = Readonly<{ stated: QueueRow; row: QueueRow }>;

export function rebuild(source: RowSource, id: string, path: string): Rebuilt {
  const target = new Rows(path);
  target.salt = saltOf(id);
  try {
    return new Rebuilder(source, target, id).run();
  } finally {
    target.close();
  }
}

class Rebuilder {
  readonly #source: RowSource;
  readonly #target: Rows;
  readonly #row: StoreRow;
  readonly #hasSettings: boolean;
  readonly #queues = new Map<number, Queue>();
  #lostCount = 0;

  constructor(source: RowSource, target: Rows, id: string) {
    this.#source = source;
    this.#target = target;
    const row = parseJson<StoreRow>(source.get(STORE_KEY));
    this.#hasSettings = !!row;
    this.#row = row ?? newStoreRow(id);
  }

  run(): Rebuilt {
    const target = this.#target;
    const keys = this.#source.keys()[Symbol.iterator]();
    for (let step = keys.next(); !step.done; ) {
      target.transact(() => {
        for (; !step.done && target.writtenBytes < COMMIT_BYTES; step = keys.next()) this.#carry(step.value);
      });
    }
    let messageCount = 0;
    let missingCount = 0;
    if (!this.#source.isExact) {
      this.#row.sequence += LEAP;
      this.#row.ticket += LEAP;
    }
    target.transact(() => {
      target.putJson(STORE_KEY, this.#row);
      for (const [queueKey, { stated, row }] of this.#queues) {
        target.putJson([Table.QUEUE, queueKey], row);
        messageCount += messageCountOf(row);
        missingCount += Math.max(0, messageCountOf(stated) - messageCountOf(row));
      }
    });
    const lostCount = Math.max(this.#lostCount, missingCount);
    return { row: this.#row, hasSettings: this.#hasSettings, messageCount, lostCount };
  }

  #queue(queueKey: number): Queue {
    let queue = this.#queues.get(queueKey);
    if (!queue) {
      const stated = parseJson<QueueRow>(this.#source.get([Table.QUEUE, queueKey])) ?? newQueueRow();
      const { backlog, delayed, dead } = newQueueRow();
      // An outdated batch could borrow the number of one that a broker has seen, and be passed over.
      queue = {
        stated,
        row: { ...stated, backlog, delayed, dead, batches: this.#source.isExact ? stated.batches : [] },
      };
      this.#queues.set(queueKey, queue);
    }
    return queue;
  }

  #carry(key: Key): void {
    if (key[0] === Table.QUEUE) this.#queue(key[1]);
    if (key[0] === Table.HISTORY) {
      const history = this.#source.get(key);
      if (history?.intact) this.#target.put(key, history.bytes);
    }
    if (!holdsRecords(key)) return;
    const { stated, row } = this.#queue(key[1]);
    this.#row.sequence = Math.max(this.#row.sequence, key[3]);
    if (!this.#source.isExact && isGone(key, stated)) return;
    const left = key[0] === Table.BLOCK ? this.#carryBlock(key) : this.#carryShelved(key);
    tallyIn(row, key[0]).count += left.count;
    tallyIn(row, key[0]).bytes += left.bytes;
  }

  /** Records keep their indexes, which leases and batches refer to. */
  #carryBlock(key: Key): Tally {
    const progress = this.#source.get(progressKey(key));
    const parsed = parseRecordRow(key, this.#source.get(key), this.#target.salt);
    const block = new Block(key, parsed, progress?.intact ? progress.bytes : undefined);
    const { states, left } = block;
    Object.assign(left, { count: 0, bytes: 0 });
    const records = block.offsets.map((offset, index) => {
      const record = offset === LOST ? GAP : this.#record(block.region, offset);
      if (states[index] === RecordState.DONE) return record;
      if (offset === LOST) {
        states[index] = RecordState.DONE;
        this.#lostCount++;
      } else {
        left.count++;
        left.bytes += record.length;
      }
      return record;
    });
    if (left.count === 0) return left;
    this.#putRecords(key, records);
    block.expiryAt = block.firstExpiry(-Infinity);
    if (left.count < records.length) this.#target.put(progressKey(key), block.progress());
    if (block.expiryAt < Infinity) this.#target.put(expiryKey(key, block.expiryAt), new Uint8Array());
    return left;
  }

  #carryShelved(key: Key): Tally {
    const { region, offsets } = parseRecordRow(key, this.#source.get(key), this.#target.salt);
    const records = offsets.filter((offset) => offset !== LOST).map((offset) => this.#record(region, offset));
    this.#lostCount += offsets.length - records.length;
    return { count: records.length, bytes: records.length > 0 ? this.#putRecords(key, records) : 0 };
  }

  #record(region: Region, offset: number): Uint8Array {
    this.#row.ticket = Math.max(this.#row.ticket, ticketAt(region, offset) + 1);
    return region.bytes.subarray(offset, offset + sizeAt(region, offset));
  }

  #putRecords(key: Key, records: readonly Uint8Array[]): number {
    const bytes = Buffer.concat(records);
    this.#target.put([...key.slice(0, 4), records.length, bytes.length], bytes);
    return bytes.length;
  }
}
