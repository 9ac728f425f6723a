/** Replaces the data file by a copy: to shrink it after a drain, to scrub it, or to empty it. Only between transactions. */
import { existsSync } from 'node:fs';
import { ignoringErrors, type PlainError } from '../base/errors.js';
import { freeDiskBytes } from '../platform/reserve.js';
import { canReplaceOpenFiles } from '../platform/sync.js';
import { Compaction, CompactionPolicy, type FileUsage, isMostlyEmpty, mayCopy } from './compaction.js';
import { dataLimitOf } from './disk-bound.js';
import { describeFault, noRoomForCopy } from './faults.js';
import { Rows } from './rows.js';
import { BALLAST_BYTES, type SealedFile } from './sealed-file.js';
import { createTempFile, installTempFile, removeTempFile, tempPath } from './temp-file.js';

const LOOK_EVERY_MS = 500;
/** A stop waits for a compaction only if it copies no more than this. */
const STOP_COPY_BYTES = 8 * 2 ** 20;

type OnFailure = (error: unknown) => void;

export class Copier {
  readonly #file: SealedFile;
  readonly #policy = new CompactionPolicy();
  #compaction: Compaction | undefined;
  /** The compaction is `rewrite`'s, so no policy ends it. */
  #isRewriting = false;
  /** What turns have written since the compaction's last step. */
  #addedBytes = 0;
  #lookAtMs = 0;

  constructor(file: SealedFile) {
    this.#file = file;
  }

  /** Whether a copy is quick enough for a stop. */
  get isSmall(): boolean {
    return this.#file.rows.measure().liveBytes <= STOP_COPY_BYTES;
  }

  noteCommit(writtenBytes: number): void {
    if (this.#compaction) this.#addedBytes += writtenBytes;
  }

  /** One step of shrinking the file, if that is due. True while there is more to do at once. */
  shrink(steadyMs: number): boolean {
    if (this.#isRewriting) return false;
    if (steadyMs >= this.#lookAtMs) {
      this.#lookAtMs = steadyMs + LOOK_EVERY_MS;
      const usage = this.#usage();
      if (!this.#compaction && this.#policy.isDue(usage, steadyMs)) return this.#compact();
      if (this.#compaction && !mayCopy(usage)) this.#discardCopy();
    }
    return this.#compaction !== undefined && this.#compact();
  }

  shrinkIfQuick(): void {
    if (isMostlyEmpty(this.#usage()) && this.isSmall) while (this.#compact());
  }

  /** One step towards a file that holds nothing but its rows. Returns whether there is more to do, or why it has failed. */
  rewrite(): boolean | PlainError {
    const { folder, rows } = this.#file;
    if (!this.#isRewriting) {
      this.abandon(); // It may hold rows that have since been deleted.
      const { liveBytes } = rows.measure();
      // Finding that out by filling the disk would have pushes refused.
      if (liveBytes > freeDiskBytes(folder) + BALLAST_BYTES) return noRoomForCopy(folder, liveBytes);
      this.#isRewriting = true;
    }
    let fault: PlainError | undefined;
    const hasMore = this.#compact((error) => {
      fault = describeFault(folder, error);
    });
    this.#isRewriting = hasMore;
    return fault ?? hasMore;
  }

  abandon(): void {
    if (this.#compaction) this.#discardCopy();
  }

  /** Puts a file that holds no message in this one's place. If it throws, either may be there. */
  replaceWithEmpty(write: (target: Rows) => void): void {
    const file = this.#file;
    file.change(() => {
      this.abandon();
      file.dropBallast();
      try {
        const target = new Rows(createTempFile(file.folder));
        target.salt = file.rows.salt;
        try {
          file.rows.transact(() => target.transact(() => write(target)));
        } finally {
          target.close();
        }
      } catch (error) {
        this.#discardCopy();
        throw error;
      }
      this.#adoptCopy((error) => {
        throw error;
      }, 0);
    });
  }

  #usage(): FileUsage {
    const { rows, space, maxBytes } = this.#file;
    const { liveBytes } = rows.measure();
    return { fileBytes: space.stamp().sizeBytes, liveBytes, limitBytes: dataLimitOf(maxBytes) };
  }

  /** One step. A copy that fails costs nothing, and is tried again later. */
  #compact(onFailure: OnFailure = () => {}): boolean {
    const file = this.#file;
    const addedBytes = this.#addedBytes;
    this.#addedBytes = 0;
    return file.change(() => {
      try {
        if (!this.#compaction) file.dropBallast();
        this.#compaction ??= new Compaction(file.folder, file.rows);
        if (!this.#compaction.step(addedBytes)) return true;
      } catch (error) {
        onFailure(error);
        this.#discardCopy();
        return false;
      }
      this.#compaction.close();
      this.#compaction = undefined;
      this.#adoptCopy(onFailure);
      return false;
    });
  }

  #adoptCopy(onFailure: OnFailure, messageCount?: number): void {
    const file = this.#file;
    file.syncer.close();
    if (canReplaceOpenFiles) installTempFile(file.folder);
    else this.#installWhileClosed(onFailure);
    file.reopen(messageCount);
  }

  #installWhileClosed(onFailure: OnFailure): void {
    const { folder, rows, space } = this.#file;
    rows.close();
    space.close();
    try {
      installTempFile(folder);
    } catch (error) {
      if (!existsSync(tempPath(folder))) throw error;
      onFailure(error);
      this.#discardCopy(); // Another program, such as a backup, has the file open.
    }
  }

  #discardCopy(): void {
    this.#compaction?.close();
    this.#compaction = undefined;
    this.#isRewriting = false;
    removeTempFile(this.#file.folder);
    // Whatever stopped the copy may stop this too. It is tried again after the next.
    ignoringErrors(() => this.#file.restoreBallast());
  }
}
