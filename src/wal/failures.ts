/**
 * The errors of one queue's dead letters and retries. Thousands tend to share an error, and errors that differ in their
 * message tend to share a stack, so each is stored once, with a count of its users. A record's `failure` is then:
 *
 *   | failedAt: u48 | the error's hash: u48, or 0 if it was not kept |     as 16 characters of base64
 *
 * In format 1 it was the whole `Failure` with `failedAt`, as JSON.
 */
import { createHash } from 'node:crypto';
import type { Failure } from '../base/failure.js';
import type { WalContext } from './context.js';
import { after, type Key } from './keys.js';
import type { Rows } from './rows.js';
import { messageCountOf, type QueueRow } from './schema.js';
import { Table } from './tables.js';

const FIELD_BYTES = 6;
/** About what a row takes beyond its text. */
const ROW_BYTES = 128;

const NOT_KEPT: Failure = {
  name: 'ErrorNotKept',
  message: 'There was no room for the text of this error. Purge or retry dead letters, or raise maxBytes.',
};

/** A stack, or an error as JSON. An error's stack is kept without the message, which belongs at `messageAt`. */
type Text = { readonly text: string; readonly stack?: number; readonly messageAt?: number };
export type FailureRow = Text & { count: number };
type Entry = { row: FailureRow | undefined; readonly storedBytes: number; isChanged: boolean };

function failureBytesOf({ text }: Text): number {
  return Buffer.byteLength(text) + ROW_BYTES;
}

/** What a queue's FAILURE rows count for, by reading them. */
export function failureBytesIn(rows: Rows, queueKey: number): number {
  let sizeBytes = 0;
  for (const key of rows.allKeys([Table.FAILURE, queueKey])) {
    const row = rows.getJson<FailureRow>(key);
    if (row) sizeBytes += failureBytesOf(row);
  }
  return sizeBytes;
}

function hashOf({ text, stack, messageAt }: Text): number {
  return createHash('sha256').update(`${stack} ${messageAt} ${text}`).digest().readUIntLE(0, FIELD_BYTES) || 1;
}

function isSame(left: Failure, right: Failure): boolean {
  return (
    left.message === right.message && left.stack === right.stack && left.name === right.name && left.code === right.code
  );
}

export function parseReference(stored: string): { failedAt: number; hash: number } {
  if (stored.startsWith('{')) return { failedAt: JSON.parse(stored).failedAt, hash: 0 };
  const bytes = Buffer.from(stored, 'base64');
  if (bytes.length === 0) return { failedAt: 0, hash: 0 };
  return { failedAt: bytes.readUIntLE(0, FIELD_BYTES), hash: bytes.readUIntLE(FIELD_BYTES, FIELD_BYTES) };
}

export function failedAtOf(stored: string): number {
  return parseReference(stored).failedAt;
}

export class Failures {
  readonly #context: WalContext;
  readonly #prefix: Key;
  readonly #queue: QueueRow;
  /** What this turn has read or changed. */
  readonly #entries = new Map<number, Entry>();
  /** Failures come in runs, and comparing is cheaper than hashing. */
  #last: Readonly<{ failure: Failure; hash: number }> | undefined;

  constructor(context: WalContext, queueKey: number, queue: QueueRow) {
    this.#context = context;
    this.#prefix = [Table.FAILURE, queueKey];
    this.#queue = queue;
  }

  /** What the record stores. Text that is new is kept only as far as `roomBytes` goes, the message first. */
  add(failure: Failure, failedAt: number, roomBytes: number): string {
    const last = this.#last;
    const known = last && isSame(last.failure, failure) ? this.#entry(last.hash).row : undefined;
    const hash = last && known ? this.#refer(last.hash, known) : this.#store(failure, roomBytes);
    this.#last = { failure, hash };
    const reference = Buffer.allocUnsafe(2 * FIELD_BYTES);
    reference.writeUIntLE(failedAt, 0, FIELD_BYTES);
    reference.writeUIntLE(hash, FIELD_BYTES, FIELD_BYTES);
    return reference.toString('base64');
  }

  /** The `Failure` with `failedAt`, as JSON. */
  expand(stored: string): string {
    if (stored.startsWith('{')) return stored;
    const { failedAt, hash } = parseReference(stored);
    const row = this.#entry(hash).row;
    const failure: Failure = row ? JSON.parse(row.text) : { ...NOT_KEPT };
    const frames = row?.stack === undefined ? undefined : this.#entry(row.stack).row?.text;
    const at = row?.messageAt ?? -1;
    if (frames !== undefined)
      failure.stack = at < 0 ? frames : frames.slice(0, at) + failure.message + frames.slice(at);
    return JSON.stringify({ ...failure, failedAt });
  }

  /** For a record that has left, or has a new error. */
  release(stored: string): void {
    this.#release(parseReference(stored).hash);
  }

  flush(): void {
    const { rows } = this.#context;
    for (const [hash, { row, storedBytes, isChanged }] of this.#entries) {
      if (!isChanged) continue;
      if (row) rows.replace([...this.#prefix, hash], Buffer.from(JSON.stringify(row)), storedBytes);
      else rows.remove([...this.#prefix, hash], storedBytes);
    }
    this.#entries.clear();
    this.#last = undefined;
    if (messageCountOf(this.#queue) > 0 || this.#queue.failureBytes === undefined) return;
    // Only damage leaves any.
    for (const key of rows.keys(this.#prefix, after(this.#prefix), Infinity))
      rows.remove(key, rows.get(key)?.bytes.length);
    this.#queue.failureBytes = undefined;
  }

  #store({ stack, ...error }: Failure, roomBytes: number): number {
    const bare: Text = { text: JSON.stringify(error) };
    if (stack !== undefined) {
      const messageAt = stack.indexOf(error.message);
      const text = messageAt < 0 ? stack : stack.slice(0, messageAt) + stack.slice(messageAt + error.message.length);
      const whole = { ...bare, stack: this.#find({ text }), messageAt };
      const hash = this.#find(whole);
      if (this.#entry(hash).row) return this.#refer(hash, whole);
      if (failureBytesOf(whole) + (this.#entry(whole.stack).row ? 0 : failureBytesOf({ text })) <= roomBytes) {
        this.#refer(whole.stack, { text });
        return this.#refer(hash, whole);
      }
    }
    const hash = this.#find(bare);
    return this.#entry(hash).row || failureBytesOf(bare) <= roomBytes ? this.#refer(hash, bare) : 0;
  }

  /** The hash under which a text is stored, or would be. */
  #find(text: Text): number {
    for (let hash = hashOf(text); ; hash++) {
      const { row } = this.#entry(hash);
      if (!row || (row.text === text.text && row.stack === text.stack && row.messageAt === text.messageAt)) return hash;
    }
  }

  #entry(hash: number): Entry {
    let entry = this.#entries.get(hash);
    if (!entry) {
      const stored = this.#context.rows.get([...this.#prefix, hash]);
      const row = stored?.intact ? JSON.parse(stored.bytes.toString()) : undefined;
      entry = { row, storedBytes: stored?.bytes.length ?? 0, isChanged: false };
      this.#entries.set(hash, entry);
    }
    return entry;
  }

  #refer(hash: number, text: Text): number {
    const entry = this.#entry(hash);
    if (!entry.row) this.#count(failureBytesOf(text));
    entry.row ??= { ...text, count: 0 };
    entry.row.count++;
    entry.isChanged = true;
    return hash;
  }

  #release(hash: number): void {
    const entry = this.#entry(hash);
    const { row } = entry;
    if (!row) return;
    entry.isChanged = true;
    if (--row.count > 0) return;
    entry.row = undefined;
    this.#count(-failureBytesOf(row));
    if (row.stack !== undefined) this.#release(row.stack);
  }

  #count(sizeBytes: number): void {
    this.#queue.failureBytes = Math.max(0, (this.#queue.failureBytes ?? 0) + sizeBytes);
  }
}
