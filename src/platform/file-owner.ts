/** An operator may run as root in the application's folder. What root makes there must stay the application's to use. */
import { existsSync, lchownSync, lstatSync, readdirSync, statSync } from 'node:fs';
import { dirname, join } from 'node:path';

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
