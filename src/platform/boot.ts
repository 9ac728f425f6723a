import { readWholeFile } from './open-file.js';

/** Differs after each start of the machine. */
export function currentBoot(): string {
  return readWholeFile('/proc/sys/kernel/random/boot_id').toString().trim();
}
