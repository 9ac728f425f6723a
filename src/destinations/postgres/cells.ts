/** Values as PostgreSQL reads them. Each column of a batch travels as one array parameter, in the binary format. */
import { toJson } from '../json.js';
import { wellFormed } from '../utf8.js';

/** The text of a value, as a string or in UTF-8; for a `bytea` column, its bytes. `undefined` is the column's default. */
export type Cell = string | Uint8Array | null | undefined;

const BYTEA_OID = 17;
const TEXT_OID = 25;
/** Dimensions, flags, the elements' type, length and lower bound. */
const HEADER_BYTES = 20;
const LENGTH_BYTES = 4;

/** `type` is the column's, as SQL spells it. Throws if the value cannot be stored as it is. */
export function toCell(value: unknown, type: string): Cell {
  if (value === null || value === undefined) return value;
  if (value instanceof Uint8Array) return value;
  if (type === 'jsonb' || type === 'json') return toJson(value);
  if (typeof value === 'string') return wellFormed(value);
  if (value instanceof Date) return value.toISOString();
  if (Array.isArray(value) && type.endsWith('[]')) return toArrayLiteral(value, type.slice(0, -2));
  return ['number', 'bigint', 'boolean'].includes(typeof value) ? String(value) : toJson(value);
}

function toArrayLiteral(values: readonly unknown[], type: string): string {
  const elements = Array.from(values, (value) => {
    if (Array.isArray(value) && !type.startsWith('json')) return toArrayLiteral(value, type);
    const cell = toCell(value, type);
    if (cell === null || cell === undefined) return 'NULL';
    const text = type === 'bytea' ? `\\x${Buffer.from(cell).toString('hex')}` : textOf(cell);
    return `"${text.replace(/["\\]/g, '\\$&')}"`;
  });
  return `{${elements.join(',')}}`;
}

function textOf(cell: string | Uint8Array): string {
  return typeof cell === 'string' ? cell : new TextDecoder('utf-8', { fatal: true, ignoreBOM: true }).decode(cell);
}

export function sizeOfCell(cell: Cell): number {
  return LENGTH_BYTES + (cell ? Buffer.byteLength(cell) : 0);
}

/** An array has no way to say `DEFAULT`. */
export function hasDefaults(columns: readonly (readonly Cell[])[]): boolean {
  return columns.some((cells) => cells.includes(undefined));
}

/** A `bytea[]` for a column of that type, and a `text[]` for any other. */
export function toArrayParameter(cells: readonly Cell[], type: string): Buffer {
  let sizeBytes = HEADER_BYTES;
  for (const cell of cells) sizeBytes += sizeOfCell(cell);
  const array = Buffer.allocUnsafe(sizeBytes);
  let offset = 0;
  for (const field of [1, 0, type === 'bytea' ? BYTEA_OID : TEXT_OID, cells.length, 1]) {
    offset = array.writeInt32BE(field, offset);
  }
  for (const cell of cells) {
    const start = offset + LENGTH_BYTES;
    let length = 0;
    if (typeof cell === 'string') length = array.write(cell, start);
    else if (cell) {
      array.set(cell, start);
      length = cell.length;
    }
    array.writeInt32BE(cell === null ? -1 : length, offset);
    offset = start + length;
  }
  return array;
}
