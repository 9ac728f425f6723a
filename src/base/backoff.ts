/** `firstMs`, doubled for each failure after the first, up to `maxMs`. */
export function doubled(firstMs: number, failureCount: number, maxMs: number): number {
  return Math.min(maxMs, firstMs * 2 ** Math.min(failureCount - 1, 64));
}

/** Between half and all of `delayMs`, so that a fleet does not come back in step. */
export function jittered(delayMs: number): number {
  return delayMs * (0.5 + Math.random() / 2);
}
