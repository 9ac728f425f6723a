import { type BigIntStats, fstatSync, statSync } from 'node:fs';
import { isWindows } from './system.js';

/** Tells a file from all others, for as long as someone has it open. Only compare it. */
export type FileIdentity = string;

/** Tells, also after a restart of the machine, whether a file is the same one and has changed. */
export type FileStamp = Readonly<{ fileNumber: number; sizeBytes: number; modifiedAtMs: number }>;

/** Windows may set a file's time only once those who wrote to it have closed it. */
export const mayStampChangeOnClose: boolean = isWindows;

/**
 * Of the file at `path`, or of the one that was opened there as `fd`. On Windows the path stands for the disk, because
 * some releases of Node, such as 22.12 to 22.16, give a wrong `dev` for a path.
 */
export function fileIdentity(path: string, fd?: number): FileIdentity {
  const options = { bigint: true } as const;
  const { dev, ino }: BigIntStats = fd === undefined ? statSync(path, options) : fstatSync(fd, options);
  return `${isWindows ? path : dev}:${ino}`;
}

/** Stored as doubles, which round a very large inode number. The size and the time then still show a change. */
export function fileStamp(file: string | number): FileStamp {
  const { ino, size, mtimeMs } = typeof file === 'number' ? fstatSync(file) : statSync(file);
  return { fileNumber: ino, sizeBytes: size, modifiedAtMs: mtimeMs };
}
