/**
 * A server, or a proxy before it, may hang up on a request that is too large, which looks like an outage. The forwarder
 * cannot make a batch in doubt smaller, so the destination learns the limit and sends the batch in parts.
 */
import { performance } from '../base/clock.js';

const PART_MIN_BYTES = 16_384;
/** The failures may have been the network's, so whole batches are tried again after this long. */
const REMEMBER_MS = 600_000;

/** How large a request gets through, as far as failures tell. */
export class SizeLimit {
  #maxBytes = Infinity;
  #untilMs = 0;
  #failureCount = 0;

  get maxBytes(): number {
    return this.isFailing || performance.now() < this.#untilMs ? this.#maxBytes : Infinity;
  }

  get isFailing(): boolean {
    return this.#failureCount > 0;
  }

  succeeded(): void {
    this.#failureCount = 0;
  }

  /** A batch of this size failed, with no reply that explains it. */
  failed(sizeBytes: number): void {
    this.#maxBytes = this.maxBytes;
    if (++this.#failureCount > 1) this.lowerTo(Math.min(sizeBytes, this.#maxBytes) / 4);
  }

  lowerTo(sizeBytes: number): void {
    this.#maxBytes = Math.max(PART_MIN_BYTES, Math.floor(Math.min(sizeBytes, this.#maxBytes)));
    this.#untilMs = performance.now() + REMEMBER_MS;
  }
}

export type Part = readonly [start: number, end: number];

/** Divides so many items, in order, into parts of at most `maxBytes`. An item that is larger goes alone. */
export function partsWithin(maxBytes: number, count: number, sizeAt: (index: number) => number): Part[] {
  if (maxBytes === Infinity) return count > 0 ? [[0, count]] : [];
  const parts: [number, number][] = [];
  for (let index = 0, roomBytes = -1; index < count; index++) {
    const sizeBytes = sizeAt(index);
    if (sizeBytes > roomBytes) {
      parts.push([index, index]);
      roomBytes = maxBytes;
    }
    parts[parts.length - 1][1]++;
    roomBytes -= sizeBytes;
  }
  return parts;
}
