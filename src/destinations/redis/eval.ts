/** ioredis joins a command in a new buffer. For a batch, Redis would wait for that copy, and V8 collect it in full. */
import type { Socket } from 'node:net';
import * as ioredis from 'ioredis';

/** It writes its buffers as they are, so they must not change until it is answered. */
export class UnjoinedCommand extends ioredis.Command {
  override toWritable(socket: Socket): string {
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
