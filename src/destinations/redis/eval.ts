/** ioredis joins a command in a new buffer. For a batch, Redis would wait for that copy, and V8 collect it in full. */
import type { Socket } from 'node:net';
import * as ioredis from 'ioredis';

/** A command within these is joined all the same, since one write costs less than several. */
const JOINED_MAX_BYTES = 2048;
const JOINED_ARGUMENTS_MAX = 8;

/** It writes its buffers as they are, so they must not change until it is answered. */
export class UnjoinedCommand extends ioredis.Command {
  override toWritable(socket: Socket): string | Buffer {
    if (
      !this.args.some((piece) => piece instanceof Buffer && piece.length > JOINED_MAX_BYTES) &&
      this.args.length < JOINED_ARGUMENTS_MAX
    )
      return super.toWritable(socket);
    const pieces = [this.name, ...this.args].map((piece) => (piece instanceof Buffer ? piece : String(piece)));
    let text = `*${pieces.length}\r\n`;
    socket.cork();
    for (const piece of pieces) {
      text += `$${Buffer.byteLength(piece)}\r\n`;
      if (typeof piece === 'string') {
        text += `${piece}\r\n`;
        continue;
      }
      socket.write(text);
      socket.write(piece);
      text = '\r\n';
    }
    socket.write(text);
    socket.uncork();
    return '';
  }
}
