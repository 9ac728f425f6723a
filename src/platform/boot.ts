import { libc } from './libc.js';
import { readWholeFile } from './open-file.js';
import { isMacOS, isWindows } from './system.js';

const HKEY_LOCAL_MACHINE = -0x7ffffffe;
const RRF_RT_REG_DWORD = 0x10;
const BOOT_KEY = 'SYSTEM\\CurrentControlSet\\Control\\Session Manager\\Memory Management\\PrefetchParameters';

const macOS = libc({ sysctl: 'int sysctlbyname(const char *, void *, void *, uintptr_t, size_t)' });
const windows = libc(
  { readRegistry: 'int RegGetValueW(intptr_t, str16, str16, uint32_t, uintptr_t, void *, void *)' },
  'advapi32.dll',
);

/** Differs after each start of the machine. `null` where the system hides it, as systemd's `ProcSubset=pid` does. */
export function currentBoot(): string | null {
  try {
    if (!isMacOS && !isWindows) return readWholeFile('/proc/sys/kernel/random/boot_id').toString().trim();
    const value = Buffer.alloc(40);
    const size = new Uint8Array(BigUint64Array.of(BigInt(value.length)).buffer);
    const failure = isMacOS
      ? macOS().sysctl('kern.bootsessionuuid', value, size, 0, 0)
      : windows().readRegistry(HKEY_LOCAL_MACHINE, BOOT_KEY, 'BootId', RRF_RT_REG_DWORD, 0, value, size);
    return failure ? null : value.toString('hex', 0, size[0]);
  } catch {
    return null;
  }
}
