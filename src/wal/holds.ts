/** The rows in which a store remembers its part in handoffs. */
import type { Holds } from '../base/parcel.js';
import type { Key } from './keys.js';
import type { Rows } from './rows.js';
import { Table } from './tables.js';

const HOLDS_KEY: Key = [Table.HANDOFF, 0];
const UNSCHEDULED_KEY: Key = [Table.HANDOFF, 1];
const UNSCHEDULED_MAX = 500;

/** A store whose row is damaged holds nothing, so its parcels are taken again from their start. */
export function readHolds(rows: Rows): Holds {
  return rows.getJson<Holds>(HOLDS_KEY) ?? { revision: 0, list: [] };
}

/** Gives them their next revision. */
/** Also while it holds a parcel that it has all of: it claims the parcels that go on from that before it lets go. */
export function isTakingIn({ list }: Holds): boolean {
  return list.length > 0;
}

export function writeHolds(rows: Rows, holds: Holds): Holds {
  const changed = { revision: holds.revision + 1, list: holds.list };
  rows.replace(HOLDS_KEY, Buffer.from(JSON.stringify(changed)), rows.get(HOLDS_KEY)?.bytes.length ?? 0);
  return changed;
}

/** The last few hundred schedules that the application has removed, which must not come back with a parcel. */
export function readUnscheduled(rows: Rows): number[] {
  return rows.getJson<number[]>(UNSCHEDULED_KEY) ?? [];
}

export function noteUnscheduled(rows: Rows, hash: number): void {
  const hashes = readUnscheduled(rows);
  if (!hashes.includes(hash)) rows.putJson(UNSCHEDULED_KEY, [...hashes, hash].slice(-UNSCHEDULED_MAX));
}
