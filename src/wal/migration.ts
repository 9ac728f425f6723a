/**
 * Brings a data file to the current format. Format 2 added the store's sums and the indexes of queues, and format 3 has
 * one group for all priorities.
 *
 * No message is read or written here, so the time does not depend on the backlog. Rows of records are read in either
 * form, and the engine repacks old rows, and merges groups, as it meets them. Each step is one commit that also says how far it
 * has got, so a kill or a full disk costs only that step.
 */
import { SpillwayError } from '../base/errors.js';
import { FORMAT_VERSION } from '../base/format.js';
import { after, next, STORE_KEY } from './keys.js';
import { putUnloaded } from './queue-index.js';
import type { Rows } from './rows.js';
import { newStoreRow, type QueueRow, type StoreRow } from './schema.js';
import { Table } from './tables.js';

const QUEUES_PER_STEP = 500;

/** While its format is still an old one, a store's row may hold the key of the last queue that was migrated. */
export type MigratingRow = StoreRow & { migratedQueue?: number | undefined };

/** Inside a transaction. Returns the store's row, whose format is the current one after the last step. */
export function migrateStep(rows: Rows, stored: MigratingRow): StoreRow {
  const store: MigratingRow = { ...newStoreRow(stored.id), ...stored };
  const prefix = [Table.QUEUE];
  const from = store.migratedQueue === undefined ? prefix : next([...prefix, store.migratedQueue]);
  const keys = rows.keys(from, after(prefix), QUEUES_PER_STEP);
  for (const key of keys) {
    const row = rows.getJson<QueueRow>(key);
    if (!row) throw new SpillwayError('ERR_DAMAGED', "A queue's row is damaged.");
    if (row.keys?.groups.count) rows.putJson(key, { ...row, hasSplitGroups: true });
    if (store.format > 1) continue;
    for (const tally of [row.backlog, row.delayed, row.dead]) if (tally.count > 0) tally.repackFrom = [];
    putUnloaded(rows, store.sums, key[1], row);
    store.historyBytes += rows.get([Table.HISTORY, key[1]])?.bytes.length ?? 0;
  }
  store.migratedQueue = keys[QUEUES_PER_STEP - 1]?.[1];
  if (store.migratedQueue === undefined) store.format = FORMAT_VERSION;
  rows.putJson(STORE_KEY, store);
  return store;
}
