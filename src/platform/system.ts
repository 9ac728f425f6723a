/** The few C library calls that Node does not offer. Flag values are Linux's on x64 and arm64. */
import { createRequire } from 'node:module';
import { constants } from 'node:os';
import { getSystemErrorName } from 'node:util';
import { messageOf, SpillwayError } from '../base/errors.js';

const PROT_READ_WRITE = 3;
const MAP_SHARED_FIXED = 0x01 | 0x10;
const MAP_PRIVATE_FIXED_ANONYMOUS = 0x02 | 0x10 | 0x20;
const MADV_POPULATE_WRITE = 23;
const LOCK_NB = 4;
const WNOHANG = 1;
const PR_SET_PDEATHSIG = 1;
const LOCK_MODES = { shared: 1, exclusive: 2 } as const;

type Call = (...values: (number | bigint)[]) => number | bigint;
interface Libc {
  address(view: Uint8Array): bigint;
  errno(): number;
  mmap: Call;
  madvise: Call;
  flock: Call;
  fallocate: Call;
  waitpid: Call;
  prctl: Call;
}

let loaded: Libc | undefined;

export function checkPlatform(platform: string = process.platform, arch: string = process.arch): void {
  if (platform === 'linux' && (arch === 'x64' || arch === 'arm64')) return;
  throw new SpillwayError(
    'ERR_UNSUPPORTED_PLATFORM',
    `A Spillway store needs Linux on x64 or arm64, and this is ${platform} on ${arch}. Run it in a Linux container.`,
  );
}

export function installError(name: string, cause: unknown): SpillwayError {
  return new SpillwayError(
    'ERR_INSTALL',
    `Spillway could not load ${name}: ${messageOf(cause).split('\n')[0]}. Install without --omit=optional, ` +
      "on the platform that runs the app. If the app is bundled, mark 'spillway' as external and ship node_modules.",
    { cause },
  );
}

function libc(): Libc {
  if (loaded) return loaded;
  checkPlatform();
  try {
    const koffi: typeof import('koffi') = createRequire(import.meta.url)('koffi');
    const self = koffi.load(null as never);
    loaded = {
      address: (view) => koffi.address(view),
      errno: () => koffi.errno(),
      mmap: self.func('intptr_t mmap(uintptr_t, size_t, int, int, int, int64_t)'),
      madvise: self.func('int madvise(uintptr_t, size_t, int)'),
      flock: self.func('int flock(int, int)'),
      fallocate: self.func('int posix_fallocate(int, int64_t, int64_t)'),
      prctl: self.func('int prctl(int, unsigned long)'),
      waitpid: self.func('int waitpid(int, uintptr_t, int)'),
    };
    return loaded;
  } catch (error) {
    throw installError('koffi', error);
  }
}

function systemError(call: string, errno: number): Error {
  const code = getSystemErrorName(-errno);
  return Object.assign(new Error(`${code}: ${call} failed`), { code });
}

/** The lock lasts until `fd` is closed, which the death of its thread or process also does. */
export function tryLock(fd: number, mode: keyof typeof LOCK_MODES): boolean {
  if (libc().flock(fd, LOCK_MODES[mode] | LOCK_NB) === 0) return true;
  const errno = libc().errno();
  if (errno === constants.errno.EWOULDBLOCK) return false;
  throw systemError('flock', errno);
}

/** Frees what is left of a child process that has ended. */
export function reap(pid: number): void {
  libc().waitpid(pid, 0, WNOHANG);
}

/** Has the kernel kill this process when the thread that started it ends, whatever this one is doing then. */
export function dieWithParent(): void {
  libc().prctl(PR_SET_PDEATHSIG, constants.signals.SIGKILL);
}

/** Reserves real disk space: touching a sparse mapped page on a full disk would be a SIGBUS. */
export function allocate(fd: number, sizeBytes: number, offset = 0): void {
  let errno: number;
  do errno = Number(libc().fallocate(fd, offset, sizeBytes));
  while (errno === constants.errno.EINTR);
  if (errno !== 0) throw systemError('posix_fallocate', errno);
}

/** Puts the file behind `memory`, or fresh zeroed pages if there is no `fd`. */
export function replacePages(memory: Uint8Array, fd?: number): void {
  const { address, mmap, errno } = libc();
  const flags = fd === undefined ? MAP_PRIVATE_FIXED_ANONYMOUS : MAP_SHARED_FIXED;
  if (Number(mmap(address(memory), memory.length, PROT_READ_WRITE, flags, fd ?? -1, 0)) === -1) {
    throw systemError('mmap', errno());
  }
}

/** Takes the page faults now, not one every few pushes. Kernels before 5.14 refuse, and fault later. */
export function prefault(memory: Uint8Array): void {
  libc().madvise(libc().address(memory), memory.length, MADV_POPULATE_WRITE);
}
