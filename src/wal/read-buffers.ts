import { Region } from '../base/region.js';
import { VALUE_MAX_BYTES } from './row-format.js';

/** Enough for the blocks that a reader has out. */
const KEPT_MAX = 256;

/** Memory for the values that are read. Without reuse, a drain causes a full garbage collection every 50 ms. */
export class ReadBuffers {
  readonly #free: ArrayBufferLike[] = [];
  #givenBack: ArrayBufferLike[] = [];

  take(sizeBytes: number): Region {
    if (sizeBytes <= VALUE_MAX_BYTES / 2) return Region.allocate(sizeBytes);
    return new Region(this.#free.pop() ?? Buffer.allocUnsafeSlow(VALUE_MAX_BYTES).buffer, 0, sizeBytes);
  }

  /** For a row that was read once and is no longer kept. It stays as it is until `recycle`. */
  giveBack({ bytes: { buffer } }: Region): void {
    const hasRoom = this.#free.length + this.#givenBack.length < KEPT_MAX;
    if (hasRoom && buffer.byteLength === VALUE_MAX_BYTES) this.#givenBack.push(buffer);
  }

  /** Only between turns, and with every reply written: replies are views of the rows. */
  recycle(): void {
    if (this.#givenBack.length === 0) return;
    this.#free.push(...this.#givenBack);
    this.#givenBack = [];
  }
}
