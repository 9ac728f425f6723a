/**
 * The seal: how the last engine left the data file, and what it was doing. It tells the next one whether the file can
 * be opened without a check. It is mapped, so it costs no write and outlives a crash; it is never synced, since a stale or
 * missing seal only means a check.
 *
 *   | mapped-file header | inside: i32 | reading: i32 | damaged: i32 | commits: i32 | deaths: i32 | scrubbed: i32 |
 *   | file number: f64 | size: f64 | mtime in ms: f64 | commit: f64 | messages: f64 |
 */
import { join } from 'node:path';
import type { FileStamp } from '../platform/file-identity.js';
import { FIRST_FREE_INDEX, MappedFile, PAGE_BYTES, readHeader } from '../ring/mapped-file.js';

const MAGIC = 0x4c535053; // "SPSL"
const [INSIDE, READING, DAMAGED, COMMITS, DEATHS, SCRUBBED] = [0, 1, 2, 3, 4, 5].map(
  (index) => FIRST_FREE_INDEX + index,
);
const FIELDS_OFFSET = 40;
const FIELD_COUNT = 5;
/** After so many commits, an engine's death no longer counts as a repeat of the one before. */
const SETTLED_COMMITS = 10;

export interface SealState extends FileStamp {
  readonly commit: number;
  readonly messageCount: number;
  /** How many engines in a row have died while using the file, without getting anywhere in between. */
  readonly deathCount: number;
  readonly diedReading: boolean;
  /** An engine met damage, and left the file to be replaced. */
  readonly hasMetDamage: boolean;
}

export function sealPath(folder: string): string {
  return join(folder, 'data.seal');
}

export function readSeal(folder: string): SealState | undefined {
  const words = readHeader(sealPath(folder), MAGIC);
  if (!words) return undefined;
  const [fileNumber, sizeBytes, modifiedAtMs, commit, messageCount] = new Float64Array(
    words.buffer,
    FIELDS_OFFSET,
    FIELD_COUNT,
  );
  const earlierDeaths = words[COMMITS] < SETTLED_COMMITS ? words[DEATHS] : 0;
  return {
    fileNumber,
    sizeBytes,
    modifiedAtMs,
    commit,
    messageCount,
    deathCount: words[INSIDE] ? earlierDeaths + 1 : 0,
    diedReading: words[INSIDE] !== 0 && words[READING] !== 0,
    hasMetDamage: words[DAMAGED] !== 0,
  };
}

export class Seal {
  /** `Rows` sets this while LMDB reads, so that a death shows whether reading caused it. */
  readonly reading: Int32Array;
  /** The last engine stopped with nothing in the file for a scrub to remove. Believe it only if the seal matches. */
  readonly wasScrubbed: boolean;
  readonly #file: MappedFile;
  readonly #words: Int32Array;
  readonly #fields: Float64Array;

  /** Only with the folder's lock, once the data file has been found or made sound. */
  constructor(folder: string, deathCount: number) {
    this.#file = new MappedFile(sealPath(folder), PAGE_BYTES);
    this.#words = this.#file.header;
    this.#fields = new Float64Array(this.#file.buffer, FIELDS_OFFSET, FIELD_COUNT);
    this.reading = this.#words.subarray(READING, READING + 1);
    if (this.#words[0] !== MAGIC) this.#fields.fill(0);
    this.wasScrubbed = this.#words[SCRUBBED] === 1;
    this.#words.fill(0, INSIDE, SCRUBBED + 1);
    this.#words[DEATHS] = deathCount;
    this.#file.writeMagic(MAGIC);
  }

  /** Whatever touches the data file runs in here, and calls `renew` before it ends if it has written. */
  guard<Result>(work: () => Result): Result {
    this.#words[INSIDE] = 1;
    try {
      return work();
    } finally {
      this.#words[READING] = 0;
      this.#words[INSIDE] = 0;
    }
  }

  renew({ fileNumber, sizeBytes, modifiedAtMs }: FileStamp): void {
    this.#fields[0] = fileNumber;
    this.#fields[1] = sizeBytes;
    this.#fields[2] = modifiedAtMs;
  }

  noteCommit(commit: number, messageCount: number = this.#fields[4]): void {
    this.#fields[3] = commit;
    this.#fields[4] = messageCount;
    if (this.#words[COMMITS] < SETTLED_COMMITS) this.#words[COMMITS]++;
  }

  noteScrubbed(): void {
    this.#words[SCRUBBED] = 1;
  }

  noteDamage(): void {
    this.#words[DAMAGED] = 1;
  }

  close(): void {
    this.#file.close();
  }
}
