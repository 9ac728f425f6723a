import { addressOf, libc, systemError } from './libc.js';
import { isMacOS, isWindows } from './system.js';

const RLIMIT_AS = isMacOS ? 5 : 9;

const calls = libc({ getrlimit: 'int getrlimit(int, uintptr_t)' });

/** What `ulimit -v` allows this process. Without a limit it is larger than any mapping. */
export function addressSpaceBytes(): number {
  if (isWindows) return Infinity;
  const limits = Buffer.allocUnsafeSlow(16);
  if (calls().getrlimit(RLIMIT_AS, addressOf(limits)) !== 0) throw systemError('getrlimit');
  return Number(limits.readBigUInt64LE());
}
