/** Frames on the owner's socket: a 32-bit length, then that many bytes of MessagePack. */
import type { Socket } from 'node:net';
import { Packr, RESERVE_START_SPACE } from 'msgpackr';

const LENGTH_BYTES = 4;
const packr = new Packr({ useRecords: false });

export function sendFrame(socket: Socket, frame: unknown): void {
  const packed = packr.pack(frame, RESERVE_START_SPACE | LENGTH_BYTES);
  packed.writeUInt32LE(packed.length - LENGTH_BYTES, 0);
  socket.write(packed);
}

/** Binary fields of a frame point into memory that nothing else uses. A frame that does not parse ends the connection. */
export function receiveFrames<Frame>(socket: Socket, receive: (frame: Frame) => void): void {
  let chunks: Buffer[] = [];
  let heldBytes = 0;
  let neededBytes = LENGTH_BYTES;
  socket.on('data', (chunk: Buffer) => {
    chunks.push(chunk);
    heldBytes += chunk.length;
    if (heldBytes < neededBytes) return;
    let rest = chunks.length === 1 ? chunk : Buffer.concat(chunks, heldBytes);
    for (;;) {
      neededBytes = LENGTH_BYTES + (rest.length < LENGTH_BYTES ? 0 : rest.readUInt32LE(0));
      if (rest.length < neededBytes) break;
      let frame: Frame;
      try {
        frame = packr.unpack(rest.subarray(LENGTH_BYTES, neededBytes));
      } catch {
        socket.destroy();
        return;
      }
      rest = rest.subarray(neededBytes);
      receive(frame);
    }
    chunks = rest.length > 0 ? [rest] : [];
    heldBytes = rest.length;
  });
}
