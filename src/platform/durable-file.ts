/** A file whose every write is on the disk when it resolves, and that never holds up the event loop. */
import { constants } from 'node:fs';
import { type FileHandle, open } from 'node:fs/promises';
import { ignoringErrors } from '../base/errors.js';
import { type FileIdentity, fileIdentity } from './file-identity.js';
import { handOver } from './file-owner.js';
import { PERMISSIONS } from './open-file.js';
import { isLinux, isWindows } from './system.js';

/** It saves a trip through the thread pool. On macOS it would leave the bytes in the drive's cache. */
const SYNCS_AS_IT_WRITES = isLinux;
const FLAGS = constants.O_RDWR | constants.O_CREAT | (SYNCS_AS_IT_WRITES ? constants.O_DSYNC : 0);

export class DurableFile {
  readonly #path: string;
  readonly #handle: FileHandle;
  readonly #identity: FileIdentity;

  private constructor(path: string, handle: FileHandle) {
    this.#path = path;
    this.#handle = handle;
    this.#identity = fileIdentity(path, handle.fd);
  }

  /** Makes it if need be. `folders` are those whose names for it may not be durable yet. */
  static async open(path: string, sizeBytes: number, folders: readonly string[]): Promise<DurableFile> {
    const handle = await open(path, FLAGS, PERMISSIONS);
    try {
      handOver(path);
      // A write that grew the file would have to sync its size too.
      await handle.truncate(sizeBytes);
      if (!isWindows) await Promise.all(folders.map(syncFolderInBackground));
      return new DurableFile(path, handle);
    } catch (error) {
      await handle.close();
      throw error;
    }
  }

  isInPlace(): boolean {
    return ignoringErrors(() => fileIdentity(this.#path)) === this.#identity;
  }

  async write(bytes: Uint8Array, offset: number): Promise<void> {
    for (let start = 0; start < bytes.length; ) {
      start += (await this.#handle.write(bytes, start, bytes.length - start, offset + start)).bytesWritten;
    }
    if (!SYNCS_AS_IT_WRITES) await this.#handle.datasync();
  }

  close(): Promise<void> {
    return this.#handle.close();
  }
}

/** Node's permission model refuses `fsync`, but not a handle's `sync`. */
async function syncFolderInBackground(path: string): Promise<void> {
  const folder = await open(path);
  await folder.sync().finally(() => folder.close());
}
