/** A message's value as the board can show it: JSON, and not too much of it. */
import { isUtf8 } from 'node:buffer';
import { size } from '../../base/figures.js';
import type { Message } from '../../base/message.js';

export interface DataLimits {
  readonly maxBytes: number;
  /** False where a formatter may be there to hide fields, which it cannot do in an excerpt. */
  readonly allowsExcerpt: boolean;
}

const NOTE = '$spillway';

/** Whether `data` only stands for a value that could not be shown. */
export function isStandIn(data: unknown): boolean {
  return typeof (data as Record<string, unknown> | undefined)?.[NOTE] === 'string';
}

export function dataOf(message: Pick<Message, 'data' | 'bytes' | 'codec'>, limits: DataLimits): unknown {
  const { bytes, codec, data } = message;
  const standIn = (note: string): unknown => ({
    [NOTE]: `${size(bytes.length)} of ${codec}${note}`,
    ...(limits.allowsExcerpt && excerptOf(bytes, limits.maxBytes)),
  });
  if (bytes.length > limits.maxBytes) return standIn(', too large to show whole');
  if (codec === 'bytes') return standIn('');
  if (data === undefined) return standIn(' that cannot be decoded');
  try {
    return JSON.parse(JSON.stringify(data, (_, value) => (typeof value === 'bigint' ? `${value}n` : value)));
  } catch {
    return standIn(', too deeply nested to show');
  }
}

function excerptOf(bytes: Buffer, maxBytes: number): { text: string } | { base64: string } {
  let end = Math.min(bytes.length, maxBytes);
  // Not in the middle of a character.
  for (let left = 3; left > 0 && (bytes[end] & 0xc0) === 0x80; left--) end--;
  const start = bytes.subarray(0, end);
  return isUtf8(start) ? { text: start.toString() } : { base64: start.toString('base64') };
}
