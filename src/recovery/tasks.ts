/** The work on a data file that may be damaged. LMDB can die of that, so it runs only in a child process. */
import { messageOf, SpillwayError } from '../base/errors.js';
import { refuseNewerFormat } from '../base/format.js';
import { dataPath, identityPath, readIdentity, saltOf } from '../folder/folder.js';
import { meansDamage } from '../wal/faults.js';
import { after, FIRST_KEY, holdsRecords, type Key, next, STORE_KEY, tallyOf } from '../wal/keys.js';
import { joinParts, PART_BYTES, type Part, parseJson, type Row } from '../wal/row-format.js';
import { Rows } from '../wal/rows.js';
import { newStoreId, type StoreRow } from '../wal/schema.js';
import { Table } from '../wal/tables.js';
import { createTempFile } from '../wal/temp-file.js';
import { Inspection } from './inspection.js';
import { type Rebuilt, rebuild } from './rebuild.js';
import { Scan, valuesIn } from './scan.js';
import { findStaleRecords } from './stale-records.js';

const TRIAL_ROW_BYTES = 64 * PART_BYTES;
const TRIAL_KEYS = 1000;
/** The store's row starts with these, so a part of it names the store without the rest. */
const STORE_ROW_START = /^\{"format":(\d+),"id":"([0-9a-f]+)"/;

export interface Findings {
  readonly row?: StoreRow | undefined;
  readonly rowCount: number;
  readonly messageCount: number;
  readonly problems: string[];
  readonly hasSoundKeys: boolean;
  /** A working LMDB file with rows, of which none is the store's own. */
  readonly looksForeign?: boolean;
}

export const tasks = {
  /** Reads every row and tries writes that it never commits. With `budgetMs` it may leave some rows unread. */
  check({
    folder,
    budgetMs,
    lastCommit,
  }: {
    folder: string;
    budgetMs?: number | undefined;
    lastCommit: number;
  }): Findings {
    let isOurs = false;
    const broken = { rowCount: 0, messageCount: 0, hasSoundKeys: false };
    try {
      const rows = new Rows(dataPath(folder));
      try {
        const row = readOwnRow(folder, rows);
        isOurs = !!row;
        if (row) return { ...inspect(rows, budgetMs ?? Infinity, lastCommit), row };
        const looksForeign = row === undefined && rows.measure().valueCount > 0;
        return { ...broken, looksForeign, problems: ["The store's own row is missing or damaged."] };
      } finally {
        rows.close();
      }
    } catch (error) {
      // Keys that are garbage make the key decoder throw errors of its own, which have no code.
      const isFromBytes =
        error instanceof RangeError || error instanceof TypeError || !Object.hasOwn(Object(error), 'code');
      if ((error instanceof SpillwayError && !isOurs) || !(meansDamage(error) || isFromBytes)) throw error;
      return { ...broken, problems: [`LMDB cannot read it (${messageOf(error)}).`] };
    }
  },

  /** Writes a temporary file from the rows that LMDB lists. */
  copy({ folder }: { folder: string }): Rebuilt {
    const rows = new Rows(dataPath(folder));
    let scan: Scan | undefined;
    // If only the tree's pointer to a row is damaged, the row itself still lies somewhere in the file.
    const get = (key: Key): Row | undefined => {
      const row = joinParts(key, rows.getPart);
      if (row?.intact || !holdsRecords(key)) return row;
      scan ??= new Scan(dataPath(folder), rows.salt, () => true);
      const found = scan.get(key);
      return found?.intact && found.bytes.length === tallyOf(key).bytes ? found : row;
    };
    try {
      const { id } = readOwnRow(folder, rows) as StoreRow;
      return rebuild({ isExact: true, keys: () => rows.keysFrom(FIRST_KEY), get }, id, createTempFile(folder));
    } finally {
      scan?.close();
      rows.close();
    }
  },

  /**
   * Writes a temporary file from the bytes of the old. With `needsProof`, a file that shows no sign of being ours is
   * refused.
   */
  scan({ folder, needsProof }: { folder: string; needsProof: boolean }): Rebuilt {
    const path = dataPath(folder);
    const id = readIdentity(folder) ?? firstStoreId(path) ?? newStoreId();
    let hasRival = false;
    const scan = new Scan(path, saltOf(id), (part) => {
      if (part.key[0] !== Table.STORE) return true;
      hasRival ||= storeIdIn(part, path) !== id;
      return storeIdIn(part, path) === id;
    });
    try {
      const keys = scan.keys();
      if (keys.length === 0 && (needsProof || hasRival)) throw foreignError(folder);
      const stale = findStaleRecords(scan, saltOf(id));
      return rebuild(
        { isExact: false, stale, keys: () => keys, get: (key) => scan.get(key) },
        id,
        createTempFile(folder),
      );
    } finally {
      scan.close();
    }
  },
};

export type Tasks = typeof tasks;

function foreignError(folder: string): SpillwayError {
  const isKnown = readIdentity(folder) !== undefined;
  const remedy = isKnown
    ? `Put the right file back, or delete ${identityPath(folder)} if this one is right.`
    : 'Give the store a folder of its own.';
  const whose = isKnown ? "this store's data file" : 'a Spillway store';
  return new SpillwayError('ERR_DAMAGED', `${dataPath(folder)} is not ${whose}, and was left as it is. ${remedy}`);
}

function readOwnRow(folder: string, rows: Rows): StoreRow | null | undefined {
  const row = parseJson<StoreRow>(joinParts(STORE_KEY, rows.getPart));
  if (!row) return row;
  refuseNewerFormat(row.format, dataPath(folder));
  if (row.id !== (readIdentity(folder) ?? row.id)) throw foreignError(folder);
  rows.salt = saltOf(row.id);
  return row;
}

function storeIdIn({ key, bytes }: Part, path: string): string | undefined {
  const match = key[0] === Table.STORE ? STORE_ROW_START.exec(Buffer.from(bytes).toString()) : null;
  if (match) refuseNewerFormat(Number(match[1]), path);
  return match?.[2];
}

function firstStoreId(path: string): string | undefined {
  for (const [part] of valuesIn(path, 0)) if (storeIdIn(part, path)) return storeIdIn(part, path);
  return undefined;
}

function inspect(rows: Rows, budgetMs: number, lastCommit: number): Findings {
  const inspection = new Inspection(rows);
  const startMs = performance.now();
  if (rows.measure().commit < lastCommit) inspection.distrustKeys('It has gone back to an earlier commit.');
  const stoppedAt = inspection.read(FIRST_KEY, budgetMs);
  if (stoppedAt && inspection.problems.length > 0) return inspect(rows, Infinity, lastCommit);
  if (!stoppedAt) inspection.checkTotals();
  if (inspection.problems.length === 0) rehearseWrites(rows, startMs + budgetMs);
  const { rowCount, messageCount, problems, hasSoundKeys } = inspection;
  return { rowCount, messageCount, problems, hasSoundKeys };
}

/** Finds damage that reads never meet: only writes use the list of free pages, and most of a page's header. */
function rehearseWrites(rows: Rows, untilMs: number): void {
  rows.rehearse(() => rows.put([Table.HISTORY, -1], Buffer.alloc(TRIAL_ROW_BYTES)));
  for (let from = FIRST_KEY; performance.now() < untilMs; ) {
    const keys = rows.keys(from, after([]), TRIAL_KEYS);
    if (keys.length === 0) return;
    rows.rehearse(() => {
      for (const key of keys) rows.remove(key);
    });
    from = next(keys[keys.length - 1]);
  }
}
