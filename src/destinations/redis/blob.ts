/**
 * Many values in one script argument, as consecutive MessagePack values for Redis's `cmsgpack.unpack`. An argument for
 * each value would cost both sides more. Redis reads no `bin` type, so bytes go as `str`, which msgpackr does not do.
 */
import { type Body, ByteWriter } from '../byte-writer.js';

/** Lua's stack holds fewer than 8,000 values. A multiple of 4, so that no message is split between two blobs. */
const VALUES_PER_BLOB = 2000;

const FALSE = 0xc2;
const STR_32 = 0xdb;
export const VALUE_HEADER_BYTES = 5;

export class BlobWriter {
  readonly #writer: ByteWriter;
  /** Where each blob starts. */
  readonly #starts: number[] = [];
  #valueCount = 0;
  #valueStart = 0;

  constructor(expectedBytes: number) {
    this.#writer = new ByteWriter(expectedBytes);
  }

  /** `undefined` reaches the script as `false`. */
  addText(text: string | undefined): void {
    if (text === undefined) {
      this.#start(FALSE);
      return;
    }
    this.begin().addText(text);
    this.end();
  }

  addBody(body: Body): void {
    this.begin().addBody(body);
    this.end();
  }

  /** All that is written to the result before `end` is one value. */
  begin(): ByteWriter {
    this.#start(STR_32);
    this.#valueStart = this.#writer.skip(4);
    return this.#writer;
  }

  end(): void {
    this.#writer.setUint32(this.#valueStart, this.#writer.length - this.#valueStart - 4);
  }

  finish(): Buffer[] {
    const { bytes } = this.#writer;
    return this.#starts.map((start, index) => bytes.subarray(start, this.#starts[index + 1]));
  }

  #start(type: number): void {
    if (this.#valueCount++ % VALUES_PER_BLOB === 0) this.#starts.push(this.#writer.length);
    this.#writer.addByte(type);
  }
}
