/** What an error from MongoDB or its driver means for a batch. */
import type { MongoServerError, WriteError } from 'mongodb';
import * as driver from 'mongodb';
import { messageOf } from '../../base/errors.js';
import { BlockedError, SendError, UnreachableError } from '../contract.js';

export type Fault = Pick<WriteError, 'index' | 'code' | 'errmsg'>;

export const DUPLICATE_KEY = 11_000;

const FAULTS: readonly (readonly [condition: string, codes: readonly number[]])[] = [
  ['a unique key is taken', [DUPLICATE_KEY]],
  ["it fails the collection's validator", [121]],
  ['it is too large or too deep', [15, 10_334, 17_280]],
  ['a value or a name is not allowed there', [2, 14, 22, 52, 53, 55, 56, 57, 61]],
  [
    'an index cannot hold it',
    [171, 201, 13_026, 13_027, 13_067, 13_068, 13_654, 16_746, 16_755, 16_756, 16_766, 16_804, 17_261, 17_262],
  ],
];
/** Hosts out of reach, timeouts, conflicts, ended transactions, shutdowns and elections. */
const PASSING = [
  6, 7, 24, 50, 64, 89, 91, 112, 133, 189, 251, 262, 290, 9001, 10_107, 11_600, 11_601, 11_602, 13_435, 13_436,
];
const CLIENT_NEEDS_ACTION = /certificate|altnames|wire version|credentials/i;

/** The documents that were refused for good, counted from `start`. None if the error has any other cause. */
export function faultsIn(error: unknown, start: number): Fault[] {
  if (!(error instanceof driver.MongoBulkWriteError) || error.result.getWriteConcernError()) return [];
  const faults = [error.writeErrors].flat().map(({ index, code, errmsg }) => ({ index: start + index, code, errmsg }));
  return faults.every(({ code }) => conditionOf(code)) ? faults : [];
}

/** Without the server's own words, which quote the document. */
export function reasonOf({ code }: Fault): string {
  return `MongoDB refused the document: ${conditionOf(code)} (code ${code}).`;
}

function conditionOf(code: number): string | undefined {
  return FAULTS.find(([, codes]) => codes.includes(code))?.[0];
}

/** The driver wraps a broken connection as a bulk write's error too, but with no number. */
export function isFromServer(error: unknown): error is MongoServerError & { code: number } {
  return error instanceof driver.MongoServerError && typeof error.code === 'number';
}

export function toSendError(error: unknown, nothingSent: boolean): SendError {
  if (error instanceof SendError) return error;
  const text = messageOf(error).replace(/\.$/, '');
  if (!isFromServer(error)) {
    return CLIENT_NEEDS_ACTION.test(text)
      ? new BlockedError(`MongoDB's TLS or login failed: ${text}.`, { nothingSent })
      : new UnreachableError(`MongoDB is unavailable: ${text}.`, { nothingSent });
  }
  const quotesData = error instanceof driver.MongoBulkWriteError && [error.writeErrors].flat().length > 0;
  // A refused command is quoted whole, with its documents.
  const words = quotesData ? 'a write failed' : text.replace(/\s*\{.*/s, '');
  const reason = `${words} (code ${error.code})`;
  return PASSING.includes(error.code) || error.hasErrorLabel('TransientTransactionError')
    ? new UnreachableError(`MongoDB is unavailable: ${reason}.`, { nothingSent })
    : new BlockedError(`MongoDB refused: ${reason}.`, { nothingSent });
}
