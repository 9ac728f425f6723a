/** The data file as the engine sees it: opened and checked at start, and looked after when a commit fails. */
import { randomBytes } from 'node:crypto';
import { chmodSync, statfsSync } from 'node:fs';
import { type PlainError, SpillwayError } from '../base/errors.js';
import { refuseNewerFormat } from '../base/format.js';
import { dataPath, readIdentity, saltOf, writeIdentity } from '../protocol/folder.js';
import { STORE_KEY } from '../wal/keys.js';
import { Rows } from '../wal/rows.js';
import { newStoreRow, type StoreRow } from '../wal/schema.js';

const NEARLY_FULL_BYTES = 2 ** 20;

export class Storage {
  readonly rows: Rows;
  readonly #folder: string;

  private constructor(folder: string, rows: Rows) {
    this.#folder = folder;
    this.rows = rows;
  }

  /** Creates the store if the folder holds none. Only with the folder's lock. */
  static async open(folder: string, _report: (trouble: PlainError) => void): Promise<Storage> {
    const knownId = readIdentity(folder);
    const rows = new Rows(dataPath(folder));
    try {
      let row = rows.getJson<StoreRow>(STORE_KEY);
      if (row === undefined && knownId === undefined) {
        const fresh = newStoreRow(randomBytes(16).toString('hex'));
        chmodSync(dataPath(folder), 0o600);
        rows.transact(() => rows.putJson(STORE_KEY, fresh));
        row = fresh;
      }
      if (!row || (knownId !== undefined && row.id !== knownId)) {
        throw new SpillwayError('ERR_DAMAGED', `${dataPath(folder)} is damaged or belongs to another store.`);
      }
      refuseNewerFormat(row.format, dataPath(folder));
      if (knownId === undefined) writeIdentity(folder, row.id);
      rows.salt = saltOf(row.id);
      return new Storage(folder, rows);
    } catch (error) {
      await rows.close();
      throw error;
    }
  }

  /** LMDB reports a full disk as an I/O error, so ask the filesystem. */
  afterFailure(_error: unknown): 'disk-full' | 'failing' {
    const { bavail, bsize } = statfsSync(this.#folder);
    return bavail * bsize < NEARLY_FULL_BYTES ? 'disk-full' : 'failing';
  }

  close(): Promise<void> {
    return this.rows.close();
  }
}
