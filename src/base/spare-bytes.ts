/** Memory for large frames and requests, used again. A new buffer for each batch keeps the application in full collections. */

const SIZE_MIN_BYTES = 2 ** 17;
const SIZE_MAX_BYTES = 2 ** 22;
const SPARES_MAX = 8;
/** The next batch is seldom of just the same size. */
const SLACK = 1.1;

const lent = new WeakSet<ArrayBufferLike>();
/** Weak, so that a forwarder at rest keeps none. */
let spares: WeakRef<ArrayBufferLike[]> | undefined;

/** Not zeroed. It need not be given back. */
export function borrowBytes(sizeBytes: number): Buffer {
  if (sizeBytes < SIZE_MIN_BYTES || sizeBytes > SIZE_MAX_BYTES) return Buffer.allocUnsafe(sizeBytes);
  const kept = spares?.deref() ?? [];
  const place = kept.findLastIndex(({ byteLength }) => byteLength >= sizeBytes && byteLength <= 2 * sizeBytes);
  const buffer = place >= 0 ? kept.splice(place, 1)[0] : Buffer.allocUnsafeSlow(Math.ceil(sizeBytes * SLACK)).buffer;
  lent.add(buffer);
  return Buffer.from(buffer, 0, sizeBytes);
}

/** Takes any view of what was borrowed. No socket may still be writing it, and no user's code may have seen it. */
export function giveBack({ buffer }: Uint8Array): void {
  if (!lent.delete(buffer)) return;
  const kept = spares?.deref() ?? [];
  if (kept.push(buffer) > SPARES_MAX) kept.shift();
  spares = new WeakRef(kept);
}
