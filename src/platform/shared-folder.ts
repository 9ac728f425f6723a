/**
 * Files and folders on a volume that several machines may share. Nothing here holds up the event loop. What is made is
 * for its user alone, and for the group of the folder around it if that group may write there.
 */
import type { Stats } from 'node:fs';
import { chmod, chown, mkdir, open, stat } from 'node:fs/promises';
import { dirname } from 'node:path';
import { isForbidden, isUnsupported } from './errno.js';
import { isWindows } from './system.js';

const [GROUP_WRITES, INHERITS_GROUP] = [0o020, 0o2000];

export async function makeSharedFolder(path: string): Promise<void> {
  const parent = await stat(dirname(path));
  await mkdir(path, 0o700);
  await share(path, parent, 0o770 | (parent.mode & INHERITS_GROUP));
}

/** Its bytes are durable when this resolves, and its name once the folder has been synced. */
export async function writeSharedFile(path: string, bytes: Uint8Array, signal: AbortSignal): Promise<void> {
  const file = await open(path, 'wx', 0o600);
  try {
    await share(path, await stat(dirname(path)), 0o660);
    await file.writeFile(bytes, { signal });
    await file.sync();
  } finally {
    await file.close();
  }
}

/** Some network filesystems have no such call: their server has the name before it answers. */
export async function syncSharedFolder(path: string): Promise<void> {
  if (isWindows) return;
  const folder = await open(path);
  await folder
    .sync()
    .catch(unlessRefused)
    .finally(() => folder.close());
}

/** What root makes in another user's folder becomes that user's. */
async function share(path: string, parent: Stats, groupMode: number): Promise<void> {
  if (isWindows) return;
  const isForGroup = (parent.mode & GROUP_WRITES) !== 0;
  const isRoot = process.geteuid?.() === 0;
  if (isForGroup || isRoot) await chown(path, isRoot ? parent.uid : -1, parent.gid).catch(unlessRefused);
  if (isForGroup) await chmod(path, groupMode).catch(unlessRefused);
}

/** A volume may set owners and modes by itself. */
function unlessRefused(error: unknown): void {
  if (!isForbidden(error) && !isUnsupported(error)) throw error;
}
