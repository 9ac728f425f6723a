/** The programs that test/install-programs.sh takes from conda-forge. */
import { homedir } from 'node:os';
import { join } from 'node:path';

/** conda-forge builds them for x64 only. */
export const IS_EMULATED = process.arch !== 'x64';

export function installedPath(...parts: string[]): string {
  return join(process.env.XDG_CACHE_HOME || join(homedir(), '.cache'), 'spillway', ...parts);
}

export const MINIO = installedPath('minio-2025.01', 'bin', 'minio');
