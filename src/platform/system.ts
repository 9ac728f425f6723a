/**
 * Which system this is. What is neither Linux nor Windows gets a design of plain POSIX calls, which the tests also run
 * on Linux. So `isMacOS` marks the only lines that nothing but a Mac can execute.
 */
import { SpillwayError } from '../base/errors.js';

export const isLinux: boolean = process.platform === 'linux';
export const isMacOS: boolean = process.platform === 'darwin';
export const isWindows: boolean = process.platform === 'win32';

export function checkPlatform(platform: string = process.platform, arch: string = process.arch): void {
  if (['linux', 'darwin', 'win32'].includes(platform) && (arch === 'x64' || arch === 'arm64')) return;
  throw new SpillwayError(
    'ERR_UNSUPPORTED_PLATFORM',
    `A Spillway store needs Linux, macOS or Windows on x64 or arm64, and this is ${platform} on ${arch}.`,
  );
}
