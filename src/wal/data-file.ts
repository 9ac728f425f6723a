/** The data file as the engine sees it: checked at the start, and written in turns that are kept from filling its disk. */
import { fromPlainError, ignoringErrors, messageOf, type PlainError, SpillwayError } from '../base/errors.js';
import { FORMAT_VERSION, refuseNewerFormat } from '../base/format.js';
import { dataPath, readIdentity, saltOf, writeIdentity } from '../folder/folder.js';
import { isFileTooLarge } from '../platform/errno.js';
import { freeDiskBytes } from '../platform/reserve.js';
import { Copier } from './copier.js';
import { isWorthMeasuring, RESERVE_BYTES, turnBytesOf } from './disk-bound.js';
import { describeFault, diskFull, isFromLmdb, mayMeanFull, meansDamage } from './faults.js';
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
import { SealedFile } from './sealed-file.js';
import { AMPLE_ROOM, RELIEF_BYTES, type Room } from './space.js';
import { Table } from './tables.js';
import { createTempFile, installTempFile, removeTempFile } from './temp-file.js';

const RELIEF_LOOK_EVERY_MS = 500;
/** So many commits use single pages once a row has not fitted. By then, moved rows have left larger gaps. */
const SMALL_PART_COMMITS = 8;
const COUNTED_QUEUES_MAX = 100;

export class DataFile {
  readonly rows: Rows;
  readonly copier: Copier;
  readonly #file: SealedFile;
  readonly #folder: string;
  readonly #seal: Seal;
  #reliefLookAtMs = 0;
  /** What the current turn was sized for. */
  #room = AMPLE_ROOM;

  constructor(folder: string, seal: Seal) {
    this.#folder = folder;
    this.#seal = seal;
    this.#file = new SealedFile(folder, seal);
    this.rows = this.#file.rows;
    this.copier = new Copier(this.#file);
  }

  /** Before the first transaction. A file that was not checked must hold the messages that its seal counted. */
  start(expectedCount: number | undefined): void {
    this.rows.hasChangedContents = expectedCount === undefined || !this.#seal.wasScrubbed;
    this.#file.change(() => {
      this.#file.syncer.sync(); // The last engine may have died between a commit and its sync.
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
      this.#file.stockUp();
    });
  }

  /** The file is bounded by the store's row, from now on. */
  limit(store: StoreRow): void {
    this.#file.store = store;
  }

  /** How much of the file is in use as of the last commit; 0 while that cannot matter. */
  liveBytes(): number {
    return isWorthMeasuring(this.#file.sizeBytes, this.#file.maxBytes) ? this.rows.measure().liveBytes : 0;
  }

  /** Before a turn, which has to keep to it. */
  room(steadyMs: number): Room {
    const { space } = this.#file;
    if (space.isShort && steadyMs >= this.#reliefLookAtMs) {
      this.#reliefLookAtMs = steadyMs + RELIEF_LOOK_EVERY_MS;
      // Asking first, since trying would take a full disk's last room from others for a moment.
      ignoringErrors(
        () => freeDiskBytes(this.#folder) > RELIEF_BYTES && this.#file.change(() => space.lookForRelief()),
      );
    }
    this.rows.usesSmallParts = this.rows.commit < this.#file.smallPartsUntilCommit;
    this.#room = space.room();
    return this.#room;
  }

  /** After a turn that did not fit: whether the next will be smaller, or cut into smaller parts. */
  get mayFitNow(): boolean {
    const cutsSmaller = !this.rows.usesSmallParts && this.rows.commit < this.#file.smallPartsUntilCommit;
    return cutsSmaller || this.#file.space.room().freeBytes < this.#room.freeBytes;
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
        this.#file.commit(() => {
          const outcome = work();
          messageCount = outcome.messageCount;
          if (rows.writeCount === 0) return;
          const allowed = this.#file.space.claim(rows.writtenBytes, this.#file.store);
          // Work that counted on ample room is done again in small steps.
          const needsAll = outcome.hasAdded || this.#room === AMPLE_ROOM;
          if ((allowed !== 'adding' && needsAll) || (allowed === 'deleting' && outcome.hasMoved))
            throw fromPlainError(diskFull(this.#folder));
        });
        if (rows.writtenBytes > 0) this.#seal.noteCommit(rows.commit, messageCount);
        this.copier.noteCommit(rows.writtenBytes);
      } finally {
        if (rows.writeCount > 0) this.#file.renewSeal();
      }
    });
  }

  /** LMDB reuses a freed page only two commits later. A tiny commit now lets the next real one use those just freed. */
  #releasePages(): void {
    const { rows } = this;
    const commit = (): void => {
      this.#file.commit(() => rows.copyPart(rows, STORE_KEY));
      this.#seal.noteCommit(rows.commit);
    };
    // If it fails, the next turn meets the same fault, and reports it.
    this.#file.change(() => ignoringErrors(commit));
  }

  hasRoom(sizeBytes: number): boolean {
    return this.#file.change(() => this.#file.claimRoom(sizeBytes));
  }

  /** Says what went wrong in `transact`, or throws if only a fresh start can put it right. */
  afterFailure(error: unknown): PlainError {
    const canGrow = (): boolean =>
      this.#file.change(() => this.#file.space.canGrow(this.rows.writtenBytes + RESERVE_BYTES));
    // A write past the largest size of a file that can still grow was aimed by a damaged page number.
    if (meansDamage(error) || (isFileTooLarge(error) && canGrow())) {
      this.#seal.noteDamage();
      const message = `${dataPath(this.#folder)} is damaged, so the engine is restarting to salvage it.`;
      throw new SpillwayError('ERR_ENGINE', `${message} (${messageOf(error)})`);
    }
    // The commit may have happened and only its sync failed. The engine would then free the lanes that it emptied.
    this.#file.syncer.sync();
    // A failed write of its header leaves LMDB unusable until it is opened again, and looks like any other.
    if (isFromLmdb(error)) this.#file.change(() => this.rows.reopen());
    const fault = describeFault(this.#folder, error);
    const mayBeFull = isFromLmdb(error) && (fault.code === 'ERR_DISK_FULL' || mayMeanFull(error));
    if (!mayBeFull || canGrow()) return fault;
    // The file has free pages, so they must have been freed too recently, or be too scattered.
    this.#releasePages();
    this.#file.smallPartsUntilCommit = this.rows.commit + SMALL_PART_COMMITS;
    return diskFull(this.#folder);
  }

  /** Between transactions. True while there is more to do at once. */
  maintain(steadyMs: number): boolean {
    // Or the next large commit would need room for a third copy.
    const largeBytes = Math.max(this.#file.maxBytes / 4, 4 * turnBytesOf(this.#file.maxBytes));
    if (this.rows.writtenBytes > Math.min(largeBytes, this.#room.freeBytes / 4)) this.#releasePages();
    return this.copier.shrink(steadyMs);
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
    this.copier.shrinkIfQuick();
    if (this.isScrubbed) this.#seal.noteScrubbed();
  }

  close(): void {
    this.copier.abandon();
    this.#file.close();
  }

  #migrate(stored: StoreRow): StoreRow {
    let row = stored;
    this.#file.commit(() => {
      row = migrateStep(this.rows, stored);
      this.#file.space.claim(this.rows.writtenBytes);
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
