/** Puts a request together in one buffer. A string or a view for each message would cost several times the copying. */
import { BODY_BYTES, BODY_START, ID_LENGTH, IS_JUST_BEFORE, isInPlace, REGION, WRITE_ID } from '../base/in-place.js';
import type { Region } from '../base/region.js';
import { takeBuffer } from '../base/spares.js';

/** A message, or what was made of one. */
export type Body = Readonly<{ bytes: Buffer }>;

/** Up to here, a loop beats making a view to copy from. */
const LOOP_MAX_BYTES = 256;
const BYTE_LOOP_MAX_BYTES = 12;
const ZERO = 0x30;

export function sizeOf(body: Body): number {
  return isInPlace(body) ? body[BODY_BYTES] : body.bytes.length;
}

export function textOf(body: Body): string {
  if (!isInPlace(body)) return body.bytes.toString();
  return body[REGION].bytes.toString(undefined, body[BODY_START], body[BODY_START] + body[BODY_BYTES]);
}

/** True if the second message's id directly follows the first's. False also where that cannot be told cheaply. */
export function areNeighbours(first: object, second: object): boolean {
  return isInPlace(first) && isInPlace(second) && first[IS_JUST_BEFORE](second);
}

/** Room for the bodies, and `extraBytes` beside each. */
export function roomFor(bodies: readonly Body[], extraBytes: number): number {
  let sizeBytes = bodies.length * extraBytes;
  for (let index = 0; index < bodies.length; index++) sizeBytes += sizeOf(bodies[index]);
  return sizeBytes;
}

export class ByteWriter {
  length = 0;
  #bytes: Buffer;
  #view: DataView;
  #source: Region | undefined;
  #sourceView: DataView;

  /** It grows if it has to. */
  constructor(expectedBytes: number) {
    this.#bytes = takeBuffer(expectedBytes);
    this.#view = viewOf(this.#bytes);
    this.#sourceView = this.#view;
  }

  /** What has been written, in place. */
  get bytes(): Buffer {
    return this.#bytes.subarray(0, this.length);
  }

  addByte(byte: number): void {
    const offset = this.skip(1);
    this.#bytes[offset] = byte;
  }

  addBytes(bytes: Uint8Array): void {
    const offset = this.skip(bytes.length);
    const target = this.#bytes;
    if (bytes.length > BYTE_LOOP_MAX_BYTES) target.set(bytes, offset);
    else for (let index = 0; index < bytes.length; index++) target[offset + index] = bytes[index];
  }

  addText(text: string): void {
    // A UTF-16 unit takes at most three bytes. Measuring costs as much as writing, so it waits until room is short.
    const fits = this.length + 3 * text.length <= this.#bytes.length;
    const offset = fits ? this.length : this.skip(Buffer.byteLength(text));
    this.length = offset + this.#bytes.write(text, offset);
  }

  /** A safe integer from 0 up. */
  addDigits(value: number): void {
    let count = 1;
    for (let limit = 10; limit <= value; limit *= 10) count++;
    const start = this.skip(count);
    for (let offset = start + count - 1, rest = value; offset >= start; offset--) {
      const tens = rest < 2 ** 30 ? ((rest | 0) / 10) | 0 : Math.floor(rest / 10);
      this.#bytes[offset] = ZERO + (rest - tens * 10);
      rest = tens;
    }
  }

  addId(message: Readonly<{ id: string }>): void {
    if (isInPlace(message)) {
      const offset = this.skip(ID_LENGTH);
      message[WRITE_ID](this.#bytes, offset);
    } else {
      this.addText(message.id);
    }
  }

  addBody(body: Body): void {
    if (isInPlace(body) && body[BODY_BYTES] >= 8 && body[BODY_BYTES] <= LOOP_MAX_BYTES) {
      this.#addSmall(body[REGION], body[BODY_START], body[BODY_BYTES]);
    } else {
      this.addBytes(body.bytes);
    }
  }

  /** Leaves room for the caller to fill, and returns where it starts. */
  skip(sizeBytes: number): number {
    const offset = this.length;
    this.length += sizeBytes;
    if (this.length > this.#bytes.length) this.#grow(offset);
    return offset;
  }

  /** Big-endian. */
  setUint32(offset: number, value: number): void {
    this.#view.setUint32(offset, value);
  }

  #addSmall(region: Region, start: number, sizeBytes: number): void {
    if (region !== this.#source) {
      this.#source = region;
      this.#sourceView = viewOf(region.bytes);
    }
    const offset = this.skip(sizeBytes);
    const from = this.#sourceView;
    const to = this.#view;
    const lastStep = sizeBytes - 8;
    // The last step overlaps the one before it.
    const last = from.getFloat64(start + lastStep, true);
    let hasNaN = Number.isNaN(last);
    to.setFloat64(offset + lastStep, last, true);
    for (let done = 0; done < lastStep; done += 8) {
      const eight = from.getFloat64(start + done, true);
      if (Number.isNaN(eight)) hasNaN = true;
      to.setFloat64(offset + done, eight, true);
    }
    // JavaScript may change the bits of a NaN, so such bytes are copied again the slow way.
    if (hasNaN) this.#bytes.set(region.view(start, start + sizeBytes), offset);
  }

  #grow(usedBytes: number): void {
    const larger = takeBuffer(Math.max(this.length, 2 * this.#bytes.length));
    this.#bytes.copy(larger, 0, 0, usedBytes);
    this.#bytes = larger;
    this.#view = viewOf(larger);
  }
}

function viewOf(bytes: Buffer): DataView {
  return new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
}
