/** What makes a file, or a name in a folder, outlive a power cut. */
import { fsyncSync, renameSync, statSync } from 'node:fs';
import { dirname } from 'node:path';
import { codeOf } from '../base/errors.js';
import { isBusy, isForbidden, isReadOnly } from './errno.js';
import { libc, systemError } from './libc.js';
import { OpenFile, withFile } from './open-file.js';
import { isLinux, isWindows } from './system.js';

const IN_USE_TRIES = 200;
const IN_USE_RETRY_MS = 10;
/** More than a `uv_fs_t`. */
const REQUEST_BYTES = 1024;

const libuv = libc({ fsync: 'int uv_fs_fsync(uintptr_t, void *, int, uintptr_t)' });

/** Whether a file that this process has open or mapped can be replaced. */
export const canReplaceOpenFiles: boolean = !isWindows;

/** Node's permission model has no flag for `fsync`. An application that allows addons and writing gets it as LMDB does. */
function sync(fd: number): void {
  if (!process.permission) return void fsyncSync(fd);
  const result = libuv().fsync(0, Buffer.alloc(REQUEST_BYTES), fd, 0);
  if (result < 0) throw systemError('fsync', -result);
}

export function syncFile(path: string): void {
  withFile(path, isWindows ? 'update' : 'read', sync);
}

/**
 * Makes LMDB's last commit to a file durable. On Linux it is already. On macOS LMDB writes the page that completes a
 * commit with `O_DSYNC` alone, and on Windows every page with write-through alone. Both may stop at the drive's cache.
 */
export class CommitSyncer {
  readonly #path: string;
  #file: OpenFile | undefined;

  constructor(path: string) {
    this.#path = path;
  }

  sync(): void {
    if (isLinux) return;
    this.#file ??= new OpenFile(this.#path, 'update');
    sync(this.#file.fd);
  }

  /** A later `sync` opens whichever file then has the name. */
  close(): void {
    this.#file?.close();
    this.#file = undefined;
  }
}

/** For renaming or deleting. Windows refuses that while anyone reads the file, as a virus scanner does for a moment. */
export function whenNotInUse(work: () => void): void {
  for (let tries = 1; ; tries++) {
    try {
      work();
      return;
    } catch (error) {
      if (!isWindows || tries === IN_USE_TRIES || !(isForbidden(error) || isBusy(error))) throw error;
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, IN_USE_RETRY_MS);
    }
  }
}

/** Syncs a file and gives it another's name, in the same folder. The name lasts once the folder has been synced. */
export function replaceFile(temp: string, path: string): void {
  whenNotInUse(() => syncFile(temp));
  whenNotInUse(() => renameSync(temp, path));
  // A folder cannot be synced there, but NTFS then writes its journal, which holds the new name.
  if (isWindows) whenNotInUse(() => syncFile(path));
}

/** The names in the folder, and not the folder's own. */
export function syncFolder(path: string): void {
  if (!isWindows) withFile(path, 'folder', sync);
}

/** Every name on the way to a folder, whoever has made it and however recently. `path` has no symbolic links. */
export function syncAncestors(path: string): void {
  const parent = dirname(path);
  try {
    if (isWindows || parent === path || statSync(parent).dev !== statSync(path).dev) return;
    syncFolder(parent);
  } catch (error) {
    // `open` makes no folder that it cannot read, nor any above one, nor any on macOS's sealed root.
    if (isForbidden(error) || isReadOnly(error) || codeOf(error) === 'ERR_ACCESS_DENIED') return;
    throw error;
  }
  syncAncestors(parent);
}
