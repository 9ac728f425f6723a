/**
 * A store is its user's alone. An operator may run as root in the application's folder, and what root makes there must
 * stay the application's to use.
 */
import { lchownSync, lstatSync, mkdirSync, mkdtempSync, readdirSync, rmdirSync, statSync } from 'node:fs';
import { dirname, join, toNamespacedPath } from 'node:path';
import { isForbidden } from './errno.js';
import { KERNEL, libc, windowsError } from './libc.js';
import { isWindows } from './system.js';

/** Each engine makes it anew, and leaves it behind. */
export const SOCKET_NAME = 'owner.sock';

const THIS_PROCESS_TOKEN = -4;
const TOKEN_USER = 1;
const DACL_SECURITY_INFORMATION = 4;
/** An access list has at most 64 KiB. */
const DESCRIPTOR_MAX_BYTES = 2 ** 17;
/** In a `TOKEN_USER`: how many numbers the user's id has, its authority, and the first of them. */
const [SID_COUNT_OFFSET, SID_AUTHORITY_OFFSET, SID_NUMBERS_OFFSET] = [17, 18, 24];

const security = libc(
  {
    readToken: 'int GetTokenInformation(intptr_t, int, void *, uint32_t, void *)',
    parse: 'int ConvertStringSecurityDescriptorToSecurityDescriptorW(str16, uint32_t, void *, uintptr_t)',
    readAccess: 'int GetFileSecurityW(str16, uint32_t, void *, uint32_t, void *)',
    writeAccess: 'int SetFileSecurityW(str16, uint32_t, void *)',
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

/** On Windows, gives a pipe a file's access list. If that fails, the pipe keeps the one that serves its own user. */
export function copyAccessList(file: string, pipe: string): void {
  const { readAccess, writeAccess } = security();
  const list = Buffer.alloc(DESCRIPTOR_MAX_BYTES);
  if (readAccess(toNamespacedPath(file), DACL_SECURITY_INFORMATION, list, list.length, Buffer.alloc(4)))
    writeAccess(pipe, DACL_SECURITY_INFORMATION, list);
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
 * The files that this process makes are private, and would lock out the user who owns the store's `file`. If so, says
 * why it may not use the store, and what to do.
 */
export function describeLockOut(file: string): string | undefined {
  const [folder, user] = [dirname(file), currentUser()];
  const owner = ownerOf(file, folder);
  if (user === undefined || owner === undefined || owner === user) return undefined;
  // Up to 0.2.0, a store could pass to a new user through its group. That user's engine was then the last to listen.
  if (user !== 0 && ownerOf(join(folder, SOCKET_NAME)) === user) return undefined;
  if (ownerOf(folder) === owner && (user === 0 || ownerOfNewFiles(folder) === owner)) return undefined;
  return (
    `The store in ${JSON.stringify(folder)} belongs to user ${owner}, and this process runs as user ${user}, whose files ` +
    `would lock that user out. Run it as user ${owner}, as with sudo -u '#${owner}' or setpriv --reuid ${owner}. ` +
    'To change the user for good, stop all who have the store open, then chown -R its folder or copy it as the new user.'
  );
}

/** If this user may not look into `folder`, its owner is taken to own `path` too. */
function ownerOf(path: string, folder?: string): number | undefined {
  try {
    return statSync(path).uid;
  } catch (error) {
    return folder && isForbidden(error) ? ownerOf(folder) : undefined;
  }
}

/** Some filesystems, such as exFAT or a folder that a virtual machine shares, show one owner whoever made the file. */
function ownerOfNewFiles(folder: string): number | undefined {
  try {
    const sample = mkdtempSync(join(folder, 'sample-'));
    const owner = ownerOf(sample);
    rmdirSync(sample);
    return owner;
  } catch {
    return undefined;
  }
}

/** `undefined` on Windows. */
export function currentUser(): number | undefined {
  return process.geteuid?.();
}
