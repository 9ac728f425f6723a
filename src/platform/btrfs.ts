/** What Btrfs needs so that a store works on a full disk. */
import { fstatSync } from 'node:fs';
import { addressOf, libc } from './libc.js';
import { isLinux } from './system.js';

const BTRFS_MAGIC = 0x9123683e;
const FS_IOC_SETFLAGS = 0x40086602;
const FS_NOCOW_FL = new Uint8Array(Int32Array.of(0x00800000, 0).buffer);

/** A `struct statfs`, which starts with the filesystem's type. */
const statfs = Buffer.allocUnsafeSlow(256);

const linux = libc({
  fstatfs: 'int fstatfs(int, uintptr_t)',
  ioctl: 'int ioctl(int, unsigned long, uintptr_t)',
});

export function isOnBtrfs(fd: number): boolean {
  return isLinux && linux().fstatfs(fd, addressOf(statfs)) === 0 && statfs.readUInt32LE(0) === BTRFS_MAGIC;
}

/**
 * Btrfs writes each change to a new block, so what was reserved would serve only once. It can be told not to, while a
 * file is still empty. If it refuses, the file works as any other does there.
 */
export function keepBlocksInPlace(fd: number): void {
  if (fstatSync(fd).size === 0 && isOnBtrfs(fd)) linux().ioctl(fd, FS_IOC_SETFLAGS, addressOf(FS_NOCOW_FL));
}
