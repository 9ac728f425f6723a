import { Command } from 'ioredis';

export interface Keys {
  readonly key: string;
  /** Begins with `key`, so that one ACL pattern covers both, and lies in its cluster slot, as a script requires. */
  readonly marks: string;
}

export function slotOf(key: string): number {
  return new Command('get', [key]).getSlot();
}

/** The result is a stored format: marks under another name would not be found, and a batch could be repeated. */
export function keysFor(key: string): Keys {
  const slot = slotOf(key);
  const base = `${key}:spillway`;
  // The first fits a key with a hash tag, the second a key without braces.
  let marks = [base, `${base}:{${key}}`].find((name) => slotOf(name) === slot);
  // Stray braces spoil any tag. One suffix in 16,384 lands in the slot by itself.
  for (let suffix = 0; marks === undefined; suffix++) {
    if (slotOf(`${base}:${suffix}`) === slot) marks = `${base}:${suffix}`;
  }
  return { key, marks };
}
