/**
 * Descriptors that end with their thread, however it ends, and that no child inherits.
 *
 * Node closes a terminated worker's descriptors only under `trackUnmanagedFds`, and a lock that is left open is held
 * for good. So in a worker each descriptor gets a cleanup hook that calls C's `close`, and Node, which would close it a
 * second time, never learns of it. V8 stops a thread only where a JavaScript function or a loop's turn begins, so none
 * may come between the two C calls that open, or the two that close.
 *
 * Windows offers no such `close` for Node's descriptors, so there only the locks have hooks. Deno reads only
 * descriptors that it has opened, and closes them all.
 */
import { close, closeSync, constants, openSync, readFileSync, writeFileSync } from 'node:fs';
import { constants as system } from 'node:os';
import { isMainThread } from 'node:worker_threads';
import { handOver } from './file-owner.js';
import { addressOfFunction, cleanupHooks, lastErrno, libc, nodeEnvironment, systemError } from './libc.js';
import { isMacOS, isWindows } from './system.js';

const { O_APPEND, O_CREAT, O_DIRECTORY, O_RDONLY, O_RDWR, O_TRUNC, O_WRONLY } = constants;
const O_CLOEXEC = isMacOS ? 0x1000000 : 0x80000;
export const PERMISSIONS = 0o600;
/** `grow`: made if it is missing, and a write can only add to its end; but Windows could not map or resize such a file. */
const MODES = {
  read: O_RDONLY,
  folder: O_RDONLY | O_DIRECTORY,
  grow: O_RDWR | O_CREAT | (isWindows ? 0 : O_APPEND),
  update: O_RDWR,
  replace: O_WRONLY | O_CREAT | O_TRUNC,
};
export type OpenMode = keyof typeof MODES;

const calls = libc({
  // On Apple's processors, a variadic argument is passed unlike any other.
  open: 'int open(const char *, int, ...)',
  close: 'int close(int)',
});
const isHooked = !isMainThread && !isWindows && !process.versions.deno;

function openHooked(path: string, flags: number): number {
  const { open } = calls();
  const { addHook } = cleanupHooks();
  const environment = nodeEnvironment();
  const closeAddress = addressOfFunction('close');
  let fd: number;
  do fd = open(path, flags | O_CLOEXEC, 'unsigned int', PERMISSIONS);
  while (fd < 0 && lastErrno() === system.errno.EINTR);
  if (fd < 0) throw systemError('open', lastErrno(), path);
  addHook(environment, closeAddress, fd);
  return fd;
}

function closeHooked(fd: number): void {
  const { close } = calls();
  const { removeHook } = cleanupHooks();
  removeHook(nodeEnvironment(), addressOfFunction('close'), fd);
  close(fd);
}

export class OpenFile {
  /** For `node:fs`, but never for its `close`. */
  readonly fd: number;
  onClose: (() => void) | undefined;
  #isOpen = true;

  /** Only this user can read a file that it makes. */
  constructor(path: string, mode: OpenMode) {
    this.fd = isHooked ? openHooked(path, MODES[mode]) : openSync(path, MODES[mode], PERMISSIONS);
    if (MODES[mode] & O_CREAT) handOver(path);
  }

  close(): void {
    this.#close(closeSync);
  }

  /** Only on a main thread does this not wait. */
  closeInBackground(): void {
    this.#close((fd) => close(fd, () => {}));
  }

  #close(closeThroughNode: (fd: number) => void): void {
    if (!this.#isOpen) return;
    this.#isOpen = false;
    this.onClose?.();
    (isHooked ? closeHooked : closeThroughNode)(this.fd);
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
