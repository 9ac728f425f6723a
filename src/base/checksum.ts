const ODD_A = 0x2c1b3c6d;
const ODD_B = 0x297a2d39;
const ODD_C = 0x6b43a9b5;

/**
 * A seeded 32-bit checksum of `words[start..end)`, an even number of words. Part of the stored format.
 *
 * Two independent multiply-rotate chains: for a small record this costs a fraction of one call into `zlib.crc32`. Each
 * step is a bijection, so damage confined to one word is always found.
 */
export function checksum(words: Int32Array, start: number, end: number, seed: number): number {
  let even = seed | 0;
  let odd = ~seed;
  for (let index = start; index < end; index += 2) {
    even = (even + Math.imul(words[index], ODD_A)) | 0;
    even = Math.imul((even << 15) | (even >>> 17), ODD_B);
    odd = (odd + Math.imul(words[index + 1], ODD_A)) | 0;
    odd = Math.imul((odd << 15) | (odd >>> 17), ODD_C);
  }
  const sum = Math.imul(even ^ (even >>> 16), ODD_C) + (odd ^ (odd >>> 14)) + end - start;
  return sum | 0;
}
