/**
 * Finds rows in the bytes of a data file that LMDB cannot read. It searches free pages too, so it also finds deleted
 * rows.
 */
import { closeSync, existsSync, openSync, readSync } from 'node:fs';
import { Region } from '../base/region.js';
import { compareKeys, holdsRecords, type Key } from '../wal/keys.js';
import {
  joinParts,
  type Part,
  ROW_MAGIC,
  type Row,
  readValue,
  statedSize,
  VALUE_MAX_BYTES,
} from '../wal/row-format.js';
import { Table } from '../wal/tables.js';

const CHUNK_BYTES = 4 * 2 ** 20;
const MAGIC_BYTES = Buffer.from(Int32Array.of(ROW_MAGIC).buffer);

type Sighting = Readonly<{ key: Key; commit: number; write: number; position: number; sizeBytes: number }>;

/** A block that grows keeps its rank and sequence, and changes the rest of its key. */
function nameOf(key: Key): string {
  return (key[0] === Table.BLOCK ? key.slice(0, 4) : key).join();
}

/** Every intact value, with its position in the file. A missing file has none. */
export function* valuesIn(path: string, salt: number): Generator<[part: Part, position: number, sizeBytes: number]> {
  if (!existsSync(path)) return;
  const fd = openSync(path, 'r');
  const buffer = Buffer.allocUnsafe(CHUNK_BYTES + VALUE_MAX_BYTES);
  try {
    for (let start = 0, from = 0; ; start += CHUNK_BYTES, from = Math.max(0, from - CHUNK_BYTES)) {
      const chunk = buffer.subarray(0, readSync(fd, buffer, 0, buffer.length, start));
      if (chunk.length === 0) return;
      for (let at = chunk.indexOf(MAGIC_BYTES, from); at >= 0 && at < CHUNK_BYTES; ) {
        const sizeBytes = Math.min(statedSize(chunk, at), VALUE_MAX_BYTES);
        const part = readValue(Region.of(chunk.subarray(at, at + sizeBytes)), salt);
        if (part) yield [part, start + at, sizeBytes];
        from = at + (part ? sizeBytes : 1);
        at = chunk.indexOf(MAGIC_BYTES, from);
      }
    }
  } finally {
    closeSync(fd);
  }
}

/** The newest version of every row that `accepts`. Only their places are held in memory. */
export class Scan {
  readonly #fd: number | undefined;
  readonly #salt: number;
  readonly #newest = new Map<string, Sighting>();

  constructor(path: string, salt: number, accepts: (part: Part) => boolean) {
    this.#salt = salt;
    for (const [part, position, sizeBytes] of valuesIn(path, salt)) {
      const { key, commit, write } = part;
      const known = this.#newest.get(nameOf(key));
      const isNewer = !known || (commit - known.commit || write - known.write) > 0;
      if (isNewer && accepts(part)) this.#newest.set(nameOf(key), { key, commit, write, position, sizeBytes });
    }
    if (this.#newest.size > 0) this.#fd = openSync(path, 'r');
  }

  keys(): Key[] {
    return Array.from(this.#newest.values(), ({ key }) => key).sort(compareKeys);
  }

  /** Orders two keys that the scan found, the one written later first. */
  compareAge(left: Key, right: Key): number {
    const [first, second] = [left, right].map((key) => this.#newest.get(nameOf(key)) as Sighting);
    return second.commit - first.commit || second.write - first.write;
  }

  get(key: Key): Row | undefined {
    const commit = this.#newest.get(nameOf(key))?.commit;
    return joinParts(key, (partKey) => {
      const sighting = this.#newest.get(nameOf(partKey));
      // A compaction copies a row's parts in several commits. Records never change under their key, but other rows do.
      if (!sighting || (sighting.commit !== commit && !holdsRecords(key))) return undefined;
      const value = Region.allocate(sighting.sizeBytes);
      readSync(this.#fd as number, value.bytes, 0, sighting.sizeBytes, sighting.position);
      const part = readValue(value, this.#salt);
      return part && { bytes: part.bytes, rowBytes: part.rowBytes, intact: true };
    });
  }

  close(): void {
    if (this.#fd !== undefined) closeSync(this.#fd);
  }
}
