/** The server's program. Apart from mongodb.ts, so that asking about it does not load the driver. */
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { installedPath } from './installed.js';

const PREFIX = installedPath('mongodb-8.0');
export const MONGOD = join(PREFIX, 'bin', 'mongod');
export const EMULATOR = ['qemu-x86_64', '-cpu', 'max', '-L', join(PREFIX, 'x86_64-conda-linux-gnu', 'sysroot')];

/** Why its benchmarks are left out. In CI they fail instead. */
export const MONGODB_MISSING: string | undefined =
  existsSync(MONGOD) || process.env.CI
    ? undefined
    : 'MongoDB is not installed: test/install-programs.sh needs micromamba';
