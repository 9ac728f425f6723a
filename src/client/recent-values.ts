import { setTimeout } from '../base/clock.js';

/** A job that was pushed longer ago than this is not kept, and one that is kept stays for one to two such spans. */
export const KEEP_MS = 5000;
const GENERATION_BYTES = 2 ** 21;
const VALUE_MAX_BYTES = 2 ** 14;
const ENTRY_BYTES = 64;
const FIELD_BYTES = 32;

type Encode = (value: unknown) => Uint8Array | undefined;

class Generation {
  readonly tickets: number[] = [];
  readonly values: unknown[] = [];
  readonly encoders: Encode[] = [];
  highestTicket = -1;
  sizeBytes = 0;
}

class WeakValue extends WeakRef<readonly [unknown]> {}

/** About what is left of `leftBytes` after a value. Below 0 also for one whose size cannot be seen, or with a cycle. */
function leftAfter(value: unknown, leftBytes: number): number {
  if (typeof value === 'string') return leftBytes - value.length;
  if (typeof value !== 'object' || value === null) return typeof value === 'function' ? -1 : leftBytes;
  if (ArrayBuffer.isView(value)) return leftBytes - value.buffer.byteLength;
  const isArray = Array.isArray(value);
  if (!isArray && Object.getPrototypeOf(value) !== Object.prototype) return value instanceof Date ? leftBytes : -1;
  let left = leftBytes;
  for (const field of isArray ? value : Object.values(value)) {
    left -= FIELD_BYTES;
    if (left < 0) break;
    left = leftAfter(field, left);
  }
  return left;
}

function sizeOf(value: unknown): number {
  try {
    return VALUE_MAX_BYTES - leftAfter(value, VALUE_MAX_BYTES);
  } catch {
    return Infinity; // A getter threw.
  }
}

/**
 * What one thread's handlers have just returned for other threads' pushes. A thread can be held up between `push` and
 * `result` for longer than its job takes, and then the engine asks for the value afterwards. Large values are left to
 * the garbage collector, so this never holds more than a few MiB.
 */
export class RecentValues {
  #newer = new Generation();
  #older = new Generation();
  /** A job above this that is not here returned nothing. */
  #forgottenUpTo = -1;
  #timer: NodeJS.Timeout | undefined;

  add(ticket: number, value: unknown, encode: Encode): void {
    if (this.#newer.sizeBytes >= GENERATION_BYTES) this.#age();
    this.#timer ??= setTimeout(this.#expire, KEEP_MS).unref();
    const newer = this.#newer;
    const sizeBytes = sizeOf(value);
    const isSmall = sizeBytes <= VALUE_MAX_BYTES;
    newer.tickets.push(ticket);
    newer.values.push(isSmall ? value : new WeakValue([value]));
    newer.encoders.push(encode);
    newer.highestTicket = Math.max(newer.highestTicket, ticket);
    newer.sizeBytes += ENTRY_BYTES + (isSmall ? sizeBytes : 0);
  }

  /** For a value that is not kept. */
  forget(ticket: number): void {
    this.#forgottenUpTo = Math.max(this.#forgottenUpTo, ticket);
  }

  /** For a job that was completed in this thread. */
  find(ticket: number): { value?: Uint8Array | undefined; isLost: boolean } {
    for (const { tickets, values, encoders } of [this.#newer, this.#older]) {
      const place = tickets.lastIndexOf(ticket);
      if (place < 0) continue;
      const kept = values[place];
      const found = kept instanceof WeakValue ? kept.deref() : [kept];
      return { value: found && encoders[place](found[0]), isLost: !found };
    }
    return { isLost: ticket <= this.#forgottenUpTo };
  }

  #age(): void {
    this.forget(this.#older.highestTicket);
    this.#older = this.#newer;
    this.#newer = new Generation();
  }

  readonly #expire = (): void => {
    this.#age();
    if (this.#older.sizeBytes > 0) this.#timer?.refresh();
    else this.#timer = undefined;
  };
}
