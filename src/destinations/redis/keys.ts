export interface Keys {
  readonly key: string;
  /** Begins with `key`, so that one ACL pattern covers both, and lies in its cluster slot, as a script requires. */
  readonly marks: string;
}

const SLOT_COUNT = 16_384;
const CRC16_POLYNOMIAL = 0x1021;

/** Worked out here, since ioredis 5 disagrees with the server about keys with an empty tag. */
export function slotOf(key: string): number {
  let crc = 0;
  for (const byte of Buffer.from(/\{([^}]*)\}/.exec(key)?.[1] || key)) {
    crc ^= byte << 8;
    for (let bit = 0; bit < 8; bit++) crc = ((crc << 1) ^ (crc & 0x8000 ? CRC16_POLYNOMIAL : 0)) & 0xffff;
  }
  return crc % SLOT_COUNT;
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
