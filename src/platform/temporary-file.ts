import { randomUUID } from 'node:crypto';
import { type FileHandle, open, unlink } from 'node:fs/promises';
import { join } from 'node:path';

/** A file in `folder` that loses its name at once, so nothing is left behind however the process ends. */
export async function openNamelessFile(folder: string): Promise<FileHandle> {
  const path = join(folder, `spillway-${randomUUID()}`);
  const file = await open(path, 'wx+', 0o600);
  await unlink(path);
  return file;
}
