/**
 * Descriptors that end with their thread, however it ends, and that no child inherits.
 *
 * Node closes a terminated worker's descriptors only under `trackUnmanagedFds`, and a lock that is left open is held
 * for good. So in a worker each descriptor gets a cleanup hook that calls C's `close`, and Node, which would close it a
 * second time, never learns of it. V8 stops a thread only where a JavaScript function or a loop's turn begins, so none
 * may come between the two C calls that open, or the two that close.
 */
import { close, closeSync, constants, openSync, readFileSync, writeFileSync } from 'node:fs';
import { constants as system } from 'node:os';
import { isMainThread } from 'node:worker_threads';
import { handOver } from './file-owner.js';
import { addressOfFunction, lastErrno, libc, nodeEnvironment, systemError } from './libc.js';

const { O_APPEND, O_CREAT, O_DIRECTORY, O_RDONLY, O_RDWR, O_TRUNC, O_WRONLY } = constants;
const O_CLOEXEC = 0o2000000;
const PERMISSIONS = 0o600;
/** `grow`: made if it is missing, and a write can only add to its end. */
const MODES = {
  read: O_RDONLY,
  folder: O_RDONLY | O_DIRECTORY,
  grow: O_RDWR | O_CREAT | O_APPEND,
  replace: O_WRONLY | O_CREAT | O_TRUNC,
};
export type OpenMode = keyof typeof MODES;

const calls = libc({
  open: 'int open(const char *, int, unsigned int)',
  close: 'int close(int)',
  addHook: 'int napi_add_env_cleanup_hook(void *, void *, intptr_t)',
  removeHook: 'int napi_remove_env_cleanup_hook(void *, void *, intptr_t)',
});
let closeAddress: bigint | undefined;

function openHooked(path: string, flags: number): number {
  const { open, addHook } = calls();
  const environment = nodeEnvironment();
  closeAddress ??= addressOfFunction('close');
  let fd: number;
  do fd = open(path, flags | O_CLOEXEC, PERMISSIONS);
  while (fd < 0 && lastErrno() === system.errno.EINTR);
  if (fd < 0) throw systemError('open', lastErrno(), path);
  addHook(environment, closeAddress, fd);
  return fd;
}

function closeHooked(fd: number): void {
  const { close, removeHook } = calls();
  removeHook(nodeEnvironment(), closeAddress as bigint, fd);
  close(fd);
}

export class OpenFile {
  /** For `node:fs`, but never for its `close`. */
  readonly fd: number;
  #isOpen = true;

  /** Only this user can read a file that it makes. */
  constructor(path: string, mode: OpenMode) {
    this.fd = isMainThread ? openSync(path, MODES[mode], PERMISSIONS) : openHooked(path, MODES[mode]);
    if (MODES[mode] & O_CREAT) handOver(path);
  }

  close(): void {
    this.#close(closeSync);
  }

  /** Only on a main thread does this not wait. */
  closeInBackground(): void {
    this.#close((fd) => close(fd, () => {}));
  }

  #close(closeOnMainThread: (fd: number) => void): void {
    if (!this.#isOpen) return;
    this.#isOpen = false;
    (isMainThread ? closeOnMainThread : closeHooked)(this.fd);
  }
}

export function withFile<Result>(path: string, mode: OpenMode, work: (fd: number) => Result): Result {
  const file = new OpenFile(path, mode);
  try {
    return work(file.fd);
  } finally {
    file.close();
  }
}

export function readWholeFile(path: string): Buffer {
  return withFile(path, 'read', (fd) => readFileSync(fd));
}

export function writeWholeFile(path: string, contents: Uint8Array | string): void {
  withFile(path, 'replace', (fd) => writeFileSync(fd, contents));
}
