import { createHash } from 'node:crypto';

/** Returns an integer from 0 to just below `bound`. */
export type Random = (bound: number) => number;

export function seeded(seed: string): Random {
  let drawCount = 0;
  return (bound) => createHash('sha1').update(`${seed} ${drawCount++}`).digest().readUInt32LE() % bound;
}
