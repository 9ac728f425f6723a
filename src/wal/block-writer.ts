import { Region } from '../base/region.js';
import { expiresAt } from '../ring/envelope.js';
import { sizeAt, ticketAt } from '../ring/record.js';
import { expiryKey } from './block.js';
import type { WalContext } from './context.js';
import { type Key, NO_VALUE, tallyOf } from './keys.js';
import { endsBefore, LARGE_ROW_BYTES, wasteOf } from './packing.js';
import { RecordBuffer } from './record-buffer.js';
import { PART_BYTES } from './row-format.js';
import { Table } from './tables.js';
import { rangeIn, type TicketIndex, type TicketRange } from './ticket-index.js';

/** Slow pushes would make a tiny block for each commit, so they are added to the last block until it fills a page. */
const EXTEND_MAX_BYTES = 3968;
const EMPTY = { expiryAt: Infinity, lowest: Infinity, highest: -Infinity };

/** Records that lie end to end, with rising tickets. A backlog takes only those without extras. */
export type RecordRun = { readonly region: Region; readonly start: number; end: number; count: number };

type OpenBlock = {
  readonly rank: number;
  readonly records: RecordBuffer;
  expiryAt: number;
  lowest: number;
  highest: number;
};
type Contents = Readonly<{ records: Buffer; count: number; expiryAt: number; range: TicketRange }>;
type OnWrite = (key: Key, expiryAt: number, addedWasteBytes: number) => void;
type Written = Readonly<{ key: Key; expiryAt: number }>;

/** Packs one queue's new records into blocks, a stream of them for each rank. */
export class BlockWriter {
  readonly #context: WalContext;
  readonly #queueKey: number;
  readonly #index: TicketIndex;
  readonly #onWrite: OnWrite;
  readonly #openBlocks = new Map<number, OpenBlock>();
  /** Each rank's last block, while it is small and nobody has read it. */
  readonly #extendable = new Map<number, Written>();
  #current: OpenBlock | undefined;

  constructor(context: WalContext, queueKey: number, index: TicketIndex, onWrite: OnWrite) {
    this.#index = index;
    this.#context = context;
    this.#queueKey = queueKey;
    this.#onWrite = onWrite;
  }

  append(rank: number, region: Region, offset: number, sizeBytes: number): void {
    const block = this.#current?.rank === rank ? this.#current : this.#openBlock(rank);
    const expiryAt = expiresAt(region, offset);
    const ticket = ticketAt(region, offset);
    if (endsBefore(block.records.sizeBytes, sizeBytes)) this.#writeBlock(block);
    if (sizeBytes > LARGE_ROW_BYTES) {
      this.#write(rank, {
        records: region.view(offset, offset + sizeBytes),
        count: 1,
        expiryAt,
        range: [ticket, ticket],
      });
      return;
    }
    block.records.append(region, offset, sizeBytes);
    if (expiryAt < block.expiryAt) block.expiryAt = expiryAt;
    if (ticket < block.lowest) block.lowest = ticket;
    if (ticket > block.highest) block.highest = ticket;
  }

  appendAll(rank: number, { region, start, end }: RecordRun): void {
    for (let offset = start; offset < end; ) {
      this.append(rank, region, offset, sizeAt(region, offset));
      offset += sizeAt(region, offset);
      // No row ends within its first part, so as many as fit there go in at once.
      const block = this.#current as OpenBlock;
      const [from, limit] = [offset, Math.min(end, offset + PART_BYTES - block.records.sizeBytes)];
      let count = 0;
      let last = offset;
      for (; offset < limit && offset + sizeAt(region, offset) <= limit; count++) {
        last = offset;
        offset += sizeAt(region, offset);
      }
      if (count === 0) continue;
      block.records.append(region, from, offset - from, count);
      block.lowest = Math.min(block.lowest, ticketAt(region, from));
      block.highest = Math.max(block.highest, ticketAt(region, last));
    }
  }

  flush(): void {
    if (!this.#current) return;
    for (const block of this.#openBlocks.values()) this.#writeBlock(block);
    this.#openBlocks.clear();
    this.#current = undefined;
  }

  /** The block has been read, so it must stay as it is. */
  freeze(key: Key): void {
    if (this.#extendable.get(key[2])?.key[3] === key[3]) this.#extendable.delete(key[2]);
  }

  #openBlock(rank: number): OpenBlock {
    this.#current = this.#openBlocks.get(rank) ?? { rank, records: new RecordBuffer(), ...EMPTY };
    this.#openBlocks.set(rank, this.#current);
    return this.#current;
  }

  #writeBlock(block: OpenBlock): void {
    const { rank, records, expiryAt, lowest, highest } = block;
    if (records.count === 0) return;
    this.#write(rank, { records: records.bytes, count: records.count, expiryAt, range: [lowest, highest] });
    records.clear();
    Object.assign(block, EMPTY);
  }

  #write(rank: number, contents: Contents): void {
    const { records, count, expiryAt, range } = contents;
    const { rows } = this.#context;
    const last = this.#extendable.get(rank);
    const row = last && tallyOf(last.key).bytes + records.length <= EXTEND_MAX_BYTES ? rows.get(last.key) : undefined;
    if (!last || !row?.intact) {
      this.#put(rank, this.#context.nextSequence(), contents, 0);
      return;
    }
    const lastRange = rangeIn(Region.of(row.bytes), 0, row.bytes.length);
    rows.remove(last.key);
    this.#index.remove(last.key, lastRange);
    if (last.expiryAt < Infinity) rows.remove(expiryKey(last.key, last.expiryAt));
    const joined: Contents = {
      records: Buffer.concat([row.bytes, records]),
      count: tallyOf(last.key).count + count,
      expiryAt: Math.min(last.expiryAt, expiryAt),
      range: [Math.min(lastRange[0], range[0]), Math.max(lastRange[1], range[1])],
    };
    this.#put(rank, last.key[3], joined, wasteOf(row.bytes.length));
  }

  #put(rank: number, sequence: number, { records, count, expiryAt, range }: Contents, oldWasteBytes: number): void {
    const key = [Table.BLOCK, this.#queueKey, rank, sequence, count, records.length];
    this.#context.rows.put(key, records);
    this.#index.add(key, range);
    if (expiryAt < Infinity) this.#context.rows.put(expiryKey(key, expiryAt), NO_VALUE);
    if (records.length < EXTEND_MAX_BYTES) this.#extendable.set(rank, { key, expiryAt });
    else this.#extendable.delete(rank);
    this.#onWrite(key, expiryAt, wasteOf(records.length) - oldWasteBytes);
  }
}
