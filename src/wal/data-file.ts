/** The data file as the engine sees it: kept from filling its disk, and shrunk after a drain. */
import { existsSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { fromPlainError, ignoringErrors, messageOf, type PlainError, SpillwayError } from '../base/errors.js';
import { FORMAT_VERSION, refuseNewerFormat } from '../base/format.js';
import { dataPath, readIdentity, saltOf, writeIdentity } from '../folder/folder.js';
import { isFileTooLarge } from '../platform/errno.js';
import { fileStamp, mayStampChangeOnClose } from '../platform/file-identity.js';
import { withFile } from '../platform/open-file.js';
import { freeDiskBytes } from '../platform/reserve.js';
import { CommitSyncer, canReplaceOpenFiles } from '../platform/sync.js';
import { Compaction, CompactionPolicy, type FileUsage, isMostlyEmpty, mayCopy } from './compaction.js';
import { dataLimitOf, isWorthMeasuring, RESERVE_BYTES, turnBytesOf } from './disk-bound.js';
import { describeFault, diskFull, isFromLmdb, mayMeanFull, meansDamage, noRoomForCopy } from './faults.js';
import { STORE_KEY } from './keys.js';
import { migrateStep } from './migration.js';
import { Rows } from './rows.js';
import {
  messageCountIn,
  messageCountOf,
  newQueueRow,
  newStoreId,
  newStoreRow,
  type QueueRow,
  type StoreRow,
} from './schema.js';
import type { Seal } from './seal.js';
import { AMPLE_ROOM, RELIEF_BYTES, type Room, Space, tryReserve } from './space.js';
import { Table } from './tables.js';
import { createTempFile, installTempFile, removeTempFile, tempPath } from './temp-file.js';

/** Given up to make room for a compact copy on a disk that is quite full. */
const BALLAST_BYTES = 2 ** 19;
const LOOK_EVERY_MS = 500;
/** So many commits use single pages once a row has not fitted. By then, moved rows have left larger gaps. */
const SMALL_PART_COMMITS = 8;
const COUNTED_QUEUES_MAX = 100;
/** A stop waits for a compaction only if it copies no more than this. */
const STOP_COPY_BYTES = 8 * 2 ** 20;

export class DataFile {
  readonly rows: Rows;
  readonly #folder: string;
  readonly #seal: Seal;
  readonly #policy = new CompactionPolicy();
  readonly #syncer: CommitSyncer;
  #space: Space;
  #compaction: Compaction | undefined;
  /** The compaction is `rewrite`'s, so no policy ends it. */
  #isRewriting = false;
  /** What turns have written since the compaction's last step. */
  #addedBytes = 0;
  #lookAtMs = 0;
  #reliefLookAtMs = 0;
  #store: StoreRow | undefined;
  /** What the current turn was sized for. */
  #room = AMPLE_ROOM;
  #fileBytes = 0;
  #smallPartsUntilCommit = 0;

  constructor(folder: string, seal: Seal) {
    this.#folder = folder;
    this.#seal = seal;
    this.#syncer = new CommitSyncer(dataPath(folder));
    this.rows = new Rows(dataPath(folder), seal.reading);
    try {
      this.#space = new Space(dataPath(folder), this.rows);
    } catch (error) {
      this.rows.close();
      throw error;
    }
  }

  /** Before the first transaction. A file that was not checked must hold the messages that its seal counted. */
  start(expectedCount: number | undefined): void {
    this.rows.hasChangedContents = expectedCount === undefined || !this.#seal.wasScrubbed;
    this.#change(() => {
      this.#syncer.sync(); // The last engine may have died between a commit and its sync.
      let row = this.rows.getJson<StoreRow>(STORE_KEY);
      const knownId = readIdentity(this.#folder);
      if (!row || row.id !== (knownId ?? row.id)) throw new SpillwayError('ERR_DAMAGED', "The store's row is wrong.");
      refuseNewerFormat(row.format, dataPath(this.#folder));
      if (knownId === undefined) writeIdentity(this.#folder, row.id);
      this.rows.salt = saltOf(row.id);
      while (row.format < FORMAT_VERSION) row = this.#migrate(row);
      this.limit(row);
      const messageCount = this.#countMessages(row);
      if (messageCount !== (expectedCount ?? messageCount))
        throw new SpillwayError('ERR_DAMAGED', 'A queue is missing.');
      this.#seal.noteCommit(this.rows.measure().commit, messageCount);
      removeTempFile(this.#folder);
      this.#stockUp();
    });
  }

  /** The store's row, by which the file is bounded and its reserve is sized. */
  limit(store: StoreRow): void {
    this.#store = store;
  }

  get #maxBytes(): number {
    return this.#store?.maxBytes ?? Infinity;
  }

  /** How much of the file is in use as of the last commit; 0 while that cannot matter. */
  liveBytes(): number {
    return isWorthMeasuring(this.#fileBytes, this.#maxBytes) ? this.rows.measure().liveBytes : 0;
  }

  /** Before a turn, which has to keep to it. */
  room(steadyMs: number): Room {
    if (this.#space.isShort && steadyMs >= this.#reliefLookAtMs) {
      this.#reliefLookAtMs = steadyMs + LOOK_EVERY_MS;
      // Asking first, since trying would take a full disk's last room from others for a moment.
      ignoringErrors(
        () => freeDiskBytes(this.#folder) > RELIEF_BYTES && this.#change(() => this.#space.lookForRelief()),
      );
    }
    this.rows.usesSmallParts = this.rows.commit < this.#smallPartsUntilCommit;
    this.#room = this.#space.room();
    return this.#room;
  }

  /** After a turn that did not fit: whether the next will be smaller, or cut into smaller parts. */
  get mayFitNow(): boolean {
    const cutsSmaller = !this.rows.usesSmallParts && this.rows.commit < this.#smallPartsUntilCommit;
    return cutsSmaller || this.#space.room().freeBytes < this.#room.freeBytes;
  }

  /**
   * One transaction. `work` returns how many messages the store then holds, and whether it has added or moved any: that
   * is refused if it would leave too little room to drain.
   */
  transact(work: () => { messageCount: number; hasAdded: boolean; hasMoved?: boolean }): void {
    const { rows } = this;
    let messageCount = 0;
    this.#seal.guard(() => {
      try {
        this.#commit(() => {
          const outcome = work();
          messageCount = outcome.messageCount;
          if (rows.writeCount === 0) return;
          const allowed = this.#space.claim(rows.writtenBytes, this.#store);
          // Work that counted on ample room is done again in small steps.
          const needsAll = outcome.hasAdded || this.#room === AMPLE_ROOM;
          if ((allowed !== 'adding' && needsAll) || (allowed === 'deleting' && outcome.hasMoved))
            throw fromPlainError(diskFull(this.#folder));
        });
        if (rows.writtenBytes > 0) this.#seal.noteCommit(rows.commit, messageCount);
        if (this.#compaction) this.#addedBytes += rows.writtenBytes;
      } finally {
        if (rows.writeCount > 0) this.#renewSeal();
      }
    });
  }

  /** LMDB reuses a freed page only two commits later. A tiny commit now lets the next real one use those just freed. */
  #releasePages(): void {
    const { rows } = this;
    const commit = (): void => {
      this.#commit(() => rows.copyPart(rows, STORE_KEY));
      this.#seal.noteCommit(rows.commit);
    };
    // If it fails, the next turn meets the same fault, and reports it.
    this.#change(() => ignoringErrors(commit));
  }

  hasRoom(sizeBytes: number): boolean {
    return this.#change(() => this.#space.claim(sizeBytes, this.#store)) === 'adding';
  }

  /** Says what went wrong in `transact`, or throws if only a fresh start can put it right. */
  afterFailure(error: unknown): PlainError {
    const canGrow = (): boolean => this.#change(() => this.#space.canGrow(this.rows.writtenBytes + RESERVE_BYTES));
    // A write past the largest size of a file that can still grow was aimed by a damaged page number.
    if (meansDamage(error) || (isFileTooLarge(error) && canGrow())) {
      this.#seal.noteDamage();
      const message = `${dataPath(this.#folder)} is damaged, so the engine is restarting to salvage it.`;
      throw new SpillwayError('ERR_ENGINE', `${message} (${messageOf(error)})`);
    }
    // The commit may have happened and only its sync failed. The engine would then free the lanes that it emptied.
    this.#syncer.sync();
    // A failed write of its header leaves LMDB unusable until it is opened again, and looks like any other.
    if (isFromLmdb(error)) this.#change(() => this.rows.reopen());
    const fault = describeFault(this.#folder, error);
    const mayBeFull = isFromLmdb(error) && (fault.code === 'ERR_DISK_FULL' || mayMeanFull(error));
    if (!mayBeFull || canGrow()) return fault;
    // The file has free pages, so they must have been freed too recently, or be too scattered.
    this.#releasePages();
    this.#smallPartsUntilCommit = this.rows.commit + SMALL_PART_COMMITS;
    return diskFull(this.#folder);
  }

  /** Between transactions. True while there is more to do at once. */
  maintain(steadyMs: number): boolean {
    // Or the next large commit would need room for a third copy.
    const largeBytes = Math.max(this.#maxBytes / 4, 4 * turnBytesOf(this.#maxBytes));
    if (this.rows.writtenBytes > Math.min(largeBytes, this.#room.freeBytes / 4)) this.#releasePages();
    if (this.#isRewriting) return false;
    if (steadyMs >= this.#lookAtMs) {
      this.#lookAtMs = steadyMs + LOOK_EVERY_MS;
      const usage = this.#usage();
      if (!this.#compaction && this.#policy.isDue(usage, steadyMs)) return this.#compact();
      if (this.#compaction && !mayCopy(usage)) this.#abandonCompaction();
    }
    return this.#compaction !== undefined && this.#compact();
  }

  /**
   * One step, between transactions, of replacing the file by a copy that holds nothing but its rows. Returns whether there
   * is more to do, or why it has failed.
   */
  rewrite(): boolean | PlainError {
    if (!this.#isRewriting) {
      this.abandonCopy(); // It may hold rows that have since been deleted.
      const { liveBytes } = this.rows.measure();
      // Finding that out by filling the disk would have pushes refused.
      if (liveBytes > freeDiskBytes(this.#folder) + BALLAST_BYTES) return noRoomForCopy(this.#folder, liveBytes);
      this.#isRewriting = true;
    }
    let fault: PlainError | undefined;
    const hasMore = this.#compact((error) => {
      fault = describeFault(this.#folder, error);
    });
    this.#isRewriting = hasMore;
    return fault ?? hasMore;
  }

  abandonCopy(): void {
    if (this.#compaction) this.#abandonCompaction();
  }

  /** Whether a copy is quick enough for a stop. */
  get isSmall(): boolean {
    return this.rows.measure().liveBytes <= STOP_COPY_BYTES;
  }

  /** Whether its rows are as they were at the last `noteScrubbed`, which may have been an earlier engine's. */
  get isScrubbed(): boolean {
    return !this.rows.hasChangedContents;
  }

  /** Neither its rows nor its free pages hold anything of a message that has left. */
  noteScrubbed(): void {
    this.rows.hasChangedContents = false;
  }

  /** At a stop in good order: gives space back if that is quick. */
  finish(): void {
    if (isMostlyEmpty(this.#usage()) && this.isSmall) while (this.#compact());
    if (this.isScrubbed) this.#seal.noteScrubbed();
  }

  /** Between transactions: puts a file that holds no message in this one's place. If it throws, either may be there. */
  replaceWithEmpty(write: (target: Rows) => void): void {
    this.#change(() => {
      this.abandonCopy();
      rmSync(this.#ballastPath, { force: true });
      try {
        const target = new Rows(createTempFile(this.#folder));
        target.salt = this.rows.salt;
        try {
          this.rows.transact(() => target.transact(() => write(target)));
        } finally {
          target.close();
        }
      } catch (error) {
        this.#abandonCompaction();
        throw error;
      }
      this.#adoptCopy((error) => {
        throw error;
      }, 0);
    });
  }

  close(): void {
    this.abandonCopy();
    this.rows.close();
    this.#syncer.close();
    this.#space.close();
    if (mayStampChangeOnClose) this.#seal.renew(fileStamp(dataPath(this.#folder)));
    this.#seal.close();
  }

  #commit(work: () => void): void {
    this.rows.transact(work);
    if (this.rows.writeCount > 0) this.#syncer.sync();
  }

  #change<Result>(work: () => Result): Result {
    return this.#seal.guard(() => {
      try {
        return work();
      } finally {
        this.#renewSeal();
      }
    });
  }

  #renewSeal(): void {
    const stamp = this.#space.stamp();
    this.#fileBytes = stamp.sizeBytes;
    this.#seal.renew(stamp);
  }

  #migrate(stored: StoreRow): StoreRow {
    let row = stored;
    this.#commit(() => {
      row = migrateStep(this.rows, stored);
      this.#space.claim(this.rows.writtenBytes);
    });
    return row;
  }

  /** While queues are few, counts from their own rows, which reveals a queue that damage has made unreachable. */
  #countMessages({ sums }: StoreRow): number {
    if (sums.queueCount > COUNTED_QUEUES_MAX) return messageCountIn(sums);
    let count = 0;
    for (const key of this.rows.allKeys([Table.QUEUE])) {
      count += messageCountOf(this.rows.getJson<QueueRow>(key) ?? newQueueRow());
    }
    return count;
  }

  #usage(): FileUsage {
    const { liveBytes } = this.rows.measure();
    return { fileBytes: this.#space.stamp().sizeBytes, liveBytes, limitBytes: dataLimitOf(this.#maxBytes) };
  }

  #stockUp(): void {
    if (this.#space.claim(1, this.#store) === 'adding') this.#restoreBallast();
  }

  #restoreBallast(): void {
    withFile(this.#ballastPath, 'grow', (fd) => tryReserve(fd, BALLAST_BYTES));
  }

  get #ballastPath(): string {
    return join(this.#folder, 'ballast');
  }

  /** One step. A copy that fails costs nothing, and is tried again later. */
  #compact(onFailure: (error: unknown) => void = () => {}): boolean {
    const addedBytes = this.#addedBytes;
    this.#addedBytes = 0;
    return this.#change(() => {
      try {
        if (!this.#compaction) rmSync(this.#ballastPath, { force: true });
        this.#compaction ??= new Compaction(this.#folder, this.rows);
        if (!this.#compaction.step(addedBytes)) return true;
      } catch (error) {
        onFailure(error);
        this.#abandonCompaction();
        return false;
      }
      this.#compaction.close();
      this.#compaction = undefined;
      this.#adoptCopy(onFailure);
      return false;
    });
  }

  #adoptCopy(onFailure: (error: unknown) => void, messageCount?: number): void {
    this.#syncer.close();
    if (canReplaceOpenFiles) installTempFile(this.#folder);
    else this.#installWhileClosed(onFailure);
    this.rows.reopen();
    this.#smallPartsUntilCommit = 0;
    const old = this.#space;
    this.#space = new Space(dataPath(this.#folder), this.rows);
    this.#seal.noteCommit(this.rows.measure().commit, messageCount);
    // On a full disk the new file's reserve has to come out of the old file, and now.
    if (this.#space.claim(1, this.#store) === 'adding') old.closeInBackground();
    else old.close();
    this.#stockUp();
  }

  #installWhileClosed(onFailure: (error: unknown) => void): void {
    this.rows.close();
    this.#space.close();
    try {
      installTempFile(this.#folder);
    } catch (error) {
      if (!existsSync(tempPath(this.#folder))) throw error;
      onFailure(error);
      this.#abandonCompaction(); // Another program, such as a backup, has the file open.
    }
  }

  #abandonCompaction(): void {
    this.#compaction?.close();
    this.#compaction = undefined;
    this.#isRewriting = false;
    removeTempFile(this.#folder);
    // Whatever stopped the copy may stop this too. It is tried again after the next.
    ignoringErrors(() => this.#restoreBallast());
  }
}

export function createDataFile(folder: string): void {
  try {
    const rows = new Rows(createTempFile(folder));
    try {
      rows.transact(() => rows.putJson(STORE_KEY, newStoreRow(newStoreId())));
    } finally {
      rows.close();
    }
    installTempFile(folder);
  } finally {
    removeTempFile(folder);
  }
}
