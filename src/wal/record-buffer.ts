import { Region } from '../base/region.js';

const FIRST_CAPACITY_BYTES = 1024;

/** Records laid end to end in private memory. */
export class RecordBuffer {
  count = 0;
  sizeBytes = 0;
  #region = Region.allocate(FIRST_CAPACITY_BYTES);

  /** Valid until the next change. */
  get bytes(): Buffer {
    return this.#region.bytes.subarray(0, this.sizeBytes);
  }

  /** Valid until the next change. */
  get region(): Region {
    return this.#region;
  }

  append(source: Region, offset: number, sizeBytes: number): void {
    if (this.sizeBytes + sizeBytes > this.#region.bytes.length) this.#grow(sizeBytes);
    this.#region.copyFrom(source, offset, sizeBytes, this.sizeBytes);
    this.sizeBytes += sizeBytes;
    this.count++;
  }

  /** Two words that are no record. */
  appendWords(first: number, second: number): void {
    if (this.sizeBytes + 8 > this.#region.bytes.length) this.#grow(8);
    this.#region.words[this.sizeBytes >> 2] = first;
    this.#region.words[(this.sizeBytes >> 2) + 1] = second;
    this.sizeBytes += 8;
  }

  clear(): void {
    this.count = 0;
    this.sizeBytes = 0;
  }

  #grow(extraBytes: number): void {
    const larger = Region.allocate(Math.max(this.#region.bytes.length * 4, this.sizeBytes + extraBytes));
    larger.bytes.set(this.bytes);
    this.#region = larger;
  }
}
