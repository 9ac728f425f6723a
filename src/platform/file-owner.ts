/**
 * A store is its user's alone. An operator may run as root in the application's folder, and what root makes there must
 * stay the application's to use.
 */
import { existsSync, lchownSync, lstatSync, mkdirSync, readdirSync, statSync } from 'node:fs';
import { dirname, join, toNamespacedPath } from 'node:path';
import { KERNEL, libc, windowsError } from './libc.js';
import { isWindows } from './system.js';

const THIS_PROCESS_TOKEN = -4;
const TOKEN_USER = 1;
/** In a `TOKEN_USER`: how many numbers the user's id has, its authority, and the first of them. */
const [SID_COUNT_OFFSET, SID_AUTHORITY_OFFSET, SID_NUMBERS_OFFSET] = [17, 18, 24];

const security = libc(
  {
    readToken: 'int GetTokenInformation(intptr_t, int, void *, uint32_t, void *)',
    parse: 'int ConvertStringSecurityDescriptorToSecurityDescriptorW(str16, uint32_t, void *, uintptr_t)',
  },
  'advapi32.dll',
);
const kernel = libc({ create: 'int CreateDirectoryW(str16, void *)', free: 'intptr_t LocalFree(uintptr_t)' }, KERNEL);

/** Only this user and the machine's administrators can use it. Windows ignores a mode, and takes an access list. */
export function makePrivateFolder(path: string): void {
  if (!isWindows) return void mkdirSync(path, 0o700);
  lstatSync(path, { throwIfNoEntry: false }); // Refuses what is not a path.
  const list = ['SY', 'BA', windowsUser()].map((who) => `(A;OICI;FA;;;${who})`).join('');
  // A `SECURITY_ATTRIBUTES`: its size, the list's address, and a flag.
  const attributes = Buffer.from(BigUint64Array.of(24n, 0n, 0n).buffer);
  if (!security().parse(`D:P${list}`, 1, attributes.subarray(8), 0)) throw windowsError('mkdir', path);
  try {
    if (!kernel().create(toNamespacedPath(path), attributes)) throw windowsError('mkdir', path);
  } finally {
    kernel().free(attributes.readBigUInt64LE(8));
  }
}

function windowsUser(): string {
  const user = Buffer.alloc(128);
  if (!security().readToken(THIS_PROCESS_TOKEN, TOKEN_USER, user, user.length, Buffer.alloc(4)))
    throw windowsError('GetTokenInformation');
  const numbers = new Uint32Array(user.buffer, SID_NUMBERS_OFFSET, user[SID_COUNT_OFFSET]);
  return `S-1-${user.readUIntBE(SID_AUTHORITY_OFFSET, 6)}-${numbers.join('-')}`;
}

/** If root has made `path` in another user's folder, gives it to that user. */
export function handOver(path: string): void {
  if (process.geteuid?.() !== 0) return;
  try {
    const { uid, gid } = statSync(dirname(path));
    if (uid === 0) return;
    const made = lstatSync(path);
    // A second link would mean that the file lives elsewhere too, and is not ours to give.
    if (made.uid === 0 && (made.isDirectory() || made.nlink === 1)) lchownSync(path, uid, gid);
  } catch {
    // It is gone again, or this root may not change owners. Neither should stop the work at hand.
  }
}

/** The same for everything in `folder` and its subfolders that has changed since a time, whoever's code made it. */
export function handOverChanges(folder: string, sinceMs: number): void {
  if (process.geteuid?.() !== 0) return;
  try {
    if (statSync(folder).uid === 0) return;
    for (const name of readdirSync(folder)) {
      const path = join(folder, name);
      const entry = lstatSync(path, { throwIfNoEntry: false });
      if (!entry || entry.ctimeMs < sinceMs) continue;
      handOver(path);
      if (entry.isDirectory()) handOverChanges(path, sinceMs);
    }
  } catch {
    // As above.
  }
}

/**
 * Where the folder is root's, as on a mount point, what root makes stays root's. If that would lock out the user whom
 * the store's `file` belongs to, says so and what to do.
 */
export function describeLockOut(file: string): string | undefined {
  if (process.geteuid?.() !== 0 || !existsSync(file)) return undefined;
  const { uid, gid } = statSync(file);
  if (uid === 0 || statSync(dirname(file)).uid !== 0) return undefined;
  return (
    `The store belongs to user ${uid}, whom files made by root would lock out. Run this as that user: ` +
    `setpriv --reuid ${uid} --regid ${gid} --clear-groups spillway …`
  );
}

/** `undefined` on Windows. */
export function currentUser(): number | undefined {
  return process.geteuid?.();
}
