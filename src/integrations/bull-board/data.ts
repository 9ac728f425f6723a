/** A message's value as the board can show it: JSON, and not too much of it. */
import { isUtf8 } from 'node:buffer';
import { size } from '../../base/figures.js';
import type { Message } from '../../base/message.js';

/** How messages are shown in one place of the board. */
export interface View {
  readonly maxBytes: number;
  /** A formatter may be there to hide fields, which it cannot do in an excerpt. */
  readonly hasDataFormatter: boolean;
  readonly hasNameFormatter: boolean;
}

const NOTE = '$spillway';
const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|[-\d][\d.eE+-]*/g;

/** Whether `data` only stands for a value that could not be shown. */
export function isStandIn(data: unknown): boolean {
  return typeof (data as Record<string, unknown> | undefined)?.[NOTE] === 'string';
}

export function dataOf(message: Pick<Message, 'data' | 'bytes' | 'codec'>, view: View): unknown {
  const { bytes, codec, data } = message;
  const standIn = (note: string): unknown => ({
    [NOTE]: `${size(bytes.length)} of ${codec}${note}`,
    ...(!view.hasDataFormatter && excerptOf(bytes, view.maxBytes)),
  });
  if (bytes.length > view.maxBytes) return standIn(', too large to show whole');
  if (codec === 'bytes') return standIn('');
  if (data === undefined) return standIn(' that cannot be decoded');
  try {
    const exact = codec === 'json' ? JSON.parse(bytes.toString().replace(STRING_OR_NUMBER, quoteLargeInteger)) : data;
    return JSON.parse(JSON.stringify(exact, (_, value) => (typeof value === 'bigint' ? `${value}n` : value)));
  } catch {
    return standIn(', too deeply nested to show');
  }
}

/** Shows an integer that JavaScript would round as a BigInt is shown. */
function quoteLargeInteger(token: string): string {
  return /^-?\d+$/.test(token) && !Number.isSafeInteger(Number(token)) ? `"${token}n"` : token;
}

function excerptOf(bytes: Buffer, maxBytes: number): { text: string } | { base64: string } {
  let end = Math.min(bytes.length, maxBytes);
  // Not in the middle of a character.
  for (let left = 3; left > 0 && (bytes[end] & 0xc0) === 0x80; left--) end--;
  const start = bytes.subarray(0, end);
  return isUtf8(start) ? { text: start.toString() } : { base64: start.toString('base64') };
}
