import { Region } from '../base/region.js';

const FIRST_CAPACITY_BYTES = 1024;

/**
 * Records laid end to end in private memory. Records that are adjacent in their source are copied in one go,
 * when the run ends or the result is read. The source must not change until then.
 */
export class RecordBuffer {
  count = 0;
  sizeBytes = 0;
  #region: Region | undefined;
  #source: Region | undefined;
  #sourceStart = 0;
  #sourceEnd = 0;

  /** Valid until the next change. Records that were all neighbours are left in their source, which may be shared memory. */
  get bytes(): Buffer {
    if (this.#source && this.#sourceEnd - this.#sourceStart === this.sizeBytes)
      return this.#source.view(this.#sourceStart, this.#sourceEnd);
    return this.region.view(0, this.sizeBytes);
  }

  /** Valid until the next change. */
  get region(): Region {
    return this.#copy(0);
  }

  append(source: Region, offset: number, sizeBytes: number, count = 1): void {
    if (source !== this.#source || offset !== this.#sourceEnd) {
      if (this.#source) this.#copy(0);
      this.#source = source;
      this.#sourceStart = offset;
    }
    this.#sourceEnd = offset + sizeBytes;
    this.sizeBytes += sizeBytes;
    this.count += count;
  }

  /** Appends two 32-bit words in place of a record, as a repacked block's jump needs. */
  appendWords(first: number, second: number): void {
    const { words } = this.#copy(8);
    words[this.sizeBytes >> 2] = first;
    words[(this.sizeBytes >> 2) + 1] = second;
    this.sizeBytes += 8;
  }

  clear(): void {
    this.count = 0;
    this.sizeBytes = 0;
    this.#source = undefined;
  }

  /** Copies what is outstanding, and leaves room for `spareBytes` more. */
  #copy(spareBytes: number): Region {
    const source = this.#source;
    const runBytes = source ? this.#sourceEnd - this.#sourceStart : 0;
    const copiedBytes = this.sizeBytes - runBytes;
    let region = this.#region;
    if (!region || this.sizeBytes + spareBytes > region.bytes.length) {
      const grownBytes = region ? region.bytes.length * 4 : FIRST_CAPACITY_BYTES;
      const larger = Region.allocate(Math.max(grownBytes, this.sizeBytes + spareBytes));
      if (region) larger.bytes.set(region.view(0, copiedBytes));
      region = larger;
      this.#region = larger;
    }
    if (source) region.copyFrom(source, this.#sourceStart, runBytes, copiedBytes);
    this.#source = undefined;
    return region;
  }
}
