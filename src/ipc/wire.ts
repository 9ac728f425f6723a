/**
 * Frames on the owner's socket. Records travel beside the MessagePack and not in it, so that the sender copies nothing
 * and the receiver copies them once, into aligned memory.
 *
 *   | size of the head: u32 | size of the records: u32 | records | head: MessagePack |
 */
import type { Socket } from 'node:net';
import { lazyPackr } from '../base/msgpack.js';
import { takeBuffer } from '../base/spares.js';

const PREFIX_BYTES = 8;
/** msgpackr's flag for leaving room before the value. */
const RESERVE_START_SPACE = 2048;
const packr = lazyPackr();

export function sendFrame(socket: Socket, head: unknown, records: readonly Uint8Array[] = []): void {
  const packed = packr().pack(head, RESERVE_START_SPACE | PREFIX_BYTES);
  packed.writeUInt32LE(packed.length - PREFIX_BYTES, 0);
  packed.writeUInt32LE(
    records.reduce((sum, run) => sum + run.length, 0),
    4,
  );
  if (records.length === 0) {
    socket.write(packed);
    return;
  }
  socket.cork();
  for (const piece of [packed.subarray(0, PREFIX_BYTES), ...records, packed.subarray(PREFIX_BYTES)])
    socket.write(piece);
  socket.uncork();
}

/** Puts frames together from a stream's chunks, and keeps no reference to a chunk. */
export class FrameReader<Head> {
  readonly #receive: (head: Head, records: Buffer) => void;
  readonly #prefix = Buffer.alloc(PREFIX_BYTES);
  #target: Buffer = this.#prefix;
  #filledBytes = 0;

  constructor(receive: (head: Head, records: Buffer) => void) {
    this.#receive = receive;
  }

  get isInsideFrame(): boolean {
    return this.#target !== this.#prefix;
  }

  /** False if the bytes are no frames, after which the connection is of no use. */
  read(chunk: Buffer, sizeBytes: number = chunk.length): boolean {
    for (let start = 0; start < sizeBytes; ) {
      const copiedBytes = chunk.copy(this.#target, this.#filledBytes, start, sizeBytes);
      start += copiedBytes;
      this.#filledBytes += copiedBytes;
      if (this.#filledBytes === this.#target.length && !this.#advance()) return false;
    }
    return true;
  }

  #advance(): boolean {
    const body = this.#target;
    const recordsBytes = this.#prefix.readUInt32LE(4);
    this.#filledBytes = 0;
    this.#target = this.#prefix;
    let head: Head;
    try {
      if (body === this.#prefix) {
        this.#target = takeBuffer(recordsBytes + body.readUInt32LE(0));
        return true;
      }
      head = packr().unpack(body.subarray(recordsBytes));
    } catch {
      return false;
    }
    this.#receive(head, body.subarray(0, recordsBytes));
    return true;
  }
}
