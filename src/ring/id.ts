/** An id is the ticket in 11 base-32 digits, so that ids sort as tickets do, then a dash and the nonce in 14. */
import type { Region } from '../base/region.js';
import { idTicketAt } from './envelope.js';
import { hasNonce, type Nonce, nonceAt } from './record.js';

const digits = (value: number, count: number): string => value.toString(32).padStart(count, '0');
const LAST_DIGITS = Array.from({ length: 1024 }, (_, value) => digits(value, 2));
const DIGIT_CODES = Uint8Array.from({ length: 32 }, (_, value) => digits(value, 1).charCodeAt(0));
const DASH = 0x2d;
const SUFFIXES_MAX = 256;
const ID_PATTERN = /^([0-9a-v]{11})-([0-9a-v]{7})([0-9a-v]{7})$/;

// Neighbouring tickets share all but two digits, and formatting those costs as much as the rest of a push.
let prefixTicket = 0;
let prefix = digits(0, 9);
const suffixes = new Map<number, { high: number; suffix: string }>();

export function idSuffix([high, low]: Nonce): string {
  return ['-', digits(high >>> 0, 7), digits(low >>> 0, 7)].join('');
}

export function formatId(ticket: number, suffix: string): string {
  const low = ticket & 1023;
  if (ticket - low !== prefixTicket) {
    prefixTicket = ticket - low;
    prefix = digits(prefixTicket / 1024, 9);
  }
  return prefix + (LAST_DIGITS[low] + suffix);
}

export function idAt(region: Region, offset: number): string {
  const high = region.words[(offset >> 2) + 4];
  const low = region.words[(offset >> 2) + 5];
  let known = suffixes.get(low);
  if (known?.high !== high) {
    if (suffixes.size >= SUFFIXES_MAX) suffixes.clear();
    known = { high, suffix: idSuffix([high, low]) };
    suffixes.set(low, known);
  }
  return formatId(idTicketAt(region, offset), known.suffix);
}

/** As `idAt`, in ASCII, without a string. */
export function writeIdAt(region: Region, offset: number, target: Uint8Array, start: number): void {
  const ticket = idTicketAt(region, offset);
  writeDigits(target, start, 5, Math.floor(ticket / 2 ** 30));
  writeDigits(target, start + 5, 6, ticket);
  target[start + 11] = DASH;
  writeDigits(target, start + 12, 7, region.words[(offset >> 2) + 4]);
  writeDigits(target, start + 19, 7, region.words[(offset >> 2) + 5]);
}

/** The last `count` digits of the low 32 bits. */
function writeDigits(target: Uint8Array, start: number, count: number, value: number): void {
  for (let index = count - 1, rest = value | 0; index >= 0; index--, rest >>>= 5) {
    target[start + index] = DIGIT_CODES[rest & 31];
  }
}

/** Whether the id at `nextOffset` is the one after that at `offset`. */
export function isNextAt(region: Region, offset: number, nextOffset: number): boolean {
  return (
    idTicketAt(region, nextOffset) === idTicketAt(region, offset) + 1 &&
    hasNonce(region, nextOffset, nonceAt(region, offset))
  );
}

/** The ticket that an id was made from, in the store that it was pushed to; `undefined` if it is no id. */
export function ticketOf(id: string): number | undefined {
  const match = ID_PATTERN.exec(id);
  return match ? Number.parseInt(match[1], 32) : undefined;
}
