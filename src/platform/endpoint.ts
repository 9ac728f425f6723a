/** Where a folder's owner can be reached. On Linux it is a Unix socket in the folder, guarded by the folder's mode. */
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { readdirSync, renameSync, rmSync } from 'node:fs';
import { connect, type OnReadOpts, type Server, type Socket } from 'node:net';
import { join } from 'node:path';
import { handOver } from './file-owner.js';
import { OpenFile } from './open-file.js';

const SOCKET_NAME = 'owner.sock';
const DRAFT_PATTERN = /^[0-9a-f]{16}\.sock$/;

export class Endpoint {
  /** The file without which no client finds the listener. */
  readonly path: string;
  readonly #folder: OpenFile;

  constructor(folder: string) {
    this.path = join(folder, SOCKET_NAME);
    this.#folder = new OpenFile(folder, 'folder');
  }

  /** A small write to the result is sent at once, also from a thread that is not running its event loop. */
  connect(onread: OnReadOpts): Socket {
    return connect({ path: this.#shortPath(SOCKET_NAME), onread });
  }

  /** Only with the folder's lock. Takes the place of any earlier listener. Close `server` before the endpoint. */
  async listen(server: Server): Promise<void> {
    for (const name of readdirSync(this.#shortPath(''))) {
      if (DRAFT_PATTERN.test(name)) rmSync(this.#shortPath(name), { force: true }); // Its engine was killed.
    }
    // Node unlinks the bound path on close, when it may already be the next owner's.
    const draft = this.#shortPath(`${randomBytes(8).toString('hex')}.sock`);
    await once(server.listen({ path: draft, exclusive: true }), 'listening');
    handOver(draft);
    renameSync(draft, this.#shortPath(SOCKET_NAME));
  }

  close(): void {
    this.#folder.close();
  }

  /** Socket paths are silently cut at 108 bytes, so they go through a descriptor of the folder. */
  #shortPath(name: string): string {
    return `/proc/self/fd/${this.#folder.fd}/${name}`;
  }
}
