/** LMDB never shrinks its file. So a file that is mostly empty is copied, a step between turns, and replaced. */
import { compareKeys, FIRST_KEY, type Key, next } from './keys.js';
import { Rows } from './rows.js';
import { createTempFile } from './temp-file.js';

const STEP_BYTES = 2 * 2 ** 20;
const WORTHWHILE_BYTES = 16 * 2 ** 20;
const HOLD_FIRST_MS = 3000;
const HOLD_MAX_MS = 600_000;

export type FileUsage = Readonly<{ fileBytes: number; liveBytes: number; limitBytes: number }>;

/** Whether the file and a copy of it are within the limit together. A lower `maxBytes` may have left the file beyond it. */
export function mayCopy({ fileBytes, liveBytes, limitBytes }: FileUsage): boolean {
  return (
    liveBytes <= fileBytes / 2 && (fileBytes > limitBytes || fileBytes + 1.5 * liveBytes + STEP_BYTES <= limitBytes)
  );
}

export function isMostlyEmpty(usage: FileUsage): boolean {
  const { fileBytes, liveBytes, limitBytes } = usage;
  const isWorthwhile = liveBytes <= fileBytes / 4 && fileBytes - liveBytes >= WORTHWHILE_BYTES;
  return (isWorthwhile || fileBytes > limitBytes) && mayCopy(usage);
}

/**
 * A file must stay mostly empty for a while first. The wait doubles with each compaction, unless the last was long ago.
 * It begins again while the contents drain quickly, since their copy would soon be deleted too.
 */
export class CompactionPolicy {
  #holdMs = HOLD_FIRST_MS;
  #emptySinceMs: number | undefined;
  #liveThenBytes = 0;
  #lastAtMs = -Infinity;

  isDue(usage: FileUsage, nowMs: number): boolean {
    if (usage.liveBytes < this.#liveThenBytes - WORTHWHILE_BYTES) this.#emptySinceMs = undefined;
    if (this.#emptySinceMs === undefined) this.#liveThenBytes = usage.liveBytes;
    this.#emptySinceMs = isMostlyEmpty(usage) ? (this.#emptySinceMs ?? nowMs) : undefined;
    if (nowMs - this.#lastAtMs > 4 * HOLD_MAX_MS) this.#holdMs = HOLD_FIRST_MS;
    if (this.#emptySinceMs === undefined || nowMs - this.#emptySinceMs < this.#holdMs) return false;
    this.#holdMs = Math.min(HOLD_MAX_MS, this.#holdMs * 2);
    this.#emptySinceMs = undefined;
    this.#lastAtMs = nowMs;
    return true;
  }
}

/** Copies rows into a temporary file while they keep changing. */
export class Compaction {
  readonly #source: Rows;
  readonly #copy: Rows;
  readonly #changed = new Map<string, Key>();
  /** Every key below this has been copied. */
  #from = FIRST_KEY;

  constructor(folder: string, source: Rows) {
    this.#source = source;
    this.#copy = new Rows(createTempFile(folder));
    this.#copy.salt = source.salt;
    source.changed = this.#changed;
  }

  /**
   * Between the source's transactions. True once the copy equals the source. The source has grown by up to `addedBytes`
   * since the last step, which this one copies on top, or it might never catch up.
   */
  step(addedBytes: number): boolean {
    let isDone = false;
    this.#source.transact(() =>
      this.#copy.transact(() => {
        for (const key of this.#changed.values()) {
          if (compareKeys(key, this.#from) < 0) this.#copy.copyPart(this.#source, key);
        }
        isDone = this.#copyMore(this.#copy.writtenBytes + STEP_BYTES + addedBytes);
      }),
    );
    this.#changed.clear();
    return isDone;
  }

  close(): void {
    this.#source.changed = undefined;
    this.#copy.close();
  }

  #copyMore(untilBytes: number): boolean {
    for (const key of this.#source.keysFrom(this.#from)) {
      if (this.#copy.writtenBytes >= untilBytes) return false;
      this.#copy.copyPart(this.#source, key);
      this.#from = next(key);
    }
    return true;
  }
}
