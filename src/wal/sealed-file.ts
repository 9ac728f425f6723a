/** The open data file, with its seal, its allocated space and its ballast. Every change to it goes through here. */
import { rmSync } from 'node:fs';
import { join } from 'node:path';
import { dataPath } from '../folder/folder.js';
import { fileStamp, mayStampChangeOnClose } from '../platform/file-identity.js';
import { withFile } from '../platform/open-file.js';
import { CommitSyncer } from '../platform/sync.js';
import { Rows } from './rows.js';
import type { StoreRow } from './schema.js';
import type { Seal } from './seal.js';
import { Space, tryReserve } from './space.js';

/** Given up to make room for a compact copy on a disk that is quite full. */
export const BALLAST_BYTES = 2 ** 19;

export class SealedFile {
  readonly folder: string;
  readonly seal: Seal;
  readonly syncer: CommitSyncer;
  readonly rows: Rows;
  space: Space;
  /** The store's row, by which the file is bounded and its reserve is sized. */
  store: StoreRow | undefined;
  /** As of the last change. */
  sizeBytes = 0;
  /** Until this commit, rows are cut into single pages. */
  smallPartsUntilCommit = 0;

  constructor(folder: string, seal: Seal) {
    this.folder = folder;
    this.seal = seal;
    this.syncer = new CommitSyncer(dataPath(folder));
    this.rows = new Rows(dataPath(folder), seal.reading);
    try {
      this.space = new Space(dataPath(folder), this.rows);
    } catch (error) {
      this.rows.close();
      throw error;
    }
  }

  get maxBytes(): number {
    return this.store?.maxBytes ?? Infinity;
  }

  commit(work: () => void): void {
    this.rows.transact(work);
    if (this.rows.writeCount > 0) this.syncer.sync();
  }

  /** For work that may alter the file, which the seal must then describe anew. */
  change<Result>(work: () => Result): Result {
    return this.seal.guard(() => {
      try {
        return work();
      } finally {
        this.renewSeal();
      }
    });
  }

  renewSeal(): void {
    const stamp = this.space.stamp();
    this.sizeBytes = stamp.sizeBytes;
    this.seal.renew(stamp);
  }

  /** Grows the file if it has to. True if it then has room for so much, beside its reserve. */
  claimRoom(sizeBytes: number): boolean {
    return this.space.claim(sizeBytes, this.store) === 'adding';
  }

  /** The reserve first, and then the ballast. */
  stockUp(): void {
    if (this.claimRoom(1)) this.restoreBallast();
  }

  restoreBallast(): void {
    withFile(this.#ballastPath, 'grow', (fd) => tryReserve(fd, BALLAST_BYTES));
  }

  dropBallast(): void {
    rmSync(this.#ballastPath, { force: true });
  }

  /** Opens whichever file now has the name. `messageCount` is given if that has changed. */
  reopen(messageCount: number | undefined): void {
    this.rows.reopen();
    this.smallPartsUntilCommit = 0;
    const old = this.space;
    this.space = new Space(dataPath(this.folder), this.rows);
    this.seal.noteCommit(this.rows.measure().commit, messageCount);
    // On a full disk the new file's reserve has to come out of the old file, and now.
    if (this.claimRoom(1)) old.closeInBackground();
    else old.close();
    this.stockUp();
  }

  close(): void {
    this.rows.close();
    this.syncer.close();
    this.space.close();
    if (mayStampChangeOnClose) this.seal.renew(fileStamp(dataPath(this.folder)));
    this.seal.close();
  }

  get #ballastPath(): string {
    return join(this.folder, 'ballast');
  }
}
