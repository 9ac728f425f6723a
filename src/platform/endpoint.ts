/** Where a folder's owner can be reached, by those who may use the folder and nobody else. */
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { mkdtempSync, readdirSync, renameSync, rmdirSync, rmSync, symlinkSync, unlinkSync } from 'node:fs';
import { connect, type OnReadOpts, type Server, Socket } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { handOver, SOCKET_NAME } from './file-owner.js';
import { NamedPipe } from './named-pipe.js';
import { OpenFile } from './open-file.js';
import { isLinux, isWindows } from './system.js';

export interface Endpoint {
  /** The file without which no client finds the listener. */
  readonly path: string;
  /** A small write to the result is sent at once, also from a thread that is not running its event loop. */
  connect(onread: OnReadOpts): Socket;
  /** Only with the folder's lock. Takes the place of any earlier listener. Close `server` before the endpoint. */
  listen(server: Server, accept: (socket: Socket) => void): Promise<void>;
  close(): void;
}

const TEMP_PATTERN = /^[0-9a-f]{16}\.sock$/;
/** Of a socket's path on macOS, without its final zero. */
const PATH_MAX_BYTES = 103;

/** A socket in the folder, guarded by the folder's mode. */
class UnixSocket implements Endpoint {
  readonly path: string;
  readonly #folderPath: string;
  readonly #folder: OpenFile;

  constructor(folder: string) {
    this.path = join(folder, SOCKET_NAME);
    this.#folderPath = folder;
    this.#folder = new OpenFile(folder, 'folder');
  }

  connect(onread: OnReadOpts): Socket {
    try {
      return this.#withShortPath(SOCKET_NAME, (path) => connect({ path, onread }));
    } catch (error) {
      return new Socket().destroy(error as Error);
    }
  }

  async listen(server: Server, accept: (socket: Socket) => void): Promise<void> {
    for (const name of readdirSync(this.#folderPath)) {
      if (TEMP_PATTERN.test(name)) rmSync(this.#pathOf(name), { force: true }); // Its engine was killed.
    }
    // Node unlinks the bound path on close, when it may already be the next owner's.
    const temp = `${randomBytes(8).toString('hex')}.sock`;
    this.#withShortPath(temp, (path) => server.on('connection', accept).listen({ path, exclusive: true }));
    await once(server, 'listening');
    handOver(this.#pathOf(temp));
    renameSync(this.#pathOf(temp), this.#pathOf(SOCKET_NAME));
  }

  close(): void {
    this.#folder.close();
  }

  #pathOf(name: string): string {
    return join(this.#folderPath, name);
  }

  /** A socket's path is silently cut, so it goes through the folder's descriptor, or a link that lasts for one call. */
  #withShortPath<Result>(name: string, use: (path: string) => Result): Result {
    if (isLinux) return use(`/proc/self/fd/${this.#folder.fd}/${name}`);
    const fits = (path: string): boolean => Buffer.byteLength(path) <= PATH_MAX_BYTES;
    if (fits(this.#pathOf(name))) return use(this.#pathOf(name));
    const parent = mkdtempSync(join(fits(join(tmpdir(), 'spillway-XXXXXX/to', name)) ? tmpdir() : '/tmp', 'spillway-'));
    const link = join(parent, 'to');
    try {
      symlinkSync(this.#folderPath, link);
      try {
        return use(join(link, name));
      } finally {
        unlinkSync(link);
      }
    } finally {
      rmdirSync(parent);
    }
  }
}

export const Endpoint: new (folder: string) => Endpoint = isWindows ? NamedPipe : UnixSocket;
