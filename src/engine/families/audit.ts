/** After a loss: works out every family afresh from the messages and the ends that are left, so that no parent waits for ever. */
import { awaitedCountOf, formatEnd, LOST_END, parseEnd, stateOfEnd } from '../../base/family.js';
import { kinAt } from '../../ring/envelope.js';
import { ticketAt } from '../../ring/record.js';
import { Block, progressKey, RecordState } from '../../wal/block.js';
import {
  type ChildEnds,
  countEnd,
  endBytesOf,
  FAMILY_ROW_BYTES,
  type FamilyRow,
  newFamilyRow,
} from '../../wal/family-rows.js';
import type { Key } from '../../wal/keys.js';
import { LOST, parseRecordRow } from '../../wal/record-row.js';
import type { Rows } from '../../wal/rows.js';
import { Table } from '../../wal/tables.js';
import type { Catalog } from '../queues/catalog.js';

/** `live` has a 1 for each child that is yet to end. */
type Found = Readonly<{ row: FamilyRow; live: Uint8Array }>;

/** At the start of a turn, while the rows hold everything. */
export function auditFamilies(rows: Rows, catalog: Catalog): void {
  const { families } = catalog;
  const found = findMembers(rows);
  for (const key of rows.allKeys([Table.FAMILY])) {
    const stated = rows.getJson<FamilyRow>(key);
    if (stated?.isImported && stated.parents.length === 0 && !stated.isOrphaned)
      Object.assign(membersOf(found, key[1], stated.total, stated.queueKey).row, {
        isOrphaned: undefined,
        isImported: true,
      });
    rows.remove(key);
  }
  for (const [, queueKey] of rows.allKeys([Table.QUEUE]))
    if (catalog.rowOf(queueKey)?.familyBytes) catalog.byKey(queueKey).edit().familyBytes = undefined;
  for (const [number, { row, live }] of found) {
    if (row.isOrphaned) continue;
    rows.remove([Table.SPENT_FAMILY, number]);
    recount(families.ends, number, row, live);
    rows.putJson([Table.FAMILY, number], row);
    const owner = catalog.byKey(row.queueKey).edit();
    owner.familyBytes = (owner.familyBytes ?? 0) + row.sizeBytes;
    if (awaitedCountOf(row) === 0) for (const [queueKey, ticket] of row.parents) catalog.byKey(queueKey).wake(ticket);
  }
  const firstFrom = (family: number): Key | undefined =>
    rows.keys([Table.CHILD_END, family], [Table.SPENT_FAMILY], 1)[0];
  for (let key = firstFrom(0); key; key = firstFrom(key[1] + 1))
    if (found.get(key[1])?.row.isOrphaned ?? !found.has(key[1])) families.spend(key[1]);
  catalog.row.doubtsFamilies = undefined;
}

function membersOf(found: Map<number, Found>, number: number, total: number, queueKey: number): Found {
  let members = found.get(number);
  members ??= { row: { ...newFamilyRow(queueKey, total), isOrphaned: true }, live: new Uint8Array(total) };
  found.set(number, members);
  return members;
}

function findMembers(rows: Rows): Map<number, Found> {
  const found = new Map<number, Found>();
  for (const table of [Table.BLOCK, Table.DELAYED, Table.UNADMITTED, Table.DEAD]) {
    for (const key of rows.allKeys([table])) {
      const contents = parseRecordRow(key, rows.get(key), rows.salt);
      const progress = table === Table.BLOCK ? rows.get(progressKey(key)) : undefined;
      const states = progress?.intact ? new Block(key, contents, progress.bytes).states : undefined;
      const { region, offsets } = contents;
      for (const [place, offset] of offsets.entries()) {
        if (offset === LOST || states?.[place] === RecordState.DONE) continue;
        const { childOf, parentOf } = kinAt(region, offset);
        if (childOf && table !== Table.DEAD) membersOf(found, childOf[0], childOf[2], key[1]).live[childOf[1]] = 1;
        if (!parentOf) continue;
        const { row } = membersOf(found, parentOf[0], parentOf[1], key[1]);
        if (row.parents.push([key[1], ticketAt(region, offset)]) === 1) row.queueKey = key[1];
        row.isOrphaned = undefined;
      }
      rows.buffers.giveBack(region);
    }
  }
  return found;
}

/** A child that is nowhere, and has no end, is lost. */
function recount(ends: ChildEnds, number: number, row: FamilyRow, live: Uint8Array): void {
  row.sizeBytes = FAMILY_ROW_BYTES;
  row.arrivedCount = row.total;
  for (let index = 0; index < row.total; index++) {
    const old = ends.get(number, index);
    let end = old;
    if (!live[index] && (!old || stateOfEnd(old) === 'retried')) {
      end = formatEnd(old ? { ...parseEnd(old), state: 'gone' } : LOST_END);
      ends.put(number, index, end, old);
    }
    countEnd(row, end, 1);
    row.sizeBytes += endBytesOf(end);
  }
}
