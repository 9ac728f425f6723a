import { readWholeFile } from './open-file.js';

/** Differs after each start of the machine. `null` where the system hides it, as systemd's `ProcSubset=pid` does. */
export function currentBoot(): string | null {
  try {
    return readWholeFile('/proc/sys/kernel/random/boot_id').toString().trim();
  } catch {
    return null;
  }
}
