import type { Region } from '../base/region.js';
import { expiresAt } from '../ring/envelope.js';
import { type Key, Table, tallyOf } from './keys.js';
import { RecordBuffer } from './record-buffer.js';
import type { WalContext } from './record-row.js';
import { PART_BYTES } from './row-format.js';

/** A trickle would make a block per commit, which drains slowly. Rewriting the last block is free up to a page. */
const EXTEND_MAX_BYTES = 3968;

type Draft = { readonly rank: number; readonly records: RecordBuffer; expiryAt: number };
type Written = Readonly<{ key: Key; expiryAt: number }>;

/** Packs one queue's new records into blocks, a stream of them for each rank. */
export class BlockWriter {
  readonly #context: WalContext;
  readonly #queueKey: number;
  readonly #onWrite: (key: Key, expiryAt: number) => void;
  readonly #drafts = new Map<number, Draft>();
  /** Each rank's last block, while it is small and nobody has read it. */
  readonly #extendable = new Map<number, Written>();
  #current: Draft | undefined;

  constructor(context: WalContext, queueKey: number, onWrite: (key: Key, expiryAt: number) => void) {
    this.#context = context;
    this.#queueKey = queueKey;
    this.#onWrite = onWrite;
  }

  append(rank: number, region: Region, offset: number, sizeBytes: number): void {
    const draft = this.#current?.rank === rank ? this.#current : this.#draft(rank);
    const expiryAt = expiresAt(region, offset);
    if (draft.records.sizeBytes + sizeBytes > PART_BYTES) this.#writeDraft(draft);
    if (sizeBytes > PART_BYTES) {
      this.#write(rank, region.bytes.subarray(offset, offset + sizeBytes), 1, expiryAt);
      return;
    }
    draft.records.append(region, offset, sizeBytes);
    if (expiryAt < draft.expiryAt) draft.expiryAt = expiryAt;
  }

  flush(): void {
    if (!this.#current) return;
    for (const draft of this.#drafts.values()) this.#writeDraft(draft);
    this.#drafts.clear();
    this.#current = undefined;
  }

  /** The block has been read, so it must stay as it is. */
  freeze(key: Key): void {
    if (this.#extendable.get(key[2])?.key[3] === key[3]) this.#extendable.delete(key[2]);
  }

  #draft(rank: number): Draft {
    this.#current = this.#drafts.get(rank) ?? { rank, records: new RecordBuffer(), expiryAt: Infinity };
    this.#drafts.set(rank, this.#current);
    return this.#current;
  }

  #writeDraft(draft: Draft): void {
    if (draft.records.count === 0) return;
    this.#write(draft.rank, draft.records.bytes, draft.records.count, draft.expiryAt);
    draft.records.clear();
    draft.expiryAt = Infinity;
  }

  #write(rank: number, records: Buffer, count: number, expiryAt: number): void {
    const { rows } = this.#context;
    const last = this.#extendable.get(rank);
    const row = last && tallyOf(last.key).bytes + records.length <= EXTEND_MAX_BYTES ? rows.get(last.key) : undefined;
    if (last && row?.intact) {
      rows.remove(last.key);
      if (last.expiryAt < Infinity) rows.remove(expiryKey(last.key, last.expiryAt));
      const joined = Buffer.concat([row.bytes, records]);
      this.#put(rank, last.key[3], joined, tallyOf(last.key).count + count, Math.min(last.expiryAt, expiryAt));
    } else {
      this.#put(rank, this.#context.nextSequence(), records, count, expiryAt);
    }
  }

  #put(rank: number, sequence: number, records: Buffer, count: number, expiryAt: number): void {
    const key = [Table.BLOCK, this.#queueKey, rank, sequence, count, records.length];
    this.#context.rows.put(key, records);
    if (expiryAt < Infinity) this.#context.rows.put(expiryKey(key, expiryAt), new Uint8Array());
    if (records.length < EXTEND_MAX_BYTES) this.#extendable.set(rank, { key, expiryAt });
    else this.#extendable.delete(rank);
    this.#onWrite(key, expiryAt);
  }
}

export function expiryKey([, queueKey, rank, sequence]: Key, expiryAt: number): Key {
  return [Table.EXPIRY, queueKey, expiryAt, rank, sequence];
}
