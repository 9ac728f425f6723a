import type { Region } from '../base/region.js';
import { after, type Key, tallyOf } from './keys.js';
import { RecordBuffer } from './record-buffer.js';
import { LOST, parseRecordRow, type RecordRow, type WalContext } from './record-row.js';
import { PART_BYTES } from './row-format.js';
import { noteSortedGone, type SortedTally } from './tombstones.js';

/**
 * One queue's records that are out of line, sorted by a number: delayed ones by due time, dead ones by ticket.
 * Neighbours with the same number share a row. None is kept in memory.
 */
export class SortedRecords {
  readonly tally: SortedTally;
  readonly #context: WalContext;
  readonly #prefix: Key;
  #draft: RecordBuffer | undefined;
  #draftOrder = 0;
  #hasRemoved = false;

  constructor(context: WalContext, prefix: Key, tally: SortedTally) {
    this.#context = context;
    this.#prefix = prefix;
    this.tally = tally;
  }

  add(order: number, region: Region, offset: number, sizeBytes: number): void {
    this.#draft ??= new RecordBuffer();
    if (order !== this.#draftOrder || this.#draft.sizeBytes + sizeBytes > PART_BYTES) this.#writeDraft();
    this.#draftOrder = order;
    this.#draft.append(region, offset, sizeBytes);
    this.tally.count++;
    this.tally.bytes += sizeBytes;
  }

  /** The keys of up to `limit` rows from an order and sequence on, up to and including `lastOrder`. */
  keys(from: readonly number[], lastOrder: number, limit: number): Key[] {
    if (this.tally.count === 0) return [];
    this.#writeDraft();
    return this.#context.rows.keys([...this.#prefix, ...from], after([...this.#prefix, lastOrder]), limit);
  }

  read(key: Key): RecordRow {
    const { rows } = this.#context;
    return parseRecordRow(key, rows.getListed(key), rows.salt);
  }

  /** Removes a row, and hands each of its records to `visit`. */
  take(key: Key, visit: (region: Region, offset: number) => void): void {
    const { region, offsets, intact } = this.read(key);
    const { count, bytes } = tallyOf(key);
    this.#context.rows.remove(key, bytes);
    this.#hasRemoved = true;
    this.tally.count -= count;
    this.tally.bytes -= bytes;
    if (!intact) this.#context.damaged(key, region.bytes, offsets.filter((offset) => offset === LOST).length);
    for (const offset of offsets) if (offset !== LOST) visit(region, offset);
  }

  flush(): void {
    this.#writeDraft();
    this.#draft = undefined;
    if (this.#hasRemoved) noteSortedGone(this.#context, this.#prefix, this.tally);
    this.#hasRemoved = false;
  }

  /** Rebuilds the tally from the keys, after damage. */
  recount(): void {
    Object.assign(this.tally, { count: 0, bytes: 0 });
    for (const key of this.#context.rows.allKeys(this.#prefix)) {
      this.tally.count += tallyOf(key).count;
      this.tally.bytes += tallyOf(key).bytes;
    }
  }

  #writeDraft(): void {
    const draft = this.#draft;
    if (!draft?.count) return;
    const key = [...this.#prefix, this.#draftOrder, this.#context.nextSequence(), draft.count, draft.sizeBytes];
    this.#context.rows.put(key, draft.bytes);
    draft.clear();
  }
}
