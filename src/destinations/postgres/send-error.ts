/** What an error from PostgreSQL or its client means for a batch. */
import type { DatabaseError } from 'pg';
import { codeOf, messageOf } from '../../base/errors.js';
import { quote } from '../../base/text.js';
import { BlockedError, SendError, UnreachableError } from '../contract.js';
import type { Table } from './table.js';

/** Connection, rollback, resources, locks, shutdown and cancellation, I/O. */
const PASSING = /^(08|40|53|55P03|57|58)/;
/** PgBouncer gives the code 08P01 to all of its errors. These need someone to act, and the others are outages. */
const POOLER_NEEDS_ACTION = /authentication failed|no such|unsupported|required|not allowed|login rejected/;
/** Classes whose text names objects and settings. Any other may quote a row. */
const SAFE_TO_SHOW = /^(08|0A|25|28|3D|3F|40|42|53|55|57|58)/;
/** Data (but for a sequence that has run out), constraints, a view's check, a value's size or depth, and RAISE. */
const ROW_FAULT = /^(22(?!00H)|23|44|54|P0)/;
const STANDARD_CLASS = /^([0-4]|5[3-8]|72|F0|HV|XX)/;
const CLIENT_NEEDS_ACTION = /does not support SSL|SASL:|CERT|UNABLE_TO_VERIFY/;

const CONDITIONS: Readonly<Record<string, string>> = {
  '22001': 'a value is too long',
  '22003': 'a number is out of range',
  '22021': 'a text holds a NUL or is not UTF-8',
  '22P05': 'a text holds a character that cannot be stored, such as \\u0000',
  '23502': 'a value is missing',
  '23503': 'it breaks a foreign key',
  '23505': 'a key is taken',
  '23514': 'it fails a check, or fits no partition',
  '42501': 'a row security policy forbids it',
  '22': 'a value does not suit its type',
  '42601': 'a value does not suit its type',
  '54': 'a value is too large or too deep',
  P0: 'a trigger or a function raised an error',
};

export function fromServer(error: unknown): (DatabaseError & { code: string }) | undefined {
  return (error as DatabaseError | undefined)?.severity === undefined ? undefined : (error as never);
}

/** Whether a row's own values can have caused it. */
export function isRowFault(error: unknown, { unfilled }: Table): boolean {
  const failure = fromServer(error);
  if (!failure) return false;
  const { code, column, routine, where, position } = failure;
  // A required column that nothing fills is a fault of the setup, since it fails every row.
  if (code === '23502' && column !== undefined) return !unfilled.includes(column);
  if (code === '42501') return routine === 'ExecWithCheckOptions';
  // Types such as tsquery report a bad value as a syntax error, with no place in any statement.
  if (code === '42601') return where === undefined && position === undefined;
  return ROW_FAULT.test(code) || !STANDARD_CLASS.test(code);
}

/** The server's `statement_timeout`, which fewer rows may meet. */
export function isTimeout(error: unknown): boolean {
  return fromServer(error)?.code === '57014';
}

/** A column no longer takes the type that the statement was made for. */
export function isTypeMismatch(error: unknown): boolean {
  return fromServer(error)?.code === '42804';
}

/** Without the server's own words, which quote the row. */
export function describe(error: unknown): string {
  const { code = '', column, constraint } = error as DatabaseError;
  const facts = [
    `SQLSTATE ${code}`,
    column && `column ${quote(column)}`,
    constraint && `constraint ${quote(constraint)}`,
  ];
  const condition = CONDITIONS[code] ?? CONDITIONS[code.slice(0, 2)] ?? "see the server's log";
  return `${condition} (${facts.filter(Boolean).join(', ')})`;
}

export function toSendError(error: unknown, wasSent: boolean): SendError {
  if (error instanceof SendError) return error;
  const failure = fromServer(error);
  // A FATAL error, or a pooler's report of a lost connection, may come after the commit.
  const options = { nothingSent: !wasSent || (failure?.severity === 'ERROR' && !failure.code.startsWith('08')) };
  const text = messageOf(error).replace(/\.$/, '');
  if (!failure) {
    return CLIENT_NEEDS_ACTION.test(`${codeOf(error)} ${text}`)
      ? new BlockedError(`PostgreSQL's TLS or login failed: ${text}.`, options)
      : new UnreachableError(`PostgreSQL is unavailable: ${text}.`, options);
  }
  const { code, where } = failure;
  const isSafe = SAFE_TO_SHOW.test(code) && (where === undefined || code === '55P03' || code === '57014');
  const reason = isSafe ? `${text} (SQLSTATE ${code})` : describe(failure);
  return PASSING.test(code) && !(code === '08P01' && POOLER_NEEDS_ACTION.test(text))
    ? new UnreachableError(`PostgreSQL is unavailable: ${reason}.`, options)
    : new BlockedError(`PostgreSQL refused: ${reason}.`, options);
}
