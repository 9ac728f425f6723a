/**
 * The tables of the store's one LMDB database. A key is an array of numbers that starts with its table.
 *
 * Verifying, salvaging and compacting all go by these declarations, and treat a table that a later release has added
 * as `state`. Count and size are in the keys of records so that tallies can be rebuilt, and a loss counted, without
 * trusting a value.
 */

/**
 * records  Messages. Each has a checksum of its own, and is salvaged alone.
 * state    Anything else that cannot be worked out again. A rebuild copies it as it is.
 * derived  A rebuild writes it afresh from the others.
 */
export type TableRole = 'records' | 'state' | 'derived';

/** `queueField` is the place in the key of the queue that a row belongs to. */
type Declaration = Readonly<{ id: number; role: TableRole; queueField?: number }>;

const DECLARATIONS = {
  /** `0`: settings, counters, totals and how far each lane is stored (JSON). */
  STORE: { id: 0, role: 'derived' },
  /** `queue`: name, settings, tallies, totals, forwarder (JSON). */
  QUEUE: { id: 1, role: 'derived', queueField: 1 },
  /** `queue, rank, sequence, count, bytes`, and `version` once repacked: waiting and active records. */
  BLOCK: { id: 2, role: 'records', queueField: 1 },
  /** `queue, rank, sequence`, and the block's `version`: which of its records are done. */
  PROGRESS: { id: 3, role: 'derived', queueField: 1 },
  /** `queue, first due time, first ticket, count, bytes, sequence, last due time, last ticket`: by due time. */
  DELAYED: { id: 4, role: 'records', queueField: 1 },
  /** The same for dead letters, with tickets in place of due times. */
  DEAD: { id: 5, role: 'records', queueField: 1 },
  /** `queue, expiresAt, rank, sequence`: a block's next expiry (no value). */
  EXPIRY: { id: 6, role: 'derived', queueField: 1 },
  /** `queue`: recent outcomes (JSON). */
  HISTORY: { id: 7, role: 'state', queueField: 1 },
  /** `...key, index`: the rest of a value that is longer than one part. */
  PART: { id: 8, role: 'derived' },
  /** `queue, hash`: an error or a stack that dead letters and retries share (JSON). */
  FAILURE: { id: 9, role: 'state', queueField: 1 },
  /** `queue, ...key`: a DELAYED or DEAD row that is yet to be merged with others (no value). */
  UNMERGED: { id: 10, role: 'derived', queueField: 1 },
  /** `queue`: one in the engine's memory, with the sequence of its first change. The next three index the others. */
  LOADED: { id: 11, role: 'derived', queueField: 1 },
  /** `category, -usedBytes, queue`: every queue that is not loaded (no value). */
  BY_SIZE: { id: 12, role: 'derived', queueField: 3 },
  /** `wakeAt, queue`: when its next timer is due (no value). */
  BY_WAKE: { id: 13, role: 'derived', queueField: 2 },
  /** `queue`: it has limits of its own (no value). */
  LIMITED: { id: 14, role: 'derived', queueField: 1 },
  /** `queue, table, rank, ...listing`, `queue, sequence, ...listing` (no values) and `queue, sequence`: `ticket-index.ts`. */
  ORDERED: { id: 15, role: 'derived', queueField: 1 },
  LOOSE: { id: 16, role: 'derived', queueField: 1 },
  MAPPED: { id: 17, role: 'derived', queueField: 1 },
  /** `queue, lowest key`: the pages of five maps. The first leads from a ticket to its row; the rest are `engine/keys`. */
  TICKET: { id: 18, role: 'derived', queueField: 1 },
  MEMBER: { id: 19, role: 'derived', queueField: 1 },
  GROUP: { id: 20, role: 'derived', queueField: 1 },
  UNBLOCKED: { id: 21, role: 'derived', queueField: 1 },
  DEDUPE: { id: 22, role: 'state', queueField: 1 },
  /** `queue, ticket`: a completed job and what its handler returned, or a claim on that. */
  RESULT: { id: 23, role: 'state', queueField: 1 },
  /** `queue, untilAt, ticket, bytes, kind` (no value). */
  RESULT_EXPIRY: { id: 24, role: 'derived', queueField: 1 },
  /** `queue, hash of its name` (JSON). */
  SCHEDULE: { id: 25, role: 'state', queueField: 1 },
  /** `queue, nextAt, hash` (no value). */
  SCHEDULE_DUE: { id: 26, role: 'derived', queueField: 1 },
  /** As DEAD, for pushes whose groups and keys are yet to be looked at: `engine/queues/floods.ts`. */
  UNADMITTED: { id: 27, role: 'records', queueField: 1 },
  /** `queue, first ticket, lowest, highest, count`: the tickets that messages had in another store: `origins.ts`. */
  ORIGIN: { id: 28, role: 'state', queueField: 1 },
  /** `0`: the parcels that the store holds. `1`: the schedules that it takes from none (JSON). */
  HANDOFF: { id: 29, role: 'state' },
  /** `family`: its parent, and how many of its children have ended (JSON). */
  FAMILY: { id: 30, role: 'state' },
  /** `family, index`: how a child has ended: `base/family.ts`. */
  CHILD_END: { id: 31, role: 'state' },
  /** `family`: it is over, and its CHILD_END rows are yet to be deleted (no value). */
  SPENT_FAMILY: { id: 32, role: 'derived' },
} as const satisfies Record<string, Declaration>;

export const Table = Object.fromEntries(Object.entries(DECLARATIONS).map(([name, { id }]) => [name, id])) as {
  readonly [Name in keyof typeof DECLARATIONS]: (typeof DECLARATIONS)[Name]['id'];
};

const BY_ID = new Map<number, Declaration>(Object.values(DECLARATIONS).map((table) => [table.id, table]));

export function roleOf([table]: readonly number[]): TableRole {
  return BY_ID.get(table)?.role ?? 'state';
}

/** The key of the queue that a row belongs to, if it belongs to one. */
export function queueOf(key: readonly number[]): number | undefined {
  const field = BY_ID.get(key[0])?.queueField;
  return field === undefined ? undefined : key[field];
}
