/**
 * The endpoint on Windows. Any user may list pipes, open one for reading, or take a name that has become free. So each
 * listener has a new name, and each end first sends a secret from a file in the folder, which the listener keeps locked.
 *
 *   file | the pipe's name | the client's secret | the listener's secret |
 */
import { randomBytes, timingSafeEqual } from 'node:crypto';
import { once } from 'node:events';
import { writeSync } from 'node:fs';
import { connect, type OnReadOpts, type Server, Socket } from 'node:net';
import { join } from 'node:path';
import { setTimeout } from '../base/clock.js';
import { ignoringErrors } from '../base/errors.js';
import { copyAccessList } from './file-owner.js';
import { isHeld, tryHold } from './lock.js';
import { type OpenFile, readWholeFile, withFile } from './open-file.js';

const FIELD_BYTES = 16;
const FILE_BYTES = 3 * FIELD_BYTES;
const LOCK_RETRY_MS = 3;

type Address = Readonly<{ path: string; clientSecret: Buffer; listenerSecret: Buffer }>;

function parseAddress(bytes: Buffer): Address {
  const [name, clientSecret, listenerSecret] = [0, 1, 2].map((index) =>
    bytes.subarray(index * FIELD_BYTES, (index + 1) * FIELD_BYTES),
  );
  return { path: `\\\\.\\pipe\\spillway-${name.toString('hex')}`, clientSecret, listenerSecret };
}

/** A secret is one small write, which a pipe never splits. */
function startsWith(chunk: Uint8Array, secret: Buffer): boolean {
  return chunk.length >= FIELD_BYTES && timingSafeEqual(chunk.subarray(0, FIELD_BYTES), secret);
}

export class NamedPipe {
  readonly path: string;
  #lock: OpenFile | undefined;

  constructor(folder: string) {
    this.path = join(folder, 'owner.pipe');
  }

  connect({ buffer, callback }: OnReadOpts): Socket {
    const address = this.#findListener();
    if (!address) return new Socket().destroy();
    let isProven = false;
    const read = (sizeBytes: number, bytes: Buffer): boolean => {
      if (isProven) return callback(sizeBytes, bytes);
      isProven = startsWith(bytes.subarray(0, sizeBytes), address.listenerSecret);
      if (isProven) return callback(sizeBytes - FIELD_BYTES, bytes.copyWithin(0, FIELD_BYTES, sizeBytes));
      socket.destroy();
      return false;
    };
    const socket = connect({ path: address.path, onread: { buffer, callback: read } });
    finishWritesAtOnce(socket);
    socket.write(address.clientSecret);
    return socket;
  }

  async listen(server: Server, accept: (socket: Socket) => void): Promise<void> {
    const bytes = randomBytes(FILE_BYTES);
    const { path, clientSecret, listenerSecret } = parseAddress(bytes);
    server.on('connection', (socket) => {
      socket.on('error', () => socket.destroy());
      socket.once('data', (chunk: Buffer) => {
        if (!startsWith(chunk, clientSecret)) return void socket.destroy();
        // A write to a client that has gone ends the socket at once, and what that client sent must count.
        socket.cork();
        socket.write(listenerSecret);
        accept(socket);
        socket.emit('data', chunk.subarray(FIELD_BYTES));
        socket.uncork();
      });
    });
    await once(server.listen({ path, exclusive: true }), 'listening');
    // In place, as a file that a client is reading cannot be replaced.
    withFile(this.path, 'grow', (fd) => writeSync(fd, bytes, 0, FILE_BYTES, 0));
    // By default only its maker and administrators may write to a pipe, which locks a service out of an administrator's
    // engine. Node's `writableAll` would let any user add an instance of the pipe, and be sent a client's secret.
    copyAccessList(this.path, path);
    for (this.#lock = tryHold(this.path); !this.#lock; this.#lock = tryHold(this.path)) {
      await new Promise((resolve) => setTimeout(resolve, LOCK_RETRY_MS));
    }
  }

  close(): void {
    this.#lock?.close();
  }

  #findListener(): Address | undefined {
    // This fails if no engine has listened yet. Any other cause stops the next one too, which says so.
    const bytes = ignoringErrors(() => isHeld(this.path, 'read') && readWholeFile(this.path));
    return bytes && bytes.length >= FILE_BYTES ? parseAddress(bytes) : undefined;
  }
}

/**
 * Node holds each write to a pipe back until the event loop has reported the one before, even if the pipe took that at
 * once. A thread that never yields could then wake the engine only one time.
 */
function finishWritesAtOnce(socket: Socket & { _handle?: { writeQueueSize: number } }): void {
  const write = socket._write.bind(socket);
  socket._writev = undefined;
  socket._write = (chunk, encoding, callback) => {
    let isFinished = false;
    const finish = (error?: Error | null): void => {
      if (isFinished) return;
      isFinished = true;
      callback(error);
    };
    write(chunk, encoding, finish);
    if (!socket.connecting && socket._handle?.writeQueueSize === 0) finish();
  };
}
