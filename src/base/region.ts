/** Below this, a loop or `set` beats the call that reaches `memcpy`. */
const SMALL_COPY_BYTES = 256;
const SMALLEST_PAGE_BYTES = 4096;
const ZEROS = new Uint8Array(32_768);

/**
 * Page-aligned memory into which bytes and text are copied a page at a time: the files that are mapped on Btrfs. When
 * that is full, making one page writable writes out all others, which makes them read-only again. A CPU instruction
 * that stores across two pages, as `memcpy` has, would then fault on each in turn, for minutes.
 */
export const pagewiseBuffers: WeakSet<ArrayBufferLike> = new WeakSet();

type Utf8Writer = Buffer & { utf8Write(text: string, offset: number, maxBytes: number): number };

/** What `subarray` ends in, without first asking V8's runtime for the buffer, which costs as much again. */
const BufferView = (
  Buffer as unknown as { [Symbol.species]: new (buffer: ArrayBufferLike, start: number, length: number) => Buffer }
)[Symbol.species];

/** Rounds a size below 2^31 up to a multiple of 8. */
export function aligned(bytes: number): number {
  return (bytes + 7) & ~7;
}

/** One 8-byte-aligned span of memory, seen as bytes, 32-bit words and doubles. Little-endian, like every host we accept. */
export class Region {
  readonly bytes: Buffer;
  readonly words: Int32Array;
  readonly floats: Float64Array;
  readonly #buffer: ArrayBufferLike;
  readonly #byteOffset: number;
  readonly #isPagewise: boolean;

  /** Every view gets an explicit length: one that tracks a growable buffer is several times slower. */
  constructor(buffer: ArrayBufferLike, byteOffset: number, byteLength: number) {
    this.#buffer = buffer;
    this.#byteOffset = byteOffset;
    this.bytes = new BufferView(buffer, byteOffset, byteLength);
    this.words = new Int32Array(buffer, byteOffset, byteLength >>> 2);
    this.floats = new Float64Array(buffer, byteOffset, byteLength >>> 3);
    this.#isPagewise = pagewiseBuffers.has(buffer);
    if (this.#isPagewise) this.#writeTextPagewise();
  }

  /** Private memory, not zeroed. */
  static allocate(byteLength: number): Region {
    const bytes = Buffer.allocUnsafe(byteLength);
    return new Region(bytes.buffer, bytes.byteOffset, byteLength);
  }

  /** Views `bytes` in place, or a copy if they are not aligned. */
  static of(bytes: Uint8Array): Region {
    if (bytes.byteOffset % 8 === 0) return new Region(bytes.buffer, bytes.byteOffset, bytes.length);
    const region = Region.allocate(bytes.length);
    region.bytes.set(bytes);
    return region;
  }

  /** The bytes in place. They must lie within the region. */
  view(start: number, end: number): Buffer {
    return new BufferView(this.#buffer, this.#byteOffset + start, end - start);
  }

  /** Where shared memory is involved, `set` and `copy` move one byte at a time if misaligned; `fill` is a true memcpy. */
  write(source: Uint8Array, offset: number): void {
    if (this.#isPagewise && source.length > this.#restOfPage(offset)) this.#writePagewise(source, offset);
    else if (source.length <= SMALL_COPY_BYTES) this.bytes.set(source, offset);
    else this.bytes.fill(source, offset, offset + source.length);
  }

  /** Offsets and size are multiples of 8. */
  copyFrom(source: Region, sourceOffset: number, sizeBytes: number, offset: number): void {
    if (sizeBytes > SMALL_COPY_BYTES * 2) {
      this.write(source.view(sourceOffset, sourceOffset + sizeBytes), offset);
      return;
    }
    const from = source.words;
    const to = this.words;
    const end = (sourceOffset + sizeBytes) >> 2;
    for (let read = sourceOffset >> 2, write = offset >> 2; read < end; read += 2, write += 2) {
      to[write] = from[read];
      to[write + 1] = from[read + 1];
    }
  }

  /** Writes only where there is something to remove, so that clean pages of a file stay clean. */
  zero(start: number, end: number): void {
    for (let offset = start; offset < end; offset += ZEROS.length) {
      const zeros = ZEROS.subarray(0, end - offset);
      if (!this.view(offset, offset + zeros.length).equals(zeros)) this.write(zeros, offset);
    }
  }

  #restOfPage(offset: number): number {
    return SMALLEST_PAGE_BYTES - ((this.#byteOffset + offset) % SMALLEST_PAGE_BYTES);
  }

  #writePagewise(source: Uint8Array, offset: number): void {
    for (let start = 0; start < source.length; start += this.#restOfPage(offset + start)) {
      this.write(source.subarray(start, start + this.#restOfPage(offset + start)), offset + start);
    }
  }

  /** Replaces the method with which text is encoded into `bytes`, so that other regions pay nothing for this. */
  #writeTextPagewise(): void {
    const bytes = this.bytes as Utf8Writer;
    const writeInPlace = bytes.utf8Write.bind(bytes);
    bytes.utf8Write = (text, offset, maxBytes) => {
      if (text.length * 3 <= this.#restOfPage(offset)) return writeInPlace(text, offset, maxBytes);
      const encoded = Buffer.from(text);
      this.write(encoded, offset);
      return encoded.length;
    };
  }
}
