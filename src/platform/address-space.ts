import { addressOf, libc, systemError } from './libc.js';

const RLIMIT_AS = 9;

const calls = libc({ getrlimit: 'int getrlimit(int, uintptr_t)' });

/** What `ulimit -v` allows this process. Without a limit it is larger than any mapping. */
export function addressSpaceBytes(): number {
  const limits = Buffer.allocUnsafeSlow(16);
  if (calls().getrlimit(RLIMIT_AS, addressOf(limits)) !== 0) throw systemError('getrlimit');
  return Number(limits.readBigUInt64LE());
}
