/** What ties a parent to its children. A family has a number of its own, which lasts through a handoff and an export. */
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

export const LOST_END: ChildEnd = {
  state: 'gone',
  id: '',
  failure: {
    name: 'SpillwayError',
    code: 'ERR_DAMAGED',
    message: 'The child, or its outcome, was lost: to damage, or between two stores.',
  },
};

export const CHILDREN_MAX = 10_000_000;

const HAS_FAILURE = 0x80;
const ID_BYTES = 26;
const HEADER_BYTES = 1 + ID_BYTES;

/** `| state, has a failure: u8 | id | the failure as JSON, or the value |` */
export function formatEnd({ state, id, failure, value }: ChildEnd): Buffer {
  const rest = failure ? Buffer.from(JSON.stringify(failure)) : value;
  const bytes = Buffer.allocUnsafe(HEADER_BYTES + (rest?.length ?? 0));
  bytes[0] = END_STATES.indexOf(state) | (failure ? HAS_FAILURE : 0);
  bytes.write(id.padEnd(ID_BYTES), 1, ID_BYTES, 'latin1');
  if (rest) bytes.set(rest, HEADER_BYTES);
  return bytes;
}

export function stateOfEnd(bytes: Uint8Array): EndState {
  return END_STATES[bytes[0] & ~HAS_FAILURE];
}

export function parseEnd(given: Uint8Array): ChildEnd {
  const bytes = Buffer.from(given.buffer, given.byteOffset, given.length);
  const state = stateOfEnd(bytes);
  const id = bytes.toString('latin1', 1, HEADER_BYTES).trimEnd();
  if (bytes[0] & HAS_FAILURE) return { state, id, failure: JSON.parse(bytes.toString('utf8', HEADER_BYTES)) };
  return { state, id, value: bytes.length > HEADER_BYTES ? bytes.subarray(HEADER_BYTES) : undefined };
}
