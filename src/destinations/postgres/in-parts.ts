/** The slow way to apply a batch, for when one statement is too large, or has failed on a row that it does not name. */
import type { Client } from 'pg';
import { performance } from '../../base/clock.js';
import { RejectedError } from '../contract.js';
import { SEARCH_MS } from '../database.js';
import { partsWithin, type SizeLimit } from '../size-limit.js';
import { type Cell, sizeOfCell } from './cells.js';
import { describe, isRowFault, isTimeout } from './send-error.js';
import type { Table } from './table.js';

export interface Rows {
  readonly ids: readonly string[];
  /** A list for each column. */
  readonly cells: readonly (readonly Cell[])[];
}

/** If the network drops the connection unseen, the server must still let go of the mark. */
const BEGIN = "BEGIN; SET LOCAL idle_in_transaction_session_timeout = '10s'; SET CONSTRAINTS ALL IMMEDIATE";

/** Inserts ever smaller parts in one transaction. It commits if every row went in, and otherwise names the refused. */
export async function insertInParts(
  client: Client,
  table: Table,
  rows: Rows,
  mark: unknown[],
  limit: SizeLimit,
): Promise<void> {
  const insert = (start: number, end: number): Promise<unknown> =>
    table.insert(rows.cells.map((cells) => cells.slice(start, end)));
  await client.query(BEGIN);
  const isApplied = (await client.query(table.mark, mark)).rowCount === 0;
  // What fails with no rows is the fault of none.
  if (!isApplied) await insert(0, 0);
  await client.query('SAVEPOINT part');

  const reasons = new Map<string, string>();
  const deadlineMs = performance.now() + SEARCH_MS;
  const sizeOfRow = (index: number): number => rows.cells.reduce((sum, column) => sum + sizeOfCell(column[index]), 0);
  const parts = isApplied ? [] : [...partsWithin(limit.maxBytes, rows.ids.length, sizeOfRow)].reverse();
  for (let part = parts.pop(); part && (reasons.size === 0 || performance.now() < deadlineMs); part = parts.pop()) {
    const [start, end] = part;
    try {
      await insert(start, end);
      await client.query('RELEASE part; SAVEPOINT part');
      limit.partAnswered();
    } catch (error) {
      const isOneRow = end - start === 1;
      if (!isRowFault(error, table) && (isOneRow || !isTimeout(error))) throw error;
      await client.query('ROLLBACK TO part');
      const middle = (start + end) >>> 1;
      if (isOneRow) reasons.set(rows.ids[start], `PostgreSQL refused the row: ${describe(error)}.`);
      else parts.push([middle, end], [start, middle]);
    }
  }
  await client.query(reasons.size === 0 ? 'COMMIT' : 'ROLLBACK');
  if (reasons.size > 0) throw new RejectedError([...reasons.keys()], reasons, { nothingSent: true });
}
