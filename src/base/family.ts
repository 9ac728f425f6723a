/** What ties a parent to its children. A family has a number of its own, which lasts through a handoff and an export. */
import type { ErrorCode } from './errors.js';
import type { Failure } from './failure.js';

/** A child's place: the `index` of `total` children. */
export type Birth = readonly [family: number, index: number, total: number];

/** In the labels of a record that belongs to a family. A child that has children has both of the first two. */
export interface Kin {
  readonly childOf?: Birth | undefined;
  readonly parentOf?: readonly [family: number, total: number] | undefined;
  /** The record is no message. Its body is a `ChildEnd` on its way to another store. */
  readonly endOf?: Birth | undefined;
  /** It comes from an export, and so not in one chain with the rest of its family. */
  readonly isImported?: true | undefined;
}

/** How many of a parent's children have ended in each way. `gone`: cancelled, purged, expired, dropped or a duplicate. */
export interface ChildCounts {
  total: number;
  completed: number;
  dead: number;
  gone: number;
}

export function awaitedCountOf({ total, completed, dead, gone }: ChildCounts): number {
  return total - completed - dead - gone;
}

/** `retried`: it was dead, and its parent waits for it again. */
export const END_STATES = ['completed', 'dead', 'gone', 'retried'] as const;
export type EndState = (typeof END_STATES)[number];

/** A completed child has a `failure` only if its value was not kept. `value` is a record that only clients read. */
export interface ChildEnd {
  readonly state: EndState;
  readonly id: string;
  readonly failure?: Failure | undefined;
  readonly value?: Uint8Array | undefined;
}

function stock(code: ErrorCode, message: string): Failure & { readonly code: ErrorCode } {
  return { name: 'SpillwayError', code, message };
}

/** An end stores one of these by its place here, so that removing a child takes no more room than it frees. Add at the end. */
export const STOCK_FAILURES = {
  cancelled: stock('ERR_JOB_CANCELLED', 'The job was cancelled.'),
  duplicate: stock('ERR_JOB_GONE', 'The job was discarded, since its dedupeKey was taken.'),
  expired: stock('ERR_JOB_GONE', 'The job expired before it could run.'),
  overflow: stock('ERR_JOB_GONE', "The job was dropped to make room, as overflow: 'drop-oldest' allows."),
  purged: stock('ERR_JOB_GONE', 'The job was purged.'),
  replaced: stock('ERR_JOB_GONE', 'The job was replaced by a later one with its dedupeKey.'),
  noRoom: stock('ERR_STORE_FULL', "The parent's queue had no room for this child's outcome."),
  lost: stock('ERR_DAMAGED', 'The child, or its outcome, was lost: to damage, or between two stores.'),
};
const STOCK_LIST = Object.values(STOCK_FAILURES);

export const LOST_END: ChildEnd = { state: 'gone', id: '', failure: STOCK_FAILURES.lost };

export const CHILDREN_MAX = 10_000_000;

const HAS_FAILURE = 0x80;
const STATE_BITS = 2;
const ID_BYTES = 26;
const HEADER_BYTES = 1 + ID_BYTES;

/** `| has a failure as JSON: 1 bit, its stock failure from 1: u5, state: u2 | id | that JSON, or the value |` */
export function formatEnd({ state, id, failure, value }: ChildEnd): Buffer {
  const stockNumber = failure && !failure.stack ? STOCK_LIST.findIndex((each) => isSame(each, failure)) + 1 : 0;
  const json = failure && stockNumber === 0 ? Buffer.from(JSON.stringify(failure)) : undefined;
  const rest = failure ? json : value;
  const bytes = Buffer.allocUnsafe(HEADER_BYTES + (rest?.length ?? 0));
  bytes[0] = END_STATES.indexOf(state) | (json ? HAS_FAILURE : stockNumber << STATE_BITS);
  bytes.write(id.padEnd(ID_BYTES), 1, ID_BYTES, 'latin1');
  if (rest) bytes.set(rest, HEADER_BYTES);
  return bytes;
}

function isSame(left: Failure, right: Failure): boolean {
  return left.message === right.message && left.code === right.code && left.name === right.name;
}

export function stateOfEnd(bytes: Uint8Array): EndState {
  return END_STATES[bytes[0] % 2 ** STATE_BITS];
}

export function parseEnd(given: Uint8Array): ChildEnd {
  const bytes = Buffer.from(given.buffer, given.byteOffset, given.length);
  const state = stateOfEnd(bytes);
  const id = bytes.toString('latin1', 1, HEADER_BYTES).trimEnd();
  if (bytes[0] & HAS_FAILURE) return { state, id, failure: JSON.parse(bytes.toString('utf8', HEADER_BYTES)) };
  const stockNumber = bytes[0] >> STATE_BITS;
  if (stockNumber > 0) return { state, id, failure: STOCK_LIST[stockNumber - 1] };
  return { state, id, value: bytes.length > HEADER_BYTES ? bytes.subarray(HEADER_BYTES) : undefined };
}
